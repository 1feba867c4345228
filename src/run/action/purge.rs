//! `action = "purge"`: no file and no comparison, and still a record in the log.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::pass::Pass;
use super::passes::remove_expired;
use super::steps::{PartitionSegment, Removal};
use super::{Evidence, Steps};
use crate::archive::{Counts, SegmentInfo, Tally, Unsealed};
use crate::checkpoint::BatchRecord;
use crate::db::MAX_KEY_LIST;
use crate::db::Order;
use crate::destination::counts::counts;
use crate::model::error::Result;
use crate::model::failpoint;
use crate::model::row::{Fate, Roster};
use crate::monitor::BatchEnd;
use crate::run::attempt::Attempt;
use crate::run::batch::outcome::BatchOutcome;
use crate::run::batch::pool::{BatchSource, WorkerPool};
use crate::run::batch::rows::{Batch, KeyList, fill};
use crate::run::context::stop::Flow;
use crate::run::walk::scanner::Scanner;

/// All workers finish their batches after this many windows, so that the checkpoint passes only finished work.
const WINDOWS_PER_CHECKPOINT: usize = 64;

/// A crash leaves at most about this many deletions to be counted from the checkpoint store.
const ROWS_PER_ENTRY: u64 = 2_000_000;

pub struct Purge;

#[async_trait]
impl Steps for Purge {
    async fn apply(&self, attempt: &Arc<Attempt>, pool: &mut WorkerPool) -> Flow {
        remove_expired(attempt, pool, self).await
    }

    async fn settle(&self, segment: Unsealed, evidence: Evidence<'_>) -> Result<u64> {
        let family = segment.info().family.clone();
        let mut totals = vec![0; family.members.len() + 1];
        for record in evidence.checkpoints.batches(segment.id()).await {
            totals.iter_mut().zip(&record.counts).for_each(|(total, rows)| *total += rows);
        }
        // The last batch may have committed with no record of it.
        segment.seal_counts(Counts { exact: false, ..counts(&family, &totals) }).await?;
        Ok(0)
    }
}

#[async_trait]
impl Removal for Purge {
    async fn remove_range(
        &self,
        attempt: &Arc<Attempt>,
        pool: &mut WorkerPool,
        pass: &mut Pass,
        scanner: Scanner,
    ) -> Flow {
        purge_range(attempt, pool, pass, scanner).await
    }

    async fn open_partition(
        &self,
        attempt: &Attempt,
        info: SegmentInfo,
        rows: u64,
        opened: &mut Vec<PartitionSegment>,
    ) -> Flow<bool> {
        let id = Tally::open(&attempt.log, info).await?.id().to_owned();
        opened.push(PartitionSegment { id, rows: rows as usize, copies: None });
        Ok(true)
    }

    async fn seal_partition(&self, segment: Unsealed, rows: usize, fate: Fate) -> Result<()> {
        let deleted = if fate == Fate::Deleted { rows as u64 } else { 0 };
        let counts = counts(&segment.info().family, &[deleted]);
        segment.seal_counts(counts).await
    }
}

async fn purge_range(
    attempt: &Arc<Attempt>,
    pool: &mut WorkerPool,
    pass: &mut Pass,
    scanner: Scanner,
) -> Flow {
    let mut feed = PurgeBatches {
        attempt,
        cutoff: pass.cutoff,
        scanner,
        listed: Arc::default(),
        next: 0,
        is_dense: false,
        is_solid: false,
        windows: 0,
        oversized: 0,
        tally: None,
        counts: vec![0; attempt.selection.family.members.len()],
        is_exact: true,
    };
    while feed.scanner.left.is_some() {
        feed.windows = 0;
        let drained = pool.drain(&mut feed).await;
        pool.spared.failed += std::mem::take(&mut feed.oversized);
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

struct PurgeBatches<'a> {
    attempt: &'a Attempt,
    cutoff: Option<Timestamp>,
    scanner: Scanner,
    /// The keys of the last window that was read, and how many have been handed out.
    listed: Arc<Roster>,
    next: usize,
    is_dense: bool,
    /// Every row of the last window was removable.
    is_solid: bool,
    windows: usize,
    oversized: u64,
    tally: Option<Tally>,
    counts: Vec<u64>,
    is_exact: bool,
}

impl PurgeBatches<'_> {
    /// Takes a window off the walk: as a range where most rows go, and else as their keys.
    async fn read_window(&mut self, rows: usize) -> Result<Option<Batch>> {
        let selection = &self.attempt.selection;
        let mut source = self.attempt.reader.lock().await;
        self.windows += 1;
        self.next = 0;
        if selection.family.has_children() || self.scanner.has_list() {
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
        let goes_unread = self.is_dense && (self.is_solid || !self.meets_neighbours());
        let rows = if goes_unread { rows } else { self.scanner.widen().max(rows) };
        let before = self.scanner.left.clone();
        let Some((window, is_full)) = self.scanner.window(&mut **source, rows).await? else {
            return Ok(None);
        };
        // InnoDB must know how many rows a range has, or it locks the one past its end.
        if goes_unread && (is_full || !self.attempt.server.engine.speaks_mysql()) {
            return Ok(Some(Batch::Range(window, rows)));
        }
        let keys = source.read_keys(&window).await?;
        let is_dense = self.scanner.observe(window.order, rows, keys.len());
        // The last window is seldom full, and is as dense as the one before.
        self.is_dense = (is_dense || self.is_dense && !is_full) && selection.allows_ranges();
        self.is_solid = keys.len() >= rows;
        // Keys that were read by position cannot be turned back into a range.
        match window.order == Order::Position && self.is_dense {
            true => self.scanner.left = before,
            false => self.listed = Arc::new(Roster::of_keys(keys)),
        }
        Ok(None)
    }

    /// InnoDB stops short of the next worker's first row only if it is told how many rows go.
    fn meets_neighbours(&self) -> bool {
        self.attempt.server.engine.speaks_mysql() && self.attempt.gate.workers() > 1
    }

    async fn seal(&mut self) -> Result<()> {
        let Some(tally) = self.tally.take() else { return Ok(()) };
        failpoint::reach("before-seal").await;
        let id = tally.id().to_owned();
        let counts = counts(&self.attempt.selection.family, &self.counts);
        self.counts.fill(0);
        tally.seal(Counts { exact: self.is_exact, ..counts }).await?;
        self.attempt.run.logs.checkpoints.end_segment(&id).await;
        Ok(())
    }
}

#[async_trait]
impl BatchSource for PurgeBatches<'_> {
    fn is_exhausted(&self) -> bool {
        self.next >= self.listed.len()
            && (self.scanner.left.is_none() || self.windows >= WINDOWS_PER_CHECKPOINT)
    }

    async fn next(&mut self, rows: usize) -> Result<Option<Batch>> {
        let mut offer =
            if self.next < self.listed.len() { None } else { self.read_window(rows).await? };
        if self.next < self.listed.len() {
            let is_range = self.is_dense;
            let members = fill(&self.listed, &mut self.next, rows, |_, taken| {
                is_range || taken < MAX_KEY_LIST
            });
            offer = Some(Batch::Keys(KeyList::purged(self.listed.clone(), members, is_range)));
        }
        if offer.is_some() && self.tally.is_none() {
            self.tally =
                Some(Tally::open(&self.attempt.log, self.attempt.segment_info(self.cutoff)).await?);
        }
        Ok(offer)
    }

    async fn record(&mut self, batch: &Batch, outcome: &BatchOutcome) {
        let (Some(tally), BatchEnd::Committed) = (&self.tally, outcome.end) else { return };
        if let Batch::Range(range, rows) = batch {
            let is_dense = self.scanner.observe(range.order, *rows, outcome.counts[0] as usize);
            // Keys that were read from a sparse window must not go as a range.
            self.is_dense &= is_dense;
            self.is_solid &= outcome.counts[0] >= *rows as u64;
        }
        self.counts.resize(self.counts.len().max(outcome.counts.len()), 0);
        self.counts.iter_mut().zip(&outcome.counts).for_each(|(total, rows)| *total += rows);
        let record = BatchRecord { counts: self.counts.clone(), ..BatchRecord::default() };
        self.attempt.run.logs.checkpoints.save_batch(tally.id(), 0, &record).await;
    }

    fn mark_unconfirmed(&mut self, _batch: &Batch) {
        self.is_exact = false;
    }
}
