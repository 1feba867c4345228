//! Repeats attempts until a run ends, and logs how it ended.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::ending::Ending;
use super::summarize::summarize;
use super::{attempt, unlogged};
use crate::archive::Event;
use crate::model::error::Result;
use crate::model::outcome::{Outcome, Reason};
use crate::run::Summary;
use crate::run::context::backoff;
use crate::run::context::stop::Halt;
use crate::run::shared::RunState;

/// An attempt that lasts this long resets the count of failures in a row.
const HEALTHY_AFTER: Duration = Duration::from_secs(120);

pub async fn drive(run: Arc<RunState>) -> Summary {
    let started = Timestamp::now();
    let ending = attempts(&run).await;
    let mut summary = run.stats.totals(|totals| {
        summarize(&run.policy, totals, &run.stats.progress, started, ending.as_ref())
    });
    summary.was_shut_out = summary.outcome == Outcome::Refused && run.environment.is_shut_out();
    let mut stored = summary.storable();
    let is_logged = record(&run, &stored, &mut summary.head).await.unwrap_or_else(|error| {
        tracing::warn!("the run's summary is not in the log: {error}");
        if summary.outcome == Outcome::Complete {
            let ending = Ending::failed(backoff::rule(error.kind, true).1, &error);
            (summary.outcome, summary.reason) = (ending.reason.outcome(), Some(ending.reason));
            summary.message = Some(ending.message.clone());
            summary.cause = Some(ending.cause.clone());
            stored = summary.storable();
        }
        false
    });
    // A run that found the table taken, or was stopped before it began, says nothing of the table.
    if !is_logged && summary.outcome.has_gone_wrong() {
        unlogged::save(&run.logs.archive.store, &run.policy, &stored).await;
    }
    summary
}

async fn attempts(run: &Arc<RunState>) -> Option<Ending> {
    let mut failures = 0;
    loop {
        let (began, done_before) = (
            Instant::now(),
            run.stats.totals(|totals| totals.deleted + totals.copied + totals.redacted),
        );
        let error = match attempt::attempt(run).await {
            Ok(()) => return None,
            Err(Halt::Stop(reason, message)) => return Some(Ending::stopped(reason, message)),
            Err(Halt::Restart(cause)) => {
                tracing::info!("{cause}; checking the table again");
                continue;
            }
            Err(Halt::Error(error)) => error,
        };
        let (done, has_locked) = run.stats.totals(|totals| {
            (totals.deleted + totals.copied + totals.redacted, totals.log.is_some())
        });
        failures =
            if done > done_before || began.elapsed() >= HEALTHY_AFTER { 1 } else { failures + 1 };
        let (tries, reason) = backoff::rule(error.kind, has_locked);
        if failures >= tries {
            // "Refused" promises that nothing was touched.
            let was_touched = reason == Reason::Preflight && done > 0;
            let reason = match was_touched {
                true if run.environment.is_shut_out() => Reason::Connection,
                true => Reason::SchemaChanged,
                false => reason,
            };
            return Some(Ending::failed(reason, &error));
        }
        let delay = backoff::delay(failures - 1);
        tracing::warn!("{}; trying again in {:.1} s", error.message, delay.as_secs_f64());
        run.stats.count_retry();
        if let Err(Halt::Stop(reason, message)) =
            run.stop.unless_stopped(tokio::time::sleep(delay)).await
        {
            return Some(Ending::stopped(reason, message));
        }
    }
}

/// Writes the run's own entry, and takes the log's head. Returns whether the entry has the summary.
async fn record(run: &RunState, summary: &Summary, head: &mut Option<String>) -> Result<bool> {
    let (held_log, server, waived) = run
        .stats
        .totals(|totals| (totals.log.clone(), totals.server.clone(), totals.waived.clone()));
    let Some(table) = summary.table.clone() else { return Ok(false) };
    // The lock is gone, so the next runner may be writing already: this is an unclaimed log.
    let log = match run.logs.open(&table, server.as_deref()).await {
        Err(_) if summary.outcome == Outcome::Refused => return Ok(false),
        log => log?,
    };
    *head = log.head().map(|head| head.hash);
    let (policy, rule) = (run.policy.name.clone(), run.policy.record());
    let event = match summary.outcome {
        Outcome::Refused => {
            let message = summary.message.clone().unwrap_or_default();
            Event::Refusal { policy, rule, message, run: Some(summary.run.clone()) }
        }
        _ if held_log.is_none() => return Ok(false),
        _ => Event::Run { policy, rule, summary: serde_json::json!(summary), waived },
    };
    *head = Some(log.append(event).await?.hash);
    if let Some(server) = server {
        run.logs.remember(&table, &server, &log).await;
    }
    Ok(summary.outcome != Outcome::Refused)
}
