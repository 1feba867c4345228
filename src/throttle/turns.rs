//! Taking turns with the other writers of a SQLite database, which can only write between our batches.

use std::time::{Duration, Instant};

use crate::policy::Limits;

/// A new run takes this long to trust that it is alone, and one that has seen a writer this long.
const ALONE_AFTER: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(60));
/// Under `max_slowdown`, a writer waits no longer than one batch of this length.
const SHORT_BATCH: Duration = Duration::from_millis(10);
/// SQLite's busy handler sleeps longer the longer it has waited, up to 100 ms. A shorter gap than
/// its sleep could pass unnoticed, and starve it.
const LONGEST_TURN: Duration = Duration::from_millis(110);

#[derive(Default)]
pub struct Turns {
    busy: Duration,
    /// `None` until somebody looks for other writers.
    alone_from: Option<Instant>,
    has_seen_writer: bool,
}

impl Turns {
    pub fn observe(&mut self, another_wrote: bool, now: Instant) {
        self.has_seen_writer |= another_wrote;
        self.alone_from = match another_wrote {
            true => Some(now + ALONE_AFTER.1),
            false => self.alone_from.or(Some(now + ALONE_AFTER.0)),
        };
    }

    /// Each commit writes every index page that its batch touched, so long batches cost far less.
    pub fn batch_time(&self, limits: &Limits, now: Instant) -> Duration {
        match self.alone_from.is_some_and(|from| now >= from) {
            true => limits.lone_batch_time,
            false if self.is_sparing(limits) => limits.batch_time.min(SHORT_BATCH),
            false => limits.batch_time,
        }
    }

    /// How long to leave the database to others after a batch.
    pub fn rest_after(&mut self, batch: Duration, limits: &Limits) -> Duration {
        self.busy += batch;
        let (least, share) = match self.is_sparing(limits) {
            true => (Duration::ZERO, 3.0),
            false => (Duration::from_millis(20), 0.4),
        };
        if self.busy < least {
            return Duration::ZERO;
        }
        (std::mem::take(&mut self.busy).mul_f64(share) + Duration::from_millis(5)).min(LONGEST_TURN)
    }

    fn is_sparing(&self, limits: &Limits) -> bool {
        self.has_seen_writer && limits.max_slowdown.is_some()
    }
}
