//! The deleting connections, and the handing out of batches as the throttle allows.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::outcome::{BatchFailure, BatchOutcome, Spared};
use super::rows::{Batch, KeyList};
use super::transaction;
use crate::db::source::Scope;
use crate::db::{LargeObjects, Role};
use crate::model::error::{Kind, Result};
use crate::model::failpoint;
use crate::model::outcome::Reason;
use crate::model::schema::Engine;
use crate::monitor::{Admission, BatchEnd, BatchReport, Gate};
use crate::policy::MAX_WORKERS;
use crate::run::Kept;
use crate::run::context::connections::{Connector, KeepAlive, SharedSource};
use crate::run::context::stats::Stats;
use crate::run::context::stop::{Flow, Halt, StopSignal};
use crate::run::context::{backoff, slots};
use crate::run::limits::budget::Budget;

/// How long nothing may commit, for locks, before a person should look.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

/// After this many rows in a row have failed, the rest would too.
const FAILURE_PATIENCE: u64 = 1_000;

/// Where batches come from, and who keeps the record of them.
#[async_trait]
pub trait BatchSource: Send {
    fn is_exhausted(&self) -> bool;

    /// A batch of about `rows` rows, or nothing if the rows that it looked at all stay.
    async fn next(&mut self, rows: usize) -> Result<Option<Batch>>;

    async fn record(&mut self, batch: &Batch, outcome: &BatchOutcome);

    /// The batch's COMMIT got no answer.
    fn mark_unconfirmed(&mut self, batch: &Batch);
}

struct FinishedBatch {
    worker: SharedSource,
    batch: Batch,
    result: Result<BatchOutcome, BatchFailure>,
}

/// What the pool works with.
pub struct PoolSetup {
    pub connector: Connector,
    /// The first worker. It holds the lock's slots for the others until they connect.
    pub leader: SharedSource,
    pub reader: SharedSource,
    pub gate: Arc<dyn Gate>,
    pub stop: StopSignal,
    pub stats: Arc<Stats>,
    pub budget: Arc<Budget>,
}

pub struct WorkerPool {
    setup: PoolSetup,
    scope: Scope,
    idle: Vec<SharedSource>,
    running: JoinSet<FinishedBatch>,
    /// The most rows of the policy's table that the running batches can take.
    reserved: u64,
    sessions: Vec<u64>,
    size: usize,
    max_size: usize,
    /// What is left of batches that were rolled back.
    retries: VecDeque<Batch>,
    not_before: Instant,
    locked_since: Option<Instant>,
    failures_in_a_row: u64,
    waits_in_a_row: usize,
    /// The rows that this pass could not delete.
    pub spared: Kept,
}

impl WorkerPool {
    pub async fn new(setup: PoolSetup) -> Self {
        let sessions = Vec::from_iter(setup.leader.lock().await.session_id());
        setup.gate.register_workers(&sessions);
        let is_alone = setup.connector.server.engine == Engine::Sqlite
            || setup.connector.selection.needs_one_worker;
        Self {
            scope: Scope::default(),
            idle: vec![setup.leader.clone()],
            running: JoinSet::new(),
            reserved: 0,
            sessions,
            size: 1,
            max_size: if is_alone { 1 } else { MAX_WORKERS },
            retries: VecDeque::new(),
            not_before: Instant::now(),
            locked_since: None,
            failures_in_a_row: 0,
            waits_in_a_row: 0,
            spared: Kept::default(),
            setup,
        }
    }

    /// Sets the cutoff and the holds on every connection. No batch is running.
    pub async fn set_scope(&mut self, scope: Scope) -> Result<()> {
        for link in self.links() {
            link.lock().await.set_scope(&scope).await?;
        }
        self.scope = scope;
        Ok(())
    }

    /// Works until the feed is exhausted or the attempt halts. No batch is running afterwards.
    pub async fn drain(&mut self, batches: &mut dyn BatchSource) -> Flow {
        let mut result = self.dispatch(batches).await.map_err(|halt| self.setup.stop.halt(halt));
        while !self.running.is_empty() {
            result = result.and(self.collect(batches, None).await);
        }
        self.retries.clear();
        result
    }

    pub async fn close(self) {
        self.setup.gate.register_workers(&[]);
        for worker in self.idle.iter().filter(|worker| !Arc::ptr_eq(worker, &self.setup.leader)) {
            worker.lock().await.close().await;
        }
    }

    /// The connections that are not in a batch.
    fn links(&self) -> Vec<&SharedSource> {
        self.idle.iter().chain([&self.setup.reader]).collect()
    }

    async fn dispatch(&mut self, batches: &mut dyn BatchSource) -> Flow {
        let mut keep_alive = KeepAlive::new();
        loop {
            let has_work = !self.retries.is_empty() || !batches.is_exhausted();
            if !has_work && self.running.is_empty() {
                return Ok(());
            }
            self.setup.stop.check()?;
            let wanted = self.setup.gate.workers().clamp(1, self.max_size);
            if has_work && self.size < wanted {
                self.add_worker().await?;
                continue;
            }
            if !has_work || self.running.len() >= wanted.min(self.size) {
                self.collect(batches, None).await?;
                continue;
            }
            self.look_for_other_writers().await?;
            let backing_off = self.not_before.saturating_duration_since(Instant::now());
            let admission = match backing_off.is_zero() {
                true => self.setup.gate.admit(),
                false => Admission::Wait(backing_off.min(Duration::from_millis(250))),
            };
            match admission {
                Admission::Go { rows } => {
                    let has_objects = self.setup.connector.selection.large_objects.is_some();
                    let most = if has_objects { LargeObjects::MAX_BATCH } else { usize::MAX };
                    self.start(batches, rows.clamp(1, most)).await?
                }
                Admission::Wait(pause) => {
                    self.collect(batches, Some(pause)).await?;
                    keep_alive.ping(&self.links()).await?;
                }
                Admission::Stop(reason, message) => return Err(Halt::Stop(reason, message)),
            }
        }
    }

    /// On SQLite, only the connection that deletes can tell others' commits from ours.
    async fn look_for_other_writers(&self) -> Result<()> {
        if self.setup.connector.server.engine != Engine::Sqlite {
            return Ok(());
        }
        let mut leader = self.setup.leader.lock().await;
        let Some(driver) = leader.driver() else { return Ok(()) };
        self.setup.gate.report_data_version(match driver.data_version().await {
            Err(error) if error.kind == Kind::LockTimeout => None,
            version => version?,
        });
        Ok(())
    }

    async fn add_worker(&mut self) -> Result<()> {
        let setup = &self.setup;
        let mut source = match setup.connector.connect(Role::Delete).await {
            Ok(source) => source,
            Err(error) => {
                tracing::warn!("going on with fewer workers, {} in all: {error}", self.size);
                self.max_size = self.size;
                return Ok(());
            }
        };
        source.set_scope(&self.scope).await?;
        slots::hand_over(&mut **setup.leader.lock().await, &mut *source, self.size as u8).await?;
        self.sessions.extend(source.session_id());
        setup.gate.register_workers(&self.sessions);
        self.idle.push(Arc::new(Mutex::new(source)));
        self.size += 1;
        Ok(())
    }

    async fn start(&mut self, batches: &mut dyn BatchSource, allowed: usize) -> Flow {
        let gate = self.setup.gate.clone();
        let started = Instant::now();
        let offer = match self.retries.pop_front() {
            Some(mut batch) => {
                batch.shorten(allowed).into_iter().for_each(|rest| self.retries.push_front(rest));
                Ok(Some(batch))
            }
            None => batches.next(allowed).await,
        };
        let offer = match offer {
            Ok(Some(batch)) => self.within_budget(batches, batch).await,
            other => other.map_err(Halt::from),
        };
        let report = move |covered: usize, rows: usize, elapsed: Duration, end: BatchEnd| {
            gate.report(BatchReport { allowed, covered, rows, elapsed, end });
        };
        let (batch, worker) = match (offer, self.idle.pop()) {
            (Ok(Some(batch)), Some(worker)) => (batch, worker),
            (offer, worker) => {
                self.idle.extend(worker);
                report(0, 0, started.elapsed(), BatchEnd::Committed);
                return offer.map(drop);
            }
        };
        self.reserved += batch.roots();
        let family = self.setup.connector.selection.family.clone();
        self.running.spawn(async move {
            failpoint::reach("before-batch").await;
            let result = transaction::delete(&mut **worker.lock().await, &family, &batch).await;
            match &result {
                Ok(outcome) => report(
                    batch.weight(),
                    outcome.counts.iter().sum::<u64>() as usize,
                    outcome.elapsed,
                    outcome.end,
                ),
                Err(_) => report(0, 0, started.elapsed(), BatchEnd::Conflict),
            }
            FinishedBatch { worker, batch, result }
        });
        Ok(())
    }

    /// As much of the batch as the run may still take. The rest waits among the retries.
    async fn within_budget(
        &mut self,
        batches: &mut dyn BatchSource,
        mut batch: Batch,
    ) -> Flow<Option<Batch>> {
        if self.reserved + batch.roots() <= self.setup.budget.left() {
            return Ok(Some(batch));
        }
        if !self.running.is_empty() {
            self.retries.push_front(batch);
            return self.collect(batches, None).await.map(|()| None);
        }
        // A range may hold far fewer removable rows than it covers.
        if let Batch::Range(range, _) = &batch {
            let keys = self.setup.reader.lock().await.read_keys(range).await?;
            batch = Batch::Keys(KeyList::of_range(range, keys));
        }
        let left =
            self.setup.budget.left_for(batch.roots(), &self.setup.reader, &self.setup.stop).await?;
        match (batch.roots(), left) {
            (0, _) => return Ok(None),
            (_, 0) => return Err(self.setup.budget.exhausted()),
            _ => batch.keep_first(left).into_iter().for_each(|rest| self.retries.push_front(rest)),
        }
        // Rows that are tied cannot be parted to fit.
        if batch.roots() > left {
            return Err(self.setup.budget.exhausted());
        }
        Ok(Some(batch))
    }

    /// Takes in the next batch to finish, waiting no longer than `patience`.
    async fn collect(&mut self, batches: &mut dyn BatchSource, patience: Option<Duration>) -> Flow {
        let joined = tokio::select! {
            biased;
            Some(joined) = self.running.join_next() => joined,
            () = tokio::time::sleep(patience.unwrap_or_default()), if patience.is_some() => return Ok(()),
            else => return Ok(()),
        };
        // Nothing is known of a batch whose task panicked, so its segment must not be sealed.
        let FinishedBatch { worker, batch, result } =
            joined.unwrap_or_else(|task| std::panic::resume_unwind(task.into_panic()));
        self.idle.push(worker);
        self.reserved -= batch.roots();
        match result {
            Ok(outcome) => {
                batches.record(&batch, &outcome).await;
                failpoint::reach("checkpointed").await;
                self.record_outcome(outcome)
            }
            Err(BatchFailure { error, may_have_committed }) => {
                if may_have_committed {
                    batches.mark_unconfirmed(&batch);
                    self.setup.budget.spend_unconfirmed(batch.roots());
                }
                Err(error.into())
            }
        }
    }

    fn record_outcome(&mut self, outcome: BatchOutcome) -> Flow {
        let (stats, family) = (&self.setup.stats, &self.setup.connector.selection.family);
        let table = &family.root().label;
        let done =
            if self.setup.connector.selection.in_place.is_some() { "redacted" } else { "deleted" };
        for (why, members) in &outcome.spared {
            let rows = members.len() as u64;
            match why {
                Spared::Changed => self.spared.changed += rows,
                Spared::Locked => self.spared.locked += rows,
                Spared::Failed => self.spared.failed += rows,
            }
        }
        if let Some(cause) = &outcome.cause {
            self.failures_in_a_row += 1;
            if self.spared.failed <= 10 {
                tracing::warn!("a row of {table} cannot be {done}: {cause}");
            }
        }
        if outcome.end == BatchEnd::Committed {
            stats.count_deleted(family, &outcome.counts);
            stats.count_periods(&outcome.periods);
            stats.count_batch(outcome.elapsed);
            (self.locked_since, self.failures_in_a_row, self.waits_in_a_row) = (None, 0, 0);
        } else {
            stats.count_retry();
        }
        if outcome.table_is_locked {
            self.not_before =
                Instant::now() + backoff::delay(self.waits_in_a_row).min(Duration::from_secs(1));
            self.waits_in_a_row += 1;
        }
        let is_blind_wait = outcome.end == BatchEnd::LockWait
            && outcome.spared.iter().all(|(_, members)| members.len() <= 1);
        outcome.again.into_iter().rev().for_each(|batch| self.retries.push_front(batch));

        if is_blind_wait
            && self.locked_since.get_or_insert_with(Instant::now).elapsed() >= LOCK_PATIENCE
        {
            let message = format!(
                "no batch got past the locks on {table} for {} seconds",
                LOCK_PATIENCE.as_secs()
            );
            self.spared.locked += self.retries.iter().map(Batch::weight).sum::<usize>() as u64;
            return Err(Halt::Stop(Reason::RowsLocked, message));
        }
        if self.failures_in_a_row >= FAILURE_PATIENCE {
            return Err(Halt::Stop(
                Reason::RowsFailed,
                format!("{FAILURE_PATIENCE} rows of {table} in a row could not be {done}"),
            ));
        }
        Ok(())
    }
}
