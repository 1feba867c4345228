//! Feeds the throttle with readings and an operator's orders, and stands as the loop's gate.

mod connection;
mod findings;
mod flow_control;
mod followers;
mod gate;
mod latency;
mod live_gate;
pub mod orders;
mod probe;
mod progress;
mod prometheus;
mod relays;
mod replicas;
mod sampler;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use findings::{grants, inspect};
pub use followers::await_replicas;
pub use gate::{Admission, BatchEnd, BatchReport, Gate};
pub use progress::{Progress, Snapshot};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::connection::{MonitorConnection, protocol};
use self::flow_control::FlowWatcher;
use self::live_gate::LiveGate;
use self::orders::ControlFiles;
use self::probe::Prober;
use self::replicas::{Replicas, read_all};
use crate::archive::Store;
use crate::db::Role;
use crate::model::error::Result;
use crate::model::health::Signal;
use crate::model::schema::Engine;
use crate::policy::{Config, Database, Policy};

/// The longest that tidying up may hold back the end of a run.
const SHUTDOWN_TIME: Duration = Duration::from_secs(2);

/// Dropping it ends its tasks.
pub struct Monitor {
    throttle: Arc<LiveGate>,
    lines: Vec<Arc<MonitorConnection>>,
    watchers: JoinSet<()>,
    publisher: JoinSet<()>,
    ending: CancellationToken,
}

/// The signals that bear on this policy, on this engine, at some time of the week.
fn signals(policy: &Policy, engine: Engine) -> Vec<Signal> {
    let writes = policy.action.changes_source();
    let (postgres, sqlite) = (engine == Engine::Postgres, engine == Engine::Sqlite);
    let asked_for = |signal| policy.throttle.ever(|limits| limits.requires(signal));
    let is_on = |signal| policy.throttle.ever(|limits| limits.of(signal).is_some());
    let history = Signal::HistoryLength;
    let engines = || written(policy).filter_map(|database| protocol(database).ok());
    let applies = [
        (Signal::Lag, writes && engines().any(|it| it != Engine::Sqlite)),
        (
            Signal::FlowControl,
            writes && is_on(Signal::FlowControl) && engines().any(Engine::speaks_mysql),
        ),
        (Signal::Slowdown, !sqlite),
        (Signal::WalArchiveBacklog, writes && postgres && is_on(Signal::WalArchiveBacklog)),
        (Signal::ApplicationWait, writes && !sqlite),
        (history, engine.speaks_mysql() && (asked_for(history) || writes && is_on(history))),
        (Signal::ActiveSessions, !sqlite && is_on(Signal::ActiveSessions)),
        (Signal::SlotBacklog, writes && postgres && is_on(Signal::SlotBacklog)),
        (Signal::WalSize, writes && sqlite && is_on(Signal::WalSize)),
        (Signal::Probe, policy.throttle.probe.is_some()),
    ];
    applies.into_iter().filter(|(_, applies)| *applies).map(|(signal, _)| signal).collect()
}

/// The policy's database, and then the one that takes its rows, if that is another.
fn written(policy: &Policy) -> impl Iterator<Item = &Arc<Database>> {
    let into = policy.into.iter().map(|into| &into.database);
    [&policy.database].into_iter().chain(into.filter(|it| it.name != policy.database.name))
}

/// A line to each of those, of which `primary` is the first. None connects before it is asked.
fn lines_to_written(
    policy: &Policy,
    primary: &Arc<MonitorConnection>,
) -> Vec<Arc<MonitorConnection>> {
    let line =
        |database: &Arc<Database>| Arc::new(MonitorConnection::new(&database.url, Role::Watch));
    [primary.clone()].into_iter().chain(written(policy).skip(1).map(line)).collect()
}

pub async fn start(
    _config: &Config,
    policy: &Arc<Policy>,
    store: &Store,
    table: &str,
    progress: Arc<Progress>,
) -> Result<Monitor> {
    let engine = protocol(&policy.database)?;
    let control_files = ControlFiles::of(store, policy, table);
    let takes_turns = engine == Engine::Sqlite && policy.action.changes_source();
    let throttle = Arc::new(LiveGate::new(
        policy.clone(),
        control_files.orders().await?,
        takes_turns,
        progress,
    ));
    let primary = Arc::new(MonitorConnection::new(&policy.database.url, Role::Watch));

    let has_no_replica = engine.speaks_mysql() && policy.database.replicas.is_empty();
    if has_no_replica
        && policy.action.changes_source()
        && policy.throttle.ever(|limits| limits.lag_required)
        && !primary.platform().await.is_ok_and(|it| it.reports_lag())
    {
        tracing::warn!(
            "max_lag is set, and no `replicas` are listed, so replica lag is not watched"
        );
    }
    let writers = lines_to_written(policy, &primary);
    let (mut watchers, mut lines) = (JoinSet::new(), writers.clone());
    for signal in signals(policy, engine) {
        let (throttle, primary) = (throttle.clone(), primary.clone());
        match signal {
            Signal::Lag => {
                let mut replicas =
                    Replicas::of(policy, written(policy).zip(&writers).collect()).await;
                if replicas.is_empty() {
                    continue;
                }
                lines.extend(replicas.iter().flat_map(Replicas::lines));
                let names: Vec<_> = replicas.iter().map(Replicas::names).collect();
                throttle.control(|it| it.watch(signal, &names.join(", "), Instant::now()));
                // Only a listed replica can be refused, so only then is the start held up.
                if replicas.iter().any(Replicas::has_listed) {
                    watch::record_lag(&throttle, read_all(&mut replicas).await.unless_foreign()?);
                }
                watchers.spawn(watch::lag(throttle, replicas).in_current_span())
            }
            Signal::FlowControl => {
                let Some(watcher) = FlowWatcher::of(&writers).await else { continue };
                throttle.control(|it| it.watch(signal, "", Instant::now()));
                watchers.spawn(watch::flow_control(throttle, watcher).in_current_span())
            }
            Signal::Slowdown => {
                // Its readings are timed, so they must not queue behind others.
                let line = Arc::new(MonitorConnection::new(&policy.database.url, Role::Watch));
                lines.push(line.clone());
                throttle.control(|it| it.watch(signal, "", Instant::now()));
                watchers.spawn(latency::watch(throttle, line).in_current_span())
            }
            Signal::Probe => {
                let Some(prober) = Prober::of(policy) else { continue };
                lines.push(prober.line.clone());
                throttle.control(|it| it.watch(signal, "", Instant::now()));
                watchers.spawn(watch::probe(throttle, prober).in_current_span())
            }
            Signal::ApplicationWait => {
                watchers.spawn(watch::waiters(throttle, primary).in_current_span())
            }
            _ => {
                throttle.control(|it| it.watch(signal, "replication slots", Instant::now()));
                watchers.spawn(watch::gauge(throttle, primary, signal).in_current_span())
            }
        };
    }
    watchers.spawn(watch::orders(throttle.clone(), control_files.clone()).in_current_span());

    let (mut publisher, ending) = (JoinSet::new(), CancellationToken::new());
    publisher
        .spawn(watch::publish(throttle.clone(), control_files, ending.clone()).in_current_span());
    Ok(Monitor { throttle, lines, watchers, publisher, ending })
}

impl Monitor {
    pub fn gate(&self) -> Arc<dyn Gate> {
        self.throttle.clone()
    }

    /// For a run that has connected anew, and may have reached a new primary.
    pub fn redial(&self) {
        self.lines.iter().for_each(|line| line.redial());
    }

    /// Only the runner that holds the table's lock publishes a status and acknowledges orders.
    pub fn owns_table(&self, owned: bool) {
        self.throttle.own_table(owned);
    }

    pub async fn finish(mut self) {
        self.ending.cancel();
        self.watchers.shutdown().await;
        let tidying =
            async { tokio::join!(self.publisher.join_next(), connection::close_all(&self.lines)) };
        let _ = tokio::time::timeout(SHUTDOWN_TIME, tidying).await;
    }
}
