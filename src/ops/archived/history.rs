//! The rows that some segments wrote to history tables.
//!
//! Those tables mix all segments, and may hold other people's rows too. The receipts say which
//! segment wrote each row, and with which family.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::{Mutex, OnceCell};

use super::found::{Found, history_family};
use crate::archive::{Log, Segment};
use crate::db::history::{HistoryConnection, HistoryScan, HistoryTable};
use crate::destination::table;
use crate::model::error::{Error, Result};
use crate::model::row::Rows;
use crate::model::schema::{KeyPart, Table};
use crate::model::selector::age_column::Age;
use crate::model::selector::{Hold, Selector};
use crate::policy::Database;

pub type Databases = std::collections::BTreeMap<String, Arc<Database>>;

/// A row's short digest, the position of its segment, and its family's number there.
type Receipted = (u64, u32, u32);

pub(super) struct HistoryRows {
    log: Arc<Log>,
    /// They have one destination and one definition.
    pub segments: Vec<Segment>,
    pub database: Option<Arc<Database>>,
    connected: OnceCell<Connected>,
    /// For each table of the family, in order. Read when its first row is found.
    receipts: Vec<OnceCell<Vec<Receipted>>>,
    /// For each table, the selected rows that were read, and those of them that a receipt lists.
    counts: Vec<(AtomicU64, AtomicU64)>,
}

struct Connected {
    connection: Mutex<HistoryConnection>,
    targets: Vec<HistoryTable>,
}

impl HistoryRows {
    pub fn new(log: &Arc<Log>, segments: Vec<Segment>, databases: &Databases) -> Self {
        let info = &segments[0].info;
        Self {
            log: log.clone(),
            database: info.into.as_ref().and_then(|into| databases.get(&into.database)).cloned(),
            connected: OnceCell::new(),
            receipts: info.family.members.iter().map(|_| OnceCell::new()).collect(),
            counts: info.family.members.iter().map(|_| Default::default()).collect(),
            segments,
        }
    }

    pub fn counts(&self, member: usize) -> (u64, u64) {
        let (read, listed) = &self.counts[member];
        (read.load(Ordering::Relaxed), listed.load(Ordering::Relaxed))
    }

    async fn connect(&self) -> Result<&Connected> {
        let info = &self.segments[0].info;
        let Some((database, into)) = self.database.as_ref().zip(info.into.as_ref()) else {
            let table = &info.family.root().label;
            return Err(Error::refused(format!("some rows of {table} are in a history table"))
                .advise("Read them through a policy file that has its database."));
        };
        let connect = async || {
            let mut connection = HistoryConnection::for_reading(&database.url).await?;
            let targets = table::targets_of(&mut connection, &info.family, &into.table).await?;
            Ok(Connected { connection: connection.into(), targets })
        };
        let connected: Result<_> = self.connected.get_or_try_init(connect).await;
        connected.map_err(|error| {
            error.during(format!("cannot read {} in {}", into.table.name, into.database))
        })
    }

    pub fn read(
        self: Arc<Self>,
        member: usize,
        selector: Selector,
        age: Option<Age>,
    ) -> BoxStream<'static, Result<Found>> {
        let filter = Arc::new(Hold { selector, age, ..Hold::default() });
        let next = move |scan| self.clone().next_block(member, filter.clone(), scan);
        stream::try_unfold(None, next).boxed()
    }

    async fn next_block(
        self: Arc<Self>,
        member: usize,
        filter: Arc<Hold>,
        scan: Option<HistoryScan>,
    ) -> Result<Option<(Found, Option<HistoryScan>)>> {
        let Connected { connection, targets } = self.connect().await?;
        let (mut connection, target) = (connection.lock().await, &targets[member]);
        let mut scan = match scan {
            Some(scan) => scan,
            None => target.search(connection.driver(), &filter.selector).await?,
        };
        while let Some(rows) = scan.next(target, connection.driver(), Some(&filter)).await? {
            let (found, strangers) = self.locate(member, target, &rows).await?;
            let (read, listed) = &self.counts[member];
            read.fetch_add(rows.len() as u64, Ordering::Relaxed);
            listed.fetch_add(rows.len() as u64 - strangers, Ordering::Relaxed);
            if !found.rows.is_empty() {
                return Ok(Some((found, Some(scan))));
            }
        }
        Ok(None)
    }

    /// Every version here that has the key of one of these rows of `table`, or else its value in the
    /// column `by`.
    pub async fn versions_of(
        &self,
        member: usize,
        table: &Table,
        rows: &Rows,
        by: Option<&String>,
    ) -> Result<Found> {
        let Connected { connection, targets } = self.connect().await?;
        let (own, target) = (&self.segments[0].info.family.members[member], &targets[member]);
        // Another version of a row with no key has another position.
        let (mut model, mut lookup) = (crate::db::history::model_of(own), target.clone());
        for key in [&mut model.key, &mut lookup.table.key] {
            key.retain(|part| own.table.columns[part.column].derived.is_none());
            if let Some(column) = by.and_then(|name| own.table.find(name)) {
                *key = vec![KeyPart { column, descending: false }];
            }
        }
        let keys = super::live::keys_for(&model, table, rows);
        let rows = lookup.rows_under(connection.lock().await.driver(), &keys).await?;
        Ok(self.locate(member, target, &rows).await?.0)
    }

    /// Gives a row once for each receipt that lists it, however often the table has it. Also counts
    /// the rows that none lists.
    async fn locate(
        &self,
        member: usize,
        target: &HistoryTable,
        rows: &Rows,
    ) -> Result<(Found, u64)> {
        let (mut found, mut strangers, mut seen) = (Found::default(), 0, HashSet::new());
        if rows.is_empty() {
            return Ok((found, 0));
        }
        let receipted =
            self.receipts[member].get_or_try_init(|| self.read_receipts(member)).await?;
        for row in rows.iter() {
            let digest = target.digest(row) as u64;
            let first = receipted.partition_point(|(other, ..)| *other < digest);
            let own = receipted[first..].iter().take_while(|(other, ..)| *other == digest);
            strangers += u64::from(own.clone().next().is_none());
            for (_, segment, number) in own.take(if seen.insert(digest) { usize::MAX } else { 0 }) {
                let origin = self.segments[*segment as usize].spans[0].origins[0];
                found.push(row, origin, history_family(&origin, *number));
            }
        }
        Ok((found, strangers))
    }

    async fn read_receipts(&self, member: usize) -> Result<Vec<Receipted>> {
        let mut receipted = Vec::new();
        for (position, segment) in (0..).zip(&self.segments) {
            let Some(receipt) = table::receipt_so_far(&self.log, segment).await? else { continue };
            let rows = table::receipted(&receipt, member)?;
            receipted.extend(rows.map(|(digest, family)| (digest, position, family)));
        }
        receipted.sort_unstable();
        Ok(receipted)
    }
}
