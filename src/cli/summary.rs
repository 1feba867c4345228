//! A run's summary, in words.

use std::time::Duration;

use super::output::count;
use crate::db::source::PeriodCounts;
use crate::model::latency::Slowdown;
use crate::model::outcome::{Outcome, Reason};
use crate::model::words::counted;
use crate::policy::Retention;
use crate::run::{Kept, Space, Summary};

pub fn word(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Complete => "complete",
        Outcome::Stopped => "stopped",
        Outcome::Stuck => "stuck",
        Outcome::Refused => "refused",
        Outcome::Failed => "failed",
    }
}

pub fn describe(summary: &Summary) -> String {
    let work = match (summary.archived, summary.deleted, summary.copied) {
        (0, 0, 0) if summary.redacted > 0 => {
            format!("redacted {}", counted(summary.redacted, "row"))
        }
        (0, 0, 0) => "no rows were taken".to_owned(),
        (0, 0, copied) => format!("copied {}", counted(copied, "row")),
        (0, deleted, _) => format!("deleted {}", counted(deleted, "row")),
        (archived, _, _) => format!("archived and deleted {}", counted(archived, "row")),
    };
    let mut lines = vec![format!(
        "{} on {}: {}, {work} in {}",
        summary.policy,
        summary.database,
        word(summary.outcome),
        time(summary.elapsed_ms)
    )];
    let mut field = |name: &str, value: Option<String>| {
        lines.extend(value.map(|value| format!("  {name:<13}{value}")))
    };
    let unless_zero =
        |number: u64, text: &str| (number > 0).then(|| format!("{}{text}", count(number)));
    field("new table", summary.newly_matches.as_ref().map(|it| format!("it matches {it}")));
    field("cutoff", summary.cutoff.map(|cutoff| cutoff.to_string()));
    field(
        "children",
        list(
            summary.children.iter().map(|(table, rows)| {
                format!("{} of {table}", count(rows.deleted.max(rows.archived)))
            }),
        ),
    );
    field("periods", periods(&summary.periods));
    field("unlinked", (summary.unlinked > 0).then(|| counted(summary.unlinked, "reference")));
    field("partitions", unless_zero(summary.partitions_dropped, " dropped"));
    field(
        "unconfirmed",
        unless_zero(summary.unconfirmed, " from an interrupted run, kept in the archive"),
    );
    field("kept", kept(&summary.kept));
    let batches = format!(
        " of {}, p50 {} ms, p99 {} ms, {}",
        counted(summary.rows_per_batch, "row"),
        summary.batch_ms_p50,
        summary.batch_ms_p99,
        counted(summary.retries, "retry")
    );
    field("batches", unless_zero(summary.batches, &batches));
    field("peak lag", unless_zero(summary.peak_lag_ms, " ms"));
    field("slowdown", summary.slowdown.as_ref().and_then(slowdown));
    let waits = summary.throttled_ms.iter().filter(|(_, millis)| **millis > 0);
    field(
        "throttled",
        list(waits.map(|(signal, millis)| format!("{} for {signal}", time(*millis)))),
    );
    field("space", space(&summary.space));
    field("head", summary.head.clone());
    field("note", summary.note.clone());
    lines.join("\n")
}

pub fn space(space: &Space) -> Option<String> {
    let bytes = indicatif::HumanBytes;
    let parts = [
        space.table_bytes.map(|it| format!("{} in the database", bytes(it))),
        space.reusable_bytes.map(|it| format!("about {} of it reusable", bytes(it))),
        space.archive_added_bytes.map(|it| format!("{} added to the archive", bytes(it))),
    ];
    list(parts.into_iter().flatten())
}

fn slowdown(slowdown: &Slowdown) -> Option<String> {
    let Slowdown { max_slowdown, measured, at_floor_ms } = *slowdown;
    let floor = (at_floor_ms > 0).then(|| format!("{} at the least rate", time(at_floor_ms)));
    let measured = measured.map(|it| format!("{it:.1} times (max_slowdown is {max_slowdown})"));
    list(measured.into_iter().chain(floor))
}

/// What standard error says of a run that is not complete.
pub fn complaint(summary: &Summary) -> Option<String> {
    let safety = match summary.outcome {
        // These say for themselves what became of the rows.
        _ if matches!(summary.reason, Some(Reason::UnexpectedChanges | Reason::Damage)) => "",
        Outcome::Failed => "\n  No row was lost. The next run settles and resumes.",
        _ => "",
    };
    Some(format!(
        "{}: policy {} on {}: {}{safety}",
        word(summary.outcome),
        summary.policy,
        summary.database,
        summary.message.as_ref()?
    ))
}

pub fn kept(kept: &Kept) -> Option<String> {
    let causes = [
        (kept.held, "under a legal hold"),
        (kept.minimum, "under keep_at_least"),
        (kept.referenced, "still referenced"),
        (kept.no_age, "with no age"),
        (kept.highest_id, "with the highest id"),
        (kept.newest, "among the newest"),
        (kept.no_period, "with no valid period"),
        (kept.erased, "of erased people"),
        (kept.changed, "changing"),
        (kept.locked, "locked"),
        (kept.failed, "failed"),
    ];
    list(
        causes
            .iter()
            .filter(|(rows, _)| *rows > 0)
            .map(|(rows, cause)| format!("{} {cause}", count(*rows))),
    )
}

/// The shortest first, and only as many as a person would read.
pub fn periods(counts: &PeriodCounts) -> Option<String> {
    const LISTED: usize = 12;
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_cached_key(|(period, _)| Retention::rough_length(period));
    let (listed, others) = counts.split_at(counts.len().min(LISTED));
    let others = Some(others.iter().map(|(_, rows)| **rows).sum()).filter(|rows| *rows > 0);
    let listed = listed.iter().map(|(period, rows)| format!("{} after {period}", count(**rows)));
    list(listed.chain(others.map(|rows| format!("{} after longer periods", count(rows)))))
}

fn list(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|list, item| format!("{list}, {item}"))
}

fn time(millis: u64) -> String {
    match millis {
        ..60_000 => format!("{:.1} s", millis as f64 / 1e3),
        _ => humantime::format_duration(Duration::from_secs(millis / 1_000)).to_string(),
    }
}
