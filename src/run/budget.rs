//! One bound on the rows that a run removes: in every pass and attempt, by batch or by partition.

use super::Reason;
use super::attempt::Attempt;
use super::limits::Limits;
use super::runner::{Flow, Halt};
use crate::words::counted;

#[derive(Clone, Copy, Default)]
pub(super) struct Budget {
    /// What `max_share` allows of the rows that have been counted. `None` before the first count.
    share: Option<Share>,
    /// Rows of batches whose COMMIT got no answer.
    pub(super) doubted: u64,
}

#[derive(Clone, Copy)]
struct Share {
    rows: u64,
    /// The whole table was counted, so counting again would allow no more.
    is_final: bool,
}

impl Budget {
    pub(super) fn is_set(&self) -> bool {
        self.share.is_some()
    }

    pub(super) fn set(&mut self, limits: &Limits) {
        self.share = Some(Share { rows: limits.allowed_by_share(), is_final: limits.is_whole() });
    }
}

fn spent(attempt: &Attempt) -> u64 {
    let doubted = attempt.runner.totals(|totals| totals.budget.doubted);
    attempt.runner.progress.update(|now| now.rows) + doubted
}

/// How many more rows of the policy's table may go, as far as is known without counting.
pub(super) fn left(attempt: &Attempt) -> u64 {
    let share = attempt.runner.totals(|totals| totals.budget.share.map(|share| share.rows));
    let limits = [attempt.gate.max_rows(), attempt.runner.policy.max_rows, share];
    limits
        .into_iter()
        .flatten()
        .min()
        .map_or(u64::MAX, |limit| limit.saturating_sub(spent(attempt)))
}

/// The same, after counting more of the table if `max_share` may allow `wanted`.
/// No batch may be running, or the count would miss its rows.
pub(super) async fn left_for(attempt: &Attempt, wanted: u64) -> Flow<u64> {
    let (runner, spent) = (&attempt.runner, spent(attempt));
    let share = runner.totals(|totals| totals.budget.share);
    if share.is_some_and(|share| !share.is_final && share.rows < spent + wanted) {
        // Twice what is needed, so that all the counts together stay in proportion to the work.
        let gone = runner.totals(|totals| totals.deleted);
        let mut limits =
            Limits::of_share(&runner.policy, (spent + wanted) * 2, gone, runner.sizes.max_window);
        while !limits.is_decided() {
            attempt.check()?;
            limits.step(&mut **attempt.reader.lock().await).await?;
        }
        runner.totals(|totals| totals.budget.set(&limits));
    }
    Ok(left(attempt))
}

/// Why the run ends when nothing is left.
pub(super) fn exhausted(attempt: &Attempt) -> Halt {
    let (policy, spent) = (&attempt.runner.policy, spent(attempt));
    if let Some(limit) = attempt.gate.max_rows().filter(|limit| spent >= *limit) {
        let message = format!("`tune` has taken the {} that it asked for", counted(limit, "row"));
        return Halt::Stop(Reason::TimeLimit, message);
    }
    let limit = match policy.max_rows.filter(|limit| spent >= *limit) {
        Some(limit) => format!("max_rows = {limit}"),
        None => format!("max_share = {:.1}%", policy.max_share.unwrap_or_default() * 100.0),
    };
    Halt::Stop(Reason::MaxRows, format!("more rows expired during the run than {limit} allows"))
}
