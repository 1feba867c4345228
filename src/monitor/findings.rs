//! What the throttle can and cannot see, for `plan`.

use super::connection::{self, MonitorConnection};
use super::replicas::{ReplicaReading, Replicas};
use super::{protocol, signals, watch};
use crate::db::Role;
use crate::model::error::Error;
use crate::model::health::Signal;
use crate::policy::Policy;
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
    let Ok(engine) = protocol(policy) else { return Vec::new() };
    let primary = MonitorConnection::new(&policy.database.url, Role::Watch);
    let watched = signals(policy, engine);
    let mut findings = Vec::new();
    for &signal in &watched {
        let reading = match signal {
            Signal::Lag => {
                findings.extend(inspect_replicas(policy, &primary).await);
                continue;
            }
            Signal::WalSize => continue,
            Signal::ApplicationWait => match watch::can_see_waiters(&primary).await {
                Ok(()) => watch::can_see_every_waiter(&primary).await.map_err(|error| {
                    error.during("cannot see the application wait through a secondary index")
                }),
                Err(error) => Err(error.during("cannot see the application wait on our locks")),
            },
            Signal::Probe => {
                let line = watch::probe_line(policy);
                let reading = watch::measure(&line, signal, policy, Vec::new()).await;
                line.close().await;
                reading.map(|(_, value)| {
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
    primary.close().await;

    if engine.speaks_mysql()
        && policy.action.changes_source()
        && policy.database.replicas.is_empty()
    {
        findings.push(Finding::note(
            "throttle",
            "no `replicas` are listed, so replica lag is not watched",
        ));
    }
    for signal in [Signal::HistoryLength, Signal::ActiveSessions, Signal::SlotBacklog] {
        if !watched.contains(&signal) && policy.throttle.ever(|limits| limits.requires(signal)) {
            let message =
                format!("max_{} does not apply to this policy's engine or action", signal.word());
            findings.push(Finding::note("throttle", message));
        }
    }
    findings
}

async fn inspect_replicas(policy: &Policy, primary: &MonitorConnection) -> Vec<Finding> {
    const UNWATCHED: &str = "; standbys are not watched unless they are listed in `replicas`";
    let mut replicas = Replicas::new(policy);
    let reading = replicas.read(primary).await;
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
        .chain(replicas.unseen.map(|error| finding(Level::Warning, error, UNWATCHED)))
        .collect()
}
