//! A segment's two homes, a file and a table, behind one face.

use std::sync::Arc;

use super::attempt::Attempt;
use super::flaw::{self, Flaw};
use super::into;
use crate::archive::{OpenSegment, SegmentInfo, SegmentWriter, Stamps};
use crate::error::Result;
use crate::row::{Chunk, Fate, Roster};

pub(super) enum Draft {
    File(Box<SegmentWriter>),
    Table(Box<into::Draft>),
}

/// Rows that are durable in their final place, read back, and named by a log entry.
pub(super) enum Segment {
    File(OpenSegment),
    Table(into::Stored),
}

/// A way to ask whether a segment's copies are still where it put them.
#[derive(Clone)]
pub(super) enum Copies {
    Files(Arc<Stamps>),
    Table(Arc<into::Copies>),
}

impl Copies {
    pub(super) async fn confirm(&self, members: &[u32]) -> Result<()> {
        match self {
            _ if flaw::is(Flaw::TrustsCopies) => Ok(()),
            Copies::Files(stamps) => stamps.confirm().await,
            Copies::Table(copies) => copies.confirm(members).await,
        }
    }
}

impl Draft {
    pub(super) async fn start(attempt: &Attempt, info: SegmentInfo) -> Result<Self> {
        Ok(match &attempt.destination {
            Some(destination) => {
                Draft::Table(Box::new(into::Draft::new(attempt, destination.clone(), info)))
            }
            None => Draft::File(Box::new(SegmentWriter::start(&attempt.log, info).await?)),
        })
    }

    /// The most bytes of rows in one segment. A table's segment waits in memory.
    pub(super) fn max_bytes(&self) -> usize {
        match self {
            Draft::File(_) => 256 << 20,
            Draft::Table(_) => 8 << 20,
        }
    }

    pub(super) async fn write(&mut self, chunk: Chunk) -> Result<()> {
        match self {
            Draft::File(writer) => writer.write(chunk).await,
            Draft::Table(draft) => draft.write(chunk),
        }
    }

    pub(super) async fn finish(self) -> Result<Segment> {
        Ok(match self {
            Draft::File(writer) => Segment::File(writer.finish().await?),
            Draft::Table(draft) => Segment::Table(draft.finish().await?),
        })
    }

    pub(super) async fn abandon(self) {
        if let Draft::File(writer) = self
            && let Err(error) = writer.abandon().await
        {
            tracing::warn!("a half-made file is left for the next run to remove: {error}");
        }
    }
}

impl Segment {
    pub(super) fn id(&self) -> &str {
        match self {
            Segment::File(segment) => segment.id(),
            Segment::Table(stored) => stored.id(),
        }
    }

    pub(super) fn roster(&self) -> &Arc<Roster> {
        match self {
            Segment::File(segment) => segment.roster(),
            Segment::Table(stored) => stored.roster(),
        }
    }

    pub(super) fn copies(&self) -> Copies {
        match self {
            Segment::File(segment) => Copies::Files(segment.stamps().clone()),
            Segment::Table(stored) => Copies::Table(stored.copies().clone()),
        }
    }

    /// Whether the destination turned this family down, so that it must stay in the source.
    pub(super) fn rejects(&self, member: usize) -> bool {
        matches!(self, Segment::Table(stored) if stored.rejects(member))
    }

    pub(super) async fn seal(self, fates: &[Fate]) -> Result<()> {
        match self {
            Segment::File(segment) => segment.seal(fates).await.map(drop),
            Segment::Table(stored) => stored.seal(fates).await,
        }
    }
}
