//! The destination's connection, and the checks that its tables must pass.

use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard};

use crate::archive::IntoRecord;
use crate::db::history::{self, HistoryConnection, HistoryTable, HistoryWriter};
use crate::db::source::Source;
use crate::db::{self, Driver, Role};
use crate::error::{Error, Result};
use crate::policy::{IntoTable, Policy};
use crate::preflight::DURABILITY;
use crate::schema::{Family, Member, Table, TableName};

pub(in crate::run) struct Destination {
    record: IntoRecord,
    pub(super) targets: Vec<HistoryTable>,
    /// How the tables were defined when they passed their checks.
    pub(super) definition: String,
    tables: Mutex<Box<dyn HistoryWriter>>,
    /// A second connection, so that a batch does not wait for the next segment's insert.
    watcher: Option<Mutex<Box<dyn HistoryWriter>>>,
    waives_durability: bool,
}

impl Destination {
    /// Checks the destination, takes its lock, and creates the tables that are missing.
    pub(in crate::run) async fn open(
        policy: &Policy,
        family: &Family,
        source: &mut dyn Source,
    ) -> Result<Option<Arc<Self>>> {
        let Some(into) = &policy.into else { return Ok(None) };
        let mut writer = HistoryConnection::connect(&into.database.url).await?;
        let source =
            source.driver().ok_or_else(|| Error::failed("`into` needs a real connection"))?;
        let (table, missing) = check(into, family, source, writer.driver()).await?;
        writer.lock(&table).await?;
        for (member, name) in missing {
            writer.driver().create_like(&name, &history::model_of(&family.members[member])).await?;
        }
        let record = IntoRecord { database: into.database.name.clone(), table };
        let watcher = match writer.another().await {
            Ok(watcher) => Some(Mutex::new(Box::new(watcher) as Box<dyn HistoryWriter>)),
            Err(error) => {
                tracing::warn!("going on with one connection to the destination: {error}");
                None
            }
        };
        let waives_durability = policy.waive.iter().any(|name| name == DURABILITY);
        let plain = Self::new(Box::new(writer), record, family).await?;
        Ok(Some(Arc::new(Self { watcher, waives_durability, ..plain })))
    }

    #[cfg(test)]
    pub(in crate::run) async fn over(
        tables: Box<dyn HistoryWriter>,
        record: IntoRecord,
        family: &Family,
    ) -> Result<Arc<Self>> {
        Self::new(tables, record, family).await.map(Arc::new)
    }

    /// `tables` holds the destination's lock.
    async fn new(
        mut tables: Box<dyn HistoryWriter>,
        record: IntoRecord,
        family: &Family,
    ) -> Result<Self> {
        let targets = targets_by(HistoryTable::new, &mut *tables, family, &record.table).await?;
        let definition = tables.definition(&targets).await?;
        let tables = Mutex::new(tables);
        Ok(Self { record, targets, definition, tables, watcher: None, waives_durability: false })
    }

    pub(in crate::run) fn record(&self) -> IntoRecord {
        self.record.clone()
    }

    pub(super) async fn tables(&self) -> MutexGuard<'_, Box<dyn HistoryWriter>> {
        self.tables.lock().await
    }

    pub(in crate::run) fn has_unique_key(&self) -> bool {
        self.targets.iter().any(|target| target.is_unique)
    }

    pub(super) async fn watcher(&self) -> MutexGuard<'_, Box<dyn HistoryWriter>> {
        self.watcher.as_ref().unwrap_or(&self.tables).lock().await
    }

    /// Returns once a crash of the destination could no longer undo the commits so far.
    pub(super) async fn flush(&self) -> Result<()> {
        match self.tables().await.flush().await? {
            Some(doubt) if !self.waives_durability => {
                let (cause, remedy) = doubt.explain(&self.record.database);
                Err(Error::refused(cause).advise(format!("Deleting has stopped. Run: {remedy}")))
            }
            _ => Ok(()),
        }
    }

    pub(in crate::run) async fn close(&self) {
        if let Some(watcher) = &self.watcher {
            watcher.lock().await.close().await;
        }
        self.tables().await.close().await;
    }
}

/// The root's is named by the policy. A child's follows its pattern: `orders_old`, `items_old`.
fn name_of(family: &Family, root: &TableName, member: usize) -> TableName {
    let own = &family.members[member].table.name.name;
    let name = match root.name.split_once(&family.root().name.name) {
        _ if member == 0 => root.name.clone(),
        Some((prefix, suffix)) => format!("{prefix}{own}{suffix}"),
        None => format!("{}_{own}", root.name),
    };
    TableName { schema: root.schema.clone(), name }
}

/// The destination table of each member of a family that was archived earlier.
pub async fn targets_of(
    tables: &mut dyn HistoryWriter,
    family: &Family,
    root: &TableName,
) -> Result<Vec<HistoryTable>> {
    targets_by(HistoryTable::written_earlier, tables, family, root).await
}

async fn targets_by(
    mapping: fn(&Member, &Table) -> Result<HistoryTable>,
    tables: &mut dyn HistoryWriter,
    family: &Family,
    root: &TableName,
) -> Result<Vec<HistoryTable>> {
    let mut targets = Vec::new();
    for (index, member) in family.members.iter().enumerate() {
        let name = name_of(family, root, index);
        let gone = || {
            Error::damage(format!("the destination table {}.{} is gone", name.schema, name.name))
        };
        targets.push(mapping(member, &tables.describe(&name).await?.ok_or_else(gone)?)?);
    }
    Ok(targets)
}

/// Makes the destination's checks for `plan`, and returns the tables that a run would create.
pub async fn inspect(
    into: &IntoTable,
    family: &Family,
    source: &mut dyn Driver,
) -> Result<Vec<TableName>> {
    // MySQL will not even plan an INSERT in a session that cannot write.
    let mut driver = db::connect(&into.database.url, Role::Write).await?;
    let checked = check(into, family, source, &mut *driver).await;
    driver.close().await;
    Ok(checked?.1.into_iter().map(|(_, name)| name).collect())
}

/// Returns the root's destination, and the members whose destinations are missing.
async fn check(
    into: &IntoTable,
    family: &Family,
    source: &mut dyn Driver,
    driver: &mut dyn Driver,
) -> Result<(TableName, Vec<(usize, TableName)>)> {
    let refuse = |cause: String, remedy: &str| {
        Err(Error::refused(cause).advise(format!("Nothing was changed. {remedy}")))
    };
    let (server, engine, database) =
        (driver.server().await?, family.root().engine, &into.database.name);
    if !server.engine.is_kin_of(engine) {
        return refuse(
            format!("the destination {database} is {}, and the source is {engine}", server.engine),
            "Choose a destination of the same engine family, or archive to files.",
        );
    }
    if server.is_replica {
        return refuse(
            format!(
                "the destination {database} is a replica, which may follow the source's deletes"
            ),
            "Point `into` at a primary.",
        );
    }
    if let Some((cause, remedy)) = driver.why_read_only().await? {
        return refuse(format!("the destination {database} {cause}"), &remedy);
    }
    let root = history::name_for(driver, &into.table).await?;
    let (mut missing, mut names) = (Vec::new(), Vec::new());
    for (index, member) in family.members.iter().enumerate() {
        let name = name_of(family, &root, index);
        // The server would cut it, perhaps to the name of another.
        if let Some(most) = driver.dialect().cuts_names_at().filter(|most| name.name.len() > *most)
        {
            let cause = format!("the destination's name {} is over {most} bytes", name.name);
            return refuse(cause, "Give `into` a shorter table name.");
        }
        if names.contains(&name) {
            return refuse(
                format!("two tables of the family would share the destination {}", name.name),
                "Archive this family to files.",
            );
        }
        names.push(name.clone());
        // Replication goes by name, whether the table exists yet or not.
        if family.tables().any(|own| own.name == name)
            && !history::is_same_table(source, driver, &name).await?
            && let Some(cause) = driver.why_it_may_mirror().await?
        {
            let cause = format!(
                "the destination {database} {cause}, so its {} may follow the source's deletes",
                name.name
            );
            return refuse(cause, "Give the destination table another name than the source's.");
        }
        let Some(table) = driver.describe(&name).await? else {
            if let Some(grant) = driver.missing_grant_to_create(&name).await? {
                let cause =
                    format!("this account may not create and fill {} in {database}", name.name);
                return refuse(cause, &format!("Run: {grant}"));
            }
            missing.push((index, name));
            continue;
        };
        if let Some(flaw) = flaw_of(family, &table.name, source, driver).await? {
            let cause = format!("the destination {} in {database} {flaw}", table.label);
            return refuse(cause, "Point `into` at a plain table of its own.");
        }
        if let Some(grant) = driver.missing_grant_to_write(&table, true).await? {
            let cause = format!(
                "this account lacks a grant on the destination {} in {database}",
                table.label
            );
            return refuse(cause, &format!("Run: {grant}"));
        }
        let target = HistoryTable::new(member, &table).map_err(|error| {
            error.advise("Nothing was changed. Add the column to the destination.")
        })?;
        for (own, theirs) in member.table.columns.iter().zip(&target.table.columns) {
            let theirs = table.find(&theirs.name).map_or(theirs, |index| &table.columns[index]);
            if history::would_lose(engine, own, theirs) {
                let cause = format!(
                    "{}.{} is {}, which cannot hold every {} of the source",
                    table.label, theirs.name, theirs.declared, own.declared
                );
                return refuse(cause, "Give it the source's type and character set.");
            }
        }
    }
    Ok((root, missing))
}

/// A destination that shows the source's own rows would pass for holding their copies.
async fn flaw_of(
    family: &Family,
    name: &TableName,
    source: &mut dyn Driver,
    driver: &mut dyn Driver,
) -> Result<Option<String>> {
    for part in driver.with_descendants(name).await? {
        let is_source = family.tables().any(|own| own.name == part)
            && history::is_same_table(source, driver, &part).await?;
        let flaw = match is_source {
            true => Some("is the source table itself".to_owned()),
            false => driver.why_unfit_for_history(&part, part == *name).await?,
        };
        match flaw {
            Some(flaw) if part != *name => {
                return Ok(Some(format!("holds {}, which {flaw}", part.name)));
            }
            Some(flaw) => return Ok(Some(flaw)),
            None => {}
        }
    }
    Ok(None)
}
