//! What the throttle can and cannot see, for `plan`.

mod grants;

use std::sync::Arc;

pub use grants::grants;

use super::connection::{self, MonitorConnection, protocol};
use super::flow_control::FlowWatcher;
use super::probe::Prober;
use super::replicas::{ReplicaReading, Replicas};
use super::{latency, lines_to_written, signals, watch, written};
use crate::db::Role;
use crate::model::error::Error;
use crate::model::health::Signal;
use crate::model::schema::Engine;
use crate::policy::{Database, Policy};
use crate::preflight::{Finding, Level};

fn finding(level: Level, error: Error, consequence: &str) -> Finding {
    Finding { remedy: error.advice, ..Finding::new("throttle", level, error.message + consequence) }
}

/// For a signal that a run cannot do without.
fn pausing(error: Error) -> Finding {
    let grant = error.grant.as_deref().map(str::to_owned);
    Finding { grant, ..finding(Level::Warning, error, "; a run would pause") }
}

pub async fn inspect(policy: &Policy) -> Vec<Finding> {
    // Preflight reports a URL that cannot be read.
    let Ok(engine) = protocol(&policy.database) else { return Vec::new() };
    let primary = Arc::new(MonitorConnection::new(&policy.database.url, Role::Watch));
    let (mut watched, writers) = (signals(policy, engine), lines_to_written(policy, &primary));
    let mut findings = Vec::new();
    for signal in watched.clone() {
        let reading = match signal {
            Signal::Lag => {
                for replicas in Replicas::of(policy, written(policy).zip(&writers).collect()).await
                {
                    findings.extend(inspect_replicas(replicas).await);
                }
                continue;
            }
            Signal::Slowdown => {
                if policy.throttle.ever(|limits| limits.requires(signal)) {
                    findings.push(inspect_latency(&primary).await);
                }
                continue;
            }
            Signal::FlowControl => {
                let Some(mut watcher) = FlowWatcher::of(&writers).await else {
                    watched.retain(|other| *other != signal);
                    continue;
                };
                let note = Finding::note("throttle", "the cluster's flow control is watched");
                watcher.read().await.map(|_| findings.push(note))
            }
            Signal::WalSize => continue,
            Signal::ApplicationWait => match watch::can_see_waiters(&primary).await {
                Ok(()) => watch::can_see_every_waiter(&primary).await.map_err(|error| {
                    error.during("cannot see the application wait through a secondary index")
                }),
                Err(error) => Err(error.during("cannot see the application wait on our locks")),
            },
            Signal::Probe => {
                let Some(mut prober) = Prober::of(policy) else { continue };
                let reading = prober.read().await;
                prober.line.close().await;
                reading.map(|value| {
                    findings.push(Finding::note("throttle", format!("the probe reads {value}")))
                })
            }
            _ => watch::measure(&primary, signal, policy, Vec::new()).await.map(drop),
        };
        let is_required = policy.throttle.ever(|limits| limits.requires(signal));
        findings.extend(reading.err().map(|error| match is_required {
            true => pausing(error),
            false => finding(Level::Warning, error, "; a run goes on without that signal"),
        }));
    }
    if policy.action.changes_source() {
        findings.extend(inspect_unlisted(&policy.database, &primary, "").await);
    }
    for (into, line) in written(policy).zip(&writers).skip(1) {
        findings.extend(inspect_unlisted(into, line, &format!(" for {}", into.name)).await);
    }
    connection::close_all(&writers).await;
    if engine == Engine::Sqlite && policy.throttle.ever(|limits| limits.max_slowdown.is_some()) {
        let message = "SQLite shows no latency, so max_slowdown only keeps batches short \
            once another process has written";
        findings.push(Finding::note("throttle", message));
    }
    for signal in [
        Signal::FlowControl,
        Signal::HistoryLength,
        Signal::ActiveSessions,
        Signal::SlotBacklog,
        Signal::WalArchiveBacklog,
    ] {
        if !watched.contains(&signal) && policy.throttle.ever(|limits| limits.requires(signal)) {
            let message =
                format!("max_{} does not apply to this policy's engine or action", signal.word());
            findings.push(Finding::note("throttle", message));
        }
    }
    findings
}

async fn inspect_latency(primary: &MonitorConnection) -> Finding {
    let granted = primary.ask(Signal::Slowdown, |driver| Box::pin(driver.sees_statements())).await;
    match granted.and(latency::look(primary, false).await) {
        Ok(_) => Finding::note("throttle", "the application's latency is watched"),
        Err(error) => {
            let grant = error.grant.as_deref().map(str::to_owned);
            Finding { grant, ..finding(Level::Warning, error.during(latency::CAUTIOUS), "") }
        }
    }
}

/// For MySQL and MariaDB where no replica is listed. `whose` names a database that is not the policy's.
async fn inspect_unlisted(
    database: &Database,
    line: &MonitorConnection,
    whose: &str,
) -> Option<Finding> {
    if !protocol(database).is_ok_and(|it| it.speaks_mysql()) || !database.replicas.is_empty() {
        return None;
    }
    let platform = line.platform().await.unwrap_or_default();
    if platform.reports_lag() {
        return None;
    }
    let unwatched =
        if platform.cluster.is_some() { "the lag of other nodes" } else { "replica lag" };
    let message = format!("no `replicas` are listed{whose}, so {unwatched} is not watched");
    Some(match unlisted_readers(line, 0).await {
        Some(found) => Finding { message: format!("{message}, and {}", found.message), ..found },
        None => Finding::note("throttle", message),
    })
}

/// A reader's host need not be spelt as in its URL, so only their numbers can be compared.
async fn unlisted_readers(primary: &MonitorConnection, listed: usize) -> Option<Finding> {
    let readers = primary.ask(Signal::Lag, |driver| Box::pin(driver.log_readers())).await.ok()?;
    let unlisted = readers.len().checked_sub(listed).filter(|unlisted| *unlisted > 0)?;
    let message = format!(
        "the binary log is read from {}, and `replicas` leaves out {unlisted} of those",
        readers.join(", ")
    );
    let remedy = "List each replica. A delayed one, a backup or a change stream needs no entry.";
    Some(Finding::warning("throttle", message).remedy(remedy))
}

async fn inspect_replicas(mut replicas: Replicas) -> Vec<Finding> {
    const UNWATCHED: &str = "; standbys are not watched unless they are listed in `replicas`";
    let reading = replicas.read().await;
    let unlisted = unlisted_readers(&replicas.line, replicas.direct()).await;
    connection::close_all(&replicas.lines()).await;
    let found = match reading {
        ReplicaReading::Lag(_) => {
            Some(Finding::note("throttle", format!("lag is watched on {}", replicas.names())))
        }
        ReplicaReading::Alone(error) => {
            error.map(|error| finding(Level::Warning, error, UNWATCHED))
        }
        ReplicaReading::Blind(error) => Some(pausing(error)),
        ReplicaReading::Foreign(error) => Some(finding(Level::Refusal, error, "")),
    };
    found
        .into_iter()
        .chain(unlisted)
        .chain(replicas.unseen.map(|error| finding(Level::Warning, error, UNWATCHED)))
        .collect()
}
