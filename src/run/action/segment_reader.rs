//! Copies a range into segments, one segment ahead of the deleting.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use crate::archive::SegmentInfo;
use crate::db::Range;
use crate::destination::traits::{DurableSegment, PendingSegment};
use crate::model::row::Rows;
use crate::run::attempt::Attempt;
use crate::run::context::connections::SharedSource;
use crate::run::context::stop::Flow;
use crate::run::walk::scanner::Scanner;

/// A segment holds no more than is deleted in this long, so that its copies do not go stale.
const DELETING_TIME: f64 = 300.0;

/// A segment of wide rows has fewer of them, so that its deleting overlaps the next one's copying.
const BYTES_PER_ROW: usize = 400;
/// Keys stay in memory until their segment is sealed.
const MAX_KEY_BYTES: usize = 16 << 20;

/// A sparse scan closes its segment by time, so that rows leave and the checkpoint moves.
const FIRST_SCAN_TIME: Duration = Duration::from_secs(2);
const MAX_SCAN_TIME: Duration = Duration::from_secs(60);

/// A stretch of the walk, with the copy of its removable rows.
#[derive(Default)]
pub struct CopiedRange {
    pub segment: Option<Box<dyn DurableSegment>>,
    /// For each family: whether few other rows lie between it and the one before.
    pub follows_closely: Vec<bool>,
    /// In a walk by position, where each family's root was when it was read.
    pub positions: Rows,
    pub oversized: u64,
    /// Families that stay, since they are an erased person's.
    pub erased: u64,
    /// What is left of the walk.
    pub left: Option<Range>,
}

/// A stretch that has been read, and whose segment is not yet durable.
struct PendingRange {
    draft: Option<Box<dyn PendingSegment>>,
    copied: CopiedRange,
}

pub struct SegmentReader {
    source: SharedSource,
    info: SegmentInfo,
    scanner: Scanner,
    rows: usize,
    scan_time: Duration,
    reads_ahead: bool,
    ahead: Option<Flow<PendingRange>>,
}

impl SegmentReader {
    pub fn new(
        attempt: &Attempt,
        source: SharedSource,
        info: SegmentInfo,
        scanner: Scanner,
    ) -> Self {
        Self {
            source,
            info,
            scanner,
            rows: attempt.run.sizes.first_segment,
            scan_time: FIRST_SCAN_TIME,
            reads_ahead: false,
            ahead: None,
        }
    }

    /// For a copy that no deleting waits on.
    pub fn in_full_segments(self, attempt: &Attempt) -> Self {
        Self { rows: attempt.run.sizes.max_segment, scan_time: MAX_SCAN_TIME, ..self }
    }

    /// Reads the next stretch while this one is inserted. Only a history table's segments leave no
    /// trace until they are finished, and so can be dropped.
    pub fn reading_ahead(self, reads_ahead: bool) -> Self {
        Self { reads_ahead, ..self }
    }

    pub fn is_done(&self) -> bool {
        self.scanner.left.is_none() && self.ahead.is_none()
    }

    pub async fn next(&mut self, attempt: &Attempt) -> Flow<CopiedRange> {
        let PendingRange { draft, copied } = match self.ahead.take() {
            Some(drafted) => attempt.stop.check().and(drafted)?,
            None => self.draft(attempt).await?,
        };
        let Some(draft) = draft else { return Ok(copied) };
        // Finishing a segment in a history table is work for a database too.
        let turn = match self.info.into {
            Some(_) => Some(attempt.stop.read_turn().await?),
            None => None,
        };
        let finish = async move { (draft.finish().await, turn).0 };
        if !self.reads_ahead || self.is_done() {
            return Ok(CopiedRange { segment: Some(finish.await?), ..copied });
        }
        // On a task of its own, so that decoding rows never keeps the destination waiting.
        let finishing = JoinSet::from_iter([finish.in_current_span()]);
        self.ahead = Some(self.draft(attempt).await);
        Ok(CopiedRange { segment: finishing.join_all().await.pop().transpose()?, ..copied })
    }

    async fn draft(&mut self, attempt: &Attempt) -> Flow<PendingRange> {
        let mut copied = CopiedRange::default();
        let mut draft = None;
        if let Err(halt) = self.fill(attempt, &mut draft, &mut copied).await {
            if let Some(draft) = draft {
                draft.abandon().await;
            }
            return Err(halt);
        }
        self.rows = (self.rows * 2).min(attempt.run.sizes.max_segment);
        self.scan_time = (self.scan_time * 2).min(MAX_SCAN_TIME);
        Ok(PendingRange {
            draft,
            copied: CopiedRange { left: self.scanner.left.clone(), ..copied },
        })
    }

    async fn fill(
        &mut self,
        attempt: &Attempt,
        draft: &mut Option<Box<dyn PendingSegment>>,
        copied: &mut CopiedRange,
    ) -> Flow {
        let family = self.info.family.clone();
        let paced = attempt.gate.rate().map_or(usize::MAX, |rate| (rate * DELETING_TIME) as usize);
        let insertable =
            self.info.into.as_ref().map_or(usize::MAX, |_| attempt.gate.largest_insert());
        let max_rows = self.rows.min(paced).min(insertable).max(1);
        let until = Instant::now() + self.scan_time;
        let (mut rows, mut bytes, mut key_bytes, mut was_dense) = (0, 0, 0, false);
        // How much of the last window was removable, which tells how far to look for the rest.
        let mut share = 1.0;
        self.scanner.start_segment();
        while self.scanner.left.is_some()
            && rows < max_rows
            && key_bytes < MAX_KEY_BYTES
            && Instant::now() < until
        {
            let turn = attempt.stop.read_turn().await?;
            let limit = ((max_rows - rows).min(turn.rows) as f64 / share) as usize;
            let mut page =
                self.scanner.page(&mut **self.source.lock().await, &family, limit).await?;
            drop(turn);
            copied.oversized += page.oversized;
            copied.erased += attempt.withhold_erased(&mut page)?;
            page.positions.iter().for_each(|position| copied.positions.push(position));
            let roots = page.chunk.tables.first().map_or(0, |roots| roots.len());
            copied
                .follows_closely
                .extend((0..roots).map(|index| page.is_dense && (index > 0 || was_dense)));
            was_dense = page.is_dense;
            share = (roots as f64 + 0.5) / (page.covered as f64 + 0.5);
            bytes += page.chunk.bytes();
            let Some(sample) = page.chunk.tables.first().and_then(|roots| roots.last()) else {
                continue;
            };
            let mut key = Vec::new();
            sample.project(family.key_columns(), &mut key);
            key_bytes += roots * key.len();
            rows += page.chunk.tables.iter().map(|table| table.len()).sum::<usize>();
            let draft = match draft {
                Some(draft) => draft,
                None => draft.insert(
                    attempt.destination.clone().start(&attempt.log, self.info.clone()).await?,
                ),
            };
            draft.write(page.chunk).await?;
            if bytes >= draft.max_bytes().min(self.rows.max(20_000) * BYTES_PER_ROW) {
                break;
            }
        }
        Ok(())
    }
}
