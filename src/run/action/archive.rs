//! `action = "archive"`: copy a segment, delete its rows, seal it.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::pass::Pass;
use super::passes::remove_expired;
use super::segment_reader::{CopiedRange, SegmentReader};
use super::steps::{PartitionSegment, Removal};
use super::{Evidence, Steps, fates};
use crate::archive::{SegmentInfo, Unsealed};
use crate::checkpoint::{BatchRecord, runs};
use crate::db::{MAX_KEY_LIST, Order, Range};
use crate::destination;
use crate::destination::traits::DurableSegment;
use crate::model::error::Result;
use crate::model::failpoint;
use crate::model::row::Fate;
use crate::model::row::Rows;
use crate::run::attempt::Attempt;
use crate::run::batch::outcome::BatchOutcome;
use crate::run::batch::pool::{BatchSource, WorkerPool};
use crate::run::batch::rows::{Batch, KeyList, fill};
use crate::run::context::stop::Flow;
use crate::run::walk::order::Walk;
use crate::run::walk::scanner::Scanner;

pub struct Archive;

#[async_trait]
impl Steps for Archive {
    async fn apply(&self, attempt: &Arc<Attempt>, pool: &mut WorkerPool) -> Flow {
        remove_expired(attempt, pool, self).await
    }

    async fn settle(&self, segment: Unsealed, mut evidence: Evidence<'_>) -> Result<u64> {
        let (id, info) = (segment.id().to_owned(), segment.info().clone());
        let left_open = destination::reopen(evidence.destination, evidence.log, segment).await?;
        let fates = fates::decide(&id, &info, &*left_open, &mut evidence).await?;
        let batches = evidence.checkpoints.batches(&id).await;
        let unlinked = batches.iter().map(|batch| info.family.unlinked_in(&batch.counts)).sum();
        left_open.seal(&fates, unlinked).await?;
        Ok(fates.iter().filter(|fate| **fate == Fate::Unconfirmed).count() as u64)
    }
}

#[async_trait]
impl Removal for Archive {
    async fn remove_range(
        &self,
        attempt: &Arc<Attempt>,
        pool: &mut WorkerPool,
        pass: &mut Pass,
        scanner: Scanner,
    ) -> Flow {
        archive_range(attempt, pool, pass, scanner).await
    }

    async fn open_partition(
        &self,
        attempt: &Attempt,
        info: SegmentInfo,
        rows: u64,
        opened: &mut Vec<PartitionSegment>,
    ) -> Flow<bool> {
        let scanner = Walk::Key.scanner(Range::whole(Order::Key), attempt.run.sizes);
        let mut segment_reader = SegmentReader::new(attempt, attempt.reader.clone(), info, scanner)
            .in_full_segments(attempt);
        while !segment_reader.is_done() {
            opened.extend(segment_reader.next(attempt).await?.segment.map(|segment| {
                PartitionSegment {
                    id: segment.id().to_owned(),
                    rows: segment.roster().len(),
                    copies: Some(segment.copies()),
                }
            }));
        }
        Ok(opened.iter().map(|segment| segment.rows as u64).sum::<u64>() == rows)
    }

    async fn seal_partition(&self, segment: Unsealed, rows: usize, fate: Fate) -> Result<()> {
        segment.seal(&vec![fate; rows], 0).await.map(drop)
    }
}

async fn archive_range(
    attempt: &Arc<Attempt>,
    pool: &mut WorkerPool,
    pass: &mut Pass,
    scanner: Scanner,
) -> Flow {
    // Two open segments in one table must never hold the same row: sealing one would take out the
    // copy that the other relies on. Only childless rows in key order are sure to be met once.
    let is_disjoint = scanner.left.as_ref().is_some_and(|left| left.order == Order::Key)
        && !attempt.selection.family.has_children();
    let is_shared = attempt.destination.shares_rows_between_segments();
    let copies_ahead = !is_shared || is_disjoint;
    let mut copying = JoinSet::new();
    let copy_next = |copying: &mut JoinSet<_>, mut segment_reader: SegmentReader| {
        let attempt = attempt.clone();
        copying.spawn(
            async move {
                let copied = segment_reader.next(&attempt).await;
                (segment_reader, copied)
            }
            .in_current_span(),
        );
    };
    let info = attempt.segment_info(pass.cutoff);
    let segment_reader = SegmentReader::new(attempt, attempt.reader.clone(), info, scanner);
    copy_next(&mut copying, segment_reader.reading_ahead(is_shared && is_disjoint));
    let mut result = Ok(());
    while let Some(joined) = copying.join_next().await {
        let (segment_reader, copied) =
            joined.unwrap_or_else(|task| std::panic::resume_unwind(task.into_panic()));
        let mut segment_reader =
            (copied.is_ok() && !segment_reader.is_done()).then_some(segment_reader);
        if let Some(segment_reader) =
            segment_reader.take_if(|_| copies_ahead && attempt.stop.check().is_ok())
        {
            copy_next(&mut copying, segment_reader);
        }
        let done = match copied {
            // After a halt this deletes nothing, and seals the segment that was copied ahead.
            Ok(copied) => delete_and_seal(attempt, pool, pass, copied).await,
            Err(halt) => Err(halt),
        };
        result = result.and(done.map_err(|halt| attempt.stop.halt(halt)));
        if let Some(segment_reader) = segment_reader.filter(|_| result.is_ok()) {
            copy_next(&mut copying, segment_reader);
        }
    }
    result
}

async fn delete_and_seal(
    attempt: &Attempt,
    pool: &mut WorkerPool,
    pass: &mut Pass,
    copied: CopiedRange,
) -> Flow {
    pool.spared.failed += copied.oversized;
    pool.spared.erased += copied.erased;
    let Some(segment) = copied.segment else {
        attempt.stop.check()?;
        return pass.advance(attempt, copied.left).await;
    };
    // If the archive is unmounted from here on, nothing may start a new log in its place.
    attempt.run.logs.remember(attempt.table(), &attempt.server.identity, &attempt.log).await;
    let size = segment.roster().len();
    let mut feed = SegmentBatches {
        attempt,
        segment: &*segment,
        follows_closely: &copied.follows_closely,
        positions: (!copied.positions.is_empty()).then(|| Arc::new(copied.positions)),
        next: 0,
        fates: vec![Fate::Spared; size],
        batches: 0,
        rejected: 0,
        unlinked: 0,
        has_reach: false,
    };
    let drained = pool.drain(&mut feed).await;
    let SegmentBatches { fates, rejected, unlinked, .. } = feed;
    pool.spared.failed += rejected;
    attempt.run.stats.progress.update(|now| now.queued = 0);

    // Only the next holder of the lock can know what became of an unanswered COMMIT.
    if !fates.contains(&Fate::Unconfirmed) {
        failpoint::reach("before-seal").await;
        let id = segment.id().to_owned();
        if let Err(error) = segment.seal(&fates, unlinked).await {
            if drained.is_err() {
                tracing::warn!("a segment is left open for the next run to settle: {error}");
            }
            return drained.and(Err(error.into()));
        }
        attempt.run.logs.checkpoints.end_segment(&id).await;
    }
    drained?;
    pass.advance(attempt, copied.left).await
}

struct SegmentBatches<'a> {
    attempt: &'a Attempt,
    segment: &'a dyn DurableSegment,
    follows_closely: &'a [bool],
    positions: Option<Arc<Rows>>,
    next: usize,
    fates: Vec<Fate>,
    batches: u64,
    rejected: u64,
    unlinked: u64,
    /// Whether the checkpoint store says how far batches have gone.
    has_reach: bool,
}

#[async_trait]
impl BatchSource for SegmentBatches<'_> {
    fn is_exhausted(&self) -> bool {
        self.next >= self.fates.len()
    }

    async fn next(&mut self, rows: usize) -> Result<Option<Batch>> {
        while !self.is_exhausted() && self.segment.rejects(self.next) {
            self.next += 1;
            self.rejected += 1;
        }
        let selection = &self.attempt.selection;
        // Locking a family's range would lock the young rows in it too.
        let mut is_range = !selection.family.has_children() && selection.allows_ranges();
        let members = fill(self.segment.roster(), &mut self.next, rows, |member, taken| {
            let stays_range = is_range && self.follows_closely[member];
            let takes = !self.segment.rejects(member) && (stays_range || taken < MAX_KEY_LIST);
            is_range = if takes { stays_range } else { is_range };
            takes
        });
        let queued = (self.fates.len() - self.next) as u64;
        self.attempt.run.stats.progress.update(|now| now.queued = queued);
        if members.is_empty() {
            return Ok(None);
        }
        let checkpoints = &self.attempt.run.logs.checkpoints;
        self.has_reach =
            checkpoints.save_reach(self.segment.id(), self.next, self.has_reach).await?;
        let is_range = is_range && members.len() > 1;
        let listed = KeyList::archived(self.segment, members, is_range);
        Ok(Some(Batch::Keys(KeyList { positions: self.positions.clone(), ..listed })))
    }

    async fn record(&mut self, _batch: &Batch, outcome: &BatchOutcome) {
        outcome.deleted.iter().for_each(|member| self.fates[*member as usize] = Fate::Deleted);
        self.unlinked += self.attempt.selection.family.unlinked_in(&outcome.counts);
        let spared = outcome.spared.iter().flat_map(|(_, members)| runs(members)).collect();
        let record =
            BatchRecord { deleted: runs(&outcome.deleted), spared, counts: outcome.counts.clone() };
        if record != BatchRecord::default() {
            self.batches += 1;
            self.attempt
                .run
                .logs
                .checkpoints
                .save_batch(self.segment.id(), self.batches, &record)
                .await;
        }
    }

    fn mark_unconfirmed(&mut self, batch: &Batch) {
        if let Batch::Keys(listed) = batch {
            listed
                .members
                .iter()
                .for_each(|member| self.fates[*member as usize] = Fate::Unconfirmed);
        }
    }
}
