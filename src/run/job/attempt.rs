//! The steps of one attempt: check, lock, settle, read the holds, and apply the action.
//! Whatever ends it, the next attempt settles first.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::measure::{count_growth, measure};
use crate::archive::Log;
use crate::db::Role;
use crate::db::source::Source;
use crate::destination::Destination;
use crate::holds::{HoldIndex, watch};
use crate::model::error::{Kind, Result};
use crate::model::failpoint;
use crate::monitor::Gate;
use crate::policy::Action;
use crate::preflight::{Minimums, NEW_TABLE, Plan};
use crate::run::action::{Evidence, steps_of};
use crate::run::attempt::Attempt;
use crate::run::batch::pool::{PoolSetup, WorkerPool};
use crate::run::context::connections::{Connector, SharedSource};
use crate::run::context::slots;
use crate::run::context::stop::{Flow, Halt, StopSignal};
use crate::run::limits::budget::Budget;
use crate::run::shared::RunState;
use crate::run::table_lock::settle::{Settler, settle};
use crate::run::walk::order::Walk;

pub async fn attempt(run: &Arc<RunState>) -> Flow {
    let (environment, stop) = (&run.environment, &run.stop);
    let (label, plan) = stop.unless_stopped(environment.inspect()).await?;
    run.stats.totals(|totals| totals.table = label.or(totals.table.take()));
    let plan = plan?;
    let gate =
        stop.unless_stopped(environment.gate(&plan.selection().family.root().label)).await??;
    let connector = Connector {
        environment: environment.clone(),
        selection: plan.selection().clone(),
        server: plan.server().clone(),
        progress: run.stats.progress.clone(),
    };
    let role = if run.policy.action.changes_source() { Role::Delete } else { Role::Read };
    let leader = Arc::new(Mutex::new(stop.unless_stopped(connector.connect(role)).await??));
    let result = async {
        let (logs, destination) = lock_and_settle(run, &plan, &mut **leader.lock().await).await?;
        let log = logs[0].clone();
        let ending =
            apply(run, connector, (logs, destination), plan.minimums(), gate, &leader).await;
        count_growth(run, &log);
        measure(run, &plan.selection().family, &mut **leader.lock().await, &ending).await;
        ending
    };
    let result = result.await;
    environment.owns_table(false);
    leader.lock().await.close().await;
    result
}

/// The log of each table of the family, the root's first, and the destination.
type Locked = (Vec<Arc<Log>>, Arc<dyn Destination>);

async fn lock_and_settle(run: &RunState, plan: &Plan, leader: &mut dyn Source) -> Flow<Locked> {
    let (family, server) = (&plan.selection().family, plan.server());
    run.stop.unless_stopped(slots::take_all(leader)).await??;
    failpoint::reach("locked").await;

    let mut logs = Vec::new();
    for table in family.tables() {
        logs.push(run.logs.open(&table.label, Some(&server.identity)).await?);
    }
    logs.iter().try_for_each(|log| log.check_keys())?;
    let log = &logs[0];
    run.logs.archive.store.check_create_if_absent(log.database(), log.table()).await?;
    let destination = run.environment.destination(family, leader).await?;
    log.claim();
    run.environment.owns_table(true);
    let is_first = run.stats.totals(|totals| {
        totals.waived = plan.waived().to_vec();
        totals.is_new_table |= plan.warnings().iter().any(|it| it.check == NEW_TABLE);
        totals.server = Some(server.identity.to_string());
        totals.log.replace(log.clone()).is_none()
    });
    for warning in plan.warnings().iter().filter(|_| is_first) {
        tracing::warn!("{}", warning.message);
    }

    log.writing_key().await?;
    let checkpoints = &run.logs.checkpoints;
    let id = run.stats.totals(|totals| totals.run.to_string());
    let settler = Settler { policy: Some(&run.policy), returning: (!is_first).then_some(&id) };
    let evidence = Evidence { checkpoints, log, destination: &destination, server, source: leader };
    let unconfirmed = settle(evidence, settler).await?;
    run.stats.totals(|totals| totals.unconfirmed += unconfirmed);
    failpoint::reach("settled").await;
    Ok((logs, destination))
}

async fn apply(
    run: &Arc<RunState>,
    connector: Connector,
    (logs, destination): Locked,
    minimums: &Minimums,
    gate: Arc<dyn Gate>,
    leader: &SharedSource,
) -> Flow {
    let (selection, server, policy) =
        (connector.selection.clone(), connector.server.clone(), &run.policy);
    let subject = watch::Subject {
        store: run.logs.archive.store.clone(),
        names: run.names.clone(),
        policy: policy.clone(),
        family: selection.family.clone(),
        server: server.clone(),
    };
    let (mut holds, changes) = watch::read(subject, &logs, &mut **leader.lock().await).await?;
    let too_young = minimums.holds_against(policy, HoldIndex::clock(&server))?;
    holds.iter_mut().zip(too_young).for_each(|(holds, more)| holds.extend(more));
    // An erasure writes its record before it takes this lock, so none is missed.
    let copies = policy.action.archives() || !policy.action.changes_source();
    let erasures = if copies { run.environment.erasures().await? } else { None };
    if copies && erasures.is_none() {
        logs.iter().try_for_each(|log| crate::holds::erasures::refuse_forgotten(log))?;
    }
    let reader = connect_reader(&connector, policy.action, leader).await?;
    gate.register_reader(reader.lock().await.session_id());

    let (stats, stop) = (run.stats.clone(), run.stop.for_attempt(gate.clone()));
    let new_budget = || {
        Arc::new(Budget::new(policy.clone(), stats.clone(), gate.max_rows(), run.sizes.max_window))
    };
    let budget = run.budget.get_or_init(new_budget).clone();
    let attempt = Arc::new(Attempt {
        run: run.clone(),
        walk: Walk::choose(&selection, policy.action),
        selection,
        server,
        log: logs[0].clone(),
        gate: gate.clone(),
        leader: leader.clone(),
        reader: reader.clone(),
        holds,
        erasures,
        destination,
        budget: budget.clone(),
        stop: stop.clone(),
        began: Instant::now(),
    });
    let mut watchers =
        JoinSet::from_iter(changes.into_iter().map(|change| restart_after(change, stop.clone())));
    let mut pool = WorkerPool::new(PoolSetup {
        connector,
        leader: leader.clone(),
        reader,
        gate,
        stop,
        stats,
        budget,
    })
    .await;
    let mut result = steps_of(policy.action).apply(&attempt, &mut pool).await;
    watchers.shutdown().await;
    if result.is_ok() {
        result = merge_small_files(&attempt.log).await;
    }
    pool.close().await;
    attempt.destination.close().await;
    if !Arc::ptr_eq(&attempt.reader, leader) {
        attempt.reader.lock().await.close().await;
    }
    result
}

async fn restart_after(change: watch::Change, stop: StopSignal) {
    stop.halt(match change.await {
        Ok(()) => Halt::Restart("the legal holds changed"),
        Err(error) => error.during("cannot read the legal holds").into(),
    });
}

async fn connect_reader(
    connector: &Connector,
    action: Action,
    leader: &SharedSource,
) -> Result<SharedSource> {
    let must_share = leader.lock().await.reads_block_writes().await?;
    if must_share || !action.changes_source() {
        return Ok(leader.clone());
    }
    Ok(match connector.connect(Role::Read).await {
        Ok(reader) => Arc::new(Mutex::new(reader)),
        Err(error) => {
            tracing::warn!("going on with one connection to read and delete: {error}");
            leader.clone()
        }
    })
}

/// Merging is housekeeping: the run is complete without it.
async fn merge_small_files(log: &Arc<Log>) -> Flow {
    match log.merge_small_files().await {
        Err(error) if error.kind == Kind::Damage => return Err(error.into()),
        Err(error) => tracing::warn!("small files were not merged: {error}"),
        Ok(_) => {}
    }
    Ok(())
}
