//! The tasks that keep the throttle informed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use secrecy::ExposeSecret;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::connection::{MonitorConnection, one_line};
use super::flow_control::FlowWatcher;
use super::live_gate::LiveGate;
use super::orders::ControlFiles;
use super::probe::Prober;
use super::replicas::{ReplicaReading, Replicas, read_all};
use crate::db::Driver;
use crate::db::driver::Waiter;
use crate::model::error::{Kind, Result};
use crate::model::health::Signal;
use crate::policy::Policy;

const OFTEN: Duration = Duration::from_millis(50);
const USUALLY: Duration = Duration::from_millis(250);
const SELDOM: Duration = Duration::from_secs(1);
/// MariaDB refreshes its lock tables only when nobody has read them for 100 ms.
const LOCKS: Duration = Duration::from_millis(110);

/// Warns of one thing, once.
#[derive(Default)]
struct Warning(bool);

impl Warning {
    fn give(&mut self, what: &str, error: &crate::model::error::Error) {
        if !std::mem::replace(&mut self.0, true) {
            tracing::warn!("{what}: {}", one_line(error));
        }
    }
}

pub fn record_lag(throttle: &LiveGate, reading: ReplicaReading) {
    match reading {
        ReplicaReading::Lag(lag) => throttle.observe_lag(&lag),
        ReplicaReading::Alone(_) => throttle.control(|it| it.ignore(Signal::Lag)),
        ReplicaReading::Blind(error) | ReplicaReading::Foreign(error) => {
            throttle.control(|it| it.blind(Signal::Lag, one_line(&error), Instant::now()));
        }
    }
}

pub async fn lag(throttle: Arc<LiveGate>, mut replicas: Vec<Replicas>) {
    let mut warning = Warning::default();
    // The run cannot start until a second reading shows the first position applied.
    let mut eager = Duration::from_millis(2);
    loop {
        let reading = read_all(&mut replicas).await;
        throttle.set_into_is_followed(replicas.iter().any(Replicas::follow_into));
        let unseen = replicas.iter().find_map(|it| it.unseen.as_ref());
        if let (ReplicaReading::Alone(Some(error)), _)
        | (ReplicaReading::Alone(_) | ReplicaReading::Lag(_), Some(error)) = (&reading, unseen)
        {
            warning.give("standbys are not watched unless they are listed in `replicas`", error);
        }
        let interval = match reading {
            ReplicaReading::Lag(_) => {
                (throttle.control(|it| it.limits().max_lag) / 20).clamp(OFTEN / 5, USUALLY)
            }
            _ => USUALLY,
        };
        eager = if matches!(reading, ReplicaReading::Lag(_)) {
            interval.min(eager * 2)
        } else {
            interval
        };
        record_lag(&throttle, reading);
        sleep(eager).await;
    }
}

pub async fn waiters(throttle: Arc<LiveGate>, primary: Arc<MonitorConnection>) {
    const UNWATCHED: &str =
        "the run cannot see the application wait on its locks, so it will not give way";
    let signal = Signal::ApplicationWait;
    let mut warning = Warning::default();
    if let Err(error) = can_see_waiters(&primary).await {
        warning.give(UNWATCHED, &error);
        if matches!(error.kind, Kind::Denied | Kind::Failed) {
            return;
        }
    } else if let Err(error) = can_see_every_waiter(&primary).await {
        warning.give(
            "the run cannot see a wait through a secondary index, so it will not give way to one",
            &error,
        );
    }
    let mut first_seen: HashMap<Waiter, Instant> = HashMap::new();
    loop {
        sleep(LOCKS).await;
        let sessions = throttle.deleting_sessions();
        if sessions.is_empty() || !throttle.control(|it| it.is_running()) {
            continue;
        }
        let look = async move |driver: &mut dyn Driver| match driver.anyone_waits().await? {
            true => driver.waiters(&sessions).await,
            false => Ok(Vec::new()),
        };
        let waiting =
            primary.ask(signal, |driver| Box::pin(async move { look(driver).await })).await;
        let (waiting, now) = (waiting.unwrap_or_default(), Instant::now());
        let since =
            |waiter: Waiter| (waiter.clone(), first_seen.get(&waiter).copied().unwrap_or(now));
        first_seen = waiting.into_iter().map(since).collect();
        let Some((waiter, since)) = first_seen.iter().min_by_key(|(_, since)| **since) else {
            continue;
        };

        let bound = throttle.control(|it| {
            it.application_waits(now);
            it.limits().give_way_after
        });
        // The wait began up to one interval before we saw it.
        if now - *since + LOCKS / 2 >= bound {
            let session = waiter.blocker;
            match primary.ask(signal, |driver| Box::pin(driver.cancel(session))).await {
                Ok(()) => {
                    tracing::info!("giving way: the application is waiting on a batch's locks")
                }
                Err(error) => warning.give("a batch could not be interrupted to give way", &error),
            }
        }
    }
}

pub async fn can_see_waiters(primary: &MonitorConnection) -> Result<()> {
    primary.ask(Signal::ApplicationWait, |driver| Box::pin(driver.waiters(&[]))).await.map(drop)
}

pub async fn can_see_every_waiter(primary: &MonitorConnection) -> Result<()> {
    primary.ask(Signal::ApplicationWait, |driver| Box::pin(driver.sees_every_waiter())).await
}

pub async fn probe(throttle: Arc<LiveGate>, mut prober: Prober) {
    loop {
        let reading = prober.read().await;
        throttle.control(|it| match reading {
            Ok(value) => it.observe(Signal::Probe, "", value, Instant::now()),
            Err(error) => it.blind(Signal::Probe, one_line(&error), Instant::now()),
        });
        sleep(if prober.is_prometheus() { SELDOM } else { USUALLY }).await;
    }
}

pub async fn flow_control(throttle: Arc<LiveGate>, mut watcher: FlowWatcher) {
    let signal = Signal::FlowControl;
    let mut warning = Warning::default();
    loop {
        let reading = watcher.read().await;
        if let (Err(error), false) = (&reading, throttle.limits().requires(signal)) {
            warning.give("going on without a default signal", error);
        }
        throttle.control(|it| match reading {
            Ok(share) => it.observe(signal, "", share, Instant::now()),
            Err(error) => it.blind(signal, one_line(&error), Instant::now()),
        });
        sleep(USUALLY).await;
    }
}

/// Reads a signal that is one number on a server, and names what it is of.
pub async fn measure(
    line: &MonitorConnection,
    signal: Signal,
    policy: &Policy,
    ours: Vec<u64>,
) -> Result<(String, f64)> {
    let settings = policy.throttle.clone();
    let reading = line.ask(signal, move |driver| {
        Box::pin(async move {
            let value = match signal {
                Signal::HistoryLength => driver.history_length().await?,
                Signal::ActiveSessions => driver.active_sessions(&ours).await?,
                Signal::WalArchiveBacklog => driver.wal_archive_backlog().await?,
                _ => {
                    let mut slots = driver.slot_backlog().await?;
                    slots.retain(|(slot, _)| {
                        !settings.ignore_standbys.iter().any(|it| it.eq_ignore_ascii_case(slot))
                    });
                    let worst = slots.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
                    let named =
                        worst.map(|(slot, bytes)| (format!("replication slot {slot}"), bytes));
                    return Ok(named.unwrap_or(("replication slots".to_owned(), 0.0)));
                }
            };
            Ok((String::new(), value))
        })
    });
    reading.await.map_err(|error| error.during(format!("cannot read the signal {}", signal.word())))
}

/// The bytes in SQLite's write-ahead log that the next batch would add to.
async fn wal_size(throttle: &LiveGate, line: &MonitorConnection) -> Result<(String, f64)> {
    let url = throttle.policy.database.url.resolve()?;
    let file = std::fs::canonicalize(url.expose_secret().trim_start_matches("sqlite:"));
    let mut wal = file.unwrap_or_default().into_os_string();
    wal.push("-wal");
    let file_size = std::fs::metadata(&wal).map_or(0, |file| file.len());
    let (limit, is_idle) = throttle.control(|it| (it.limits().max_wal_size, !it.is_running()));
    if limit.is_none_or(|limit| file_size <= limit) {
        return Ok((String::new(), file_size as f64));
    }
    throttle.note_checkpoint();
    let copied = line.ask(Signal::WalSize, |driver| Box::pin(driver.checkpoint_wal())).await;
    throttle.note_checkpoint();
    let bytes = match copied? {
        // Once all of it is copied, the next writer starts again at the front of the file.
        Some((_, true)) if is_idle => 0,
        Some((in_use, _)) => in_use,
        None => file_size,
    };
    Ok((String::new(), bytes as f64))
}

pub async fn gauge(throttle: Arc<LiveGate>, line: Arc<MonitorConnection>, signal: Signal) {
    let policy = &throttle.policy;

    let is_required = policy.throttle.ever(|limits| limits.requires(signal));
    let mut warning = Warning::default();
    loop {
        let reading = match signal {
            Signal::WalSize => wal_size(&throttle, &line).await,
            _ => measure(&line, signal, policy, throttle.all_sessions()).await,
        };
        match reading {
            Ok((subject, value)) => {
                throttle.control(|it| it.observe(signal, &subject, value, Instant::now()))
            }
            Err(error) => {
                if !is_required && error.kind != Kind::LockTimeout {
                    warning.give("going on without a default signal", &error);
                }
                throttle.control(|it| it.blind(signal, one_line(&error), Instant::now()));
            }
        }
        sleep(match signal {
            Signal::WalSize => OFTEN / 2,
            _ if is_required => USUALLY,
            _ => SELDOM,
        })
        .await;
    }
}

pub async fn orders(throttle: Arc<LiveGate>, control_files: ControlFiles) {
    let mut warning = Warning::default();
    loop {
        sleep(USUALLY * 2).await;
        match control_files.orders().await {
            Ok(orders) => throttle.obey(orders),
            Err(error) => {
                warning.give("keeping to the last pause and limits that could be read", &error)
            }
        }
    }
}

/// Keeps the progress current and the status published, and withdraws the status at the end.
pub async fn publish(
    throttle: Arc<LiveGate>,
    control_files: ControlFiles,
    ending: CancellationToken,
) {
    let mut warning = Warning::default();
    let mut last = None;
    while ending.run_until_cancelled(sleep(OFTEN * 2)).await.is_some() {
        let Some(mut status) = throttle.status() else { continue };
        let news = (status.obeys.clone(), status.progress.paused);
        if last
            .as_ref()
            .is_some_and(|(due, old): &(Instant, _)| *old == news && Instant::now() < *due)
        {
            continue;
        }
        let heartbeat = control_files.heartbeat();
        status.next_in_seconds = heartbeat.as_secs();
        last = Some((Instant::now() + heartbeat, news));
        if let Err(error) = control_files.publish(&status).await {
            warning.give("`status` will not show this run", &error);
        }
    }
    throttle.status();
    if last.is_some() {
        // One that is left behind goes stale within seconds.
        let _ = control_files.withdraw().await;
    }
}
