//! Which tables the archive holds, by all its logs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use jiff::Timestamp;

use super::names::KnownTable;
use crate::archive::Archive;
use crate::model::error::{Error, Result};
use crate::ops::archived::{ArchivedLogs, Part, ReadLog};
use crate::policy::Config;

/// Each database's logs.
pub struct ArchiveContents(pub BTreeMap<String, Arc<ArchivedLogs>>);

impl ArchiveContents {
    /// A child's files are in its parents' logs, so any log may bear on any table. With no policy
    /// file, history tables are out of reach.
    pub async fn read(archive: &Archive, config: Option<&Config>) -> Result<Self> {
        let (tables, none) = (archive.store.tables().await?, BTreeMap::new());
        if tables.is_empty() && config.is_none() {
            return Err(Error::refused(format!("{} holds no archived rows", archive.location)));
        }
        let mut all = BTreeMap::new();
        for database in tables.iter().map(|(database, _)| database).collect::<BTreeSet<_>>() {
            let own = tables.iter().filter(|(other, _)| other == database);
            let logs = try_join_all(own.map(|(_, table)| archive.log(database, table))).await?;
            let logs = ArchivedLogs::read(logs, config.map_or(&none, |it| &it.databases)).await?;
            all.insert(database.clone(), logs);
        }
        Ok(Self(all))
    }

    /// Those whose rows have all been erased are among them.
    pub fn tables(&self) -> Vec<KnownTable> {
        let mut tables: BTreeMap<_, KnownTable> = BTreeMap::new();
        for (database, logs) in &self.0 {
            let mut newest: Vec<_> =
                logs.logs.iter().flat_map(|read| &read.last_archived).collect();
            newest.sort_by_key(|(at, _)| *at);
            let mut seen = HashSet::new();
            let older = logs.parts.iter().map(|part| &part.info);
            let older = older.filter(|info| seen.insert(Arc::as_ptr(info)));
            for info in older.chain(newest.iter().map(|(_, info)| info)) {
                for table in info.family.tables() {
                    let earlier = tables.remove(&(database, &table.label));
                    let mut policies = earlier.map(|known| known.policies).unwrap_or_default();
                    policies.insert(info.policy.clone());
                    let known = KnownTable {
                        database: database.clone(),
                        table: table.clone().into(),
                        policies,
                    };
                    tables.insert((database, &table.label), known);
                }
            }
        }
        tables.into_values().collect()
    }

    pub fn log_of(&self, known: &KnownTable) -> Option<&ReadLog> {
        self.0.get(&known.database)?.logs.iter().find(|read| read.log.table() == known.table.label)
    }

    pub fn parts_of<'a>(&'a self, known: &'a KnownTable) -> impl Iterator<Item = &'a Part> {
        self.0.get(&known.database).into_iter().flat_map(|logs| logs.parts_of(&known.table.label))
    }

    /// Whether any of this table's files is no longer in the `newer` contents.
    pub fn has_lost_files_by(&self, newer: &Self, known: &KnownTable) -> bool {
        let now: HashSet<_> = newer.parts_of(known).map(Part::id).collect();
        self.parts_of(known).any(|part| !now.contains(&part.id()))
    }

    /// When the first entry that these contents lack was written, by its writer's clock.
    pub async fn first_change_by(&self, newer: &Self) -> Result<Option<Timestamp>> {
        let mut times = Vec::new();
        let last = |read: &ReadLog| read.log.head().map_or(0, |head| head.sequence);
        for (database, logs) in &newer.0 {
            for read in &logs.logs {
                let mut earlier = self.0.get(database).into_iter().flat_map(|logs| &logs.logs);
                let known = earlier.find(|it| it.log.table() == read.log.table()).map_or(0, last);
                if known < last(read) {
                    times.push(read.log.shelf.require(known + 1).await?.entry.at);
                }
            }
        }
        Ok(times.into_iter().min())
    }
}
