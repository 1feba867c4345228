//! The part of a delay that sending fewer rows does not remove: distance, a slow commit, others' load.
//!
//! Where that alone is over the target, shrinking would go on down to one row and gain nothing.

use std::time::Instant;

/// It fades, so that a floor that has gone is not made up for with rows.
const HALF_LIFE_SECONDS: f64 = 60.0;

#[derive(Default)]
pub struct Floor {
    seconds: f64,
    updated: Option<Instant>,
    /// The rows and delay with which the present series of overshoots began.
    overshoot: Option<(f64, f64)>,
}

impl Floor {
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    pub fn learn(&mut self, rows: f64, delay: f64, target: f64, now: Instant) {
        let age = self.updated.replace(now).map_or(0.0, |then| (now - then).as_secs_f64());
        self.seconds = (self.seconds * 0.5_f64.powf(age / HALF_LIFE_SECONDS)).min(delay);
        self.overshoot = match self.overshoot {
            _ if delay <= target => None,
            // Still falling with the rows, or rising for a cause of its own.
            Some((_, before)) if !(0.75..1.33).contains(&(delay / before)) => Some((rows, delay)),
            Some((at_first, before)) if rows <= at_first / 4.0 || rows <= 1.0 && at_first > 1.0 => {
                self.seconds = delay.min(before);
                None
            }
            overshoot => overshoot.or(Some((rows, delay))),
        };
    }
}
