//! How a run ended. Its JSON is a promised interface.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::latency::Slowdown;
use crate::model::outcome::{Outcome, Reason};

/// Rows that stay in the source, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    pub held: u64,
    pub referenced: u64,
    pub no_age: u64,
    pub highest_id: u64,
    pub changed: u64,
    pub locked: u64,
    pub failed: u64,
    /// Among the newest of their group, under `keep_newest`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub newest: u64,
    /// With a missing or absurd setting, under `retain_from`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub no_period: u64,
    /// Rows of an erased person, which are neither archived nor copied.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub erased: u64,
    /// Younger than a `keep_at_least`, or of one family with such a row.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub minimum: u64,
}

fn is_zero(rows: &u64) -> bool {
    *rows == 0
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChildCounts {
    pub archived: u64,
    pub deleted: u64,
}

/// Disk space after a run. A figure that was not measured is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Space {
    /// The table and its children with their indexes. On SQLite, the whole file.
    pub table_bytes: Option<u64>,
    /// About how much of that is free for new rows.
    pub reusable_bytes: Option<u64>,
    /// The data files that the run added to the archive.
    pub archive_added_bytes: Option<u64>,
}

impl Space {
    /// Fills in from the run before. Its reusable space stands only while the size has not changed,
    /// since a table grows once that is used up, and shrinks when it is returned.
    pub fn after(self, earlier: Self) -> Self {
        let table_bytes = self.table_bytes.or(earlier.table_bytes);
        let is_alike = |(now, then): (u64, u64)| now.abs_diff(then) <= then / 100;
        let stands = table_bytes.zip(earlier.table_bytes).is_some_and(is_alike);
        let reusable_bytes = self.reusable_bytes.or(earlier.reusable_bytes.filter(|_| stands));
        Self { table_bytes, reusable_bytes, ..self }
    }
}

/// Counts are of the policy's own table, in this invocation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    /// The id that `runs` lists and `--run` takes.
    #[serde(default)]
    pub run: String,
    pub policy: String,
    pub database: String,
    pub outcome: Outcome,
    pub reason: Option<Reason>,
    /// The reason, for a person.
    pub message: Option<String>,
    /// The table's name in the archive, once the catalog has given it.
    pub table: Option<String>,
    /// The pattern that gave the table, if this is the policy's first run on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub newly_matches: Option<String>,
    pub cutoff: Option<Timestamp>,
    pub archived: u64,
    pub deleted: u64,
    pub unconfirmed: u64,
    /// Rows written by `action = "copy"`.
    pub copied: u64,
    /// Rows changed by `action = "redact"`.
    #[serde(default)]
    pub redacted: u64,
    /// The references that `unlink` cleared in rows that stayed.
    #[serde(default)]
    pub unlinked: u64,
    pub kept: Kept,
    pub children: BTreeMap<String, ChildCounts>,
    /// `deleted`, by the rows' periods under `retain_from`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub periods: BTreeMap<String, u64>,
    pub partitions_dropped: u64,
    /// Expired rows that could go and have not. An estimate unless the run reached its recount.
    pub backlog: Option<u64>,
    /// How long the oldest of them has been expired. `None` where it could not be found cheaply.
    pub overdue_seconds: Option<u64>,
    pub started: Timestamp,
    pub elapsed_ms: u64,
    pub batches: u64,
    pub rows_per_batch: u64,
    pub batch_ms_p50: u64,
    pub batch_ms_p99: u64,
    pub retries: u64,
    pub peak_lag_ms: u64,
    /// Set if `max_slowdown` was in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slowdown: Option<Slowdown>,
    /// The time that each signal cost.
    pub throttled_ms: BTreeMap<String, u64>,
    #[serde(default)]
    pub space: Space,
    pub head: Option<String>,
    /// Advice that follows from the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// `message`, without anything that a server may have quoted from a row.
    #[serde(skip)]
    pub cause: Option<String>,
    /// It was refused because it could not log in.
    #[serde(skip)]
    pub was_shut_out: bool,
}

impl Summary {
    /// As the archive keeps it, with nothing that a server may have quoted from a row.
    pub fn storable(&self) -> Self {
        Self { message: self.cause.clone(), head: None, ..self.clone() }
    }
}
