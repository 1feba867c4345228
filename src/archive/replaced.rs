//! Reading without the table's lock, while a seal, a merge or an erasure may replace any file.

use std::collections::HashSet;

use super::{Entry, Event, Inventory, Log, Segment};
use crate::model::error::{Error, Result};

impl Log {
    /// After `failed` could not be read: what has become of the segments that were opened up to
    /// entry `horizon`, oldest first. Returns the error if the log still names the same files.
    pub async fn segments_after_failure(
        &self,
        horizon: u64,
        failed: &Segment,
        error: Error,
    ) -> Result<Vec<Segment>> {
        self.refresh().await?;
        let mut later = HashSet::new();
        let note = |entry: &Entry| match &entry.event {
            Event::Open { segment, .. } | Event::Copy { segment, .. }
                if entry.sequence > horizon =>
            {
                later.insert(segment.clone());
            }
            Event::Rewrite { sources, segment, .. }
                if sources.iter().all(|id| later.contains(id)) =>
            {
                later.insert(segment.clone());
            }
            _ => {}
        };
        let inventory = Inventory::read_with(self, note).await?;
        if inventory.all().any(|segment| segment.is_same(failed)) {
            return Err(error);
        }
        tracing::info!("a file was replaced while it was being read; going on with the new one");
        Ok(inventory.all().filter(|segment| !later.contains(&segment.id)).cloned().collect())
    }
}

impl Segment {
    pub fn is_same(&self, other: &Self) -> bool {
        self.id == other.id && self.files == other.files
    }
}
