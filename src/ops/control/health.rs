//! Whether a policy needs a person: its last run ended badly, or it is overdue.

use indicatif::HumanDuration;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::model::outcome::Outcome;
use crate::policy::{Config, Policy, Schedule};
use crate::run::Summary;

/// A run may start one interval of its schedule late, within these bounds.
const LEAST_GRACE: SignedDuration = SignedDuration::from_secs(5);
const MOST_GRACE: SignedDuration = SignedDuration::from_hours(1);
/// As in the alert `EbbtideRetentionOverdue`.
const LONGEST_OVERDUE: SignedDuration = SignedDuration::from_hours(48);

/// `runs` are the last summaries, newest first.
pub fn problem(
    config: &Config,
    policy: &Policy,
    runs: &[Value],
    is_running: bool,
) -> Option<String> {
    let last = runs.first().and_then(|run| serde_json::from_value::<Summary>(run.clone()).ok());
    let now = Timestamp::now();
    if let Some(problem) = last.as_ref().and_then(|run| left_by(run, now)) {
        return Some(problem);
    }
    let schedule = policy.schedule.as_ref().filter(|_| !is_running)?;
    // A run that outlasts its schedule is made up for when it ends, so that is the time that counts.
    let since = match &last {
        Some(run) => ended(run),
        None => std::fs::metadata(&config.path).ok()?.modified().ok()?.try_into().ok()?,
    };
    missed(schedule, since, now).map(|due| format!("it is overdue: no run has started since {due}"))
}

fn left_by(run: &Summary, now: Timestamp) -> Option<String> {
    let ending = match run.outcome {
        Outcome::Complete => return None,
        Outcome::Stopped => {
            let seconds = run.overdue_seconds.filter(|seconds| *seconds > 0)?;
            let overdue = SignedDuration::from_secs(seconds.try_into().ok()?)
                .saturating_add(now.duration_since(ended(run)));
            let time = HumanDuration(overdue.unsigned_abs());
            return (overdue > LONGEST_OVERDUE)
                .then(|| format!("it is overdue: its last run left rows that expired {time} ago"));
        }
        Outcome::Stuck => "got stuck",
        Outcome::Refused => "was refused",
        Outcome::Failed => "failed",
    };
    let cause = run.message.as_deref().and_then(|text| text.lines().next()).unwrap_or_default();
    Some(format!("its last run {ending}: {}", cause.replace(char::is_control, " ")))
}

fn ended(run: &Summary) -> Timestamp {
    run.started.checked_add(std::time::Duration::from_millis(run.elapsed_ms)).unwrap_or(run.started)
}

fn missed(schedule: &Schedule, since: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let due = schedule.next_after(since)?;
    let interval = schedule.next_after(due).map_or(MOST_GRACE, |next| next.duration_since(due));
    (now.duration_since(due) > interval.clamp(LEAST_GRACE, MOST_GRACE)).then_some(due)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_missed_after_one_interval_or_an_hour() {
        let at = |time: &str| format!("2025-01-{time}:00Z").parse::<Timestamp>().unwrap();
        let missed = |schedule, since, now| {
            missed(&Schedule::parse(schedule, jiff::tz::TimeZone::UTC).unwrap(), at(since), at(now))
        };
        assert_eq!(missed("0 2 * * *", "10T02:05", "11T02:59"), None);
        assert_eq!(missed("0 2 * * *", "10T02:05", "11T03:01"), Some(at("11T02:00")));
        assert_eq!(missed("every 15min", "10T02:01", "10T02:29"), None);
        assert_eq!(missed("every 15min", "10T02:01", "10T02:31"), Some(at("10T02:15")));
    }
}
