//! Reading a file that the log names. No byte is decoded before its hash has been checked.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::columnar::{Extent, FileLayout, Footer, GroupReader};
use crate::archive::compute::{Computation, compute};
use crate::archive::encryption::EncryptionKey;
use crate::archive::{FileRecord, Filter, Store, sha256};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::Rows;

/// A file up to this size is fetched once and kept. A larger one is fetched in such pieces.
const PIECE: u64 = 4 << 20;
const LARGEST_FOOTER: u64 = 64 << 20;

pub struct FileReader {
    source: FileBytes,
    footer: Footer,
    filter: Option<Arc<Filter>>,
    groups: VecDeque<(usize, Range<u64>)>,
    /// Decodes the next block while the caller works on this one.
    ahead: Option<Computation<(GroupReader, Option<Rows>)>>,
    rows: u64,
}

impl FileReader {
    pub async fn open(
        store: &Store,
        file: &FileRecord,
        layout: Arc<FileLayout>,
        filter: Option<Arc<Filter>>,
    ) -> Result<Self> {
        let mut source = FileBytes::find(store, file).await?;
        let footer = source.parse_footer(layout).await?;
        let groups = footer.groups(filter.as_deref(), file.bytes);
        let groups = VecDeque::from(groups.map_err(|error| source.decoding(error))?);
        if filter.is_none() || !groups.is_empty() {
            source.check_hash().await?;
        }
        Ok(Self { source, footer, filter, groups, ahead: None, rows: 0 })
    }

    pub async fn extents(
        store: &Store,
        file: &FileRecord,
        layout: Arc<FileLayout>,
    ) -> Result<Vec<Option<Extent>>> {
        Ok(FileBytes::find(store, file).await?.parse_footer(layout).await?.extents())
    }

    /// The next rows that the filter takes. A block is never empty.
    pub async fn next(&mut self) -> Result<Option<Rows>> {
        loop {
            let Some(job) = self.ahead.take() else {
                let Some((index, range)) = self.groups.pop_front() else { break };
                let bytes = self.source.range(range.clone()).await?;
                let (footer, filter) = (self.footer.clone(), self.filter.clone());
                let first = move || decode(footer.read_group(index, range.start, bytes, filter)?);
                self.ahead = Some(Computation::start(first));
                continue;
            };
            let decoded = job.finish().await.map_err(|error| self.source.decoding(error))?;
            let (group, Some(rows)) = decoded else { continue };
            self.rows += rows.len() as u64;
            if self.rows > self.source.file.rows {
                return Err(self.source.damage("has more rows than the log says"));
            }
            self.ahead = Some(Computation::start(move || decode(group)));
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
        if self.filter.is_none() && self.rows != self.source.file.rows {
            return Err(self.source.damage("has fewer rows than the log says"));
        }
        Ok(None)
    }
}

fn decode(mut group: GroupReader) -> Result<(GroupReader, Option<Rows>)> {
    let rows = group.next_block()?;
    Ok((group, rows))
}

impl Store {
    /// `None` for a file that is not encrypted. Refuses one whose key was not given.
    pub fn key_of(&self, file: &FileRecord) -> Result<Option<Arc<EncryptionKey>>> {
        let find = |id: &String| self.keys().get(id, &self.describe(&file.path));
        file.encryption_key.as_ref().map(find).transpose()
    }
}

/// A file's bytes, of the size that the log gives.
pub struct FileBytes {
    store: Store,
    file: FileRecord,
    whole: Option<Bytes>,
}

impl FileBytes {
    pub async fn find(store: &Store, file: &FileRecord) -> Result<Self> {
        let source = Self { store: store.clone(), file: file.clone(), whole: None };
        match store.size(&file.path).await? {
            None => Err(source.damage("is missing")),
            Some(size) if size != file.bytes => {
                Err(source.damage(&format!("has {size} bytes, and the log says {}", file.bytes)))
            }
            Some(_) => Ok(source),
        }
    }

    pub async fn check_hash(&mut self) -> Result<()> {
        let mut hasher = Computation::Done(Ok(Sha256::new()));
        for start in (0..self.file.bytes).step_by(PIECE as usize) {
            let piece = self.range(start..self.file.bytes.min(start + PIECE)).await?;
            if self.file.bytes <= PIECE {
                self.whole = Some(piece.clone());
            }
            let so_far = hasher.finish().await?;
            hasher = Computation::start(move || Ok(so_far.chain_update(piece)));
        }
        match hex::encode(hasher.finish().await?.finalize()) == self.file.sha256 {
            true => Ok(()),
            false => Err(self.changed()),
        }
    }

    async fn parse_footer(&self, layout: Arc<FileLayout>) -> Result<Footer> {
        let (key, bytes) = (self.store.key_of(&self.file)?, self.footer().await?);
        let footer = compute(move || Footer::parse(layout, &bytes, key.as_deref()));
        footer.await.map_err(|error| self.decoding(error))
    }

    pub async fn footer(&self) -> Result<Bytes> {
        let size = self.file.bytes;
        let footer = self.file.footer.as_ref();
        let footer = footer.filter(|footer| (1..=size.min(LARGEST_FOOTER)).contains(&footer.bytes));
        let footer =
            footer.ok_or_else(|| self.damage("has no usable Parquet footer in the log"))?;
        let bytes = self.range(size - footer.bytes..size).await?;
        if sha256(&bytes) == footer.sha256 { Ok(bytes) } else { Err(self.changed()) }
    }

    pub async fn range(&self, range: Range<u64>) -> Result<Bytes> {
        match &self.whole {
            Some(whole) => Ok(whole.slice(range.start as usize..range.end as usize)),
            None => self.store.get_range(&self.file.path, range).await,
        }
    }

    fn changed(&self) -> Error {
        self.damage("was changed: its SHA-256 is not the one in the log")
    }

    fn decoding(&self, error: Error) -> Error {
        match error.kind {
            Kind::Damage => self.damage(&error.message),
            _ => self.damage(&format!("cannot be decoded: {}", error.message)),
        }
    }

    fn damage(&self, problem: &str) -> Error {
        Error::damage(format!("{} {problem}", self.store.describe(&self.file.path)))
    }
}
