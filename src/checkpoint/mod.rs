//! The local record of how far each run has come.
//!
//! Losing it costs time and exact counts, never rows or holds. So a read or a write that fails is
//! a warning, and the run goes on.

mod encrypted;
pub mod known_logs;
mod log_reader;
pub mod records;
mod sqlite;

use std::ops::Range as Positions;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
pub use known_logs::{open_log, remember_log};
pub use log_reader::LogReader;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use sqlite::FILE_NAME;

use self::records::RecordStore;
use crate::archive::encryption::Keyring;
use crate::db::Range;
use crate::model::error::{Context, Error, Kind, Result};

/// An unfinished pass of one policy over one table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedPass {
    /// A hash of the policy, the schema and the server. A pass resumes only under the same ones.
    pub setting: String,
    pub cutoff: Option<Timestamp>,
    pub left: Range,
    /// For `action = "copy"`: the folder being filled, and how many parts of it are done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<(String, u64)>,
    /// How many rows that copy has left out as too large.
    #[serde(default)]
    pub oversized: u64,
}

/// What is known of one batch of an open segment. Positions are those of its roster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BatchRecord {
    pub deleted: Vec<Positions<u32>>,
    /// These will never be deleted from this segment.
    pub spared: Vec<Positions<u32>>,
    /// Rows deleted from each table of the family.
    pub counts: Vec<u64>,
}

/// How far into an open segment batches may have gone. It is written before each batch.
#[derive(Serialize, Deserialize)]
struct Reach {
    /// No batch has had this position of the roster, or a later one.
    end: usize,
    epoch: Option<String>,
}

/// The newest log entry that this host has seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownLog {
    pub archive: String,
    pub database: String,
    pub sequence: u64,
    pub hash: String,
}

pub struct Checkpoints {
    records: Box<dyn RecordStore>,
    keys: Arc<Keyring>,
}

impl Checkpoints {
    pub async fn open(folder: &Path) -> Result<Self> {
        Ok(Self::on(Box::new(sqlite::SqliteRecords::open(folder).await?)))
    }

    pub fn on(records: Box<dyn RecordStore>) -> Self {
        Self { records, keys: Arc::default() }
    }

    pub fn with_keys(self, keys: &Arc<Keyring>) -> Self {
        Self { keys: keys.clone(), ..self }
    }

    pub async fn pass(&self, table: &str, policy: &str) -> Option<SavedPass> {
        let passes = self.read(&format!("pass/{table}")).await;
        let (_, stored) = passes.into_iter().find(|(name, _)| name == policy)?;
        warn_if_failed(encrypted::decode(stored, &self.keys))
    }

    pub async fn save_pass(&self, table: &str, policy: &str, pass: &SavedPass) {
        if let Some(stored) = warn_if_failed(encrypted::encode(pass, &self.keys)) {
            self.write(&format!("pass/{table}"), policy, &stored).await;
        }
    }

    pub async fn end_pass(&self, table: &str, policy: &str) {
        warn_if_failed(self.records.remove(&format!("pass/{table}"), Some(policy)).await);
    }

    /// Wipes the table's positions, which are keys of its rows.
    pub async fn forget_positions(&self, table: &str) -> Result<()> {
        self.records.remove(&format!("pass/{table}"), None).await?;
        self.records.scrub().await
    }

    pub async fn batches(&self, segment: &str) -> Vec<BatchRecord> {
        self.read(&format!("segment/{segment}")).await.into_iter().map(|(_, batch)| batch).collect()
    }

    pub async fn save_batch(&self, segment: &str, number: u64, batch: &BatchRecord) {
        self.write(&format!("segment/{segment}"), &number.to_string(), batch).await;
    }

    /// The first position that no batch had, unless a later write of it may have been lost.
    pub async fn reach(&self, segment: &str) -> Option<usize> {
        let (_, reach) = self.read::<Reach>(&format!("reach/{segment}")).await.pop()?;
        (reach.epoch? == self.records.epoch()?).then_some(reach.end)
    }

    /// Returns whether a reach is on record, which the next call takes as `is_on_record`.
    ///
    /// A reach that is too short would cost rows, so it fails if it can neither move nor remove one.
    pub async fn save_reach(&self, segment: &str, end: usize, is_on_record: bool) -> Result<bool> {
        let group = format!("reach/{segment}");
        let reach = serde_json::json!(Reach { end, epoch: self.records.epoch() });
        let is_saved =
            warn_if_failed(self.records.put(&group, "", reach.to_string()).await).is_some();
        if is_on_record && !is_saved {
            let removed = self.records.remove(&group, None).await;
            removed.map_err(|error| Error { kind: Kind::Storage, ..error })?;
        }
        Ok(is_saved)
    }

    pub async fn end_segment(&self, segment: &str) {
        warn_if_failed(self.records.remove(&format!("reach/{segment}"), None).await);
        warn_if_failed(self.records.remove(&format!("segment/{segment}"), None).await);
    }

    /// The partitions that a run had no time to remove as a unit.
    pub async fn unfinished_partitions(&self, table: &str) -> Vec<String> {
        self.read::<()>(&format!("partition/{table}"))
            .await
            .into_iter()
            .map(|(name, ())| name)
            .collect()
    }

    pub async fn save_unfinished_partition(&self, table: &str, partition: &str) {
        self.write(&format!("partition/{table}"), partition, &()).await;
    }

    /// The logs that runs on a table of this name have used, by the identity of their server.
    pub async fn logs(&self, table: &str) -> Vec<(String, KnownLog)> {
        self.read(&format!("log/{table}")).await
    }

    pub async fn save_log(&self, table: &str, server: &str, log: &KnownLog) {
        self.write(&format!("log/{table}"), server, log).await;
    }

    async fn read<T: DeserializeOwned>(&self, group: &str) -> Vec<(String, T)> {
        let records = warn_if_failed(self.records.list(group).await).unwrap_or_default();
        let decode = |(name, value): (String, String)| {
            let value =
                serde_json::from_str(&value).or_kind(Kind::Failed, "cannot read a checkpoint");
            Some((name, warn_if_failed(value)?))
        };
        records.into_iter().filter_map(decode).collect()
    }

    async fn write(&self, group: &str, name: &str, record: &impl Serialize) {
        let value =
            serde_json::to_string(record).or_kind(Kind::Failed, "cannot encode a checkpoint");
        if let Some(value) = warn_if_failed(value) {
            warn_if_failed(self.records.put(group, name, value).await);
        }
    }
}

fn warn_if_failed<T>(result: Result<T>) -> Option<T> {
    result
        .inspect_err(|error| {
            tracing::warn!("{error}; no row is at risk, but a resumed run may repeat work")
        })
        .ok()
}

/// Packs ascending positions into runs.
pub fn runs(positions: &[u32]) -> Vec<Positions<u32>> {
    positions
        .chunk_by(|left, right| left + 1 == *right)
        .map(|run| run[0]..run[run.len() - 1] + 1)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::ops::Bound;

    use super::*;
    use crate::model::row::Value;

    #[tokio::test]
    async fn the_first_format_opens_whole() {
        let folder = tempfile::tempdir().unwrap();
        let fixture = include_bytes!("../../tests/fixtures/checkpoints-v1.sqlite");
        std::fs::write(folder.path().join(FILE_NAME), fixture).unwrap();
        let checkpoints = Checkpoints::open(folder.path()).await.unwrap();

        let pass = checkpoints.pass("shop/orders", "old").await.unwrap();
        let Bound::Excluded(position) = &pass.left.start else { panic!("{pass:?}") };
        assert_eq!(position.row().get(0), Some(Value::Int(7)));
        assert_eq!(pass.cutoff, "2020-01-01T00:00:00Z".parse().ok());
        assert_eq!(pass.copy, Some(("20260101T000000Z-00ff".to_owned(), 2)));
        let batch =
            BatchRecord { deleted: runs(&[0, 1, 2, 3, 4]), spared: runs(&[5]), counts: vec![5, 9] };
        assert_eq!(checkpoints.batches("abc").await, [batch]);
        assert_eq!(checkpoints.logs("orders").await[0].1.sequence, 12);
    }
}
