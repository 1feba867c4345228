//! Writing one part of an export.

use std::sync::Arc;

use jiff::Timestamp;

use crate::archive::files::draft::{Draft, Style};
use crate::archive::store::escape;
use crate::archive::{Event, Log, SegmentInfo};
use crate::model::error::{Error, Result};
use crate::model::failpoint;
use crate::model::row::Chunk;
use crate::policy::Format;

pub struct CopyWriter {
    info: Arc<SegmentInfo>,
    run: String,
    part: u64,
    format: Format,
    started: Timestamp,
    draft: Draft,
}

impl CopyWriter {
    pub async fn start(
        log: &Arc<Log>,
        info: SegmentInfo,
        run: &str,
        part: u64,
        format: Format,
        guard_formulas: bool,
    ) -> Result<Self> {
        if format != Format::Parquet && log.writing_key().await?.is_some() {
            return Err(Error::refused("an encrypted archive takes exports only as Parquet"));
        }
        let (started, stem) = (Timestamp::now(), format!("copies/{}/part-{part:06}", escape(run)));
        let draft =
            Draft::announce(log, &info, &stem, Style { format, guard_formulas }, None).await?;
        failpoint::reach("announced").await;
        Ok(Self { info: Arc::new(info), run: run.to_owned(), part, format, started, draft })
    }

    pub async fn write(&mut self, chunk: Chunk) -> Result<()> {
        self.draft.write(chunk).await
    }

    pub async fn finish(self) -> Result<()> {
        let Self { info, run, part, format, started, draft } = self;
        let written = draft.finish().await?;
        failpoint::reach("file-written").await;
        let (segment, files) = (written.id.clone(), written.files.clone());
        written.commit(Event::Copy { segment, run, part, format, started, info, files }).await
    }

    pub async fn abandon(self) -> Result<()> {
        self.draft.abandon().await
    }
}
