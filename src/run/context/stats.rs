//! What a run has done so far.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;

use crate::archive::Log;
use crate::model::schema::Family;
use crate::monitor::Progress;
use crate::policy::Action;
use crate::run::summary::{ChildCounts, Kept, Space};

/// Names one run in its summary and in the log.
#[derive(Clone, Copy)]
pub struct RunId(u64);

impl Default for RunId {
    fn default() -> Self {
        Self(fastrand::u64(..1 << 48))
    }
}

impl std::fmt::Display for RunId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

/// What the summary is made from.
#[derive(Default)]
pub struct Totals {
    pub run: RunId,
    pub table: Option<String>,
    pub cutoff: Option<Timestamp>,
    pub deleted: u64,
    pub unconfirmed: u64,
    pub copied: u64,
    pub redacted: u64,
    pub unlinked: u64,
    pub children: BTreeMap<String, ChildCounts>,
    pub periods: BTreeMap<String, u64>,
    pub partitions_dropped: u64,
    pub rows_in_partitions: u64,
    pub kept: Kept,
    pub space: Space,
    pub backlog: Option<u64>,
    /// How many batches took each number of milliseconds.
    pub batch_times: BTreeMap<u64, u64>,
    pub waived: Vec<String>,
    pub is_new_table: bool,

    /// The table's log, once this run has held the table's lock.
    pub log: Option<Arc<Log>>,
    pub server: Option<String>,
}

/// Keeps the totals for the summary and the live progress in step.
pub struct Stats {
    action: Action,
    pub progress: Arc<Progress>,
    totals: Mutex<Totals>,
}

impl Stats {
    pub fn new(action: Action, progress: Arc<Progress>) -> Self {
        Self { action, progress, totals: Mutex::default() }
    }

    pub fn totals<T>(&self, change: impl FnOnce(&mut Totals) -> T) -> T {
        change(&mut self.totals.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn count_periods(&self, periods: &BTreeMap<String, u64>) {
        for (period, rows) in periods {
            self.totals(|totals| *totals.periods.entry(period.clone()).or_default() += rows);
        }
    }

    /// Counts rows that have left or were redacted, one number for each table of the family.
    pub fn count_deleted(&self, family: &Family, counts: &[u64]) {
        let archived = |rows: u64| if self.action.archives() { rows } else { 0 };
        let roots = counts.first().copied().unwrap_or_default();
        self.totals(|totals| {
            match self.action.updates_rows() {
                true => totals.redacted += roots,
                false => totals.deleted += roots,
            }
            totals.unlinked += family.unlinked_in(counts);
            for (table, rows) in family.tables().zip(counts).skip(1) {
                let child = totals.children.entry(table.label.clone()).or_default();
                child.deleted += rows;
                child.archived += archived(*rows);
            }
        });
        self.progress.update(|now| {
            now.rows += roots;
            now.archived += archived(roots);
        });
    }

    pub fn count_batch(&self, elapsed: Duration) {
        self.totals(|totals| {
            *totals.batch_times.entry(elapsed.as_millis() as u64).or_default() += 1
        });
        self.progress.batch_committed(elapsed);
    }

    pub fn count_retry(&self) {
        self.progress.update(|now| now.retries += 1);
    }
}
