//! The status of several tables: a line for each, each cause once, and a total.

use serde_json::Value;

use crate::cli::output::digest::{self, Remark};
use crate::cli::output::{count, table};
use crate::model::words::counted;
use crate::ops::control::status::{Status, started};

/// From worst to best. A table that has never run comes last.
const OUTCOMES: [&str; 5] = ["refused", "failed", "stuck", "stopped", "complete"];
/// How many of those need a person.
const BAD_OUTCOMES: usize = 3;

/// A table that is gone has nothing left to mend.
fn last_run(report: &Status) -> Option<&Value> {
    report.last_runs.first().filter(|_| !report.is_gone())
}

fn rank(report: &Status) -> usize {
    let outcome = last_run(report).and_then(|run| run["outcome"].as_str());
    OUTCOMES.iter().position(|known| Some(*known) == outcome).unwrap_or(OUTCOMES.len())
}

pub fn describe(reports: &[Status]) -> String {
    let mut sorted = Vec::from_iter(reports);
    sorted.sort_by_key(|report| rank(report).min(BAD_OUTCOMES));
    let header =
        ["POLICY", "DATABASE", "STATE", "LAST RUN", "OUTCOME", "ROWS", "BACKLOG", "NEXT RUN"];
    let rows = sorted.iter().map(|report| row(report)).collect();
    let causes = sorted.iter().filter(|report| rank(report) < BAD_OUTCOMES).filter_map(|report| {
        let text = last_run(report)?["message"].as_str()?;
        let (message, remedy) = text.split_once("\n  ").unzip();
        Some(Remark {
            level: ["REFUSED", "FAILED", "STUCK"][rank(report)],
            policy: &report.policy,
            database: &report.database,
            table: &report.table,
            message: message.unwrap_or(text).to_owned(),
            remedy: remedy.map(str::to_owned),
        })
    });
    let causes = digest::lines(causes, reports.len()).join("\n");
    let parts = [table(header.map(String::from).into(), rows), causes, total(reports)];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n\n")
}

fn row(report: &Status) -> Vec<String> {
    let run = report.last_runs.first();
    let taken = |run: &Value| {
        ["deleted", "copied", "redacted"].iter().filter_map(|key| run[key].as_u64()).max()
    };
    let state = match &report.progress {
        Some(live) => format!("{}, {} rows/s", report.state, count(live.rows_per_second)),
        None => report.state.to_owned(),
    };
    let cells = [
        Some(report.policy.clone()),
        Some(report.database.clone()),
        Some(state),
        run.and_then(started).map(|at| format!("{at:.0}")),
        run.and_then(|run| run["outcome"].as_str()).map(str::to_owned),
        run.and_then(taken).map(count),
        report.backlog.map(count),
        report.next_run.map(|at| at.to_string()),
    ];
    cells.into_iter().map(|cell| cell.unwrap_or("-".to_owned())).collect()
}

fn total(reports: &[Status]) -> String {
    let with = |test: &dyn Fn(&Status) -> bool| reports.iter().filter(|it| test(it)).count();
    let outcomes = (0..).zip(OUTCOMES).map(|(at, word)| (with(&|it| rank(it) == at), word));
    let others = [
        (with(&|it| it.last_runs.is_empty() && !it.is_gone()), "never run"),
        (with(&|it| it.state == "running"), "running"),
        (with(&|it| it.state == "paused"), "paused"),
        (with(&Status::is_gone), "gone"),
        (with(&|it| it.next_run.is_some()), "scheduled"),
    ];
    let parts = outcomes.chain(others).filter(|(number, _)| *number > 0);
    let parts: String = parts.map(|(it, word)| format!(", {} {word}", count(it as u64))).collect();
    let backlog = match reports.iter().filter_map(|report| report.backlog).sum() {
        0 => String::new(),
        rows => format!(" The backlog is about {}.", counted(rows, "row")),
    };
    format!("Total: {}{parts}.{backlog}", counted(reports.len() as u64, "table"))
}
