//! What a policy is doing now, and how its last runs ended.

use std::cmp::{Ordering, Reverse};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Target, health};
use crate::checkpoint::LogReader;
use crate::model::error::Result;
use crate::monitor::orders::{Live, Overrides, Pause};
use crate::policy::{Action, Config};
use crate::run::Space;
use crate::run::job::unlogged;

/// Its JSON is a promised interface.
#[derive(Serialize)]
pub struct Status {
    pub policy: String,
    pub database: String,
    pub table: String,
    pub action: Action,
    /// `running`, `paused` or `idle`. A pattern's table that was dropped is `gone`.
    pub state: &'static str,
    pub runner: Option<String>,
    pub progress: Option<Live>,
    #[serde(serialize_with = "pause_as_json")]
    pub pause: Option<Pause>,
    #[serde(serialize_with = "overrides_as_json")]
    pub overrides: Overrides,
    pub schedule: Option<String>,
    pub next_run: Option<Timestamp>,
    pub backlog: Option<u64>,
    /// `clear`, `shrinking`, `steady` or `growing`.
    pub backlog_trend: Option<&'static str>,
    pub overdue_seconds: Option<u64>,
    /// As the last runs measured it.
    pub space: Space,
    /// What makes `status --check` fail.
    pub problem: Option<String>,
    /// Summaries as `run --json` prints them, newest first.
    pub last_runs: Vec<Value>,
}

impl Status {
    pub fn is_gone(&self) -> bool {
        self.state == "gone"
    }
}

fn pause_as_json<S: serde::Serializer>(pause: &Option<Pause>, out: S) -> Result<S::Ok, S::Error> {
    pause.as_ref().map(|pause| json!({ "by": pause.by, "until": pause.until })).serialize(out)
}

fn overrides_as_json<S: serde::Serializer>(
    overrides: &Overrides,
    out: S,
) -> Result<S::Ok, S::Error> {
    let now = Timestamp::now();
    let counts = overrides.in_force(now).map(|(key, it)| (key, serde_json::json!(it)));
    let slowdown = overrides.max_slowdown.filter(|it| it.lasts(now));
    out.collect_map(counts.chain(slowdown.map(|it| ("max_slowdown", serde_json::json!(it)))))
}

pub async fn status(
    config: &Config,
    logs: &LogReader,
    Target { policy, table, control_files }: Target,
) -> Result<Status> {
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
    let schedule = policy.schedule.as_ref().filter(|_| !policy.is_gone());
    let state = match &progress {
        _ if policy.is_gone() => "gone",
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
        None if policy.is_gone() => (None, None),
        None => (backlogs.next(), backlogs.next()),
    };
    let spaces = last_runs.iter().rev().map(|run| run["space"].clone());
    let spaces = spaces.filter_map(|space| serde_json::from_value::<Space>(space).ok());
    Ok(Status {
        space: spaces.fold(Space::default(), |earlier, space| space.after(earlier)),
        problem: health::problem(config, &policy, &last_runs, progress.is_some())
            .filter(|_| !policy.is_gone()),
        policy: policy.name.clone(),
        database: policy.database.name.clone(),
        table,
        action: policy.action,
        state,
        runner,
        progress,
        pause,
        overrides: orders.overrides,
        schedule: schedule.map(ToString::to_string),
        next_run: schedule.and_then(|schedule| schedule.next_after(now)),
        backlog,
        backlog_trend: backlog.and_then(|backlog| trend(backlog, before)),
        overdue_seconds: last_runs
            .iter()
            .find(|run| run["outcome"] != "refused")
            .and_then(|run| run["overdue_seconds"].as_u64()),
        last_runs,
    })
}

pub fn started(run: &Value) -> Option<Timestamp> {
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
