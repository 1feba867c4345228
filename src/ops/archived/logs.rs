//! Some logs of one database, as they were at one moment.

use std::sync::Arc;

use jiff::Timestamp;

use super::history::{Databases, HistoryRows};
use super::part::Part;
use super::returned::{Returned, RowMark, was_back};
use super::runs::{RunList, RunListBuilder};
use crate::archive::{Entry, Event, Inventory, Log, Origin, Segment, SegmentInfo, escape};
use crate::model::error::{Error, Kind, Result};
use crate::policy::Config;

pub struct ArchivedLogs {
    pub logs: Vec<ReadLog>,
    /// Every place that holds archived rows, oldest first within each log. Exports are not among them.
    pub parts: Vec<Part>,
    pub(super) returned: Vec<Returned>,
    /// Restores in place that did not record their rows.
    pub(super) unrecorded: Vec<Origin>,
    databases: Databases,
}

pub struct ReadLog {
    pub log: Arc<Log>,
    pub inventory: Inventory,
    pub runs: RunList,
    /// When the newest archived segment was opened, and its description. Its rows may be erased.
    pub last_archived: Option<(Timestamp, Arc<SegmentInfo>)>,
    /// The number of the newest entry about a partition, or 0.
    pub partition_step: u64,
}

impl ArchivedLogs {
    /// `databases` says where history tables are. Nothing connects until one is read.
    pub async fn read(logs: Vec<Arc<Log>>, databases: &Databases) -> Result<Arc<Self>> {
        let mut all = Self {
            logs: Vec::new(),
            parts: Vec::new(),
            returned: Vec::new(),
            unrecorded: Vec::new(),
            databases: databases.clone(),
        };
        for log in logs {
            let mut runs = RunListBuilder::default();
            let (mut last_archived, mut partition_step) = (None, 0);
            let inventory = Inventory::read_with(&log, |entry| {
                match &entry.event {
                    Event::Open { info, .. } if info.action.archives() => {
                        last_archived = Some((entry.at, info.clone()));
                    }
                    Event::Partition { .. } => partition_step = entry.sequence,
                    _ => {}
                }
                runs.note(entry);
                all.unrecorded.extend(is_unrecorded_restore(entry).then(|| Origin::of(entry)));
            })
            .await?;
            all.add_parts(&log, &inventory);
            all.returned.extend(Returned::read_all(&log).await?);
            let runs = runs.finish();
            all.logs.push(ReadLog { log, inventory, runs, last_archived, partition_step });
        }
        Ok(Arc::new(all))
    }

    /// A table's own log, and after it those that archived its rows as children.
    pub async fn of_table(log: Arc<Log>, config: Option<&Config>) -> Result<Arc<Self>> {
        let databases = &config.map(|config| config.databases.clone()).unwrap_or_default();
        let own = Self::read(vec![log.clone()], databases).await?;
        // Another log's files lie in this table's folder, but its history tables leave no such trace.
        let mut policies = config.iter().flat_map(|config| &config.policies);
        let may_be_in_history = policies
            .any(|it| it.into.is_some() && !it.children.is_empty() && it.table != log.table());
        if !may_be_in_history && !own.parts.is_empty() && own.stray_files(log.table()).await? == 0 {
            return Ok(own);
        }
        let (mut logs, store) = (vec![log.clone()], log.store());
        for table in
            store.table_folders(log.database()).await?.iter().filter(|table| *table != log.table())
        {
            let read = async {
                let other = store.log(log.database(), table).await?;
                Ok::<_, Error>((Inventory::read(&other).await?, other))
            };
            // Damage to another table's log must not keep this one's rows from coming back.
            let (inventory, other) = match read.await {
                Err(error) if error.kind == Kind::Damage => {
                    tracing::warn!("{}", error.message);
                    continue;
                }
                read => read?,
            };
            if inventory
                .segments()
                .flat_map(|segment| segment.info.family.tables())
                .any(|table| table.label == log.table())
            {
                logs.push(other);
            }
        }
        if logs.len() == 1 { Ok(own) } else { Self::read(logs, databases).await }
    }

    /// How many files in a table's `data/` none of these logs names, now or when it was read.
    pub async fn stray_files(&self, table: &str) -> Result<usize> {
        let Some(first) = self.logs.first() else { return Ok(0) };
        let mut present = first.log.files.list(&format!("{}/data", escape(table))).await?;
        let strike_out = |present: &mut Vec<String>, logs: &Self| {
            for known in logs.logs.iter().map(|read| read.inventory.known_paths()) {
                present.retain(|path| !known.contains(path));
            }
        };
        strike_out(&mut present, self);
        // A file is announced before it is written, so logs that are read after the listing name it.
        if !present.is_empty() {
            strike_out(&mut present, &*self.reread().await?);
        }
        Ok(present.len())
    }

    /// Whether a restore has put the row back in its table, with all its pointers.
    pub fn has_returned(&self, table: &str, row: RowMark) -> bool {
        was_back(self.returned.iter(), (table, row), &Origin::LIVE)
    }

    pub fn run_of(&self, origin: &Origin) -> Option<String> {
        let has_it = |read: &&ReadLog| origin.is_in(read.log.table());
        let read = self.logs.iter().find(has_it).or(self.logs.first())?;
        Some(read.runs.run_of(origin)?.run.clone())
    }

    fn add_parts(&mut self, log: &Arc<Log>, inventory: &Inventory) {
        let mut in_tables: Vec<Vec<Segment>> = Vec::new();
        for segment in inventory.segments() {
            let (into, family) = (&segment.info.into, &segment.info.family);
            let is_alike = |group: &&mut Vec<Segment>| {
                group[0].info.into == *into && group[0].info.family == *family
            };
            match in_tables.iter_mut().find(is_alike) {
                _ if into.is_none() => self.parts.extend(Part::in_files(segment)),
                Some(group) => group.push(segment.clone()),
                None => in_tables.push(vec![segment.clone()]),
            }
        }
        for segments in in_tables {
            self.parts.extend(Part::in_history(HistoryRows::new(log, segments, &self.databases)));
        }
    }

    /// The same logs as they are now.
    pub async fn reread(&self) -> Result<Arc<Self>> {
        for ReadLog { log, .. } in &self.logs {
            log.refresh().await?;
        }
        Self::read(self.logs.iter().map(|read| read.log.clone()).collect(), &self.databases).await
    }

    /// Returns the error unless a file has been replaced, which a seal, a merge or an erasure may do
    /// at any time.
    pub async fn reread_after(&self, error: Error) -> Result<Arc<Self>> {
        let Ok(now) = self.reread().await else { return Err(error) };
        let files = |logs: &Self| -> std::collections::HashSet<String> {
            let segments = logs.logs.iter().flat_map(|read| read.inventory.all());
            segments.flat_map(|segment| &segment.files).map(|file| file.path.clone()).collect()
        };
        if files(self).is_subset(&files(&now)) {
            return Err(error);
        }
        tracing::info!("a file was replaced while it was being read; going on with the new one");
        Ok(now)
    }

    pub fn parts_of<'a>(
        &'a self,
        table: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a Part> + Clone {
        self.parts.iter().filter(move |part| part.table().label == table)
    }
}

fn is_unrecorded_restore(entry: &Entry) -> bool {
    matches!(&entry.event, Event::Restore { details, .. }
        if details["in_place"] == true && details["returned"].is_null())
}
