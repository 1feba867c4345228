//! Archiving into a history table, which takes the place of a segment's files.

pub mod amendment;
mod checks;
mod connection;
mod copies;
mod ledger;
mod names;
mod pending;
mod receipts;
pub mod register;
mod stored;
mod witness;

use std::sync::Arc;

use async_trait::async_trait;
pub use checks::inspect;
pub use connection::TableDestination;
pub use names::{name_of, targets_of};
pub use receipts::{missing_rows, receipt_so_far, receipted, revised};
pub use witness::Witness;

use self::pending::PendingRows;
use self::stored::LeftOpenRows;
use super::traits::{Destination, LeftOpenSegment, PendingSegment};
use crate::archive::{IntoRecord, Log, SegmentInfo, Unsealed};
use crate::model::error::Result;

#[async_trait]
impl Destination for TableDestination {
    fn record(&self) -> Option<IntoRecord> {
        Some(self.record.clone())
    }

    fn shares_rows_between_segments(&self) -> bool {
        true
    }

    async fn start(
        self: Arc<Self>,
        log: &Arc<Log>,
        info: SegmentInfo,
    ) -> Result<Box<dyn PendingSegment>> {
        Ok(Box::new(PendingRows::new(self, log, info)))
    }

    async fn reopen(
        self: Arc<Self>,
        log: &Arc<Log>,
        segment: Unsealed,
    ) -> Result<Box<dyn LeftOpenSegment>> {
        Ok(Box::new(LeftOpenRows::read(self, log, segment).await?))
    }

    /// Ledgers hold keys, so those of sealed segments must not stay.
    async fn clear_leftovers(&self, log: &Arc<Log>) -> Result<()> {
        let control = ledger::folder(log);
        let names = control.list(&ledger::file_name("")).await?;
        log.refresh().await?;
        let open: Vec<String> =
            log.unsealed().iter().map(|segment| ledger::file_name(segment.id())).collect();
        for name in names.iter().filter(|name| !open.contains(name)) {
            control.remove(name).await?;
        }
        Ok(())
    }

    async fn close(&self) {
        if let Some(watcher) = &self.watcher {
            watcher.lock().await.close().await;
        }
        self.tables().await.close().await;
    }
}
