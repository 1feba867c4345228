//! Local files in the archive's format, which no log names and which need not survive a crash.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::columnar::{FileLayout, ParquetEncoder};
use crate::archive::log::event::FooterRecord;
use crate::archive::{FileRecord, Store, sha256};
use crate::model::error::{Context, Kind, Result};
use crate::model::row::Rows;
use crate::policy::Location;

const GROUP_BYTES: usize = 16 << 20;

/// For reading such files back.
pub fn store_at(folder: &Path) -> Result<Store> {
    Store::open(&Location::Folder(folder.to_owned()))
}

pub struct TemporaryWriter {
    layout: Arc<FileLayout>,
    file: File,
    activity: String,
    encoder: Option<ParquetEncoder>,
    hasher: Sha256,
    record: FileRecord,
}

impl TemporaryWriter {
    /// The record's path is `name`.
    pub fn create(folder: &Path, name: String, layout: Arc<FileLayout>) -> Result<Self> {
        let path = folder.join(&name);
        let activity = format!("cannot write {}", path.display());
        let file = File::create_new(path).or_kind(Kind::Storage, &activity)?;
        let (member, rows, bytes, sha256, footer, ages, encryption_key) = Default::default();
        let record =
            FileRecord { path: name, member, rows, bytes, sha256, footer, ages, encryption_key };
        Ok(Self { layout, file, activity, encoder: None, hasher: Sha256::new(), record })
    }

    pub fn write(&mut self, rows: &Rows) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let encoder = match &mut self.encoder {
            Some(encoder) => encoder,
            none => none.insert(ParquetEncoder::new(self.layout.clone(), rows, GROUP_BYTES, None)?),
        };
        encoder.write(rows)?;
        self.record.rows += rows.len() as u64;
        let output = encoder.take_output();
        self.append(&output)
    }

    /// `None` if no row was written.
    pub fn finish(mut self) -> Result<Option<FileRecord>> {
        let Some(encoder) = self.encoder.take() else { return Ok(None) };
        let (rest, start) = encoder.finish()?;
        self.append(&rest)?;
        let footer = &rest[start..];
        let footer = Some(FooterRecord { bytes: footer.len() as u64, sha256: sha256(footer) });
        Ok(Some(FileRecord { footer, sha256: hex::encode(self.hasher.finalize()), ..self.record }))
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        self.record.bytes += bytes.len() as u64;
        self.file.write_all(bytes).or_kind(Kind::Storage, &self.activity)
    }
}
