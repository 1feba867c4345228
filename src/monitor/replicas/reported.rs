//! The lag that a primary reports of Aurora's readers, or of the other members of its group.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crate::db::driver::Backlog;
use crate::model::health::Lag;

/// Members tell of their queues once a second, so any queue seems to stand still for this long.
const REPORT_INTERVAL: Duration = Duration::from_millis(1500);

/// For each member, the counts of received transactions that it has yet to apply, with when each
/// was first seen.
#[derive(Default)]
pub struct ReportedLag(BTreeMap<String, VecDeque<(u64, Instant)>>);

impl ReportedLag {
    /// The lag of the slowest, if there is any instance. `asked` is when the question was sent.
    pub fn observe(&mut self, backlogs: Vec<(String, Backlog)>, asked: Instant) -> Option<Lag> {
        self.0.retain(|known, _| backlogs.iter().any(|(name, _)| name == known));
        let lag = |(name, backlog)| {
            let (replica, behind) = match backlog {
                Backlog::Time(behind) => (format!("Aurora reader {name}"), behind),
                Backlog::Queue { received, applied } => {
                    (format!("member {name}"), self.queue_time(name, (received, applied), asked))
                }
            };
            Lag { replica, behind, applied: asked.checked_sub(behind) }
        };
        backlogs.into_iter().map(lag).reduce(Lag::with)
    }

    fn queue_time(
        &mut self,
        name: String,
        (received, applied): (u64, u64),
        now: Instant,
    ) -> Duration {
        let marks = self.0.entry(name).or_default();
        // A member that joins again counts from zero.
        while marks.pop_back_if(|(count, _)| *count > received).is_some() {}
        if marks.back().is_none_or(|(count, _)| *count < received) {
            marks.push_back((received, now));
        }
        while marks.pop_front_if(|(count, _)| *count <= applied).is_some() {}
        marks
            .front()
            .map_or(Duration::ZERO, |(_, seen)| (now - *seen).saturating_sub(REPORT_INTERVAL))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_lags_by_how_long_its_oldest_transaction_has_waited() {
        let (mut lag, start) = (ReportedLag::default(), Instant::now());
        let mut look = |second, received, applied| {
            let backlogs = vec![("b".to_owned(), Backlog::Queue { received, applied })];
            lag.observe(backlogs, start + Duration::from_secs(second)).unwrap().behind.as_millis()
        };
        assert_eq!([look(0, 5, 3), look(1, 9, 8), look(2, 14, 12)], [0, 0, 0], "it keeps up");
        assert_eq!([look(4, 20, 13), look(6, 20, 13), look(7, 20, 14)], [500, 2500, 1500]);
        assert_eq!(look(9, 2, 2), 0, "it has joined again");
    }
}
