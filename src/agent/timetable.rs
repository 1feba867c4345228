//! When a policy is next due on one database. Time is an argument.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;

use crate::model::outcome::{Outcome, Reason};
use crate::policy::Schedule;

const LONGEST_AFTER_FAILURE: Duration = Duration::from_mins(30);
/// With its jitter, this bounds how long a dead agent's table goes without a runner.
const LONGEST_WHILE_BUSY: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug)]
pub struct TurnEnd {
    pub started: Timestamp,
    pub ended: Timestamp,
    pub reason: Option<Reason>,
}

#[derive(Clone, Debug)]
pub struct Timetable {
    schedule: Schedule,
    due: Timestamp,
    /// When the newest run that we know of started, ours or another runner's.
    newest: Option<Timestamp>,
    /// Times of this schedule before this instant were not missed: another was in force.
    in_force_since: Timestamp,
    failures: usize,
    times_busy: usize,
}

impl Timetable {
    pub fn new(schedule: Schedule, now: Timestamp) -> Self {
        let due = schedule.next_after(now).unwrap_or(Timestamp::MAX);
        let in_force_since = Timestamp::MIN;
        Self { schedule, due, newest: None, in_force_since, failures: 0, times_busy: 0 }
    }

    pub fn due(&self) -> Timestamp {
        self.due
    }

    /// A reload may have mended the cause of a failure, so it ends the backoff.
    pub fn reload(&mut self, schedule: Schedule, now: Timestamp) {
        let is_new = schedule.to_string() != self.schedule.to_string();
        self.schedule = schedule;
        if is_new {
            self.in_force_since = now;
        }
        if is_new && self.due > now {
            self.due = self.next_after(now);
        } else if self.failures > 0 {
            self.due = self.due.min(self.next_after(now));
        }
        self.failures = 0;
    }

    /// A runner died in mid-run, so its work is due.
    pub fn resume(&mut self, now: Timestamp) {
        self.due = self.due.min(now);
    }

    pub fn knows(&self, started: Timestamp) -> bool {
        self.newest.is_some_and(|newest| started <= newest)
    }

    /// However many times have passed since the run started, they make one due time.
    pub fn note(&mut self, run: TurnEnd) {
        if run.reason == Some(Reason::Busy) {
            self.due = after(run.ended, self.times_busy, LONGEST_WHILE_BUSY);
            self.times_busy += 1;
            return;
        }
        let scheduled = self.next_after(run.started);
        let retry = after(run.ended, self.failures + 1, LONGEST_AFTER_FAILURE);
        let outcome = run.reason.map_or(Outcome::Complete, Reason::outcome);
        self.due = match outcome {
            Outcome::Stopped if run.reason == Some(Reason::Signal) => run.ended,
            Outcome::Complete | Outcome::Stopped => scheduled,
            Outcome::Failed => retry,
            // These wait for a person. An early try could also carry a run past its `max_rows`.
            Outcome::Stuck | Outcome::Refused => scheduled.max(retry),
        };
        self.failures = if outcome.has_gone_wrong() { self.failures + 1 } else { 0 };
        self.times_busy = 0;
        self.newest = Some(run.started);
    }

    fn next_after(&self, time: Timestamp) -> Timestamp {
        self.schedule.next_after(time.max(self.in_force_since)).unwrap_or(Timestamp::MAX)
    }
}

/// Doubles from one second, with up to as much again of jitter.
fn after(time: Timestamp, doublings: usize, longest: Duration) -> Timestamp {
    let delays = ExponentialBuilder::new().with_max_delay(longest).without_max_times();
    let delay = delays.with_jitter().build().nth(doublings.min(16)).unwrap_or(longest);
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    fn at(time: &str) -> Timestamp {
        format!("2025-01-{time}:00Z").parse().unwrap()
    }

    fn schedule(text: &str) -> Schedule {
        Schedule::parse(text, TimeZone::UTC).unwrap()
    }

    fn nightly_after(time: &str, reason: Option<Reason>) -> Timetable {
        let mut timetable = Timetable::new(schedule("0 2 * * *"), at("10T12:00"));
        timetable.note(TurnEnd { started: at(time), ended: at(time), reason });
        timetable
    }

    #[test]
    fn a_week_of_missed_runs_is_made_up_once() {
        let mut timetable = nightly_after("03T02:00", None);
        assert!(timetable.due() < at("10T12:00"));
        timetable.note(TurnEnd { started: at("10T12:00"), ended: at("10T12:05"), reason: None });
        assert_eq!(timetable.due(), at("11T02:00"));
    }

    #[test]
    fn failures_are_retried_ever_later_up_to_a_bound() {
        let now = at("10T02:00");
        let mut timetable = nightly_after("10T02:00", None);
        for least in [2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1800, 1800] {
            timetable.note(TurnEnd { started: now, ended: now, reason: Some(Reason::Connection) });
            let delay = timetable.due().as_second() - now.as_second();
            assert!((least..=2 * least).contains(&delay), "{delay} s for {least} s");
        }
    }

    #[test]
    fn only_interrupted_work_resumes_ahead_of_its_schedule() {
        assert_eq!(nightly_after("10T02:00", Some(Reason::Signal)).due(), at("10T02:00"));
        for reason in [Reason::Window, Reason::MaxRows, Reason::MaxPause, Reason::Preflight] {
            assert_eq!(nightly_after("10T02:00", Some(reason)).due(), at("11T02:00"));
        }
    }

    #[test]
    fn a_new_schedule_has_missed_nothing() {
        let mut timetable = Timetable::new(schedule("0 2 * * *"), at("10T01:00"));
        timetable.reload(schedule("0 4 * * *"), at("10T01:30"));
        timetable.note(TurnEnd { started: at("09T02:00"), ended: at("09T02:05"), reason: None });
        assert_eq!(timetable.due(), at("10T04:00"));
    }
}
