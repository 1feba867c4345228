//! The record of which archived rows a restore has put back in their table.
//!
//! A later row with the same key is then a newer version, however it was edited. Without this
//! record it could not be told from another row that reused the key.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::identity::ValueHasher;
use crate::archive::{Log, Origin, returned_name};
use crate::model::error::{Context, Error, Kind, Result};

use crate::model::schema::Table;

const VERSION: u32 = 1;
const FOLDER: &str = "returned/";

/// One file. It holds no value of a row.
#[derive(Serialize, Deserialize)]
pub struct Returned {
    version: u32,
    /// The log's table, its newest entry and the time, before the first row was back.
    log: String,
    sequence: u64,
    at: Timestamp,
    tables: BTreeMap<String, ReturnedRows>,
}

#[derive(Default, Serialize, Deserialize)]
struct ReturnedRows {
    /// The key of the table that they went to. Empty if it has none.
    key: Vec<String>,
    /// The entries that opened their segments.
    origins: BTreeSet<u64>,
    #[serde(with = "packed")]
    digests: Vec<u64>,
    /// Rows that were back once, and are being restored again with their pointers still to come.
    #[serde(default, with = "packed", skip_serializing_if = "Vec::is_empty")]
    unfinished: Vec<u64>,
}

/// What the record knows an archived row by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RowMark {
    origin: u64,
    digest: u64,
}

impl RowMark {
    /// `values` is the row's hash by [`whole_row`].
    pub fn new(values: u64, origin: &Origin) -> Self {
        let digest = xxh3_64_with_seed(&values.to_be_bytes(), origin.sequence);
        Self { origin: origin.sequence, digest }
    }
}

impl Returned {
    pub fn new(log: &Log) -> Self {
        let sequence = log.head().map_or(0, |head| head.sequence);
        let (log, at) = (log.table().to_owned(), Timestamp::now());
        Self { version: VERSION, log, sequence, at, tables: BTreeMap::new() }
    }

    /// A record of the same restore, with no rows.
    pub fn blank(&self) -> Self {
        Self { log: self.log.clone(), tables: BTreeMap::new(), ..*self }
    }

    /// `key` is that of the table that the rows went to.
    pub fn add(&mut self, table: &str, key: Vec<String>, rows: impl Iterator<Item = RowMark>) {
        let table = self.tables.entry(table.to_owned()).or_default();
        table.key = key;
        for row in rows {
            table.origins.insert(row.origin);
            table.digests.push(row.digest);
        }
    }

    /// Takes back what earlier records say of these rows, until they are added again.
    pub fn reopen(&mut self, table: &str, rows: &[RowMark]) {
        let table = self.tables.entry(table.to_owned()).or_default();
        table.origins.extend(rows.iter().map(|row| row.origin));
        table.unfinished.extend(rows.iter().map(|row| row.digest));
        table.unfinished.sort_unstable();
    }

    pub fn rows(&self) -> usize {
        self.tables.values().map(|table| table.digests.len()).sum()
    }

    /// Writes the rows that were added since the last call, and returns the file's hash.
    pub async fn save(&mut self, log: &Log) -> Result<String> {
        self.tables.values_mut().for_each(|table| table.digests.sort_unstable());
        let bytes =
            serde_json::to_vec(self).or_kind(Kind::Failed, "the record of restored rows")?;
        let hash = log.put_side(bytes.into(), returned_name).await?;
        self.tables.clear();
        Ok(hash)
    }

    pub(super) async fn read_all(log: &Log) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for name in log.control.list(FOLDER).await? {
            let Some(file) = log.control.get_side(&name).await? else { continue };
            let is_whole = name == returned_name(&file.hash());
            let record = serde_json::from_slice::<Self>(&file.bytes).ok();
            all.push(record.filter(|record| is_whole && record.version == VERSION).ok_or_else(|| {
                Error::damage(format!("control/{name} of {} is damaged, or from a later release", log.table()))
                    .advise("Put it back from a backup, or remove it. Without it, a row that was restored and then edited counts twice.")
            })?);
        }
        Ok(all)
    }

    pub(super) fn origin(&self) -> Origin {
        Origin::new(&self.log, self.sequence, self.at)
    }

    pub(super) fn key_of(&self, table: &str) -> Option<&Vec<String>> {
        self.tables.get(table).map(|rows| &rows.key).filter(|key| !key.is_empty())
    }

    pub(super) fn has_rows_from(&self, table: &str, origin: &Origin) -> bool {
        self.tables.get(table).is_some_and(|rows| rows.origins.contains(&origin.sequence))
    }

    pub(super) fn has(&self, table: &str, row: RowMark) -> bool {
        self.tables.get(table).is_some_and(|rows| rows.digests.binary_search(&row.digest).is_ok())
    }

    fn has_reopened(&self, table: &str, row: RowMark) -> bool {
        self.tables.get(table).is_some_and(|it| it.unfinished.binary_search(&row.digest).is_ok())
    }
}

/// Whether the last restore of a row before some point put it back whole.
pub(super) fn was_back<'a>(
    records: impl Iterator<Item = &'a Returned>,
    (table, row): (&str, RowMark),
    point: &Origin,
) -> bool {
    let mentions = records.filter(|it| it.has(table, row) || it.has_reopened(table, row));
    let earlier = mentions.filter(|record| record.origin().precedes(point));
    earlier.map(|it| (it.sequence, it.at, it.has(table, row))).max().is_some_and(|last| last.2)
}

pub fn whole_row(table: &Table) -> ValueHasher {
    ValueHasher::new(table, 0..table.columns.len())
}

/// Big-endian numbers, in Base64.
mod packed {
    use serde::de::Error;
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(numbers: &[u64], out: S) -> Result<S::Ok, S::Error> {
        let bytes: Vec<u8> = numbers.iter().flat_map(|number| number.to_be_bytes()).collect();
        out.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u64>, D::Error> {
        let bytes =
            BASE64_STANDARD.decode(String::deserialize(input)?).map_err(D::Error::custom)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect())
    }
}
