//! The thread that runs a connection's statements: their deadline, and the locks that it keeps.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::locks::LockFiles;
use crate::db::link::CONNECT_TIME;

/// What the driver shares with the thread that runs its statements.
///
/// That thread outlives a dropped driver, and may still be committing. It holds on to the slot
/// locks through this, so that no other runner can settle before the outcome is known.
pub struct WorkerState {
    pub locks: LockFiles,
    opened: Instant,
    /// Milliseconds after `opened`.
    deadline: AtomicU64,
}

impl Default for WorkerState {
    fn default() -> Self {
        Self { locks: LockFiles::default(), opened: Instant::now(), deadline: AtomicU64::new(0) }
    }
}

impl WorkerState {
    pub fn allow(&self, time: Duration) {
        self.deadline.store((self.opened.elapsed() + time).as_millis() as u64, Ordering::Relaxed);
    }

    pub fn has_time(&self) -> bool {
        self.opened.elapsed().as_millis() < self.deadline.load(Ordering::Relaxed).into()
    }

    /// Waits for the thread to let go, and then frees the locks.
    pub async fn release(self: Arc<Self>) {
        self.allow(Duration::ZERO);
        let asked = Instant::now();
        while Arc::strong_count(&self) > 1 && asked.elapsed() < CONNECT_TIME {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
