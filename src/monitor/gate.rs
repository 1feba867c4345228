//! What the loop asks of the throttle, and what it tells it.

use std::time::Duration;

use crate::model::outcome::Reason;

#[derive(Clone, Debug, PartialEq)]
pub enum Admission {
    /// One transaction of up to this many rows, children included, may start now.
    Go { rows: usize },
    /// Ask again after this long, which is at most a quarter of a second.
    Wait(Duration),
    /// End the run: a window closed, or a pause went on too long. The text names the cause.
    Stop(Reason, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchEnd {
    Committed,
    /// Rolled back: rows had changed, or one broke a constraint.
    Conflict,
    /// Rolled back: it met a lock or a deadlock.
    LockWait,
    /// Rolled back: it timed out, or was cancelled to give way.
    Interrupted,
    /// Rolled back: a cluster takes no transaction of that size.
    TooLarge,
}

#[derive(Clone, Copy, Debug)]
pub struct BatchReport {
    /// What `Admission::Go` allowed.
    pub allowed: usize,
    /// The rows that the statement covered. Fewer than allowed at the end of a range or in a retry.
    pub covered: usize,
    /// The rows that it changed, children included.
    pub rows: usize,
    pub elapsed: Duration,
    pub end: BatchEnd,
}

/// Shared by all of a run's workers. No call blocks.
pub trait Gate: Send + Sync {
    /// Every `Go` is followed by one `report`.
    fn admit(&self) -> Admission;

    fn report(&self, batch: BatchReport);

    /// The same for a read that is no batch. It never stops a run, and `Go` has the rows that the
    /// read should pass over at most. Every `Go` is followed by one `report_read`.
    fn admit_read(&self) -> Admission {
        Admission::Go { rows: usize::MAX }
    }

    fn report_read(&self, _elapsed: Duration) {}

    /// The most rows that one segment should insert into a history table.
    fn largest_insert(&self) -> usize {
        usize::MAX
    }

    /// Takes SQLite's `data_version` as the deleting connection sees it, or `None` if it was locked out.
    fn report_data_version(&self, _version: Option<u64>) {}

    /// How many batches may run at once, from 1 to [`MAX_WORKERS`](crate::policy::MAX_WORKERS).
    fn workers(&self) -> usize;

    /// The rows a second that can be expected now, if anything holds the run to a rate.
    fn rate(&self) -> Option<f64>;

    /// The most rows of the policy's table that the whole run may take.
    fn max_rows(&self) -> Option<u64> {
        None
    }

    /// Names our deleting sessions, so that whoever waits on them can be seen and given way to.
    fn register_workers(&self, sessions: &[u64]);

    /// Names the session that only reads, which is not the application's load.
    fn register_reader(&self, session: Option<u64>);
}
