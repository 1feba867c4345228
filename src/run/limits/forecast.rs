//! What a run would remove in all its passes, worked out before the first row goes.

use super::row_limits::RowLimits;
use crate::db::source::{Chains, FirstMatch, Source};
use crate::db::{Order, Range, Selection};
use crate::model::error::{Error, Result};
use crate::model::row::Rows;
use crate::policy::Policy;
use crate::run::context::stop::{Flow, StopSignal};
use crate::run::walk::order::Walk;
use crate::run::walk::recount::{Recount, next_window};

/// Finds the referenced rows that later passes would free, one window at a time.
pub struct ChainSearch {
    chains: Chains,
    left: Option<Range>,
    window: usize,
}

impl ChainSearch {
    pub fn new(order: Order, window: usize) -> Self {
        Self { chains: Chains::default(), left: Some(Range::whole(order)), window }
    }

    pub fn is_done(&self) -> bool {
        self.left.is_none() || self.chains.is_full
    }

    pub async fn step(&mut self, source: &mut dyn Source) -> Result<()> {
        let Some(window) = next_window(source, &mut self.left, self.window).await? else {
            return Ok(());
        };
        source.add_chains(&window, &mut self.chains).await
    }

    /// The keys of those rows, and whether there are sure to be no more.
    pub fn freed(&self) -> (Rows, bool) {
        let (keys, is_all) = self.chains.freed(MAX_GENERATIONS);
        (keys, is_all && self.left.is_none() && !self.chains.is_full)
    }
}

/// The rows that match now, for a rule that may match others once these have gone.
pub async fn first_match(
    source: &mut dyn Source,
    order: Order,
    window: usize,
    stop: &StopSignal,
) -> Flow<FirstMatch> {
    let (mut hashes, mut left) = (Vec::new(), Some(Range::whole(order)));
    while let Some(window) = next_window(source, &mut left, window).await? {
        let _turn = stop.read_turn().await?;
        hashes.extend(source.hash_expired(&window).await?);
    }
    Ok(FirstMatch::new(hashes))
}

/// Refuses a run that would remove more than `max_rows` or `max_share` allow.
pub async fn check_limits(
    source: &mut dyn Source,
    (policy, selection): (&Policy, &Selection),
    window: usize,
    stop: &StopSignal,
) -> Flow<RowLimits> {
    let order = Walk::choose(selection, policy.action).order();
    let recount = Recount::new(order, window)
        .until(policy.max_rows.unwrap_or(u64::MAX), source, stop)
        .await?;
    let mut removable = recount.counts.removable;
    if recount.is_done() && recount.counts.referenced > 0 && Chains::are_possible(selection) {
        let mut search = ChainSearch::new(order, window);
        while !search.is_done() {
            let _turn = stop.read_turn().await?;
            search.step(source).await?;
        }
        removable += search.freed().0.len() as u64;
    }
    let mut limits = RowLimits::new(policy, removable, window);
    while !limits.is_decided() {
        let _turn = stop.read_turn().await?;
        limits.step(source).await?;
    }
    match limits.breach(&selection.family.root().label) {
        Some((message, remedy)) => {
            Err(Error::refused(message).advise(format!("Nothing was changed. {remedy}")).into())
        }
        None => Ok(limits),
    }
}

/// Each generation of a chain costs a recount. A longer chain is left for the next run.
pub const MAX_GENERATIONS: usize = 100;
