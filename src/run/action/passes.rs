//! The passes of a run: resume the last one, make a fresh one, and recount until nothing is left.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::chain_pass::remove_chains;
use super::partition;
use super::pass::{Pass, measure_overdue};
use super::steps::Removal;
use crate::db::Range;
use crate::db::source::RowCounts;
use crate::model::failpoint;
use crate::model::outcome::Reason;
use crate::model::words::counted;
use crate::run::Kept;
use crate::run::attempt::Attempt;
use crate::run::batch::pool::WorkerPool;
use crate::run::context::stop::{Flow, Halt};
use crate::run::limits::forecast::{self, MAX_GENERATIONS};
use crate::run::walk::order::{FIRST_LOOK_ROWS, Walk};
use crate::run::walk::recount::{self, Recount};

/// The waits before each further pass over rows that were changing or locked.
const WAITS: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(3)];

/// Removes every expired row: whole partitions first, and then the rest in batches.
pub async fn remove_expired(
    attempt: &Arc<Attempt>,
    pool: &mut WorkerPool,
    removal: &dyn Removal,
) -> Flow {
    let cutoff = attempt.fix_cutoff()?;
    if let Some(chosen) = &attempt.run.chosen {
        return remove_chosen(attempt, pool, removal, chosen, cutoff).await;
    }
    look_ahead(attempt, cutoff).await?;
    if attempt.run.policy.drop_partitions
        && partition::drop_expired(attempt, removal, cutoff).await?
    {
        return Err(Halt::Restart("partitions were dropped"));
    }
    run_passes(attempt, pool, removal, cutoff).await
}

/// One pass over an erasure's rows. The erasure looks again afterwards, so there is no recount.
async fn remove_chosen(
    attempt: &Arc<Attempt>,
    pool: &mut WorkerPool,
    removal: &dyn Removal,
    chosen: &crate::run::shared::ChosenRows,
    cutoff: Option<Timestamp>,
) -> Flow {
    pool.set_scope(attempt.scope(cutoff)).await?;
    // The checkpoint gets this range, and so none of the person's keys.
    let whole = Range::whole(crate::db::Order::Key);
    let scanner = crate::run::walk::scanner::Scanner::of_list(
        chosen.keys.clone(),
        whole.clone(),
        attempt.run.sizes,
    );
    let result =
        removal.remove_range(attempt, pool, &mut Pass::new(attempt, cutoff, whole), scanner).await;
    attempt.run.stats.totals(|totals| totals.kept = pool.spared);
    result
}

/// Records the first match and checks the row limits, once for each run.
async fn look_ahead(attempt: &Attempt, cutoff: Option<Timestamp>) -> Flow {
    let (run, window) = (&attempt.run, attempt.run.sizes.max_window);
    let source = &mut **attempt.reader.lock().await;
    if attempt.selection.reads_itself && run.first_match.get().is_none() {
        source.set_scope(&attempt.scope(cutoff)).await?;
        let matched =
            forecast::first_match(source, attempt.walk.order(), window, &attempt.stop).await?;
        run.first_match.get_or_init(|| Arc::new(matched));
    }
    if attempt.budget.needs_count() {
        source.set_scope(&attempt.scope(cutoff)).await?;
        let rule = (&*run.policy, &*attempt.selection);
        attempt.budget.set(&forecast::check_limits(source, rule, window, &attempt.stop).await?);
    }
    Ok(())
}

async fn run_passes(
    attempt: &Arc<Attempt>,
    pool: &mut WorkerPool,
    removal: &dyn Removal,
    cutoff: Option<Timestamp>,
) -> Flow {
    pool.set_scope(attempt.scope(cutoff)).await?;
    let mut first_look =
        Recount::new(attempt.walk.order(), FIRST_LOOK_ROWS.min(attempt.run.sizes.max_window));
    first_look.step(&mut **attempt.reader.lock().await).await?;
    let saved = Pass::saved(attempt).await;
    if first_look.is_done() && first_look.counts.removable == 0 {
        if let Some((mut pass, _)) = saved {
            pass.advance(attempt, None).await?;
        }
        return conclude(attempt, first_look.counts, Kept::default());
    }
    let expected = match first_look.is_done() {
        true => Some(first_look.counts.removable),
        false => attempt.reader.lock().await.estimate().await?,
    };
    attempt.run.stats.progress.update(|now| now.expected = expected.map(|rows| rows + now.rows));
    measure_overdue(attempt, saved.as_ref().map(|(_, left)| left.clone())).await?;

    let result = walk_all(attempt, pool, removal, cutoff, saved).await;
    if let Err(Halt::Stop(..)) = &result {
        attempt.run.stats.totals(|totals| {
            if totals.backlog.is_none() {
                totals.kept = pool.spared;
            }
        });
        let left = Pass::saved(attempt).await.map(|(_, left)| left);
        if let Err(error) = measure_overdue(attempt, left).await {
            tracing::debug!("the oldest expired row was not found: {error}");
        }
    }
    result
}

async fn walk_all(
    attempt: &Arc<Attempt>,
    pool: &mut WorkerPool,
    removal: &dyn Removal,
    cutoff: Option<Timestamp>,
    saved: Option<(Pass, Range)>,
) -> Flow {
    attempt.wait_out_pause().await?;

    // A saved cutoff is never later than today's, unless a clock went back.
    let resumed = saved.filter(|(pass, _)| pass.cutoff <= cutoff);
    let has_resumed = resumed.is_some();
    if let Some((pass, left)) = resumed {
        tracing::info!("resuming where the last run stopped");
        pool.set_scope(attempt.scope(pass.cutoff)).await?;
        run_pass(attempt, pool, removal, pass, left).await?;
        pool.set_scope(attempt.scope(cutoff)).await?;
    }
    let first = attempt.walk.first_range(&mut **attempt.reader.lock().await, has_resumed).await?;
    if let Some(range) = first {
        run_pass(attempt, pool, removal, Pass::new(attempt, cutoff, range.clone()), range).await?;
    }

    let mut waits = WAITS.iter();
    let (mut referenced, mut generations) = (u64::MAX, 0);
    let mut may_scan = attempt.walk == Walk::Age;
    loop {
        failpoint::reach("before-recount").await;
        let enough = if waits.len() == 0 { u64::MAX } else { 100_000 };
        let recount =
            Recount::new(attempt.walk.order_after(&pool.spared), attempt.run.sizes.max_window)
                .until(enough, &mut **attempt.reader.lock().await, &attempt.stop)
                .await?;
        let (counts, spared) = (recount.counts, pool.spared);
        // Rows that reference their own table leave one generation a pass.
        let has_freed = counts.referenced < referenced
            && referenced != u64::MAX
            && generations < MAX_GENERATIONS;
        referenced = counts.referenced;
        let is_over = waits.len() == 0
            || recount.is_done() && counts.removable <= spared.failed + spared.erased;
        let Some(range) = recount.removable_range().filter(|_| has_freed || !is_over) else {
            return conclude(attempt, counts, spared);
        };
        // The first stretch of expired rows may have been one of many.
        let expected = attempt.run.stats.progress.update(|now| now.expected?.checked_sub(now.rows));
        let many = expected.unwrap_or_default().max(counts.removable);
        let range = match std::mem::take(&mut may_scan) && !recount.is_done() {
            true => attempt.reader.lock().await.range_of_positions(many).await?.unwrap_or(range),
            false => range,
        };
        generations += usize::from(has_freed);
        if let Some(wait) = (!has_freed).then(|| waits.next()).flatten() {
            attempt.run.stop.unless_stopped(tokio::time::sleep(*wait)).await?;
        }
        run_pass(attempt, pool, removal, Pass::new(attempt, cutoff, range.clone()), range).await?;
    }
}

async fn run_pass(
    attempt: &Arc<Attempt>,
    pool: &mut WorkerPool,
    removal: &dyn Removal,
    mut pass: Pass,
    range: Range,
) -> Flow {
    pool.spared = Kept::default();
    pass.advance(attempt, Some(range.clone())).await?;
    if attempt.selection.inner_unlinks().next().is_some() {
        return remove_chains(attempt, pool, removal, &mut pass).await;
    }
    let scanner = attempt.walk.scanner(range, attempt.run.sizes);
    removal.remove_range(attempt, pool, &mut pass, scanner).await
}

/// Classifies the remaining rows as failed, locked or changed.
fn conclude(attempt: &Attempt, counts: RowCounts, spared: Kept) -> Flow {
    let RowCounts { removable, held, referenced, highest_id, no_age, newest, no_period, .. } =
        counts;
    let is_idle = attempt.run.stats.totals(|totals| totals.deleted) == 0;
    if let Some(found) = recount::all_referenced(&attempt.selection, &counts).filter(|_| is_idle) {
        tracing::warn!("{}. {}", found.message, found.remedy.unwrap_or_default());
    }
    let erased = removable.min(spared.erased);
    let removable = removable - erased;
    let failed = removable.min(spared.failed);
    let locked = (removable - failed).min(spared.locked);
    let changed = removable - failed - locked;
    attempt.run.stats.totals(|totals| {
        totals.kept = Kept {
            held,
            referenced,
            no_age,
            highest_id,
            changed,
            locked,
            erased,
            failed,
            newest,
            no_period,
            minimum: counts.minimum,
        };
        totals.backlog = Some(removable);
    });
    let rows = |count| format!("{} of {}", counted(count, "expired row"), attempt.table());
    let done = if attempt.run.policy.action.updates_rows() { "redacted" } else { "moved" };
    let (reason, message) = match (failed, locked, changed) {
        (0, 0, 0) => {
            attempt.run.stats.progress.update(|now| now.overdue_seconds = Some(0));
            return Ok(());
        }
        (1.., _, _) => {
            (Reason::RowsFailed, format!("{} cannot be {done}; the warnings say why", rows(failed)))
        }
        (_, 1.., _) => {
            (Reason::RowsLocked, format!("{} stayed locked by another session", rows(locked)))
        }
        _ => (Reason::RowsChanging, format!("{} kept changing or arriving", rows(changed))),
    };
    Err(Halt::Stop(reason, message))
}
