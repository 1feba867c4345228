//! The connections to a history table's database.

use tokio::sync::{Mutex, MutexGuard};

use super::checks::check;
use super::names::{name_of, targets_by};
use super::witness::Witness;
use crate::archive::IntoRecord;
use crate::db::history::{self, HistoryConnection, HistoryTable, HistoryWriter};
use crate::db::source::Source;
use crate::model::error::{Error, Result};
use crate::model::schema::Family;
use crate::policy::{IntoTable, Policy};
use crate::preflight::DURABILITY;

pub struct TableDestination {
    pub record: IntoRecord,
    pub witness: Witness,
    pub(super) targets: Vec<HistoryTable>,
    /// How the tables were defined when they passed their checks.
    pub(super) definition: String,
    tables: Mutex<Box<dyn HistoryWriter>>,
    /// A second connection, so that a batch does not wait for the next segment's insert.
    pub watcher: Option<Mutex<Box<dyn HistoryWriter>>>,
    waives_durability: bool,
}

impl TableDestination {
    /// Checks the destination, takes its lock, and creates the tables that are missing.
    pub async fn open(
        policy: &Policy,
        into: &IntoTable,
        family: &Family,
        source: &mut dyn Source,
        witness: Witness,
    ) -> Result<Self> {
        let mut writer = HistoryConnection::connect(&into.database.url).await?;
        let source =
            source.driver().ok_or_else(|| Error::failed("`into` needs a real connection"))?;
        let (table, missing) = check(into, family, source, writer.driver()).await?;
        writer.lock(&table).await?;
        for (member, name) in missing {
            writer.create_like(&name, &history::model_of(&family.members[member])).await?;
        }
        for member in 0..family.members.len() {
            writer.driver().allow_removal(&name_of(family, &table, member), false).await?;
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
        let plain = Self::new(Box::new(writer), record, family, witness).await?;
        Ok(Self { watcher, waives_durability, ..plain })
    }

    /// `tables` holds the destination's lock.
    pub async fn new(
        mut tables: Box<dyn HistoryWriter>,
        record: IntoRecord,
        family: &Family,
        witness: Witness,
    ) -> Result<Self> {
        let targets = targets_by(HistoryTable::new, &mut *tables, family, &record.table).await?;
        let definition = tables.definition(&targets).await?;
        let tables = Mutex::new(tables);
        Ok(Self {
            record,
            witness,
            targets,
            definition,
            tables,
            watcher: None,
            waives_durability: false,
        })
    }

    pub(super) async fn tables(&self) -> MutexGuard<'_, Box<dyn HistoryWriter>> {
        self.tables.lock().await
    }

    pub fn has_unique_key(&self) -> bool {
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
}
