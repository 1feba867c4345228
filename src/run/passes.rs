//! The passes of a run: resume the last one, make a fresh one, and recount until nothing is left.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::attempt::Attempt;
use super::crew::Crew;

use super::recount::{self, Recount};
use super::runner::{Flow, Halt};
use super::scan::Scanner;
use super::{Kept, Reason, archiving, purging};
use crate::checkpoint;
use crate::db::source::{Order, Range, RowCounts};
use crate::error::Result;
use crate::failpoint;
use crate::policy::Action;
use crate::words::counted;

/// The waits before each further pass over rows that were changing or locked.
const WAITS: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(3)];

/// Each generation of a chain costs a recount. A longer chain is left for the next run.
pub(super) const MAX_GENERATIONS: usize = 100;

/// The first look, which tells a run with nothing to do from one with a backlog.
const GLANCE: usize = 2_000;

const OVERDUE_INTERVAL: Duration = Duration::from_secs(30);

/// One walk over a range, under one cutoff.
pub(super) struct Pass {
    pub(super) cutoff: Option<Timestamp>,
    pub(super) copy: Option<(String, u64)>,
    pub(super) oversized: u64,
    setting: String,
    left: Option<Range>,
    measured: Instant,
}

impl Pass {
    pub(super) fn new(attempt: &Attempt, cutoff: Option<Timestamp>, range: Range) -> Self {
        Self {
            cutoff,
            copy: None,
            oversized: 0,
            setting: setting(attempt),
            left: Some(range),
            measured: Instant::now(),
        }
    }

    /// The pass that an earlier attempt left, unless the policy, schema or server has changed.
    pub(super) async fn saved(attempt: &Attempt) -> Option<(Self, Range)> {
        let logs = &attempt.runner.logs;
        let saved = logs
            .checkpoints
            .pass(&logs.place(attempt.table()), &attempt.runner.policy.name)
            .await?;
        let fresh = Self::new(attempt, saved.cutoff, saved.left.clone());
        let pass = Self { copy: saved.copy, oversized: saved.oversized, ..fresh };
        (pass.setting == saved.setting).then_some((pass, saved.left))
    }

    /// Records that everything before `left` is finished.
    pub(super) async fn advance(&mut self, attempt: &Attempt, left: Option<Range>) -> Flow {
        let (logs, policy) = (&attempt.runner.logs, &attempt.runner.policy);
        let place = logs.place(attempt.table());
        self.left = left.clone();
        match left {
            Some(left) => {
                let saved = checkpoint::Pass {
                    setting: self.setting.clone(),
                    cutoff: self.cutoff,
                    left,
                    copy: self.copy.clone(),
                    oversized: self.oversized,
                };
                logs.checkpoints.save_pass(&place, &policy.name, &saved).await;
            }
            None => logs.checkpoints.end_pass(&place, &policy.name).await,
        }
        logs.remember(attempt.table(), &attempt.server.identity, &attempt.log).await;
        if policy.action != Action::Copy && self.measured.elapsed() >= OVERDUE_INTERVAL {
            self.measured = Instant::now();
            measure_overdue(attempt, self.left.clone()).await?;
        }
        Ok(())
    }
}

fn setting(attempt: &Attempt) -> String {
    let selection = &attempt.selection;
    let parts = serde_json::json!([
        attempt.runner.policy.record(),
        selection.fingerprint,
        selection.age_index,
        attempt.server.identity,
        attempt.runner.logs.archive
    ]);
    hex::encode(Sha256::digest(parts.to_string()))
}

pub(super) async fn run(
    attempt: &Arc<Attempt>,
    crew: &mut Crew,
    cutoff: Option<Timestamp>,
) -> Flow {
    crew.set_scope(attempt.scope(cutoff)).await?;
    let mut glance = Recount::new(attempt.order(), GLANCE.min(attempt.runner.sizes.max_window));
    glance.step(&mut **attempt.reader.lock().await).await?;
    let saved = Pass::saved(attempt).await;
    if glance.is_done() && glance.census.removable == 0 {
        if let Some((mut pass, _)) = saved {
            pass.advance(attempt, None).await?;
        }
        return conclude(attempt, glance.census, Kept::default());
    }
    let expected = match glance.is_done() {
        true => Some(glance.census.removable),
        false => attempt.reader.lock().await.estimate().await?,
    };
    attempt.runner.progress.update(|now| now.expected = expected.map(|rows| rows + now.rows));
    measure_overdue(attempt, saved.as_ref().map(|(_, left)| left.clone())).await?;

    let result = walk_all(attempt, crew, cutoff, saved).await;
    if let Err(Halt::Stop(..)) = &result {
        attempt.runner.totals(|totals| {
            if totals.backlog.is_none() {
                totals.kept = crew.spared;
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
    crew: &mut Crew,
    cutoff: Option<Timestamp>,
    saved: Option<(Pass, Range)>,
) -> Flow {
    attempt.unpaused().await?;

    // A saved cutoff is never later than today's, unless a clock went back.
    let resumed = saved.filter(|(pass, _)| pass.cutoff <= cutoff);
    let has_resumed = resumed.is_some();
    if let Some((pass, left)) = resumed {
        tracing::info!("resuming where the last run stopped");
        crew.set_scope(attempt.scope(pass.cutoff)).await?;
        walk(attempt, crew, pass, left).await?;
        crew.set_scope(attempt.scope(cutoff)).await?;
    }
    let first = match attempt.order() {
        Order::Age => {
            attempt.reader.lock().await.dense_range().await?.or(Some(Range::whole(Order::Age)))
        }
        Order::Key if has_resumed => None,
        Order::Key => attempt
            .reader
            .lock()
            .await
            .last_key()
            .await?
            .map(|end| Range { end: Some(end), ..Range::whole(Order::Key) }),
    };
    if let Some(range) = first {
        walk(attempt, crew, Pass::new(attempt, cutoff, range.clone()), range).await?;
    }

    let mut waits = WAITS.iter();
    let (mut referenced, mut generations) = (u64::MAX, 0);
    loop {
        failpoint::reach("before-recount").await;
        let recount = count(attempt, if waits.len() == 0 { u64::MAX } else { 100_000 }).await?;
        let (census, spared) = (recount.census, crew.spared);
        // Rows that reference their own table leave one generation a pass.
        let has_freed = census.referenced < referenced
            && referenced != u64::MAX
            && generations < MAX_GENERATIONS;
        referenced = census.referenced;
        let is_over = waits.len() == 0 || recount.is_done() && census.removable <= spared.failed;
        let Some(range) = recount.removable_range().filter(|_| has_freed || !is_over) else {
            return conclude(attempt, census, spared);
        };
        generations += usize::from(has_freed);
        if let Some(wait) = (!has_freed).then(|| waits.next()).flatten() {
            attempt.runner.unless_stopped(tokio::time::sleep(*wait)).await?;
        }
        walk(attempt, crew, Pass::new(attempt, cutoff, range.clone()), range).await?;
    }
}

async fn walk(attempt: &Arc<Attempt>, crew: &mut Crew, mut pass: Pass, range: Range) -> Flow {
    crew.spared = Kept::default();
    pass.advance(attempt, Some(range.clone())).await?;
    let scanner = Scanner::new(range, attempt.order() == Order::Age, attempt.runner.sizes);
    match attempt.runner.policy.action {
        Action::Purge => purging::run(attempt, crew, &mut pass, scanner).await,
        Action::Archive | Action::Copy => archiving::run(attempt, crew, &mut pass, scanner).await,
    }
}

/// Counts the whole table, or until more than `enough` removable rows are found.
pub(super) async fn count(attempt: &Attempt, enough: u64) -> Flow<Recount> {
    let mut recount = Recount::new(attempt.order(), attempt.runner.sizes.max_window);
    while !recount.is_done() && recount.census.removable <= enough {
        // A run that has done its work may still say so: only a longer count gives way to a stop.
        if recount.census.seen > 0 {
            attempt.check()?;
        }
        recount.step(&mut **attempt.reader.lock().await).await?;
    }
    Ok(recount)
}

/// Sorts what the recount found by what the last pass learnt of it.
fn conclude(attempt: &Attempt, census: RowCounts, spared: Kept) -> Flow {
    let RowCounts { removable, held, referenced, highest_id, no_age, .. } = census;
    let is_idle = attempt.runner.totals(|totals| totals.deleted) == 0;
    if let Some(found) = recount::all_referenced(&attempt.selection, &census).filter(|_| is_idle) {
        tracing::warn!("{}. {}", found.message, found.remedy.unwrap_or_default());
    }
    let failed = removable.min(spared.failed);
    let locked = (removable - failed).min(spared.locked);
    let changed = removable - failed - locked;
    attempt.runner.totals(|totals| {
        totals.kept = Kept { held, referenced, no_age, highest_id, changed, locked, failed };
        totals.backlog = Some(removable);
    });
    let rows = |count| format!("{} of {}", counted(count, "expired row"), attempt.table());
    let (reason, message) = match (failed, locked, changed) {
        (0, 0, 0) => {
            attempt.runner.progress.update(|now| now.overdue_seconds = Some(0));
            return Ok(());
        }
        (1.., _, _) => {
            (Reason::RowsFailed, format!("{} cannot be moved; the warnings say why", rows(failed)))
        }
        (_, 1.., _) => {
            (Reason::RowsLocked, format!("{} stayed locked by another session", rows(locked)))
        }
        _ => (Reason::RowsChanging, format!("{} kept changing or arriving", rows(changed))),
    };
    Err(Halt::Stop(reason, message))
}

/// Without an age index, this looks only where the walk is, and so gives a lower bound.
async fn measure_overdue(attempt: &Attempt, left: Option<Range>) -> Result<()> {
    let Some(cutoff) = attempt.runner.policy.cutoff(attempt.now())? else { return Ok(()) };
    let (range, window) = match attempt.order() {
        Order::Age => (Range::whole(Order::Age), GLANCE),
        Order::Key => (left.unwrap_or(Range::whole(Order::Key)), attempt.runner.sizes.max_window),
    };
    let overdue =
        recount::overdue(&mut **attempt.reader.lock().await, range, cutoff, window).await?;
    attempt.runner.progress.update(|now| now.overdue_seconds = overdue);
    Ok(())
}
