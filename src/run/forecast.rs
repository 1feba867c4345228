//! What a run would remove in all its passes, worked out before the first row goes.

use std::sync::Arc;

use jiff::Timestamp;

use super::attempt::Attempt;
use super::limits::Limits;
use super::passes::{self, MAX_GENERATIONS};
use super::recount::next_window;
use super::runner::Flow;
use crate::db::source::{Chains, FirstMatch, Order, Range, Source};
use crate::error::{Error, Result};
use crate::row::Rows;

/// Finds the referenced rows that later passes would free, one window at a time.
pub(super) struct ChainSearch {
    chains: Chains,
    left: Option<Range>,
    window: usize,
}

impl ChainSearch {
    pub(super) fn new(order: Order, window: usize) -> Self {
        Self { chains: Chains::default(), left: Some(Range::whole(order)), window }
    }

    pub(super) fn is_done(&self) -> bool {
        self.left.is_none() || self.chains.is_full
    }

    pub(super) async fn step(&mut self, source: &mut dyn Source) -> Result<()> {
        let Some(window) = next_window(source, &mut self.left, self.window).await? else {
            return Ok(());
        };
        source.add_chains(&window, &mut self.chains).await
    }

    /// The keys of those rows, and whether there are sure to be no more.
    pub(super) fn freed(&self) -> (Rows, bool) {
        let (keys, is_all) = self.chains.freed(MAX_GENERATIONS);
        (keys, is_all && self.left.is_none() && !self.chains.is_full)
    }
}

/// Notes the rows that match now, if the rule may match others once these have gone.
pub(super) async fn fix_first_match(attempt: &Attempt, cutoff: Option<Timestamp>) -> Flow {
    let runner = &attempt.runner;
    if !attempt.selection.reads_itself || runner.totals(|totals| totals.first_match.is_some()) {
        return Ok(());
    }
    let mut reader = attempt.reader.lock().await;
    reader.set_scope(&attempt.scope(cutoff)).await?;
    let (mut hashes, mut left) = (Vec::new(), Some(Range::whole(attempt.order())));
    while let Some(window) = next_window(&mut **reader, &mut left, runner.sizes.max_window).await? {
        attempt.check()?;
        hashes.extend(reader.hash_expired(&window).await?);
    }
    runner.totals(|totals| totals.first_match = Some(Arc::new(FirstMatch::new(hashes))));
    Ok(())
}

/// Refuses a run that would remove more than `max_rows` or `max_share` allow, and sets its budget.
pub(super) async fn check_limits(attempt: &Attempt, cutoff: Option<Timestamp>) -> Flow {
    let (policy, window) = (&attempt.runner.policy, attempt.runner.sizes.max_window);
    if (policy.max_rows.is_none() && policy.max_share.is_none())
        || attempt.runner.totals(|totals| totals.budget.is_set())
    {
        return Ok(());
    }
    attempt.reader.lock().await.set_scope(&attempt.scope(cutoff)).await?;
    let recount = passes::count(attempt, policy.max_rows.unwrap_or(u64::MAX)).await?;
    let mut reader = attempt.reader.lock().await;
    let mut removable = recount.census.removable;
    if recount.is_done()
        && recount.census.referenced > 0
        && Chains::are_possible(&attempt.selection)
    {
        let mut search = ChainSearch::new(attempt.order(), window);
        while !search.is_done() {
            attempt.check()?;
            search.step(&mut **reader).await?;
        }
        removable += search.freed().0.len() as u64;
    }
    let mut limits = Limits::new(policy, removable, window);
    while !limits.is_decided() {
        attempt.check()?;
        limits.step(&mut **reader).await?;
    }
    if let Some((message, remedy)) = limits.breach(attempt.table()) {
        return Err(Error::refused(message)
            .advise(format!("Nothing was changed. {remedy}"))
            .into());
    }
    attempt.runner.totals(|totals| totals.budget.set(&limits));
    Ok(())
}
