//! Whether an application is at work on the server.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Statements that are closer together count once, so that a monitoring agent's burst is not
/// taken for an application.
const APART: Duration = Duration::from_millis(100);
/// This many statements within `ARRIVING` show an application, and fewer within `LEAVING` show none.
const ENOUGH: usize = 3;
const ARRIVING: Duration = Duration::from_secs(2);
const LEAVING: Duration = Duration::from_secs(4);
/// One statement just before the run may have been the last of somebody who has finished.
const BENEFIT_OF_DOUBT: Duration = Duration::from_millis(600);

#[derive(Default)]
pub struct Presence {
    first_reading: Option<Instant>,
    sightings: VecDeque<Instant>,
    is_certain: bool,
}

impl Presence {
    /// Takes a reading, and says whether to reckon with an application.
    pub fn observe(&mut self, is_at_work: bool, now: Instant) -> bool {
        let first = *self.first_reading.get_or_insert(now);
        if is_at_work && self.sightings.front().is_none_or(|last| now - *last >= APART) {
            self.sightings.push_front(now);
            self.sightings.truncate(ENOUGH);
        }
        let within = if self.is_certain { LEAVING } else { ARRIVING };
        self.is_certain = self.sightings.get(ENOUGH - 1).is_some_and(|at| now - *at < within);
        self.is_certain || now - first < BENEFIT_OF_DOUBT && self.sightings.back() == Some(&first)
    }
}
