//! Which errors are transient, and how long to wait before trying again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::model::error::Kind;
use crate::model::outcome::Reason;

/// Doubles from a tenth of a second to five seconds, with as much again of jitter.
pub fn delay(failures_so_far: usize) -> Duration {
    let longest = Duration::from_secs(5);
    let builder = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(longest);
    let mut delays =
        builder.without_max_times().with_jitter().with_jitter_seed(fastrand::u64(..)).build();
    delays.nth(failures_so_far.min(16)).unwrap_or(longest)
}

/// How many attempts in a row may end in an error of this kind, and what the run then reports.
///
/// `has_locked` is whether the run has held the table. Until then, nothing is worth a long wait.
pub fn rule(kind: Kind, has_locked: bool) -> (usize, Reason) {
    match kind {
        Kind::Disconnected if has_locked => (14, Reason::Connection),
        Kind::Disconnected => (4, Reason::Connection),
        // Our own lost connection may hold the lock until the server notices.
        Kind::Busy if has_locked => (10, Reason::Busy),
        Kind::Busy => (1, Reason::Busy),
        Kind::Superseded => (4, Reason::Busy),
        Kind::LockTimeout | Kind::Deadlock => (7, Reason::RowsLocked),
        Kind::Interrupted => (5, Reason::Error),
        Kind::SchemaChanged => (5, Reason::SchemaChanged),
        Kind::Storage => (4, Reason::Storage),
        Kind::Refused => (1, Reason::Preflight),
        Kind::Denied if !has_locked => (1, Reason::Preflight),
        Kind::Damage => (1, Reason::Damage),
        Kind::UnexpectedChanges | Kind::PartialRollback => (1, Reason::UnexpectedChanges),
        Kind::Denied | Kind::Constraint | Kind::TooLarge | Kind::Failed => (1, Reason::Error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_a_bound_and_differ_between_runs() {
        fastrand::seed(1);
        for (failures, least) in [(0, 100), (1, 200), (3, 800), (1_000, 5_000)] {
            let delays: Vec<u128> = (0..20).map(|_| delay(failures).as_millis()).collect();
            assert!(
                delays.iter().all(|delay| (least - 1..=2 * least).contains(delay)),
                "{delays:?}"
            );
            assert!(delays.iter().any(|delay| *delay != delays[0]));
        }
    }
}
