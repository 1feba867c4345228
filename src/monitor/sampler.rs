//! Works the application's latencies out from repeated looks at the server's sessions.

use std::collections::HashMap;
use std::time::Duration;

use crate::db::driver::{SeenStatement, SeenStatements};
use crate::model::latency::{Activity, Latency};

/// Where only running statements show their start, a short one stands for at most this many.
const MAX_WEIGHT: f64 = 20.0;

#[derive(Default)]
pub struct Sampler {
    /// The last look: its time, and each session's statement.
    last: Option<(f64, HashMap<u64, SeenStatement>)>,
    /// The server does not say how long a finished statement took.
    sees_only_running: bool,
    quickest_look: Option<f64>,
}

impl Sampler {
    /// `took` is how long the look itself took.
    pub fn observe(&mut self, seen: SeenStatements, took: Duration) -> Activity {
        let SeenStatements { now, statements } = seen;
        self.sees_only_running |= statements.iter().any(|it| it.started.is_none());
        let current: HashMap<_, _> = statements.into_iter().map(|it| (it.session, it)).collect();
        // The server's clock misses the wait for a core and the network, which our own look has met.
        let delay = took.as_secs_f64() - self.quickest(took);
        let Some((then, last)) = self.last.take() else {
            let is_at_work = !current.is_empty();
            self.last = Some((now, current));
            return Activity { is_at_work, ..Activity::default() };
        };
        let interval = (now - then).max(0.0);
        let (mut durations, mut is_at_work) = (Vec::new(), false);
        for old in last.values().filter(|old| old.ended.is_none()) {
            let Some(started) = old.started else { continue };
            match current.get(&old.session).filter(|new| new.id == old.id) {
                Some(same) => durations.extend(same.ended.map(|ended| ended - started)),
                // It ended unseen. On average a statement is caught halfway.
                None => durations.push(then - started + (then - started).min(interval / 2.0)),
            }
        }
        for new in current.values() {
            if last.get(&new.session).is_none_or(|old| old.id != new.id) {
                is_at_work = true;
                durations.extend(new.ended.zip(new.started).map(|(end, start)| end - start));
            }
        }
        self.last = Some((now, current));
        let latency = |seconds: f64| Latency {
            seconds: seconds.max(0.0) + delay,
            // A look catches a statement with a chance in proportion to its length.
            weight: match self.sees_only_running {
                true => (interval / seconds.max(1e-6)).clamp(1.0, MAX_WEIGHT),
                false => 1.0,
            },
        };
        Activity {
            is_at_work: is_at_work || !durations.is_empty(),
            latencies: durations.into_iter().map(latency).collect(),
            is_hidden: false,
        }
    }

    /// Where the application is hidden, the look's own latency is all that is known.
    pub fn observe_hidden(&mut self, took: Duration) -> Activity {
        self.last = None;
        let latencies = vec![Latency { seconds: took.as_secs_f64(), weight: 1.0 }];
        Activity { latencies, is_at_work: true, is_hidden: true }
    }

    /// How long to wait for the next look while an application is at work. Looks take no more than
    /// a tenth of one session's time.
    pub fn interval(&self) -> Duration {
        let least: f64 = if self.sees_only_running { 0.004 } else { 0.012 };
        Duration::from_secs_f64((10.0 * self.quickest_look.unwrap_or_default()).clamp(least, 0.1))
    }

    /// It creeps up, since a look takes longer once there are more sessions.
    fn quickest(&mut self, took: Duration) -> f64 {
        let took = took.as_secs_f64();
        *self.quickest_look.insert(self.quickest_look.map_or(took, |old| took.min(old * 1.002)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look(
        sampler: &mut Sampler,
        now: f64,
        seen: &[(u64, &str, Option<f64>, Option<f64>)],
    ) -> Vec<(f64, f64)> {
        let statements = seen
            .iter()
            .map(|&(session, id, started, ended)| SeenStatement {
                session,
                id: id.into(),
                started,
                ended,
            })
            .collect();
        let activity = sampler.observe(SeenStatements { now, statements }, Duration::ZERO);
        activity.latencies.iter().map(|it| (it.seconds, it.weight)).collect()
    }

    #[test]
    fn a_statement_counts_once_when_it_has_ended() {
        let sampler = &mut Sampler::default();
        assert_eq!(look(sampler, 8.0, &[(1, "a", Some(1.0), Some(2.0))]), []);
        assert_eq!(look(sampler, 16.0, &[(1, "b", Some(9.0), Some(11.0))]), [(2.0, 1.0)]);
        assert_eq!(look(sampler, 24.0, &[(1, "b", Some(9.0), Some(11.0))]), []);
        assert_eq!(look(sampler, 32.0, &[(1, "c", Some(30.0), None)]), []);
        assert_eq!(look(sampler, 40.0, &[(1, "c", Some(30.0), None)]), []);
        assert_eq!(look(sampler, 48.0, &[(1, "c", Some(30.0), Some(41.0))]), [(11.0, 1.0)]);
        assert_eq!(look(sampler, 56.0, &[(2, "d", Some(55.0), None)]), []);
        assert_eq!(look(sampler, 64.0, &[]), [(2.0, 1.0)], "its session has gone");
    }

    #[test]
    fn a_short_statement_that_was_caught_running_stands_for_those_that_were_missed() {
        let sampler = &mut Sampler::default();
        look(sampler, 8.0, &[(1, "a", Some(7.0), None)]);
        assert_eq!(look(sampler, 16.0, &[(1, "a", None, Some(9.0))]), [(2.0, 4.0)]);
        assert_eq!(look(sampler, 24.0, &[(1, "b", None, Some(20.0))]), []);
    }
}
