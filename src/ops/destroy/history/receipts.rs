//! Which rows of a history table some receipt still lists. Segments may share one copy of a row.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

use crate::archive::{Inventory, Log, Segment, SegmentInfo};
use crate::destination::table::{name_of, receipt_so_far, receipted};
use crate::model::error::Result;
use crate::model::schema::TableName;
use crate::policy::Config;

/// A database's name in the policy file, and a history table in it.
pub type HistoryName = (String, TableName);

pub fn history_name(info: &SegmentInfo, member: usize) -> Option<HistoryName> {
    let into = info.into.as_ref()?;
    Some((into.database.clone(), name_of(&info.family, &into.table, member)))
}

pub struct Receipts<'a> {
    config: &'a Config,
    log: &'a Arc<Log>,
    /// This log's segments in history tables, kept up to date as they are amended.
    pub own: HashMap<String, Segment>,
    /// Those of other logs, read when they are first needed.
    others: Option<Vec<(Arc<Log>, Segment)>>,
}

impl<'a> Receipts<'a> {
    pub fn new(config: &'a Config, log: &'a Arc<Log>, inventory: &Inventory) -> Self {
        let own = inventory.segments().filter(|segment| segment.info.into.is_some());
        Self { config, log, own: own.map(|it| (it.id.clone(), it.clone())).collect(), others: None }
    }

    pub async fn read(&self, segment: &str) -> Result<Bytes> {
        let Some(segment) = self.own.get(segment) else { return Ok(Bytes::new()) };
        Ok(receipt_so_far(self.log, segment).await?.unwrap_or_default())
    }

    /// Those of the digests that are listed, with `amended` in place of some of this log's receipts.
    pub async fn listed(
        &mut self,
        table: &HistoryName,
        digests: &HashSet<u64>,
        amended: &HashMap<String, Bytes>,
    ) -> Result<HashSet<u64>> {
        let mut listed = HashSet::new();
        if digests.is_empty() {
            return Ok(listed);
        }
        if self.others.is_none() {
            self.others = Some(self.read_others().await?);
        }
        let mut all: Vec<_> = self.own.values().map(|segment| (self.log, segment)).collect();
        all.extend(self.others.iter().flatten().map(|(log, segment)| (log, segment)));
        for (log, segment) in all {
            let is_here = |at: &usize| history_name(&segment.info, *at).as_ref() == Some(table);
            let Some(member) = (0..segment.info.family.members.len()).find(is_here) else {
                continue;
            };
            let receipt = match amended.get(&segment.id) {
                Some(receipt) => Some(receipt.clone()),
                None => receipt_so_far(log, segment).await?,
            };
            if let Some(receipt) = receipt {
                let rows = receipted(&receipt, member)?.map(|(digest, _)| digest);
                listed.extend(rows.filter(|digest| digests.contains(digest)));
            }
        }
        Ok(listed)
    }

    async fn read_others(&self) -> Result<Vec<(Arc<Log>, Segment)>> {
        let writers = self.config.policies.iter().filter(|policy| policy.into.is_some());
        let mut databases: BTreeSet<_> = writers.map(|it| it.database.name.as_str()).collect();
        databases.insert(self.log.database());
        let (store, mut others) = (self.log.store(), Vec::new());
        for database in databases {
            for table in store.table_folders(database).await? {
                let is_own = (database, &*table) == (self.log.database(), self.log.table());
                if is_own || store.control(database, &table).list("receipts/").await?.is_empty() {
                    continue;
                }
                let log = store.log(database, &table).await?;
                let inventory = Inventory::read(&log).await?;
                let segments = inventory.segments().filter(|it| it.info.into.is_some());
                others.extend(segments.map(|segment| (log.clone(), segment.clone())));
            }
        }
        Ok(others)
    }
}
