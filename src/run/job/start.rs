//! Starting a real run of one policy on one database.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::ending::Ending;
use super::live::{GateWrapper, LiveEnvironment};
use super::retry::drive;
use super::summarize::summarize;
use super::unlogged;
use crate::archive::Archive;
use crate::checkpoint::known_logs::Logs;
use crate::holds::index::DatabaseNames;
use crate::monitor::Progress;
use crate::policy::{Config, MatchState, Policy};
use crate::run::context::backoff;
use crate::run::context::sizes::Sizes;
use crate::run::context::stats::{Stats, Totals};
use crate::run::context::stop::StopSignal;
use crate::run::shared::{ChosenRows, RunState};
use crate::run::summary::Summary;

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

pub async fn run(job: Job) -> Summary {
    run_on(job, None).await
}

/// With `chosen`, the run takes those rows and looks for no others.
pub async fn run_on(job: Job, chosen: Option<ChosenRows>) -> Summary {
    let span =
        tracing::info_span!("run", policy = job.policy.name, database = job.policy.database.name);
    run_live(job, chosen).instrument(span).await
}

async fn run_live(job: Job, chosen: Option<ChosenRows>) -> Summary {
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
            if let Ok(archive) = Archive::for_reading(&config) {
                unlogged::save(&archive.store, &policy, &summary.storable()).await;
            }
            return summary;
        }
    };
    let names = Arc::new(DatabaseNames::of(&config, &policy.database.name));
    let environment = Arc::new(LiveEnvironment {
        config: config.clone(),
        policy: policy.clone(),
        store: logs.archive.store.clone(),
        pool: Default::default(),
        progress: progress.clone(),
        wrap_gate: wrap_gate.into(),
        monitor: Default::default(),
        shut_out: Default::default(),
        witness: Default::default(),
        is_erasure: chosen.is_some(),
    });
    let run = RunState {
        environment: environment.clone(),
        stats: Arc::new(Stats::new(policy.action, progress)),
        policy: policy.clone(),
        logs,
        names,
        stop: StopSignal::new(stop, deadline),
        sizes: Sizes::default(),
        budget: Default::default(),
        first_match: Default::default(),
        chosen,
    };
    let summary = drive(Arc::new(run)).await;
    environment.pool.close().await;
    if summary.outcome.has_gone_wrong() && policy.state() == Some(&MatchState::Unlisted) {
        unlogged::save_for_members(&environment.store, &config, &policy, &summary).await;
    }
    if let Some((monitor, _)) =
        Arc::into_inner(environment).and_then(|environment| environment.monitor.into_inner())
    {
        monitor.finish().await;
    }
    summary
}
