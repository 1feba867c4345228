//! Which table each archived table goes to, and which column to which, across schema changes.

use std::collections::HashMap;

use crate::archive::Segment;
use crate::db::TriggerEvent;
use crate::db::history::{self, HistoryConnection, HistoryTable};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Row, Rows};
use crate::model::schema::{Column, Engine, KeyPart, Member, Table, TableName};
use crate::model::words::shell_word;

const SUFFIX: &str = "_restored";

/// PostgreSQL's limit on a name, in bytes, which is the shortest.
const MAX_NAME: usize = 63;

#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub in_place: bool,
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
}

/// One version of an archived table, mapped onto the table that it goes to.
pub(super) struct Mapping {
    pub(super) target: HistoryTable,
    pub(super) has_key: bool,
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
            if versions.iter().all(|member| member.table.find(name).is_none()) {
                return Err(Error::refused(format!("no archived table has a column {name}")));
            }
        }

        let mut layout = Layout { shape: self.clone(), tables: Vec::new() };
        let mut missing = Vec::new();
        for (label, model) in self.models(&versions)? {
            let name = self.name_for(writer, &model).await?;
            if layout.tables.is_empty() {
                writer.lock(&name).await?;
            }
            let table = match writer.driver().describe(&name).await? {
                Some(table) if self.in_place => by_declared_key(writer, table).await?,
                Some(table) => table,
                None if self.in_place => {
                    let advice = format!(
                        "Nothing was changed. Without --in-place, the rows go to a new table, {label}{SUFFIX}."
                    );
                    return Err(Error::refused(format!(
                        "there is no table {label} to restore into"
                    ))
                    .advise(advice));
                }
                None => {
                    missing.push(layout.tables.len());
                    Table { name, ..model }
                }
            };
            self.check_triggers(writer, &table).await?;
            if missing.last() != Some(&layout.tables.len()) {
                check_access(writer, &table).await?;
            }
            layout.tables.push((label, table));
        }
        versions.iter().try_for_each(|member| layout.mapping(member).map(drop))?;
        for index in missing {
            let table = &mut layout.tables[index].1;
            let advice = "No row was restored. Create the schema and the types that it names there, or the table itself.";
            writer.driver().create_like(&table.name, table).await.map_err(|error| {
                match error.kind {
                    Kind::Disconnected => error,
                    _ => Error::refused(format!(
                        "cannot create {}: {}",
                        table.name.name, error.message
                    ))
                    .advise(advice),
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
        let is_named = |name: &String, column: usize| table.find(name) == Some(column);
        let kept: Vec<usize> = (0..table.columns.len())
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
        let key = history::locator(member)
            .into_iter()
            .map(|part| Ok(KeyPart { column: position(part.column)?, ..part }));
        let columns = kept
            .iter()
            .map(|column| Column { name: name_now(*column), ..table.columns[*column].clone() })
            .collect();
        let mut adapted = Member {
            table: Table { columns, key: key.collect::<Result<_>>()?, ..table.clone() },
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

    async fn name_for(&self, writer: &mut HistoryConnection, model: &Table) -> Result<TableName> {
        let engine = writer.driver().dialect().engine();
        if !engine.is_kin_of(model.engine) {
            let message = format!(
                "{} was archived from {}, and cannot be restored into {engine}",
                model.label, model.engine
            );
            return Err(Error::refused(message).advise(
                "Nothing was changed. To move rows between engines, read the Parquet files.",
            ));
        }
        let mut name = model.name.clone();
        // On MySQL the schema is the database, which the URL chooses.
        if engine.speaks_mysql() && model.label == name.name {
            name.schema = history::current_schema(writer.driver()).await?;
        }
        if !self.in_place {
            if engine != Engine::Sqlite {
                name.name.truncate(name.name.floor_char_boundary(MAX_NAME - SUFFIX.len()));
            }
            name.name += SUFFIX;
        }
        Ok(name)
    }

    async fn check_triggers(&self, writer: &mut HistoryConnection, table: &Table) -> Result<()> {
        let mut triggers = writer.driver().triggers(&table.name, TriggerEvent::Insert).await?.items;
        triggers.retain(|trigger| {
            !self.allow_triggers.iter().any(|allowed| allowed.eq_ignore_ascii_case(trigger))
        });
        let Some(first) = triggers.first() else { return Ok(()) };
        let message = format!(
            "inserting into {} fires {}, which may change the restored rows",
            table.label,
            triggers.join(", ")
        );
        let first = shell_word(first);
        Err(Error::refused(message).advise(format!("Nothing was changed. To accept that, add --allow-trigger {first}, or name it in allow_triggers.")))
    }
}

async fn check_access(writer: &mut HistoryConnection, table: &Table) -> Result<()> {
    let (cause, remedy) = if let Some((cause, remedy)) = writer.driver().why_read_only().await? {
        (format!("the database {cause}"), remedy)
    } else if let Some(grant) = writer.driver().missing_grant_to_write(table, false).await? {
        (format!("this account may not insert into {}", table.label), format!("Run: {grant}"))
    } else {
        return Ok(());
    };
    Err(Error::refused(cause).advise(format!("Nothing was changed. {remedy}")))
}

/// SQLite lets a primary key be NULL, so a run walks such a table by its rowid. But rowids are
/// soon used again, and the declared key is what says whether a row has a place.
async fn by_declared_key(writer: &mut HistoryConnection, mut table: Table) -> Result<Table> {
    if table.columns.last().is_none_or(|last| !last.implicit) {
        return Ok(table);
    }
    let indexes = writer.driver().indexes(&table.name).await?;
    if let Some(primary) = indexes.iter().find(|index| index.primary && index.unique) {
        let columns = primary.columns.iter().filter_map(|(name, _)| table.find(name));
        table.key = columns.map(|column| KeyPart { column, descending: false }).collect();
        table.columns.pop();
    }
    Ok(table)
}

impl Layout {
    pub(super) fn labels(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().map(|(_, table)| table.label.as_str())
    }

    pub(super) fn mapping(&self, member: &Member) -> Result<Mapping> {
        let label = &member.table.label;
        let real = self.tables.iter().find(|(archived, _)| archived == label);
        let (_, real) =
            real.ok_or_else(|| Error::failed(format!("{label} has no table to go to")))?;
        let (mut adapted, mut columns) = self.shape.adapt(member)?;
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
        let target = HistoryTable::new(&adapted, real).map_err(|error| error.advise(advice))?;
        Ok(Mapping { target, has_key: !member.table.key.is_empty(), columns })
    }
}

impl Mapping {
    /// Adds an archived row to `out`, with only the columns that are restored.
    pub(super) fn push(&self, row: Row<'_>, out: &mut Rows) {
        let cells = row
            .cells()
            .enumerate()
            .filter(|(column, _)| self.columns.binary_search(column).is_ok());
        out.push_with(|out| cells.for_each(|(_, cell)| out.extend_from_slice(cell)));
    }
}
