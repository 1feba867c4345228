//! A run as it stands now, for the progress bar, `status` and metrics.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::latency::Slowdown;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    // The loop writes these.
    /// Rows of the policy's own table that were deleted, or copied by `action = "copy"`.
    pub rows: u64,
    pub archived: u64,
    /// About how many there were to do at the start.
    pub expected: Option<u64>,
    pub batches: u64,
    pub retries: u64,
    /// Rows that are copied and wait to be deleted.
    pub queued: u64,
    /// Time spent opening connections.
    pub connection_wait: Duration,
    pub overdue_seconds: Option<u64>,

    // The throttle writes these.
    pub rows_per_second: f64,
    pub batch_size: usize,
    pub workers: usize,
    pub paused: bool,
    /// One word for the signal that limits the run now.
    pub signal: String,
    /// The same, for a person.
    pub limit: String,
    pub lag: Option<Duration>,
    pub peak_lag: Duration,
    /// Of the whole run, once `max_slowdown` has been in force.
    pub slowdown: Option<Slowdown>,
    /// Of the last few seconds, while an application is at work.
    pub latest_slowdown: Option<f64>,
    pub throttled: BTreeMap<String, Duration>,
}

impl Snapshot {
    pub fn time_left(&self) -> Option<Duration> {
        let left = self.expected?.checked_sub(self.rows)?;
        Duration::try_from_secs_f64((left as f64 / self.rows_per_second).ceil()).ok()
    }
}

type BatchObserver = Box<dyn Fn(Duration) + Send + Sync>;

#[derive(Default)]
pub struct Progress {
    snapshot: Mutex<Snapshot>,
    on_batch: Option<BatchObserver>,
}

impl Progress {
    /// Also tells `on_batch` how long each committed batch took.
    pub fn observed(on_batch: impl Fn(Duration) + Send + Sync + 'static) -> Self {
        Self { snapshot: Mutex::default(), on_batch: Some(Box::new(on_batch)) }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.update(|snapshot| snapshot.clone())
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Snapshot) -> T) -> T {
        change(&mut self.snapshot.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn batch_committed(&self, elapsed: Duration) {
        self.update(|snapshot| snapshot.batches += 1);
        if let Some(on_batch) = &self.on_batch {
            on_batch(elapsed);
        }
    }
}
