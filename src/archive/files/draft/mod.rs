//! A family's files from their announcement until an entry names them. Every file is made here.

mod encoder;

use std::sync::Arc;

use bytes::Bytes;
pub use encoder::Style;

use self::encoder::{Content, Encoded, Encoder};
use super::columnar::FileLayout;
use super::reader::{FileBytes, FileReader};
use crate::archive::compute::{Computation, compute};
use crate::archive::store::{Upload, escape};
use crate::archive::{Event, FileRecord, Log, SegmentInfo, random_hex};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Chunk, Roster};
use crate::model::schema::Family;
use crate::policy::Format;

pub struct Draft {
    pub id: String,
    log: Arc<Log>,
    paths: Vec<String>,
    uploads: Vec<Upload>,
    /// Absent while a write is under way, and so for good after one failed or was dropped.
    encoding: Option<Computation<Encoding>>,
}

struct Encoding {
    family: Arc<Family>,
    encoders: Vec<Encoder>,
    output: Vec<Bytes>,
    roster: Option<Roster>,
}

/// Files that are durable and were read back, and that no entry names yet.
pub struct Written {
    pub id: String,
    pub files: Vec<FileRecord>,
    pub roster: Roster,
    log: Arc<Log>,
}

impl Draft {
    /// Each table's file is `<table>/<stem>-<id>.<format>`.
    pub async fn announce(
        log: &Arc<Log>,
        info: &SegmentInfo,
        stem: &str,
        style: Style,
        roster: Option<Roster>,
    ) -> Result<Self> {
        let id = random_hex::<8>()?;
        let extension = match style.format {
            Format::Parquet => "parquet",
            Format::Jsonl => "jsonl",
            Format::Csv => "csv",
        };
        let mut paths: Vec<String> = Vec::new();
        for (member, table) in info.family.tables().enumerate() {
            let name = format!("{}/{stem}-{id}", escape(&table.label));
            let path = format!("{name}.{extension}");
            // A table that hangs from two parents is two members.
            paths.push(if paths.contains(&path) {
                format!("{name}_{member}.{extension}")
            } else {
                path
            });
        }
        log.writing_key().await?;
        log.append(Event::Announce { draft: id.clone(), paths: paths.clone() }).await?;
        // The key is taken after the entry, which keeps `encrypt` from retiring it.
        let key = log.writing_key().await?;
        let encoders = (0..paths.len()).map(|at| Encoder::new(info, at, style, key.clone()));
        let encoders = encoders.collect::<Result<_>>()?;
        let encoding =
            Encoding { family: info.family.clone(), encoders, output: Vec::new(), roster };
        Ok(Self {
            id,
            log: log.clone(),
            uploads: paths.iter().map(|path| Upload::new(&log.files, path)).collect(),
            paths,
            encoding: Some(Computation::Done(Ok(encoding))),
        })
    }

    /// Waits for the chunk before, and returns while this one is being encoded.
    pub async fn write(&mut self, chunk: Chunk) -> Result<()> {
        let mut encoding = self.take_encoding().await?;
        let output = std::mem::take(&mut encoding.output);
        let job = Computation::start(move || {
            if chunk.tables.len() > encoding.encoders.len() {
                return Err(Error::failed("a chunk has more tables than its family"));
            }
            if let Some(roster) = &mut encoding.roster {
                roster.add_chunk(&encoding.family, &chunk);
            }
            for (encoder, rows) in encoding.encoders.iter_mut().zip(chunk.tables) {
                encoder.write(&rows)?;
                encoding.output.push(encoder.take_output());
            }
            Ok(encoding)
        });
        self.upload(output).await?;
        self.encoding = Some(job);
        Ok(())
    }

    /// Makes the files durable, reads them back and compares every row.
    pub async fn finish(mut self) -> Result<Written> {
        match self.complete().await {
            Ok((files, roster)) => Ok(Written { id: self.id, files, roster, log: self.log }),
            Err(error) => Err(self.give_up(error).await),
        }
    }

    /// Abandons the files as far as it can, and hands back the error that was the cause.
    pub async fn give_up(self, error: Error) -> Error {
        if let Err(later) = self.abandon().await {
            tracing::debug!("the next run will clear up: {later}");
        }
        error
    }

    /// No entry was ever tried for these files, so they can go even where the log is out of reach,
    /// as on a full disk.
    pub async fn abandon(self) -> Result<()> {
        let Self { id, log, paths, uploads, .. } = self;
        for upload in uploads {
            upload.abort().await;
        }
        if let Err(error) = log.append(Event::Abandon { drafts: vec![id] }).await {
            for path in &paths {
                log.files.remove(path).await?;
            }
            return Err(error);
        }
        log.remove_retired().await
    }

    async fn complete(&mut self) -> Result<(Vec<FileRecord>, Roster)> {
        let Encoding { encoders, output, roster, .. } = self.take_encoding().await?;
        self.upload(output).await?;
        let mut files = Vec::new();
        for (encoder, path) in encoders.into_iter().zip(self.paths.clone()) {
            let layout = encoder.layout.clone();
            let encoded = compute(move || encoder.finish(path)).await?;
            let Some(Encoded { rest, record, content }) = encoded else {
                self.uploads.remove(0);
                continue;
            };
            self.uploads[0].write(rest).await?;
            self.uploads.remove(0).finish().await?;
            self.read_back(&record, layout, content).await.map_err(|error| {
                Error::new(
                    Kind::Storage,
                    format!("a new file did not read back: {}", error.message),
                )
            })?;
            files.push(record);
        }
        if let Some(roster) = &roster {
            let in_families: u64 = roster.weights.iter().map(|weight| u64::from(weight.rows)).sum();
            if in_families != files.iter().map(|file| file.rows).sum::<u64>() {
                return Err(Error::failed("a child row was copied without its parent"));
            }
        }
        Ok((files, roster.unwrap_or_default()))
    }

    async fn read_back(
        &mut self,
        file: &FileRecord,
        layout: Arc<FileLayout>,
        written: Content,
    ) -> Result<()> {
        if file.footer.is_none() {
            return FileBytes::find(&self.log.files, file).await?.check_hash().await;
        }
        let mut reader = FileReader::open(&self.log.files, file, layout, None).await?;
        let mut read = Content::default();
        while let Some(rows) = reader.next().await? {
            read.add(&rows);
        }
        match read == written {
            true => Ok(()),
            false => Err(Error::damage(format!("{} decodes to other rows", file.path))),
        }
    }

    async fn take_encoding(&mut self) -> Result<Encoding> {
        let broken = || Error::new(Kind::Storage, "an earlier write to this file did not finish");
        self.encoding.take().ok_or_else(broken)?.finish().await
    }

    async fn upload(&mut self, output: Vec<Bytes>) -> Result<()> {
        for (upload, bytes) in self.uploads.iter_mut().zip(output) {
            if !bytes.is_empty() {
                upload.write(bytes).await?;
            }
        }
        Ok(())
    }
}

impl Written {
    /// Appends the one entry that names these files.
    pub async fn commit(&self, event: Event) -> Result<()> {
        self.log.append_naming(&self.files, event).await
    }
}

impl Log {
    /// Appends the one entry that names new files.
    pub async fn append_naming(&self, files: &[FileRecord], event: Event) -> Result<()> {
        let Err(error) = self.append(event).await else { return Ok(()) };
        // Only here is it certain that the entry is not in the log and never will be. The new
        // owner may have cleared up before our files appeared.
        if error.kind == Kind::Superseded {
            for file in files {
                if let Err(later) = self.files.remove(&file.path).await {
                    tracing::debug!("the next run will clear up: {later}");
                }
            }
        }
        Err(error)
    }
}

/// The stem of a file's path, for a file that takes its place and so its position in a listing.
pub fn stem_of(file: &FileRecord) -> &str {
    let within_table = file.path.split_once('/').map_or("", |(_, rest)| rest);
    within_table.rsplit_once('-').map_or(within_table, |(stem, _)| stem)
}
