//! What a destination has to provide. A segment passes through these types in order, so no row
//! can be deleted before its copy is durable.

use std::sync::Arc;

use async_trait::async_trait;

use crate::archive::{IntoRecord, Log, SegmentInfo, Unsealed};
use crate::model::error::Result;
use crate::model::row::{Chunk, Fate, Roster};

#[async_trait]
pub trait Destination: Send + Sync {
    /// How the log names it. `None` stands for the archive's own files.
    fn record(&self) -> Option<IntoRecord>;

    /// Whether two segments that hold the same row would have one copy of it between them.
    fn shares_rows_between_segments(&self) -> bool;

    async fn start(
        self: Arc<Self>,
        log: &Arc<Log>,
        info: SegmentInfo,
    ) -> Result<Box<dyn PendingSegment>>;

    /// Takes up a segment that an earlier attempt left open here.
    async fn reopen(
        self: Arc<Self>,
        log: &Arc<Log>,
        segment: Unsealed,
    ) -> Result<Box<dyn LeftOpenSegment>>;

    /// Removes what it kept beside the log for segments that are sealed.
    async fn clear_leftovers(&self, log: &Arc<Log>) -> Result<()>;

    async fn close(&self);
}

/// A segment that is still being written.
#[async_trait]
pub trait PendingSegment: Send {
    /// The most bytes of rows that it should be given.
    fn max_bytes(&self) -> usize;

    async fn write(&mut self, chunk: Chunk) -> Result<()>;

    async fn finish(self: Box<Self>) -> Result<Box<dyn DurableSegment>>;

    async fn abandon(self: Box<Self>);
}

/// Rows that are durable in their final place, read back, and named by a log entry.
#[async_trait]
pub trait DurableSegment: Send + Sync {
    fn id(&self) -> &str;

    fn roster(&self) -> &Arc<Roster>;

    fn copies(&self) -> Arc<dyn Copies>;

    /// Whether the destination turned this family down, so that it must stay in the source.
    fn rejects(&self, family: usize) -> bool;

    /// Takes one fate for each family of the roster, and drops the copies of the spared.
    async fn seal(self: Box<Self>, fates: &[Fate], unlinked: u64) -> Result<()>;
}

/// Lets each batch ask whether its rows' copies are still where they were put.
#[async_trait]
pub trait Copies: Send + Sync {
    async fn confirm(&self, families: &[u32]) -> Result<()>;
}

/// A segment that an earlier attempt left open. It can be sealed, and gives no right to delete.
#[async_trait]
pub trait LeftOpenSegment: Send + Sync {
    fn roster(&self) -> &Roster;

    /// Whether its copies are in a place that no other policy can write to.
    fn is_private(&self) -> bool;

    /// Whether another policy may have deleted a row because this segment's copy of it was there.
    async fn may_serve_another_policy(&self) -> bool;

    async fn seal(self: Box<Self>, fates: &[Fate], unlinked: u64) -> Result<()>;
}
