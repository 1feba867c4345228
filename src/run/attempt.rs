//! One spell of holding the table's lock. Whatever breaks it, the next attempt settles first.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::crew::Crew;
use super::into::Destination;
use super::runner::{Flow, Halt, Runner};
use super::{
    Admission, BatchEnd, BatchReport, Gate, copy, forecast, holds, lock, partition, passes, settle,
};
use crate::archive::{Log, SegmentInfo};
use crate::db::source::{Order, Scope, Source};
use crate::db::{Role, Selection, Server};
use crate::error::{Error, Kind, Result};
use crate::failpoint;
use crate::policy::Action;
use crate::preflight::Plan;
use crate::selector::Hold;

/// Shared where the server grants too few connections to give the reader its own.
pub(super) type Link = Arc<Mutex<Box<dyn Source>>>;

pub(super) struct Attempt {
    pub(super) runner: Arc<Runner>,
    pub(super) selection: Arc<Selection>,
    pub(super) server: Server,
    pub(super) log: Arc<Log>,
    pub(super) gate: Arc<dyn Gate>,
    /// Holds slot 0, and every slot that no worker has.
    pub(super) leader: Link,
    pub(super) reader: Link,
    pub(super) holds: Vec<Vec<Hold>>,
    pub(super) destination: Option<Arc<Destination>>,
    began: Instant,
    halt: OnceLock<Halt>,
}

pub(super) async fn run(runner: &Arc<Runner>) -> Flow {
    let (label, plan) = runner.unless_stopped(runner.site.inspect()).await?;
    runner.totals(|totals| totals.table = label.or(totals.table.take()));
    let plan = plan?;
    let gate =
        runner.unless_stopped(runner.site.gate(&plan.selection().family.root().label)).await??;
    let role = if runner.policy.action == Action::Copy { Role::Read } else { Role::Delete };
    let leader =
        runner.unless_stopped(connect(runner, role, plan.selection(), plan.server())).await??;
    let leader = Arc::new(Mutex::new(leader));
    let result = work(runner, &plan, gate, &leader).await;
    runner.site.owns_table(false);
    leader.lock().await.close().await;
    result
}

/// Opens a connection, and makes sure that it reached the server that preflight saw.
pub(super) async fn connect(
    runner: &Runner,
    role: Role,
    selection: &Arc<Selection>,
    server: &Server,
) -> Result<Box<dyn Source>> {
    let started = Instant::now();
    let source = runner.site.connect(role, selection).await;
    runner.progress.update(|now| now.connection_wait += started.elapsed());
    let mut source = source?;
    let reached = source.server().await?;
    if (&reached.identity, reached.is_replica) != (&server.identity, server.is_replica) {
        return Err(Error::new(
            Kind::Disconnected,
            "the database's address now leads to another server",
        ));
    }
    Ok(source)
}

async fn work(runner: &Arc<Runner>, plan: &Plan, gate: Arc<dyn Gate>, leader: &Link) -> Flow {
    let (selection, server, policy) = (plan.selection(), plan.server(), &runner.policy);
    let table = &selection.family.root().label;
    runner.unless_stopped(async { lock::take_all(&mut **leader.lock().await).await }).await??;
    failpoint::reach("locked").await;

    let mut logs = Vec::new();
    for table in selection.family.tables() {
        logs.push(runner.logs.open(&table.label, Some(&server.identity)).await?);
    }
    let log = logs[0].clone();
    runner.logs.store.check_create_if_absent(&policy.database.name, table).await?;
    let destination =
        runner.site.destination(&selection.family, &mut **leader.lock().await).await?;
    log.claim();
    runner.site.owns_table(true);
    let is_first = runner.totals(|totals| {
        totals.waived = plan.waived().to_vec();
        totals.engine = Some(server.engine);
        totals.server = Some(server.identity.to_string());
        totals.log.replace(log.clone()).is_none()
    });
    for warning in plan.warnings().iter().filter(|_| is_first) {
        tracing::warn!("{}", warning.message);
    }

    let settling = settle::Settling {
        logs: &runner.logs,
        log: &log,
        table,
        server,
        destination: destination.as_deref(),
    };
    let unconfirmed = settling.run(&mut **leader.lock().await).await?;
    runner.totals(|totals| totals.unconfirmed += unconfirmed);
    failpoint::reach("settled").await;

    let (holds, watch) = holds::read(runner, plan, &logs, leader).await?;
    let reader = reader(runner, plan, leader).await?;
    gate.enlist_reader(reader.lock().await.session_id());
    let attempt = Arc::new(Attempt {
        runner: runner.clone(),
        selection: selection.clone(),
        server: server.clone(),
        log,
        gate,
        leader: leader.clone(),
        reader,
        holds,
        destination,
        began: Instant::now(),
        halt: OnceLock::new(),
    });
    let mut watchers = watch.start(&attempt);

    let mut crew = Crew::new(attempt.clone()).await;
    let mut result = match policy.action {
        Action::Copy => copy::run(&attempt).await,
        Action::Archive | Action::Purge => partition_then_passes(&attempt, &mut crew).await,
    };
    watchers.shutdown().await;
    if result.is_ok() {
        result = tidy(&attempt).await;
    }
    crew.dismiss().await;
    if let Some(destination) = &attempt.destination {
        destination.close().await;
    }
    if !Arc::ptr_eq(&attempt.reader, leader) {
        attempt.reader.lock().await.close().await;
    }
    result
}

async fn reader(runner: &Runner, plan: &Plan, leader: &Link) -> Result<Link> {
    let must_share = leader.lock().await.reads_block_writes().await?;
    if must_share || runner.policy.action == Action::Copy {
        return Ok(leader.clone());
    }
    Ok(match connect(runner, Role::Read, plan.selection(), plan.server()).await {
        Ok(reader) => Arc::new(Mutex::new(reader)),
        Err(error) => {
            tracing::warn!("going on with one connection to read and delete: {error}");
            leader.clone()
        }
    })
}

async fn partition_then_passes(attempt: &Arc<Attempt>, crew: &mut Crew) -> Flow {
    let cutoff = attempt.freeze()?;
    forecast::fix_first_match(attempt, cutoff).await?;
    forecast::check_limits(attempt, cutoff).await?;
    if attempt.runner.policy.drop_partitions && partition::drop_expired(attempt, cutoff).await? {
        return Err(Halt::Restart("partitions were dropped"));
    }
    passes::run(attempt, crew, cutoff).await
}

/// Merging is housekeeping: the run is complete without it.
async fn tidy(attempt: &Attempt) -> Flow {
    match attempt.log.merge_small_files().await {
        Err(error) if error.kind == Kind::Damage => return Err(error.into()),
        Err(error) => tracing::warn!("small files were not merged: {error}"),
        Ok(_) => {}
    }
    Ok(())
}

impl Attempt {
    /// Tells every task of the attempt to wind down. The first cause is the one reported.
    pub(super) fn halt(&self, cause: Halt) -> Halt {
        self.halt.get_or_init(|| cause).clone()
    }

    pub(super) fn check(&self) -> Flow {
        match self.halt.get() {
            Some(halt) => Err(halt.clone()),
            None => self.runner.check(),
        }
    }

    /// The time by the database's clock.
    pub(super) fn now(&self) -> Timestamp {
        self.server.now.checked_add(self.began.elapsed()).unwrap_or(self.server.now)
    }

    /// The run's cutoff, from the database's clock when the run first saw it.
    pub(super) fn freeze(&self) -> Result<Option<Timestamp>> {
        let fresh = self.runner.policy.cutoff(self.server.now)?;
        Ok(self.runner.totals(|totals| {
            totals.cutoff = totals.cutoff.or(fresh);
            totals.cutoff
        }))
    }

    pub(super) fn scope(&self, cutoff: Option<Timestamp>) -> Scope {
        let first_match = self.runner.totals(|totals| totals.first_match.clone());
        Scope { cutoff, holds: self.holds.clone(), first_match }
    }

    /// The order in which a walk costs least.
    pub(super) fn order(&self) -> Order {
        if self.selection.age_index.is_some() { Order::Age } else { Order::Key }
    }

    pub(super) fn table(&self) -> &str {
        &self.selection.family.root().label
    }

    /// Waits until the throttle allows a batch, and returns its size. The caller reports it.
    pub(super) async fn admitted(&self) -> Flow<usize> {
        let mut keep_alive = KeepAlive::new();
        loop {
            self.check()?;
            match self.gate.admit() {
                Admission::Go { rows } => return Ok(rows.max(1)),
                Admission::Wait(pause) => tokio::time::sleep(pause).await,
                Admission::Stop(reason, message) => return Err(Halt::Stop(reason, message)),
            }
            keep_alive.ping(&[&self.leader, &self.reader]).await?;
        }
    }

    /// Waits out any pause before work that is no batch, and is load all the same.
    pub(super) async fn unpaused(&self) -> Flow {
        let (allowed, end) = (self.admitted().await?, BatchEnd::Committed);
        self.gate.report(BatchReport {
            allowed,
            covered: 0,
            rows: 0,
            elapsed: Duration::ZERO,
            end,
        });
        Ok(())
    }

    pub(super) fn segment_info(&self, cutoff: Option<Timestamp>) -> SegmentInfo {
        let policy = &self.runner.policy;
        SegmentInfo {
            policy: policy.name.clone(),
            rule: policy.record(),
            action: policy.action,
            cutoff,
            age: self.selection.age.clone(),
            server: self.server.identity.clone(),
            fingerprint: self.selection.fingerprint.clone(),
            family: self.selection.family.clone(),
            partition: None,
            into: self.destination.as_ref().map(|destination| destination.record()),
        }
    }
}

/// Keeps idle connections from timing out during a pause, and notices one that is lost.
pub(super) struct KeepAlive {
    last: Instant,
}

impl KeepAlive {
    const INTERVAL: Duration = Duration::from_secs(2);

    pub(super) fn new() -> Self {
        Self { last: Instant::now() }
    }

    pub(super) async fn ping(&mut self, links: &[&Link]) -> Result<()> {
        if self.last.elapsed() < Self::INTERVAL {
            return Ok(());
        }
        self.last = Instant::now();
        for link in links {
            if let Ok(mut idle) = link.try_lock() {
                idle.ping().await?;
            }
        }
        Ok(())
    }
}
