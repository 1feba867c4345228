//! One file's rows on their way to bytes, with all that the log will say of them.

use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest as _, Sha256};

use crate::archive::encryption::EncryptionKey;
use crate::archive::files::columnar::{FileLayout, ParquetEncoder};
use crate::archive::files::text;
use crate::archive::log::event::FooterRecord;
use crate::archive::{FileRecord, SegmentInfo, sha256};
use crate::model::error::Result;
use crate::model::row::{Digest, Rows};
use crate::model::selector::{AgeReader, whole_days};
use crate::policy::Format;

/// Shared among a family's files.
const GROUP_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct Style {
    pub format: Format,
    pub guard_formulas: bool,
}

impl Style {
    pub const PARQUET: Self = Self { format: Format::Parquet, guard_formulas: false };
}

/// Covers every byte of a run of rows, and their order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Content(Digest);

impl Content {
    pub fn add(&mut self, rows: &Rows) {
        const ODD: u128 = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;
        self.0 =
            rows.iter().fold(self.0, |sum, row| sum.wrapping_mul(ODD).wrapping_add(row.digest()));
    }
}

pub struct Encoder {
    pub layout: Arc<FileLayout>,
    member: usize,
    style: Style,
    key: Option<Arc<EncryptionKey>>,
    group_bytes: usize,
    parquet: Option<Box<ParquetEncoder>>,
    text: Vec<u8>,
    age: Option<AgeReader>,
    ages: Option<(i64, i64)>,
    content: Content,
    hasher: Sha256,
    rows: u64,
    bytes: u64,
}

pub struct Encoded {
    pub rest: Bytes,
    pub record: FileRecord,
    pub content: Content,
}

impl Encoder {
    /// Only Parquet takes the key. Text is written in an encrypted archive only where an erasure
    /// rewrites an older export.
    pub fn new(
        info: &SegmentInfo,
        member: usize,
        style: Style,
        key: Option<Arc<EncryptionKey>>,
    ) -> Result<Self> {
        let table = &info.family.members[member].table;
        let age = info.age.as_ref().filter(|_| member == 0);
        Ok(Self {
            layout: FileLayout::new(table, member > 0),
            member,
            style,
            key: key.filter(|_| style.format == Format::Parquet),
            group_bytes: GROUP_BYTES / info.family.members.len().min(8),
            parquet: None,
            text: Vec::new(),
            age: age.map(|age| AgeReader::new(table, age)).transpose()?.flatten(),
            ages: None,
            content: Content::default(),
            hasher: Sha256::new(),
            rows: 0,
            bytes: 0,
        })
    }

    pub fn write(&mut self, rows: &Rows) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (columns, guard, out) =
            (&self.layout.columns, self.style.guard_formulas, &mut self.text);
        match self.style.format {
            Format::Parquet => {
                let parquet = match &mut self.parquet {
                    Some(parquet) => parquet,
                    none => none.insert(Box::new(ParquetEncoder::new(
                        self.layout.clone(),
                        rows,
                        self.group_bytes,
                        self.key.as_deref(),
                    )?)),
                };
                parquet.write(rows)?;
                self.content.add(rows);
            }
            Format::Jsonl => rows.iter().for_each(|row| text::json_row(columns, row, out)),
            Format::Csv => {
                if self.rows == 0 {
                    text::csv_header(columns, guard, out);
                }
                rows.iter().for_each(|row| text::csv_row(columns, row, guard, out));
            }
        }
        if let Some(reader) = &self.age {
            for age in rows.iter().filter_map(|row| reader.of_row(row)) {
                let (oldest, newest) = self.ages.unwrap_or((age, age));
                self.ages = Some((oldest.min(age), newest.max(age)));
            }
        }
        self.rows += rows.len() as u64;
        Ok(())
    }

    /// The bytes that are ready since the last call.
    pub fn take_output(&mut self) -> Bytes {
        let output = match &mut self.parquet {
            Some(parquet) => parquet.take_output(),
            None => std::mem::take(&mut self.text),
        };
        self.account(output)
    }

    /// `None` if no row was written, since the archive has no empty files.
    pub fn finish(mut self, path: String) -> Result<Option<Encoded>> {
        if self.rows == 0 {
            return Ok(None);
        }
        let (rest, footer) = match self.parquet.take() {
            Some(parquet) => {
                let (rest, start) = parquet.finish()?;
                let footer = &rest[start..];
                let footer = FooterRecord { bytes: footer.len() as u64, sha256: sha256(footer) };
                (self.account(rest), Some(footer))
            }
            None => (self.take_output(), None),
        };
        let record = FileRecord {
            path,
            member: self.member,
            rows: self.rows,
            bytes: self.bytes,
            sha256: hex::encode(self.hasher.finalize()),
            footer,
            ages: self.ages.and_then(whole_days),
            encryption_key: self.key.map(|key| key.id.clone()),
        };
        Ok(Some(Encoded { rest, record, content: self.content }))
    }

    fn account(&mut self, output: Vec<u8>) -> Bytes {
        self.hasher.update(&output);
        self.bytes += output.len() as u64;
        output.into()
    }
}
