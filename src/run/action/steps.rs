//! What each action has to provide.

use std::sync::Arc;

use async_trait::async_trait;

use super::pass::Pass;
use crate::archive::{Log, SegmentInfo, Unsealed};
use crate::checkpoint::Checkpoints;
use crate::db::Server;
use crate::db::source::Source;
use crate::destination::Destination;
use crate::destination::traits::Copies;
use crate::model::error::Result;
use crate::model::row::Fate;
use crate::run::attempt::Attempt;
use crate::run::batch::pool::WorkerPool;
use crate::run::context::stop::Flow;
use crate::run::walk::scanner::Scanner;

#[async_trait]
pub trait Steps: Sync {
    /// Does the attempt's work. Success means that no row is left to do.
    async fn apply(&self, attempt: &Arc<Attempt>, pool: &mut WorkerPool) -> Flow;

    /// Seals a segment that an earlier attempt left open, without changing the source.
    /// Returns how many of its rows stay unconfirmed.
    async fn settle(&self, segment: Unsealed, evidence: Evidence<'_>) -> Result<u64>;
}

/// What can tell the fate of an open segment's rows.
pub struct Evidence<'a> {
    pub checkpoints: &'a Checkpoints,
    pub log: &'a Arc<Log>,
    pub destination: &'a Arc<dyn Destination>,
    pub server: &'a Server,
    /// Holds the table's lock.
    pub source: &'a mut dyn Source,
}

/// The further steps of an action that removes rows. No other action can drop a partition.
#[async_trait]
pub trait Removal: Sync {
    /// Removes the removable rows that the scanner passes over, in batches.
    async fn remove_range(
        &self,
        attempt: &Arc<Attempt>,
        pool: &mut WorkerPool,
        pass: &mut Pass,
        scanner: Scanner,
    ) -> Flow;

    /// Opens the segments that account for a detached partition of `rows` rows, and adds each to
    /// `opened` at once. Returns whether they account for all, so that it may be dropped.
    async fn open_partition(
        &self,
        attempt: &Attempt,
        info: SegmentInfo,
        rows: u64,
        opened: &mut Vec<PartitionSegment>,
    ) -> Flow<bool>;

    /// Seals one of those segments, all of whose rows had the same fate.
    async fn seal_partition(&self, segment: Unsealed, rows: usize, fate: Fate) -> Result<()>;
}

pub struct PartitionSegment {
    pub id: String,
    pub rows: usize,
    /// What must still be in place when the partition is dropped.
    pub copies: Option<Arc<dyn Copies>>,
}
