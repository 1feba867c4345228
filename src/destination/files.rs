//! Archiving to Parquet files beside the log.

use std::sync::Arc;

use async_trait::async_trait;

use super::traits::{Copies, Destination, DurableSegment, LeftOpenSegment, PendingSegment};
use crate::archive::{IntoRecord, Log, OpenSegment, SegmentInfo, SegmentWriter, Stamps, Unsealed};
use crate::model::error::Result;
use crate::model::row::{Chunk, Fate, Roster};

pub struct Files;

#[async_trait]
impl Destination for Files {
    fn record(&self) -> Option<IntoRecord> {
        None
    }

    fn shares_rows_between_segments(&self) -> bool {
        false
    }

    async fn start(
        self: Arc<Self>,
        log: &Arc<Log>,
        info: SegmentInfo,
    ) -> Result<Box<dyn PendingSegment>> {
        Ok(Box::new(SegmentWriter::start(log, info).await?))
    }

    async fn reopen(
        self: Arc<Self>,
        _log: &Arc<Log>,
        segment: Unsealed,
    ) -> Result<Box<dyn LeftOpenSegment>> {
        Ok(Box::new(LeftOpenFiles { roster: segment.roster().await?, segment }))
    }

    /// The log itself removes the files that it has retired.
    async fn clear_leftovers(&self, _log: &Arc<Log>) -> Result<()> {
        Ok(())
    }

    async fn close(&self) {}
}

#[async_trait]
impl PendingSegment for SegmentWriter {
    fn max_bytes(&self) -> usize {
        256 << 20
    }

    async fn write(&mut self, chunk: Chunk) -> Result<()> {
        SegmentWriter::write(self, chunk).await
    }

    async fn finish(self: Box<Self>) -> Result<Box<dyn DurableSegment>> {
        Ok(Box::new(SegmentWriter::finish(*self).await?))
    }

    async fn abandon(self: Box<Self>) {
        if let Err(error) = SegmentWriter::abandon(*self).await {
            tracing::warn!("a half-made file is left for the next run to remove: {error}");
        }
    }
}

#[async_trait]
impl DurableSegment for OpenSegment {
    fn id(&self) -> &str {
        OpenSegment::id(self)
    }

    fn roster(&self) -> &Arc<Roster> {
        OpenSegment::roster(self)
    }

    fn copies(&self) -> Arc<dyn Copies> {
        self.stamps().clone()
    }

    fn rejects(&self, _family: usize) -> bool {
        false
    }

    async fn seal(self: Box<Self>, fates: &[Fate], unlinked: u64) -> Result<()> {
        OpenSegment::seal(*self, fates, unlinked).await.map(drop)
    }
}

#[async_trait]
impl Copies for Stamps {
    async fn confirm(&self, _families: &[u32]) -> Result<()> {
        Stamps::confirm(self).await
    }
}

struct LeftOpenFiles {
    segment: Unsealed,
    roster: Roster,
}

#[async_trait]
impl LeftOpenSegment for LeftOpenFiles {
    fn roster(&self) -> &Roster {
        &self.roster
    }

    fn is_private(&self) -> bool {
        true
    }

    async fn may_serve_another_policy(&self) -> bool {
        false
    }

    async fn seal(self: Box<Self>, fates: &[Fate], unlinked: u64) -> Result<()> {
        self.segment.seal(fates, unlinked).await.map(drop)
    }
}
