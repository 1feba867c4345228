//! Copies a range into segments, one segment ahead of the deleting.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use super::attempt::{Attempt, Link};
use super::runner::Flow;
use super::scan::Scanner;
use super::segment::{Draft, Segment};
use crate::archive::SegmentInfo;
use crate::db::source::Range;

/// A segment holds no more than is deleted in this long, so that its copies do not go stale.
const DELETING_TIME: f64 = 300.0;

/// Keys stay in memory until their segment is sealed.
const MAX_KEY_BYTES: usize = 16 << 20;

/// A sparse scan closes its segment by time, so that rows leave and the checkpoint moves.
const FIRST_SCAN_TIME: Duration = Duration::from_secs(2);
const MAX_SCAN_TIME: Duration = Duration::from_secs(60);

/// A stretch of the walk, with the copy of its removable rows.
pub(super) struct Stretch {
    pub(super) segment: Option<Segment>,
    /// For each family: whether few other rows lie between it and the one before.
    pub(super) follows_closely: Vec<bool>,
    pub(super) oversized: u64,
    /// What is left of the walk.
    pub(super) left: Option<Range>,
}

/// A stretch that has been read, and whose segment is not yet durable.
struct Drafted {
    draft: Option<Draft>,
    stretch: Stretch,
}

pub(super) struct Copier {
    source: Link,
    info: SegmentInfo,
    scanner: Scanner,
    rows: usize,
    scan_time: Duration,
    reads_ahead: bool,
    ahead: Option<Flow<Drafted>>,
}

impl Copier {
    pub(super) fn new(
        attempt: &Attempt,
        source: Link,
        info: SegmentInfo,
        scanner: Scanner,
    ) -> Self {
        Self {
            source,
            info,
            scanner,
            rows: attempt.runner.sizes.first_segment,
            scan_time: FIRST_SCAN_TIME,
            reads_ahead: false,
            ahead: None,
        }
    }

    /// For a copy that no deleting waits on.
    pub(super) fn in_full_segments(self, attempt: &Attempt) -> Self {
        Self { rows: attempt.runner.sizes.max_segment, scan_time: MAX_SCAN_TIME, ..self }
    }

    /// Reads the next stretch while this one is inserted. Only for a table's drafts, which leave no
    /// trace until they are finished, and so can be dropped.
    pub(super) fn reading_ahead(self, reads_ahead: bool) -> Self {
        Self { reads_ahead, ..self }
    }

    pub(super) fn is_done(&self) -> bool {
        self.scanner.left.is_none() && self.ahead.is_none()
    }

    pub(super) async fn next(&mut self, attempt: &Attempt) -> Flow<Stretch> {
        let Drafted { draft, stretch } = match self.ahead.take() {
            Some(drafted) => attempt.check().and(drafted)?,
            None => self.draft(attempt).await?,
        };
        let Some(draft) = draft else { return Ok(stretch) };
        if !self.reads_ahead || self.is_done() {
            return Ok(Stretch { segment: Some(draft.finish().await?), ..stretch });
        }
        // On a task of its own, so that decoding rows never keeps the destination waiting.
        let finishing = JoinSet::from_iter([draft.finish().in_current_span()]);
        self.ahead = Some(self.draft(attempt).await);
        Ok(Stretch { segment: finishing.join_all().await.pop().transpose()?, ..stretch })
    }

    async fn draft(&mut self, attempt: &Attempt) -> Flow<Drafted> {
        let mut stretch =
            Stretch { segment: None, follows_closely: Vec::new(), oversized: 0, left: None };
        let mut draft = None;
        if let Err(halt) = self.fill(attempt, &mut draft, &mut stretch).await {
            if let Some(draft) = draft {
                draft.abandon().await;
            }
            return Err(halt);
        }
        self.rows = (self.rows * 2).min(attempt.runner.sizes.max_segment);
        self.scan_time = (self.scan_time * 2).min(MAX_SCAN_TIME);
        Ok(Drafted { draft, stretch: Stretch { left: self.scanner.left.clone(), ..stretch } })
    }

    async fn fill(
        &mut self,
        attempt: &Attempt,
        draft: &mut Option<Draft>,
        stretch: &mut Stretch,
    ) -> Flow {
        let family = self.info.family.clone();
        let paced = attempt.gate.rate().map_or(usize::MAX, |rate| (rate * DELETING_TIME) as usize);
        let max_rows = self.rows.min(paced).max(1);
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
            attempt.check()?;
            let limit = ((max_rows - rows) as f64 / share) as usize;
            let page = self.scanner.page(&mut **self.source.lock().await, &family, limit).await?;
            stretch.oversized += page.oversized;
            let roots = page.chunk.tables.first().map_or(0, |roots| roots.len());
            stretch
                .follows_closely
                .extend((0..roots).map(|index| page.is_dense && (index > 0 || was_dense)));
            was_dense = page.is_dense;
            share = (roots as f64 + 0.5) / (page.covered as f64 + 0.5);
            bytes += page.chunk.bytes();
            let Some(sample) = page.chunk.tables.first().and_then(|roots| roots.last()) else {
                continue;
            };
            let mut key = Vec::new();
            sample.project(family.root().key_columns(), &mut key);
            key_bytes += roots * key.len();
            rows += page.chunk.tables.iter().map(|table| table.len()).sum::<usize>();
            let draft = match draft {
                Some(draft) => draft,
                None => draft.insert(Draft::start(attempt, self.info.clone()).await?),
            };
            draft.write(page.chunk).await?;
            if bytes >= draft.max_bytes() {
                break;
            }
        }
        Ok(())
    }
}
