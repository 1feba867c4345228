//! Writing a segment: the rows that one attempt copies, and may then delete.

use std::sync::Arc;

use jiff::Timestamp;

use super::seal::OpenSegment;
use super::stamps::Stamps;
use crate::archive::files::draft::{Draft, Style};
use crate::archive::{Event, Log, SegmentInfo};
use crate::model::error::Result;
use crate::model::failpoint;
use crate::model::row::{Chunk, Roster};

pub struct SegmentWriter {
    log: Arc<Log>,
    info: Arc<SegmentInfo>,
    draft: Draft,
}

impl SegmentWriter {
    /// Announces the files.
    pub async fn start(log: &Arc<Log>, info: SegmentInfo) -> Result<Self> {
        let now = Timestamp::now().strftime("%Y/%Y%m%dT%H%M%SZ");
        let stem = format!("data/{now}-{:012}", log.head().map_or(0, |head| head.sequence) + 1);
        let draft =
            Draft::announce(log, &info, &stem, Style::PARQUET, Some(Roster::default())).await?;
        failpoint::reach("announced").await;
        Ok(Self { log: log.clone(), info: Arc::new(info), draft })
    }

    /// Returns while the chunk is being encoded. A child's rows end with their family's id.
    pub async fn write(&mut self, chunk: Chunk) -> Result<()> {
        self.draft.write(chunk).await
    }

    /// The only way to an [`OpenSegment`]: its rows are durable, read back and in the log.
    pub async fn finish(self) -> Result<OpenSegment> {
        let Self { log, info, draft } = self;
        let written = draft.finish().await?;
        let stamps = Stamps::take(&log, &written.files).await?;
        failpoint::reach("file-written").await;
        let (segment, files) = (written.id.clone(), written.files.clone());
        written.commit(Event::Open { segment, info: info.clone(), files }).await?;
        failpoint::reach("opened").await;
        Ok(OpenSegment::new(log, info, written, stamps))
    }

    pub async fn abandon(self) -> Result<()> {
        self.draft.abandon().await
    }
}
