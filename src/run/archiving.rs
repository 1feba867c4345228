//! One pass of `action = "archive"`: copy a segment, delete its rows, seal it.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::attempt::Attempt;
use super::batch::{self, Batch, Listed, Verdict};
use super::copier::{Copier, Stretch};
use super::crew::{Crew, Feed};
use super::passes::Pass;
use super::runner::Flow;
use super::scan::Scanner;
use super::segment::Segment;
use crate::checkpoint::{BatchRecord, runs};
use crate::db::source::{MAX_KEY_LIST, Order};
use crate::error::Result;
use crate::failpoint;
use crate::row::Fate;

pub(super) async fn run(
    attempt: &Arc<Attempt>,
    crew: &mut Crew,
    pass: &mut Pass,
    scanner: Scanner,
) -> Flow {
    // Two open segments in one table must never hold the same row: sealing one would take out the
    // copy that the other leans on. Only lone rows in key order are sure to be met once.
    let is_disjoint = scanner.left.as_ref().is_some_and(|left| left.order == Order::Key)
        && !attempt.selection.family.has_children();
    let copies_ahead = attempt.destination.is_none() || is_disjoint;
    let mut copying = JoinSet::new();
    let copy_next = |copying: &mut JoinSet<_>, mut copier: Copier| {
        let attempt = attempt.clone();
        copying.spawn(
            async move {
                let stretch = copier.next(&attempt).await;
                (copier, stretch)
            }
            .in_current_span(),
        );
    };
    let info = attempt.segment_info(pass.cutoff);
    let copier = Copier::new(attempt, attempt.reader.clone(), info, scanner);
    copy_next(&mut copying, copier.reading_ahead(attempt.destination.is_some() && is_disjoint));
    let mut result = Ok(());
    while let Some(joined) = copying.join_next().await {
        let (copier, stretch) =
            joined.unwrap_or_else(|task| std::panic::resume_unwind(task.into_panic()));
        let mut copier = (stretch.is_ok() && !copier.is_done()).then_some(copier);
        if let Some(copier) = copier.take_if(|_| copies_ahead && attempt.check().is_ok()) {
            copy_next(&mut copying, copier);
        }
        let done = match stretch {
            // After a halt this deletes nothing, and seals the segment that was copied ahead.
            Ok(stretch) => work_through(attempt, crew, pass, stretch).await,
            Err(halt) => Err(halt),
        };
        result = result.and(done.map_err(|halt| attempt.halt(halt)));
        if let Some(copier) = copier.filter(|_| result.is_ok()) {
            copy_next(&mut copying, copier);
        }
    }
    result
}

async fn work_through(
    attempt: &Attempt,
    crew: &mut Crew,
    pass: &mut Pass,
    stretch: Stretch,
) -> Flow {
    crew.spared.failed += stretch.oversized;
    let Some(segment) = stretch.segment else {
        attempt.check()?;
        return pass.advance(attempt, stretch.left).await;
    };
    // If the archive is unmounted from here on, nothing may start a new log in its place.
    attempt.runner.logs.remember(attempt.table(), &attempt.server.identity, &attempt.log).await;
    let size = segment.roster().len();
    let mut feed = SegmentFeed {
        attempt,
        segment: &segment,
        follows_closely: &stretch.follows_closely,
        next: 0,
        fates: vec![Fate::Spared; size],
        batches: 0,
        rejected: 0,
        has_reach: false,
    };
    let drained = crew.drain(&mut feed).await;
    let SegmentFeed { fates, rejected, .. } = feed;
    crew.spared.failed += rejected;
    attempt.runner.progress.update(|now| now.queued = 0);

    // Only the next holder of the lock can know what became of an unanswered COMMIT.
    if !fates.contains(&Fate::Unconfirmed) {
        failpoint::reach("before-seal").await;
        let id = segment.id().to_owned();
        if let Err(error) = segment.seal(&fates).await {
            if drained.is_err() {
                tracing::warn!("a segment is left open for the next run to settle: {error}");
            }
            return drained.and(Err(error.into()));
        }
        attempt.runner.logs.checkpoints.end_segment(&id).await;
    }
    drained?;
    pass.advance(attempt, stretch.left).await
}

struct SegmentFeed<'a> {
    attempt: &'a Attempt,
    segment: &'a Segment,
    follows_closely: &'a [bool],
    next: usize,
    fates: Vec<Fate>,
    batches: u64,
    rejected: u64,
    /// Whether the checkpoint store says how far batches have gone.
    has_reach: bool,
}

#[async_trait]
impl Feed for SegmentFeed<'_> {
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
        let members = batch::fill(self.segment.roster(), &mut self.next, rows, |member, taken| {
            let stays_range = is_range && self.follows_closely[member];
            let takes = !self.segment.rejects(member) && (stays_range || taken < MAX_KEY_LIST);
            is_range = if takes { stays_range } else { is_range };
            takes
        });
        let queued = (self.fates.len() - self.next) as u64;
        self.attempt.runner.progress.update(|now| now.queued = queued);
        if members.is_empty() {
            return Ok(None);
        }
        let checkpoints = &self.attempt.runner.logs.checkpoints;
        self.has_reach =
            checkpoints.save_reach(self.segment.id(), self.next, self.has_reach).await?;
        let is_range = is_range && members.len() > 1;
        Ok(Some(Batch::Listed(Listed::archived(self.segment, members, is_range))))
    }

    async fn record(&mut self, _batch: &Batch, verdict: &Verdict) {
        verdict.deleted.iter().for_each(|member| self.fates[*member as usize] = Fate::Deleted);
        let spared = verdict.spared.iter().flat_map(|(_, members)| runs(members)).collect();
        let record =
            BatchRecord { deleted: runs(&verdict.deleted), spared, counts: verdict.counts.clone() };
        if record != BatchRecord::default() {
            self.batches += 1;
            self.attempt
                .runner
                .logs
                .checkpoints
                .save_batch(self.segment.id(), self.batches, &record)
                .await;
        }
    }

    fn doubt(&mut self, batch: &Batch) {
        if let Batch::Listed(listed) = batch {
            listed
                .members
                .iter()
                .for_each(|member| self.fates[*member as usize] = Fate::Unconfirmed);
        }
    }
}
