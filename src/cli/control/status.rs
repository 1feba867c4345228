//! `ebbtide status`

use std::time::Duration;

use indicatif::HumanDuration;
use jiff::Timestamp;
use serde_json::Value;

use super::targets::Targets;
use crate::checkpoint::LogReader;
use crate::cli::globals::Globals;
use crate::cli::output::{self, count};
use crate::model::error::Result;
use crate::model::words::counted;
use crate::monitor::orders::{Live, Override, Overrides};
use crate::ops::control::status::{Status, started, status};
use crate::throttle::spelt;

const RUNS_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    /// Exit 5 if a policy's last run failed, was refused or got stuck, or if it is overdue
    #[arg(long)]
    check: bool,
    /// Show each of several policies in full, and not on one line
    #[arg(long)]
    details: bool,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let config = globals.load().await?;
    let logs = LogReader::new(&config).await?;
    let (reports, code) =
        args.targets.visit(&config, async |target| status(&config, &logs, target).await).await?;
    if reports.len() > 1 && !globals.json && !args.details {
        output::line(super::overview::describe(&reports));
    } else {
        for report in &reports {
            match globals.json {
                true => output::json_line(report),
                false => output::line(describe(report)),
            };
        }
    }
    if !args.check {
        return Ok(code);
    }
    Ok(super::health::verdict(&reports, &config.select_to_run(&args.targets.policies)?, code))
}

pub fn describe_overrides(overrides: &Overrides) -> Option<String> {
    let one = |key: &str, value: String, until: Option<Timestamp>| match until {
        Some(until) => format!("{key} = {value} until {until:.0}"),
        None => format!("{key} = {value}"),
    };
    let now = Timestamp::now();
    let counts = overrides.in_force(now).map(|(key, it)| one(key, it.value.to_string(), it.until));
    let slowdown = overrides.max_slowdown.filter(|it| it.lasts(now));
    let slowdown = slowdown.map(|Override { value, until }| {
        one("max_slowdown", value.map_or("off".to_owned(), |it| it.to_string()), until)
    });
    let all: Vec<String> = counts.chain(slowdown).collect();
    (!all.is_empty()).then(|| all.join(", "))
}

fn describe(report: &Status) -> String {
    let mut text =
        format!("{} on {}.{}: {}", report.policy, report.database, report.table, report.state);
    let mut row = |label: &str, value: &str| text += &format!("\n  {label:<11} {value}");
    if let (Some(live), Some(runner)) = (&report.progress, &report.runner) {
        row("runner", runner);
        row("progress", &describe_progress(live));
        let lag = live.lag_ms.map(|lag| format!(", lag {}", spelt(Duration::from_millis(lag))));
        let (size, workers) = (count(live.batch_size as u64), live.workers);
        row("batches", &format!("{size} rows, {workers} at a time{}", lag.unwrap_or_default()));
        if let Some(slowdown) = live.slowdown {
            row("slowdown", &format!("{slowdown:.1} times the application's latency at rest"));
        }
        row(if live.paused { "paused by" } else { "limited by" }, &live.limit);
    } else if let Some(pause) = &report.pause {
        row("paused by", &pause.to_string());
    }
    if let Some(overrides) = describe_overrides(&report.overrides) {
        row("overrides", &overrides);
    }
    if let Some(backlog) = describe_backlog(report) {
        row("backlog", &backlog);
    }
    if let Some(space) = crate::cli::summary::space(&report.space) {
        row("space", &format!("{space}, after the last run"));
    }
    if report.last_runs.is_empty() {
        row("last runs", "none");
    }
    for (index, run) in report.last_runs.iter().take(RUNS_SHOWN).enumerate() {
        row(if index == 0 { "last runs" } else { "" }, &describe_run(run));
        for line in run["message"].as_str().unwrap_or_default().lines() {
            row("", &format!("  {}", line.replace(char::is_control, " ")));
        }
    }
    match (report.next_run, &report.schedule) {
        (Some(next), Some(schedule)) => {
            row("next run", &format!("{next}, by the schedule {schedule}"))
        }
        _ => row("next run", "not scheduled"),
    }
    text
}

fn describe_progress(live: &Live) -> String {
    let of =
        live.expected.map(|expected| format!(" of about {}", count(expected))).unwrap_or_default();
    let left = live
        .seconds_left
        .map(|left| format!(", {} left", HumanDuration(Duration::from_secs(left))));
    format!(
        "{}{of} rows, {} rows/s{}",
        count(live.rows),
        count(live.rows_per_second),
        left.unwrap_or_default()
    )
}

fn describe_backlog(report: &Status) -> Option<String> {
    let rows = match report.backlog? {
        0 if report.progress.is_none() => return Some("none after the last run".to_owned()),
        rows => format!("about {} rows", count(rows)),
    };
    let overdue = report.overdue_seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs);
    let overdue = overdue.map(|time| format!("the oldest was {} overdue", HumanDuration(time)));
    let parts = [Some(rows), report.backlog_trend.map(str::to_owned), overdue];
    Some(parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn describe_run(run: &Value) -> String {
    let number = |key: &str| run[key].as_u64().unwrap_or(0);
    let started = started(run).map(|at| format!("{at:.0}  ")).unwrap_or_default();
    let reason = run["reason"].as_str().map(|reason| format!(" ({reason})")).unwrap_or_default();
    let (rows, took) = (
        number("deleted").max(number("copied")).max(number("redacted")),
        Duration::from_millis(number("elapsed_ms")),
    );
    let outcome = run["outcome"].as_str().unwrap_or("unknown");
    format!("{started}{outcome}{reason}, {} in {}", counted(rows, "row"), spelt(took))
}
