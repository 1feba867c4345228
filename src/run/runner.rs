//! What all the attempts of one run share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::into::Witness;
use super::logs::Logs;
use super::site::Site;
use super::{ChildCounts, Kept, Progress, Reason};
use crate::archive::Log;
use crate::db::source::FirstMatch;
use crate::error::Error;
use crate::policy::{Action, Policy};
use crate::schema::{Engine, Family};

/// Why work ends before it is complete.
#[derive(Clone, Debug)]
pub(super) enum Halt {
    Stop(Reason, String),
    /// What the attempt started from is out of date. It seals, and the next one looks again.
    Restart(&'static str),
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Halt::Error(error)
    }
}

pub(super) type Flow<T = ()> = Result<T, Halt>;

/// The bounds on segments and reads. The simulation shrinks them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    /// Segments start small and double, so that deleting starts early and overlaps the copying.
    pub(super) first_segment: usize,
    pub(super) max_segment: usize,
    pub(super) first_window: usize,
    /// The most rows that one reading statement passes over.
    pub(super) max_window: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { first_segment: 25_000, max_segment: 500_000, first_window: 64, max_window: 50_000 }
    }
}

/// What the summary is made from.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) table: Option<String>,
    pub(super) cutoff: Option<Timestamp>,
    pub(super) deleted: u64,
    pub(super) unconfirmed: u64,
    pub(super) copied: u64,
    pub(super) children: BTreeMap<String, ChildCounts>,
    pub(super) partitions_dropped: u64,
    pub(super) rows_in_partitions: u64,
    pub(super) kept: Kept,
    pub(super) backlog: Option<u64>,
    /// How many batches took each number of milliseconds.
    pub(super) batch_times: BTreeMap<u64, u64>,
    pub(super) waived: Vec<String>,
    pub(super) budget: Budget,
    pub(super) first_match: Option<Arc<FirstMatch>>,
    /// The table's log, once this run has held the table's lock.
    pub(super) log: Option<Arc<Log>>,
    pub(super) server: Option<String>,
    pub(super) engine: Option<Engine>,
    pub(super) witness: Witness,
}

pub(super) struct Runner {
    pub(super) site: Arc<dyn Site>,
    pub(super) policy: Arc<Policy>,
    pub(super) logs: Logs,
    pub(super) progress: Arc<Progress>,
    pub(super) stop: CancellationToken,
    pub(super) deadline: Option<Instant>,
    pub(super) sizes: Sizes,
    pub(super) totals: Mutex<Totals>,
}

impl Runner {
    pub(super) fn totals<T>(&self, change: impl FnOnce(&mut Totals) -> T) -> T {
        change(&mut self.totals.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Counts rows that have left, one number for each table of the family.
    pub(super) fn count_deleted(&self, family: &Family, counts: &[u64]) {
        let archived = |rows: u64| if self.policy.action == Action::Archive { rows } else { 0 };
        let roots = counts.first().copied().unwrap_or_default();
        self.totals(|totals| {
            totals.deleted += roots;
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

    pub(super) fn count_batch(&self, elapsed: Duration) {
        self.totals(|totals| {
            *totals.batch_times.entry(elapsed.as_millis() as u64).or_default() += 1
        });
        self.progress.batch_committed(elapsed);
    }

    pub(super) fn count_retry(&self) {
        self.progress.update(|now| now.retries += 1);
    }

    /// Fails once a signal has come or the time is up.
    pub(super) fn check(&self) -> Flow {
        if self.stop.is_cancelled() {
            return Err(Halt::Stop(Reason::Signal, "a signal asked the run to stop".to_owned()));
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(Halt::Stop(Reason::TimeLimit, "the run's time is up".to_owned()));
        }
        Ok(())
    }

    /// Runs work that is safe to drop midway, unless the run is told to stop first.
    pub(super) async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Flow<T> {
        let time_up = async {
            match self.deadline {
                Some(deadline) => tokio::time::sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        tokio::pin!(work);
        tokio::select! {
            biased;
            done = &mut work => return Ok(done),
            () = self.stop.cancelled() => {}
            () = time_up => {}
        }
        self.check()?;
        Ok(work.await)
    }
}
