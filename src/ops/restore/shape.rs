//! Which table each archived table goes to, and which column to which, across schema changes.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::columns::{has_rowid, root_lookup, without_rowid};
use super::extras::Extras;
use super::report::Preview;
use crate::archive::Segment;
use crate::db::TriggerEvent;
use crate::db::driver::PENDING_PREFIX;
use crate::db::driver::Privilege;
use crate::db::history::{self, Conversion, HistoryConnection, HistoryTable};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Row, Rows};
use crate::model::schema::{Column, Engine, KeyPart, Member, Table, TableName};
use crate::model::words::shell_word;
use crate::ops::archived::returned::{RowMark, whole_row};
use crate::ops::archived::{Found, ValueHasher};

pub const SUFFIX: &str = TableName::RESTORED_SUFFIX;

#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub in_place: bool,
    /// Only counts, and changes nothing.
    pub dry_run: bool,
    pub allow_triggers: Vec<String>,
    /// Archived columns that have another name now.
    pub renamed: Vec<(String, String)>,
    /// Archived columns to leave out.
    pub skipped: Vec<String>,
}

/// The real table for each archived one, the root's first.
pub(super) struct Layout {
    shape: Shape,
    tables: Vec<(String, Table)>,
    /// The tables that do not exist, or that the account may not read. Only a dry run leaves any.
    missing: Vec<TableName>,
    unreadable: Vec<TableName>,
    /// The tables that have heirs. Each row is looked for only in the table that it goes to.
    inherited: Vec<TableName>,
    /// The column by which the roots of a SQLite table with no key are looked for.
    lookup: Option<String>,
    /// Equal roots are twins, and so are their equal children.
    has_twins: bool,
    missing_grants: Vec<String>,
}

/// One version of an archived table, mapped onto the table that it goes to.
#[derive(Clone)]
pub(super) struct Mapping {
    /// Of the archived table.
    pub(super) label: String,
    hasher: ValueHasher,
    pub(super) extras: Extras,
    pub(super) target: HistoryTable,
    pub(super) conversion: Conversion,
    /// The rows come from an engine with other types.
    pub(super) is_foreign: bool,
    pub(super) has_key: bool,
    pub(super) is_readable: bool,
    /// Those of the whole restore.
    pub(super) all_tables: Vec<TableName>,
    /// How many columns the archived table has.
    width: usize,
    /// The archived columns that are restored.
    columns: Vec<usize>,
}

impl Shape {
    /// Checks everything first, then creates the tables that are missing.
    pub(super) async fn lay_out(
        &self,
        writer: &mut HistoryConnection,
        segments: &[Segment],
    ) -> Result<Layout> {
        let mut versions: Vec<&Member> = Vec::new();
        for member in segments.iter().flat_map(|segment| &segment.info.family.members) {
            if !versions.contains(&member) {
                versions.push(member);
            }
        }
        for name in self.skipped.iter().chain(self.renamed.iter().map(|(old, _)| old)) {
            if versions.iter().all(|member| member.table.find_qualified(name).is_none()) {
                return Err(Error::refused(format!("no archived table has a column {name}")));
            }
        }

        if let Some((cause, remedy)) = writer.driver().why_read_only().await? {
            let error = Error::refused(format!("the database {cause}"));
            return Err(error.advise(format!("Nothing was changed. {remedy}")));
        }
        let mut layout = Layout {
            shape: self.clone(),
            tables: Vec::new(),
            missing: Vec::new(),
            unreadable: Vec::new(),
            inherited: Vec::new(),
            lookup: None,
            has_twins: false,
            missing_grants: Vec::new(),
        };
        let mut denied = Vec::new();
        for (label, model) in self.models(&versions)? {
            let grants = layout.missing_grants.len();
            let table = self.table_for(writer, &model, &mut layout).await?;
            denied.extend((layout.missing_grants.len() > grants).then(|| table.label.clone()));
            if self.in_place
                && table.engine == Engine::Postgres
                && !layout.unreadable.contains(&table.name)
                && !writer.driver().properties(&table.name).await?.heirs.is_empty()
            {
                layout.inherited.push(table.name.clone());
            }
            layout.tables.push((label, table));
        }
        if let Some((_, real)) = layout.tables.first().filter(|_| self.in_place) {
            layout.lookup = root_lookup(writer.driver(), segments, real, &self.skipped).await?;
        }
        if let Some(root) = versions.first() {
            layout.has_twins = layout.mapping(root)?.extras.has_twins;
        }
        for member in &versions {
            let mapping = layout.mapping(member)?;
            if let Some(grant) = self.check_extras(writer, &mapping).await? {
                denied.push(mapping.target.table.label);
                layout.missing_grants.push(grant);
            }
        }
        denied.dedup();
        if self.dry_run {
            return Ok(layout);
        }
        if !denied.is_empty() {
            let message = format!("this account may not insert into {}", denied.join(", "));
            let advice = format!("Nothing was changed. Run: {}", layout.grants().join(" "));
            return Err(Error::refused(message).advise(advice));
        }
        let missing = std::mem::take(&mut layout.missing);
        for (_, table) in layout.tables.iter_mut().filter(|(_, it)| missing.contains(&it.name)) {
            let advice = "No row was restored. Create the schema and the types that it names there, or the table itself.";
            writer.create_like(&table.name, table).await.map_err(|error| match error.kind {
                Kind::Disconnected => error,
                _ => {
                    Error::refused(format!("cannot create {}: {}", table.name.name, error.message))
                        .advise(advice)
                }
            })?;
            let created = writer.driver().describe(&table.name).await?;
            *table = created.ok_or_else(|| {
                Error::failed(format!("{} vanished after it was created", table.name.name))
            })?;
        }
        Ok(layout)
    }

    /// For each table: its newest definition, with the columns that only older ones have.
    fn models(&self, versions: &[&Member]) -> Result<Vec<(String, Table)>> {
        let mut models: Vec<(String, Table)> = Vec::new();
        let mut positions = HashMap::new();
        for member in versions {
            let table = history::model_of(&self.adapt(member)?.0);
            let position = *positions.entry(table.label.clone()).or_insert(models.len());
            let Some((_, model)) = models.get_mut(position) else {
                models.push((table.label.clone(), table));
                continue;
            };
            model
                .columns
                .iter_mut()
                .for_each(|column| column.nullable |= table.find(&column.name).is_none());
            let older: Vec<&Column> =
                table.columns.iter().filter(|column| model.find(&column.name).is_none()).collect();
            model.columns.extend(
                older.into_iter().map(|column| Column { nullable: true, ..column.clone() }),
            );
        }
        Ok(models)
    }

    /// A member as it is after renaming and skipping, and the archived columns that it keeps.
    fn adapt(&self, member: &Member) -> Result<(Member, Vec<usize>)> {
        let table = &member.table;
        let is_named = |name: &String, column: usize| table.find_qualified(name) == Some(column);
        // The table computes these anew from redacted values, so they would not equal their copies.
        let is_stale = |column: &Column| {
            let follows_redacted = column.is_redacted || column.name.starts_with(PENDING_PREFIX);
            self.in_place && column.generated && follows_redacted
        };
        let kept: Vec<usize> = (0..table.columns.len())
            .filter(|column| {
                table.columns[*column].derived.is_none() && !is_stale(&table.columns[*column])
            })
            .filter(|column| !self.skipped.iter().any(|name| is_named(name, *column)))
            .collect();
        let name_now = |column: usize| {
            self.renamed
                .iter()
                .find(|(old, _)| is_named(old, column))
                .map_or(&table.columns[column].name, |(_, new)| new)
                .clone()
        };
        let position = |column: usize| {
            let message = || {
                format!(
                    "{} finds the rows of {}, so it cannot be skipped",
                    table.columns[column].name, table.label
                )
            };
            kept.iter().position(|kept| *kept == column).ok_or_else(|| Error::refused(message()))
        };
        let locator = match &member.keyless {
            Some(keyless) => keyless.in_restore.clone(),
            None => history::locator(member).iter().map(|part| part.column).collect(),
        };
        let key =
            locator.into_iter().map(|it| Ok(KeyPart { column: position(it)?, descending: false }));
        let columns = kept
            .iter()
            .map(|column| Column { name: name_now(*column), ..table.columns[*column].clone() })
            .collect();
        let mut adapted = Member {
            table: Table { columns, key: key.collect::<Result<_>>()?, ..table.clone() },
            keyless: None,
            ..member.clone()
        };
        if table.key.is_empty() {
            adapted.join = std::mem::take(&mut adapted.table.key)
                .iter()
                .map(|part| (name_now(kept[part.column]), String::new()))
                .collect();
        }
        Ok((adapted, kept))
    }

    /// The table that the model's rows go to, or would once it is there. `layout` notes what it lacks.
    async fn table_for(
        &self,
        writer: &mut HistoryConnection,
        model: &Table,
        layout: &mut Layout,
    ) -> Result<Table> {
        let suffix = if self.in_place { "" } else { SUFFIX };
        let name = history::name_for_restore(writer.driver(), model, suffix).await?;
        if layout.tables.iter().any(|(_, other)| other.name == name) {
            return Err(Error::refused(format!(
                "two tables of the family would share {}",
                name.name
            )));
        }
        if layout.tables.is_empty() && !self.dry_run {
            writer.lock(&name).await?;
        }
        let Some(mut table) = writer.driver().describe(&name).await? else {
            return self.absent_table(writer, model, name, layout).await;
        };
        self.check_triggers(writer, &table, TriggerEvent::Insert).await?;
        let driver = writer.driver();
        if self.in_place {
            table = driver.by_declared_key(table).await?;
        }
        if let Some(grant) = driver.missing_grant_to_write(&table, false).await? {
            if let Some(account) = driver.account().await?
                && !driver.may_use_schema(&name.schema).await?
            {
                layout.missing_grants.push(account.grant_schema(&name.schema));
            }
            layout.missing_grants.push(grant);
            if !driver.has_privilege(&Privilege::Select, &name).await? {
                layout.unreadable.push(name);
            }
        }
        Ok(table)
    }

    async fn absent_table(
        &self,
        writer: &mut HistoryConnection,
        model: &Table,
        name: TableName,
        layout: &mut Layout,
    ) -> Result<Table> {
        let driver = writer.driver();
        let table = history::table_on(driver.dialect().engine(), model);
        let is_qualified = model.label != model.name.name && name.schema == model.name.schema;
        let label =
            if is_qualified { format!("{}.{}", name.schema, name.name) } else { name.name.clone() };
        if !self.in_place {
            layout.missing_grants.extend(driver.missing_grant_to_create(&name, false).await?);
            layout.missing.push(name.clone());
        } else if let Some(grant) = driver.missing_grant_to_see(&name).await? {
            layout.missing_grants.push(grant);
            layout.unreadable.push(name.clone());
        } else {
            let advice = format!(
                "Nothing was changed. Without --in-place, the rows go to a new table, {label}{SUFFIX}."
            );
            return Err(
                Error::refused(format!("there is no table {label} to restore into")).advise(advice)
            );
        }
        Ok(Table { name, label, ..table })
    }

    /// Gives the grant that filling in pointers lacks.
    async fn check_extras(
        &self,
        writer: &mut HistoryConnection,
        mapping: &Mapping,
    ) -> Result<Option<String>> {
        let (table, extras) = (&mapping.target.table, &mapping.extras);
        if extras.has_objects() && mapping.is_foreign {
            let message = format!(
                "{} names large objects, which {} does not have",
                table.label, table.engine
            );
            return Err(Error::refused(message).advise(
                "Nothing was changed. Read their bytes from the archive, and leave the column out with --skip-column.",
            ));
        }
        if extras.pointers.is_empty() || !mapping.is_readable {
            return Ok(None);
        }
        self.check_triggers(writer, table, TriggerEvent::Update).await?;
        let update = Privilege::Update(
            extras.pointers.iter().map(|at| table.columns[*at].name.clone()).collect(),
        );
        let driver = writer.driver();
        Ok(match driver.account().await? {
            Some(account) if !driver.has_privilege(&update, &table.name).await? => {
                Some(account.grant(&[update], &table.name))
            }
            _ => None,
        })
    }

    async fn check_triggers(
        &self,
        writer: &mut HistoryConnection,
        table: &Table,
        event: TriggerEvent,
    ) -> Result<()> {
        let mut triggers = writer.driver().triggers(&table.name, event).await?.items;
        triggers.retain(|trigger| {
            !self.allow_triggers.iter().any(|allowed| allowed.eq_ignore_ascii_case(trigger))
        });
        let Some(first) = triggers.first() else { return Ok(()) };
        let message = format!(
            "{} {} fires {}, which may change the restored rows",
            if event == TriggerEvent::Insert {
                "inserting into"
            } else {
                "filling in the references of"
            },
            table.label,
            triggers.join(", ")
        );
        let first = shell_word(first);
        Err(Error::refused(message).advise(format!("Nothing was changed. To accept that, add --allow-trigger {first}, or name it in allow_triggers.")))
    }
}

impl Layout {
    fn grants(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        self.missing_grants.iter().filter(|grant| seen.insert(*grant)).cloned().collect()
    }

    /// What a dry run adds to its report.
    pub(super) fn preview(&self, mut caveats: Vec<String>) -> Preview {
        let labels = |names: &[TableName]| -> Vec<String> {
            let tables = self.tables.iter().filter(|(_, table)| names.contains(&table.name));
            tables.map(|(_, table)| table.label.clone()).collect()
        };
        let unread =
            |table| format!("this account cannot read {table}, so its rows were not compared");
        caveats.extend(labels(&self.unreadable).into_iter().map(unread));
        Preview {
            dry_run: true,
            creates: labels(&self.missing),
            missing_grants: self.grants(),
            caveats,
        }
    }
    /// By the label of the archived table.
    pub(super) fn names(&self) -> std::collections::BTreeMap<String, TableName> {
        self.tables.iter().map(|(label, table)| (label.clone(), table.name.clone())).collect()
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().map(|(_, table)| table.label.as_str())
    }

    pub(super) fn mapping(&self, member: &Member) -> Result<Mapping> {
        let label = &member.table.label;
        let real = self.tables.iter().find(|(archived, _)| archived == label);
        let (_, real) =
            real.ok_or_else(|| Error::failed(format!("{label} has no table to go to")))?;
        let (archived, member) =
            (&member.table, &*without_rowid(member, real, self.lookup.as_ref()));
        // A generated column may follow a pointer, and then differs until that is filled in.
        let mut shape = Cow::Borrowed(&self.shape);
        if shape.in_place && !member.pointers.is_empty() {
            let is_generated =
                |name: &str| real.find(name).is_some_and(|at| real.columns[at].generated);
            let others = member.table.columns.iter().enumerate().filter(|(at, column)| {
                is_generated(&column.name) && member.table.key_columns().all(|key| key != *at)
            });
            shape.to_mut().skipped.extend(others.map(|(_, column)| column.name.clone()));
        }
        let (mut adapted, mut columns) = shape.adapt(member)?;
        let own = |part: &KeyPart| {
            Some(KeyPart { column: adapted.table.find(&real.columns[part.column].name)?, ..*part })
        };
        if adapted
            .table
            .columns
            .last()
            .is_some_and(|last| last.implicit && real.find(&last.name).is_none())
            && !real.key.is_empty()
            && let Some(key) = real.key.iter().map(own).collect()
        {
            adapted.table.key = key;
            adapted.table.columns.pop();
            columns.pop();
        }
        let advice = "Nothing was changed. Add the column, or give --rename-column OLD=NEW or --skip-column NAME.";
        let (mut target, conversion) =
            HistoryTable::for_restore(&adapted, real).map_err(|error| error.advise(advice))?;
        target.spares_heirs = self.inherited.contains(&real.name);
        let mut extras = Extras::of(member, &columns, self.shape.in_place);
        // A rowid is used again, so it does not tell a row from its twin.
        let is_keyless = member.table.key.is_empty() || has_rowid(&adapted.table);
        extras.has_twins |= is_keyless && (member.parent.is_none() || self.has_twins);
        if member.parent.is_none() && member.table.columns.len() < archived.columns.len() {
            extras.rowid =
                real.columns.last().map(|rowid| (member.table.columns.len(), rowid.clone()));
        }
        Ok(Mapping {
            label: label.clone(),
            hasher: whole_row(archived),
            has_key: !member.table.key.is_empty() && !extras.has_twins,
            extras,
            target,
            conversion,
            is_foreign: !real.engine.is_kin_of(member.table.engine),

            is_readable: !self.missing.contains(&real.name)
                && !self.unreadable.contains(&real.name),
            all_tables: self.tables.iter().map(|(_, table)| table.name.clone()).collect(),
            width: member.table.columns.len(),
            columns,
        })
    }
}

impl Mapping {
    /// What the record of restored rows knows an archived row by.
    pub(super) fn mark(&self, found: &Found, position: usize, scratch: &mut Vec<u8>) -> RowMark {
        RowMark::new(self.hasher.hash(found.rows.row(position), scratch), &found.origins[position])
    }
    /// Archived rows, with only the columns that are restored.
    pub(super) fn restored_columns<'a>(&self, archived: &'a Rows) -> Cow<'a, Rows> {
        // A child's rows may end with their family's id.
        let has_more = |row: Row<'_>| row.cells().count() > self.width;
        if self.columns.len() == self.width && !archived.last().is_some_and(has_more) {
            return Cow::Borrowed(archived);
        }
        let mut rows = Rows::default();
        for row in archived.iter() {
            let cells =
                row.cells().enumerate().filter(|(at, _)| self.columns.binary_search(at).is_ok());
            rows.push_with(|out| cells.for_each(|(_, cell)| out.extend_from_slice(cell)));
        }
        Cow::Owned(rows)
    }

    /// Whether a misfit's columns are those of the key.
    pub(super) fn is_key(&self, columns: &str) -> bool {
        let table = &self.target.table;
        let key: HashSet<_> =
            table.key_columns().flat_map(|at| table.columns[at].name.split(", ")).collect();
        self.target.is_unique && key == columns.split(", ").collect()
    }
}
