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
use crate::archive::{Log, Origin, returned_name, sha256};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::row::Row;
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
    /// The key of the table that they went to.
    key: Vec<String>,
    /// The entries that opened their segments.
    origins: BTreeSet<u64>,
    #[serde(with = "packed")]
    digests: Vec<u64>,
}

impl Returned {
    pub fn new(log: &Log) -> Self {
        let sequence = log.head().map_or(0, |head| head.sequence);
        let (log, at) = (log.table().to_owned(), Timestamp::now());
        Self { version: VERSION, log, sequence, at, tables: BTreeMap::new() }
    }

    /// `real` is the table that the rows of `archived` went to.
    pub fn add<'a>(
        &mut self,
        archived: &Table,
        real: &Table,
        rows: impl Iterator<Item = (Row<'a>, Origin)>,
    ) {
        let table = self.tables.entry(archived.label.clone()).or_default();
        table.key = real.key_columns().map(|column| real.columns[column].name.clone()).collect();
        let (hasher, mut scratch) = (whole_row(archived), Vec::new());
        for (row, origin) in rows {
            table.origins.insert(origin.sequence);
            table.digests.push(digest(hasher.hash(row, &mut scratch), &origin));
        }
    }

    pub fn rows(&self) -> usize {
        self.tables.values().map(|table| table.digests.len()).sum()
    }

    /// Writes the rows that were added since the last call, and returns the file's hash.
    pub async fn save(&mut self, log: &Log) -> Result<String> {
        self.tables.values_mut().for_each(|table| table.digests.sort_unstable());
        let bytes =
            serde_json::to_vec(self).or_kind(Kind::Failed, "the record of restored rows")?;
        let hash = sha256(&bytes);
        log.control.put(&returned_name(&hash), bytes.into()).await?;
        self.tables.clear();
        Ok(hash)
    }

    pub(super) async fn read_all(log: &Log) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for name in log.control.list(FOLDER).await? {
            let Some(bytes) = log.control.get(&name).await? else { continue };
            let is_whole = name == returned_name(&sha256(&bytes));
            let record = serde_json::from_slice::<Self>(&bytes).ok();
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
        self.tables.get(table).map(|rows| &rows.key)
    }

    pub(super) fn has_rows_from(&self, table: &str, origin: &Origin) -> bool {
        self.tables.get(table).is_some_and(|rows| rows.origins.contains(&origin.sequence))
    }

    /// `values` is the row's hash by [`whole_row`].
    pub(super) fn has(&self, table: &str, values: u64, origin: &Origin) -> bool {
        self.tables
            .get(table)
            .is_some_and(|rows| rows.digests.binary_search(&digest(values, origin)).is_ok())
    }
}

pub(super) fn whole_row(table: &Table) -> ValueHasher {
    ValueHasher::new(table, 0..table.columns.len())
}

fn digest(values: u64, origin: &Origin) -> u64 {
    xxh3_64_with_seed(&values.to_be_bytes(), origin.sequence)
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
