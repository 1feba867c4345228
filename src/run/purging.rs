//! One pass of `action = "purge"`: no file and no comparison, and still a record in the log.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::attempt::Attempt;
use super::batch::{self, Batch, Listed, Verdict};
use super::crew::{Crew, Feed};
use super::passes::Pass;
use super::runner::Flow;
use super::scan::Scanner;
use super::{BatchEnd, settle};
use crate::archive::{Counts, Tally};
use crate::checkpoint::BatchRecord;
use crate::db::source::MAX_KEY_LIST;
use crate::error::Result;
use crate::failpoint;
use crate::row::Roster;

/// The workers meet after this many windows, so that the checkpoint passes only finished work.
const WINDOWS_PER_STINT: usize = 64;

/// A crash leaves at most about this many deletions to be counted from the checkpoint store.
const ROWS_PER_ENTRY: u64 = 2_000_000;

pub(super) async fn run(
    attempt: &Arc<Attempt>,
    crew: &mut Crew,
    pass: &mut Pass,
    scanner: Scanner,
) -> Flow {
    let mut feed = PurgeFeed {
        attempt,
        cutoff: pass.cutoff,
        scanner,
        listed: Arc::default(),
        next: 0,
        is_dense: false,
        windows: 0,
        oversized: 0,
        tally: None,
        counts: vec![0; attempt.selection.family.members.len()],
        is_exact: true,
    };
    while feed.scanner.left.is_some() {
        feed.windows = 0;
        let drained = crew.drain(&mut feed).await;
        crew.spared.failed += std::mem::take(&mut feed.oversized);
        let advanced = match drained {
            Ok(()) => pass.advance(attempt, feed.scanner.left.clone()).await,
            halted => halted,
        };
        let is_due =
            advanced.is_err() || feed.scanner.left.is_none() || feed.counts[0] >= ROWS_PER_ENTRY;
        let sealed = if is_due { feed.seal().await } else { Ok(()) };
        advanced.and(sealed.map_err(Into::into))?;
    }
    Ok(())
}

struct PurgeFeed<'a> {
    attempt: &'a Attempt,
    cutoff: Option<Timestamp>,
    scanner: Scanner,
    /// The keys of the last window that was read, and how many have been handed out.
    listed: Arc<Roster>,
    next: usize,
    is_dense: bool,
    windows: usize,
    oversized: u64,
    tally: Option<Tally>,
    counts: Vec<u64>,
    is_exact: bool,
}

impl PurgeFeed<'_> {
    /// Takes a window off the walk: as a range where most rows go, and else as their keys.
    async fn look(&mut self, rows: usize) -> Result<Option<Batch>> {
        let selection = &self.attempt.selection;
        let mut source = self.attempt.reader.lock().await;
        self.windows += 1;
        self.next = 0;
        if selection.family.has_children() {
            // Only reading a family shows what it weighs.
            self.scanner.start_segment();
            let page = self.scanner.page(&mut **source, &selection.family, usize::MAX).await?;
            let mut roster = Roster::default();
            roster.add_chunk(&selection.family, &page.chunk);
            self.listed = Arc::new(roster);
            self.oversized += page.oversized;
            return Ok(None);
        }
        self.listed = Arc::default();
        // Passing over rows deletes nothing, so only a range that is deleted is cut to the batch.
        let rows = if self.is_dense { rows } else { self.scanner.widen().max(rows) };
        let Some((window, is_full)) = self.scanner.window(&mut **source, rows).await? else {
            return Ok(None);
        };
        if self.is_dense && is_full {
            return Ok(Some(Batch::Range(window, rows)));
        }
        let keys = source.read_keys(&window).await?;
        let is_dense = self.scanner.observe(window.order, rows, keys.len());
        // The last window is seldom full, and is as dense as the one before.
        self.is_dense = (is_dense || self.is_dense) && selection.allows_ranges();
        self.listed = Arc::new(Roster::of_keys(keys));
        Ok(None)
    }

    async fn seal(&mut self) -> Result<()> {
        let Some(tally) = self.tally.take() else { return Ok(()) };
        failpoint::reach("before-seal").await;
        let id = tally.id().to_owned();
        let counts = settle::counts(&self.attempt.selection.family, &self.counts);
        self.counts.fill(0);
        tally.seal(Counts { exact: self.is_exact, ..counts }).await?;
        self.attempt.runner.logs.checkpoints.end_segment(&id).await;
        Ok(())
    }
}

#[async_trait]
impl Feed for PurgeFeed<'_> {
    fn is_exhausted(&self) -> bool {
        self.next >= self.listed.len()
            && (self.scanner.left.is_none() || self.windows >= WINDOWS_PER_STINT)
    }

    async fn next(&mut self, rows: usize) -> Result<Option<Batch>> {
        let mut offer = if self.next < self.listed.len() { None } else { self.look(rows).await? };
        if self.next < self.listed.len() {
            let is_range = self.is_dense;
            let members = batch::fill(&self.listed, &mut self.next, rows, |_, taken| {
                is_range || taken < MAX_KEY_LIST
            });
            offer = Some(Batch::Listed(Listed::purged(self.listed.clone(), members, is_range)));
        }
        if offer.is_some() && self.tally.is_none() {
            self.tally =
                Some(Tally::open(&self.attempt.log, self.attempt.segment_info(self.cutoff)).await?);
        }
        Ok(offer)
    }

    async fn record(&mut self, batch: &Batch, verdict: &Verdict) {
        let (Some(tally), BatchEnd::Committed) = (&self.tally, verdict.end) else { return };
        if let Batch::Range(range, rows) = batch {
            let is_dense = self.scanner.observe(range.order, *rows, verdict.counts[0] as usize);
            // Keys that were read from a sparse window must not go as a range.
            self.is_dense &= is_dense;
        }
        self.counts.iter_mut().zip(&verdict.counts).for_each(|(total, rows)| *total += rows);
        let record = BatchRecord { counts: self.counts.clone(), ..BatchRecord::default() };
        self.attempt.runner.logs.checkpoints.save_batch(tally.id(), 0, &record).await;
    }

    fn doubt(&mut self, _batch: &Batch) {
        self.is_exact = false;
    }
}
