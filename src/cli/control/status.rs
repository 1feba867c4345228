//! `ebbtide status`

use std::cmp::{Ordering, Reverse};
use std::time::Duration;

use indicatif::HumanDuration;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::targets::{Target, Targets};
use crate::checkpoint::LogReader;
use crate::cli::globals::Globals;
use crate::cli::output::{self, count};
use crate::model::error::Result;
use crate::model::words::counted;
use crate::monitor::orders::{Live, Override, Overrides, Pause};
use crate::policy::Action;
use crate::run::job::unlogged;
use crate::throttle::spelt;

const RUNS_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
}

/// Its JSON is a promised interface.
#[derive(Serialize)]
struct Report {
    policy: String,
    database: String,
    table: String,
    action: Action,
    /// `running`, `paused` or `idle`.
    state: &'static str,
    runner: Option<String>,
    progress: Option<Live>,
    #[serde(serialize_with = "pause_as_json")]
    pause: Option<Pause>,
    #[serde(serialize_with = "overrides_as_json")]
    overrides: Overrides,
    schedule: Option<String>,
    next_run: Option<Timestamp>,
    backlog: Option<u64>,
    /// `clear`, `shrinking`, `steady` or `growing`.
    backlog_trend: Option<&'static str>,
    overdue_seconds: Option<u64>,
    /// Summaries as `run --json` prints them, newest first.
    last_runs: Vec<Value>,
}

fn pause_as_json<S: serde::Serializer>(pause: &Option<Pause>, out: S) -> Result<S::Ok, S::Error> {
    pause.as_ref().map(|pause| json!({ "by": pause.by, "until": pause.until })).serialize(out)
}

fn overrides_as_json<S: serde::Serializer>(
    overrides: &Overrides,
    out: S,
) -> Result<S::Ok, S::Error> {
    out.collect_map(overrides.in_force(Timestamp::now()))
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let config = globals.load()?;
    let logs = LogReader::new(&config).await?;
    let (reports, code) =
        args.targets.visit(&config, async |target| gather(&logs, target).await).await?;
    for report in &reports {
        match globals.json {
            true => output::json_line(report),
            false => output::line(describe(report)),
        };
    }
    Ok(code)
}

async fn gather(
    logs: &LogReader,
    Target { policy, table, control_files }: Target,
) -> Result<Report> {
    let now = Timestamp::now();
    let log = logs.open(&policy.database.name, &table).await?;
    let logged = log.recent_runs().into_iter().rev().filter(|run| run.policy == policy.name);
    let mut last_runs: Vec<Value> = logged.map(|run| run.summary).collect();
    let control = log.store().control(&policy.database.name, &table);
    last_runs.extend(unlogged::read(&control, &policy.name).await?);
    last_runs.sort_by_key(|run| Reverse(started(run)));
    let orders = control_files.orders().await?;
    let pause = orders.pause_at(now).cloned();
    let status = control_files.status().await?.filter(|status| status.is_fresh());
    let (runner, progress) = status.map(|status| (status.runner, status.progress)).unzip();
    let state = match &progress {
        Some(live) if !live.paused => "running",
        None if pause.is_none() => "idle",
        _ => "paused",
    };

    let live = progress
        .as_ref()
        .and_then(|live| Some((live.expected?.saturating_sub(live.rows), live.expected?)));
    let mut backlogs = last_runs.iter().filter_map(|run| run["backlog"].as_u64());
    let (backlog, before) = match live {
        Some((left, at_start)) => (Some(left), Some(at_start)),
        None => (backlogs.next(), backlogs.next()),
    };
    Ok(Report {
        policy: policy.name.clone(),
        database: policy.database.name.clone(),
        table,
        action: policy.action,
        state,
        runner,
        progress,
        pause,
        overrides: orders.overrides,
        schedule: policy.schedule.as_ref().map(ToString::to_string),
        next_run: policy.schedule.as_ref().and_then(|schedule| schedule.next_after(now)),
        backlog,
        backlog_trend: backlog.and_then(|backlog| trend(backlog, before)),
        overdue_seconds: last_runs
            .iter()
            .find(|run| run["outcome"] != "refused")
            .and_then(|run| run["overdue_seconds"].as_u64()),
        last_runs,
    })
}

fn started(run: &Value) -> Option<Timestamp> {
    run["started"].as_str()?.parse().ok()
}

fn trend(backlog: u64, before: Option<u64>) -> Option<&'static str> {
    if backlog == 0 {
        return Some("clear");
    }
    Some(match backlog.cmp(&before?) {
        Ordering::Less => "shrinking",
        Ordering::Equal => "steady",
        Ordering::Greater => "growing",
    })
}

pub fn describe_overrides(overrides: &Overrides) -> Option<String> {
    let one = |(key, Override { value, until })| match until {
        Some(until) => format!("{key} = {value} until {until:.0}"),
        None => format!("{key} = {value}"),
    };
    let all: Vec<String> = overrides.in_force(Timestamp::now()).map(one).collect();
    (!all.is_empty()).then(|| all.join(", "))
}

fn describe(report: &Report) -> String {
    let mut text =
        format!("{} on {}.{}: {}", report.policy, report.database, report.table, report.state);
    let mut row = |label: &str, value: &str| text += &format!("\n  {label:<11} {value}");
    if let (Some(live), Some(runner)) = (&report.progress, &report.runner) {
        row("runner", runner);
        row("progress", &describe_progress(live));
        let lag = live.lag_ms.map(|lag| format!(", lag {}", spelt(Duration::from_millis(lag))));
        let (size, workers) = (count(live.batch_size as u64), live.workers);
        row("batches", &format!("{size} rows, {workers} at a time{}", lag.unwrap_or_default()));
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

fn describe_backlog(report: &Report) -> Option<String> {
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
    let (rows, took) =
        (number("deleted").max(number("copied")), Duration::from_millis(number("elapsed_ms")));
    let outcome = run["outcome"].as_str().unwrap_or("unknown");
    format!("{started}{outcome}{reason}, {} in {}", counted(rows, "row"), spelt(took))
}
