//! One run of one policy on one database: its attempts, and its summary.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::logs::Logs;
use super::runner::{Halt, Runner, Sizes, Totals};
use super::site::{GateWrapper, LiveSite};
use super::{Outcome, Progress, Reason, Summary, attempt, backoff, unlogged};
use crate::archive::{Event, Store};
use crate::error::{Error, Kind, Result};
use crate::policy::{Action, Config, Policy};
use crate::schema::Engine;

/// An attempt that lasted this long was no failure in a row with the next.
const SETTLED_IN: Duration = Duration::from_secs(120);

pub struct Job {
    pub config: Arc<Config>,
    pub policy: Arc<Policy>,
    /// Finishes the batch, seals, and ends the run as `stopped`.
    pub stop: CancellationToken,
    pub time_limit: Option<Duration>,
    pub progress: Arc<Progress>,
    /// Lets `tune` choose batch sizes inside the throttle's own.
    pub wrap_gate: Option<GateWrapper>,
}

/// Why a run is not complete.
struct Ending {
    reason: Reason,
    message: String,
    /// The message as it may be stored in the archive.
    cause: String,
}

impl Ending {
    fn stopped(reason: Reason, message: String) -> Self {
        Self { reason, cause: message.clone(), message }
    }

    /// A server's error may quote a row, and the archive's records hold no values.
    fn failed(reason: Reason, error: &Error) -> Self {
        let may_start_value = |c: char| c.is_ascii_digit() || "'\"(«»“„".contains(c);
        let cause = match error.kind {
            Kind::Constraint => "a constraint or a trigger rejected a statement".to_owned(),
            // A trigger can raise this kind too, with any text.
            Kind::Denied if reason != Reason::Preflight && !error.message.contains("denied") => {
                "the server denied a statement".to_owned()
            }
            Kind::Failed => match error.message.split_once(may_start_value) {
                Some((start, _)) => format!("{start}…"),
                None => error.message.clone(),
            },
            _ => error.to_string(),
        };
        Self { reason, message: error.to_string(), cause }
    }
}

pub async fn run(job: Job) -> Summary {
    let span =
        tracing::info_span!("run", policy = job.policy.name, database = job.policy.database.name);
    run_live(job).instrument(span).await
}

async fn run_live(job: Job) -> Summary {
    let Job { config, policy, stop, time_limit, progress, wrap_gate } = job;
    let deadline = time_limit.and_then(|limit| Instant::now().checked_add(limit));
    let logs = match Logs::new(&config, &policy.database.name).await {
        Ok(logs) => logs,
        Err(error) => {
            let ending = Some(Ending::failed(backoff::rule(error.kind, false).1, &error));
            let summary = summarize(
                &policy,
                &Totals::default(),
                &progress,
                Timestamp::now(),
                ending.as_ref(),
            );
            if let Ok(store) = Store::open(&config.archive) {
                unlogged::save(&store, &policy, &storable(&summary, ending.as_ref())).await;
            }
            return summary;
        }
    };
    let site = Arc::new(LiveSite {
        config,
        policy: policy.clone(),
        store: logs.store.clone(),
        progress: progress.clone(),
        wrap_gate: wrap_gate.into(),
        pacer: Default::default(),
        shut_out: Default::default(),
    });
    let sizes = Sizes::default();
    let runner = Runner {
        site: site.clone(),
        policy,
        logs,
        progress,
        stop,
        deadline,
        sizes,
        totals: Default::default(),
    };
    let summary = drive(Arc::new(runner)).await;
    if let Some((pacer, _)) = Arc::into_inner(site).and_then(|site| site.pacer.into_inner()) {
        pacer.finish().await;
    }
    summary
}

pub(super) async fn drive(runner: Arc<Runner>) -> Summary {
    let started = Timestamp::now();
    let ending = attempts(&runner).await;
    let mut summary = runner.totals(|totals| {
        summarize(&runner.policy, totals, &runner.progress, started, ending.as_ref())
    });
    summary.was_shut_out = summary.outcome == Outcome::Refused && runner.site.is_shut_out();
    let mut stored = storable(&summary, ending.as_ref());
    let is_logged = record(&runner, &stored, &mut summary.head).await.unwrap_or_else(|error| {
        tracing::warn!("the run's summary is not in the log: {error}");
        if summary.outcome == Outcome::Complete {
            let ending = Ending::failed(backoff::rule(error.kind, true).1, &error);
            (summary.outcome, summary.reason) = (ending.reason.outcome(), Some(ending.reason));
            summary.message = Some(ending.message.clone());
            stored = storable(&summary, Some(&ending));
        }
        false
    });
    // A run that found the table taken, or was stopped before it began, says nothing of the table.
    if !is_logged && summary.outcome > Outcome::Stopped {
        unlogged::save(&runner.logs.store, &runner.policy, &stored).await;
    }
    summary
}

fn storable(summary: &Summary, ending: Option<&Ending>) -> Summary {
    Summary { message: ending.map(|it| it.cause.clone()), head: None, ..summary.clone() }
}

async fn attempts(runner: &Arc<Runner>) -> Option<Ending> {
    let mut failures = 0;
    loop {
        let (began, done_before) =
            (Instant::now(), runner.totals(|totals| totals.deleted + totals.copied));
        let error = match attempt::run(runner).await {
            Ok(()) => return None,
            Err(Halt::Stop(reason, message)) => return Some(Ending::stopped(reason, message)),
            Err(Halt::Restart(cause)) => {
                tracing::info!("{cause}; checking the table again");
                continue;
            }
            Err(Halt::Error(error)) => error,
        };
        let (done, has_locked) =
            runner.totals(|totals| (totals.deleted + totals.copied, totals.log.is_some()));
        failures =
            if done > done_before || began.elapsed() >= SETTLED_IN { 1 } else { failures + 1 };
        let (tries, reason) = backoff::rule(error.kind, has_locked);
        if failures >= tries {
            // "Refused" promises that nothing was touched.
            let was_touched = reason == Reason::Preflight && done > 0;
            let reason = match was_touched {
                true if runner.site.is_shut_out() => Reason::Connection,
                true => Reason::SchemaChanged,
                false => reason,
            };
            return Some(Ending::failed(reason, &error));
        }
        let delay = backoff::delay(failures - 1);
        tracing::warn!("{}; trying again in {:.1} s", error.message, delay.as_secs_f64());
        runner.count_retry();
        if let Err(Halt::Stop(reason, message)) =
            runner.unless_stopped(tokio::time::sleep(delay)).await
        {
            return Some(Ending::stopped(reason, message));
        }
    }
}

/// Writes the run's own entry, and takes the log's head. Returns whether the entry has the summary.
async fn record(runner: &Runner, summary: &Summary, head: &mut Option<String>) -> Result<bool> {
    let (held_log, server, waived) =
        runner.totals(|totals| (totals.log.clone(), totals.server.clone(), totals.waived.clone()));
    let Some(table) = summary.table.clone() else { return Ok(false) };
    // The lock is gone, so the next runner may be writing already: this is an unclaimed log.
    let log = match runner.logs.open(&table, server.as_deref()).await {
        Err(_) if summary.outcome == Outcome::Refused => return Ok(false),
        log => log?,
    };
    *head = log.head().map(|head| head.hash);
    let (policy, rule) = (runner.policy.name.clone(), runner.policy.record());
    let event = match summary.outcome {
        Outcome::Refused => {
            Event::Refusal { policy, rule, message: summary.message.clone().unwrap_or_default() }
        }
        _ if held_log.is_none() => return Ok(false),
        _ => Event::Run { policy, rule, summary: serde_json::json!(summary), waived },
    };
    *head = Some(log.append(event).await?.hash);
    if let Some(server) = server {
        runner.logs.remember(&table, &server, &log).await;
    }
    Ok(summary.outcome != Outcome::Refused)
}

fn summarize(
    policy: &Policy,
    totals: &Totals,
    progress: &Progress,
    started: Timestamp,
    ending: Option<&Ending>,
) -> Summary {
    let now = progress.snapshot();
    let (reason, message) = ending.map(|it| (it.reason, it.message.clone())).unzip();
    let millis = |duration: &Duration| duration.as_millis() as u64;
    Summary {
        policy: policy.name.clone(),
        database: policy.database.name.clone(),
        outcome: reason.map_or(Outcome::Complete, Reason::outcome),
        reason,
        message,
        table: totals.table.clone(),
        cutoff: totals.cutoff,
        archived: if policy.action == Action::Archive { totals.deleted } else { 0 },
        deleted: totals.deleted,
        unconfirmed: totals.unconfirmed,
        copied: totals.copied,
        kept: totals.kept,
        children: totals.children.clone(),
        partitions_dropped: totals.partitions_dropped,
        backlog: totals.backlog.or(now.expected.map(|expected| expected.saturating_sub(now.rows))),
        overdue_seconds: now.overdue_seconds,
        started,
        elapsed_ms: millis(&Timestamp::now().duration_since(started).unsigned_abs()),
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
        head: None,
        note: disk_space_note(totals),
        was_shut_out: false,
    }
}

fn disk_space_note(totals: &Totals) -> Option<String> {
    const LARGE_RUN: u64 = 100_000;
    let batched = totals.deleted - totals.rows_in_partitions;
    let rows = batched + totals.children.values().map(|child| child.deleted).sum::<u64>();
    let remedy = match totals.engine.filter(|_| rows >= LARGE_RUN)? {
        Engine::Postgres => "pg_repack would return it, or VACUUM FULL, which locks the table",
        Engine::Mysql | Engine::Mariadb => {
            "OPTIMIZE TABLE would return it, by rebuilding the table"
        }
        Engine::Sqlite => "VACUUM would return it, by rewriting the database under a lock",
    };
    Some(format!(
        "Deleted rows are not returned disk space: new rows will reuse it. {remedy}. Ebbtide never runs that."
    ))
}

fn percentile(histogram: &BTreeMap<u64, u64>, percent: u64) -> u64 {
    let rank = (histogram.values().sum::<u64>() * percent).div_ceil(100);
    let mut seen = 0;
    let reached = histogram.iter().find(|(_, count)| {
        seen += **count;
        seen >= rank
    });
    reached.map_or(0, |(value, _)| *value)
}
