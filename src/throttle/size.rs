//! The batch size that the primary allows: by the time a batch takes, and by locks.

use std::time::{Duration, Instant};

use super::floor::Floor;
use crate::model::health::Signal;

const FIRST_BATCH: f64 = 500.0;
const GROWTH: f64 = 1.5;
/// A batch may run this much over its time before the size is cut.
const TOLERANCE: f64 = 1.2;
/// The retries that hunt down one locked row come within this time, and count as one wait.
const ONE_LOCK: Duration = Duration::from_millis(500);
/// How long the size stays down after the application has waited on us.
const COOLING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchEnding {
    Committed,
    Conflict,
    LockWait,
    Interrupted,
    TooLarge,
}

#[derive(Clone, Copy, Debug)]
pub struct TimedBatch {
    pub allowed: usize,
    pub covered: usize,
    pub rows: usize,
    pub elapsed: Duration,
    pub ending: BatchEnding,
}

impl TimedBatch {
    pub(super) fn weight(&self) -> usize {
        self.covered.max(self.rows)
    }
}

pub struct Size {
    rows: f64,
    cause: Signal,
    floor: Floor,
    last_lock_cut: Option<Instant>,
    cooling_until: Option<Instant>,
}

impl Default for Size {
    fn default() -> Self {
        let (rows, cause) = (FIRST_BATCH, Signal::BatchTime);
        Self { rows, cause, floor: Floor::default(), last_lock_cut: None, cooling_until: None }
    }
}

impl Size {
    pub fn wanted(&self) -> (usize, Signal) {
        (self.rows.round() as usize, self.cause)
    }

    /// `batch_size` is the size in use, which other limits may have kept below ours.
    pub fn give_room(&mut self, batch_size: usize, now: Instant) {
        self.cut_to(batch_size as f64 / 2.0, Signal::ApplicationWait);
        self.cooling_until = Some(now + COOLING);
    }

    pub fn learn(&mut self, batch: &TimedBatch, batch_time: Duration, now: Instant) {
        let (weight, allowed) = (batch.weight() as f64, batch.allowed as f64);
        let is_full = weight >= allowed / 2.0;
        let is_cooling = self.cooling_until.is_some_and(|until| now < until);
        match batch.ending {
            BatchEnding::Conflict | BatchEnding::TooLarge => {}
            BatchEnding::LockWait => {
                if self.last_lock_cut.is_none_or(|at| now - at >= ONE_LOCK + batch.elapsed) {
                    self.cut_to(allowed / 2.0, Signal::LockWait);
                    self.last_lock_cut = Some(now);
                }
            }
            BatchEnding::Interrupted => {
                self.cut_to(allowed / 4.0, if is_cooling { self.cause } else { Signal::BatchTime });
            }
            BatchEnding::Committed => {
                let elapsed = batch.elapsed.as_secs_f64().max(1e-6);
                let budget = |floor: &Floor| batch_time.as_secs_f64().max(GROWTH * floor.seconds());
                if is_full {
                    self.floor.learn(weight, elapsed, budget(&self.floor), now);
                }
                let fitting = weight * budget(&self.floor) / elapsed;
                if fitting * TOLERANCE < weight {
                    // A sliver that was slow says little about a whole batch.
                    self.cut_to(
                        if is_full { fitting } else { fitting.max(allowed / 2.0) },
                        Signal::BatchTime,
                    );
                } else if !is_cooling {
                    let grown = fitting.min(weight.min(self.rows) * GROWTH);
                    (self.rows, self.cause) = (self.rows.max(grown), Signal::BatchTime);
                }
            }
        }
    }

    fn cut_to(&mut self, rows: f64, cause: Signal) {
        (self.rows, self.cause) = (self.rows.min(rows).max(1.0), cause);
    }
}
