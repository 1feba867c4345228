//! Making a run's summary from its totals.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::ending::Ending;
use crate::model::health::Signal;
use crate::model::outcome::{Outcome, Reason};
use crate::monitor::{Progress, Snapshot};
use crate::policy::Policy;
use crate::run::context::stats::Totals;
use crate::run::summary::Summary;

pub fn summarize(
    policy: &Policy,
    totals: &Totals,
    progress: &Progress,
    started: Timestamp,
    ending: Option<&Ending>,
) -> Summary {
    let now = progress.snapshot();
    let (reason, message) = ending.map(|it| (it.reason, it.message.clone())).unzip();
    let millis = |duration: &Duration| duration.as_millis() as u64;
    let elapsed = Timestamp::now().duration_since(started).unsigned_abs();
    Summary {
        run: totals.run.to_string(),
        policy: policy.name.clone(),
        database: policy.database.name.clone(),
        outcome: reason.map_or(Outcome::Complete, Reason::outcome),
        reason,
        message,
        table: totals.table.clone(),
        newly_matches: policy.pattern().filter(|_| totals.is_new_table).map(str::to_owned),
        cutoff: totals.cutoff,
        archived: if policy.action.archives() { totals.deleted } else { 0 },
        deleted: totals.deleted,
        unconfirmed: totals.unconfirmed,
        copied: totals.copied,
        redacted: totals.redacted,
        unlinked: totals.unlinked,
        kept: totals.kept,
        children: totals.children.clone(),
        periods: totals.periods.clone(),
        partitions_dropped: totals.partitions_dropped,
        backlog: totals.backlog.or(now.expected.map(|expected| expected.saturating_sub(now.rows))),
        overdue_seconds: now.overdue_seconds,
        started,
        elapsed_ms: millis(&elapsed),
        batches: now.batches,
        rows_per_batch: now.rows / now.batches.max(1),
        batch_ms_p50: percentile(&totals.batch_times, 50),
        batch_ms_p99: percentile(&totals.batch_times, 99),
        retries: now.retries,
        peak_lag_ms: millis(&now.peak_lag),
        throttled_ms: now
            .throttled
            .iter()
            .map(|(signal, time)| (signal.clone(), millis(time)))
            .collect(),
        slowdown: now.slowdown,
        space: totals.space,
        head: None,
        note: erased_note(totals)
            .or_else(|| conflict_note(&now, reason, elapsed))
            .or_else(|| disk_space_note(policy, totals)),
        cause: ending.map(|it| it.cause.clone()),
        was_shut_out: false,
    }
}

fn erased_note(totals: &Totals) -> Option<String> {
    let note = "Rows of erased people are back in the table, and were left there. Run: ebbtide subject replay";
    (totals.kept.erased > 0).then(|| note.to_owned())
}

/// For a run that ran out of time, and spent much of it keeping to `max_slowdown`.
fn conflict_note(now: &Snapshot, reason: Option<Reason>, elapsed: Duration) -> Option<String> {
    let (slowdown, lost) = (now.slowdown?, now.throttled.get(Signal::Slowdown.word())?);
    let is_out_of_time = matches!(reason, Some(Reason::TimeLimit | Reason::Window));
    (is_out_of_time && *lost > elapsed / 3).then(|| {
        format!(
            "max_slowdown = {} and the run's deadline conflict: it waited for {}% of its time. \
             Allow more time or a greater slowdown, or run at a quieter hour.",
            slowdown.max_slowdown,
            (100 * lost.as_millis() / elapsed.as_millis().max(1)).min(100)
        )
    })
}

fn disk_space_note(policy: &Policy, totals: &Totals) -> Option<String> {
    const LARGE_RUN: u64 = 100_000;
    let batched = totals.deleted - totals.rows_in_partitions;
    let rows = batched + totals.children.values().map(|child| child.deleted).sum::<u64>();
    (rows >= LARGE_RUN).then(|| {
        format!(
            "Deleted rows are not returned disk space: new rows will reuse it. To return it, see: ebbtide reclaim {}",
            crate::model::words::shell_word(&policy.name)
        )
    })
}

pub fn percentile(histogram: &BTreeMap<u64, u64>, percent: u64) -> u64 {
    let rank = (histogram.values().sum::<u64>() * percent).div_ceil(100);
    let mut seen = 0;
    let reached = histogram.iter().find(|(_, count)| {
        seen += **count;
        seen >= rank
    });
    reached.map_or(0, |(value, _)| *value)
}
