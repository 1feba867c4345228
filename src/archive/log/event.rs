//! What an entry can say. No event holds a key or a value of a row.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::db::ServerId;
use crate::model::schema::{Family, TableName};
use crate::model::selector::age_column::Age;
use crate::policy::{Action, Format, Minimum};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// Files are about to be written.
    Announce {
        draft: String,
        paths: Vec<String>,
    },
    /// Announced files will never count.
    Abandon {
        drafts: Vec<String>,
    },
    /// Rows are safe in these files, and deleting may begin. The draft has the segment's id.
    Open {
        segment: String,
        #[serde(flatten)]
        info: Arc<SegmentInfo>,
        files: Vec<FileRecord>,
    },
    /// Deleting from a segment is over.
    Seal {
        segment: String,
        deleted: u64,
        unconfirmed: u64,
        spared: u64,
        children: BTreeMap<String, u64>,
        /// The references that `unlink` cleared in rows that stayed.
        #[serde(default, skip_serializing_if = "is_zero")]
        unlinked: u64,
        /// The rows that `action = "redact"` changed in place.
        #[serde(default, skip_serializing_if = "is_zero")]
        redacted: u64,
        exact: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        receipt: Option<String>,
        #[serde(flatten)]
        change: Replacement,
    },
    /// The files of one or more sealed segments give way to those of one.
    Rewrite {
        #[serde(flatten)]
        cause: Cause,
        sources: Vec<String>,
        segment: String,
        /// Rows that were destroyed, by table.
        destroyed: BTreeMap<String, u64>,
        /// Rows that stay with other values, by table.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        changed: BTreeMap<String, u64>,
        /// The roots that are left of each span, if rows were destroyed in a merged segment.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        spans: Vec<u64>,
        #[serde(flatten)]
        change: Replacement,
    },
    /// The files of one sealed segment give way to those of several.
    Split {
        #[serde(flatten)]
        cause: Cause,
        source: String,
        /// Rows that were destroyed, by table.
        destroyed: BTreeMap<String, u64>,
        pieces: Vec<Piece>,
        files: Vec<FileRecord>,
        retired: Vec<String>,
    },
    /// Rows in history tables no longer count, or count with other values.
    Amend {
        #[serde(flatten)]
        cause: Cause,
        destroyed: BTreeMap<String, u64>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        changed: BTreeMap<String, u64>,
        receipts: Vec<NewReceipt>,
        /// The SHA-256 of the file that lists the rows, until the tables are known to follow.
        work: String,
    },
    /// A `keep_at_least` binds this table, in place of some that keep no more.
    Minimum {
        minimum: MinimumRecord,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        replaces: Vec<String>,
    },
    /// A person accepted that a `keep_at_least` no longer binds.
    Lift {
        minimum: String,
        policy: String,
        keep_at_least: String,
        reason: String,
    },
    /// One part of an export. Its rows were read between `started` and the entry's own time.
    Copy {
        segment: String,
        run: String,
        part: u64,
        format: Format,
        started: Timestamp,
        #[serde(flatten)]
        info: Arc<SegmentInfo>,
        files: Vec<FileRecord>,
    },
    Partition {
        partition: String,
        step: PartitionStep,
        details: Value,
    },
    Run {
        policy: String,
        rule: Value,
        summary: Value,
        waived: Vec<String>,
    },
    Refusal {
        policy: String,
        rule: Value,
        message: String,
        #[serde(rename = "run_id", default, skip_serializing_if = "Option::is_none")]
        run: Option<String>,
    },
    Restore {
        policy: String,
        details: Value,
    },
    Hold(HoldRecord),
    Release {
        hold: String,
        reason: String,
    },
    /// A person accepted a `keep_archive`, or it grew longer.
    Approve {
        policy: String,
        rule: Value,
        keep_archive: String,
    },
    /// The signer accepts these earlier entries, which have no signature of their own.
    Endorse {
        entries: Vec<u64>,
        reason: String,
    },
    /// New files get this key. Older ones may have an earlier key, or none.
    Encrypt {
        encryption_key: String,
    },
    /// Every file has this key, so no earlier one is needed.
    Encrypted {
        encryption_key: String,
        not_covered: Vec<String>,
    },
    /// A person's erasure, or a replay, reached this table. The newest entry of an id has its totals.
    Subject {
        id: String,
        kind: String,
        reason: String,
        replay: bool,
        complete: bool,
        places: Vec<super::subject::PlaceOutcome>,
    },
    /// An erasure or an expiry went through every file. Its `rewrite` entries have the counts.
    Sweep {
        #[serde(flatten)]
        cause: Cause,
        rule: Value,
        held: u64,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        kept: Vec<Retained>,
        not_covered: Vec<String>,
        /// Old versions of files that were deleted from a versioned bucket.
        #[serde(default, skip_serializing_if = "is_zero")]
        versions_removed: u64,
    },
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Event {
    /// The oldest version of the format that has this event.
    pub(super) fn version(&self) -> u32 {
        match self {
            Event::Encrypt { .. } | Event::Encrypted { .. } => 4,
            Event::Rewrite { cause: Cause::Encrypt, .. } => 4,
            // An older release would take a redacted copy for the row itself.
            Event::Open { info, .. } | Event::Copy { info, .. } if info.family.is_redacted() => 3,
            Event::Amend { .. } | Event::Minimum { .. } | Event::Lift { .. } => 3,
            Event::Subject { .. } => 3,
            Event::Split { .. } | Event::Endorse { .. } => 2,
            _ => 1,
        }
    }

    /// Whether only the holder of the table's lock writes such an entry.
    pub(super) fn needs_lock(&self) -> bool {
        use Event::*;
        matches!(
            self,
            Announce { .. }
                | Abandon { .. }
                | Open { .. }
                | Seal { .. }
                | Rewrite { .. }
                | Split { .. }
                | Event::Amend { .. }
                | Copy { .. }
                | Partition { .. }
        )
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewReceipt {
    pub segment: String,
    pub receipt: String,
    /// The roots that it lists.
    pub rows: u64,
}

/// A `keep_at_least` with the tables that it binds. The log of each of them has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MinimumRecord {
    /// Follows from the rule and the joins, so every host arrives at the same.
    pub id: String,
    #[serde(flatten)]
    pub rule: Minimum,
    pub server: ServerId,
    pub family: Arc<Family>,
}

/// Rows that an erasure or an expiry had to leave.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retained {
    #[serde(flatten)]
    pub why: Why,
    /// When the last of them may go. `None` for a hold with no end, or a row with no age.
    pub until: Option<Timestamp>,
    pub rows: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "why", rename_all = "snake_case")]
pub enum Why {
    Hold { hold: String },
    Minimum { policy: String, period: String },
}

impl Retained {
    /// Adds these rows to those that are kept for the same reason.
    pub fn add_to(self, all: &mut Vec<Self>) {
        match all.iter_mut().find(|known| known.why == self.why) {
            Some(known) => {
                known.rows += self.rows;
                known.until = known.until.zip(self.until).map(|(one, other)| one.max(other));
            }
            None => all.push(self),
        }
    }
}

impl std::fmt::Display for Retained {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} under ", crate::model::words::counted(self.rows, "row"))?;
        match &self.why {
            Why::Hold { hold } => write!(f, "legal hold {hold}")?,
            Why::Minimum { policy, period } => {
                write!(f, "keep_at_least = \"{period}\" of policy {policy}")?;
            }
        }
        match (self.until, &self.why) {
            (Some(until), _) => write!(f, ", until {}", until.strftime("%Y-%m-%d")),
            (None, Why::Hold { .. }) => write!(f, ", until it is released"),
            (None, Why::Minimum { .. }) => write!(f, ", with no end, since an age cannot be read"),
        }
    }
}

/// A segment that a split made. Its draft has its id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub segment: String,
    pub paths: Vec<String>,
    /// The roots that it has of each span of a merged segment.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spans: Vec<u64>,
}

impl Piece {
    pub fn among(&self, files: &[FileRecord]) -> Vec<FileRecord> {
        files.iter().filter(|file| self.paths.contains(&file.path)).cloned().collect()
    }
}

/// Without `retired`, a segment keeps the files that it has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Replacement {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draft: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum Cause {
    Merge,
    Encrypt,
    Erase { id: String, policy: String, reason: String, columns: Vec<String> },
    Expire { id: String, policy: String, keep_archive: String, before: Timestamp },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartitionStep {
    Detaching,
    Returned,
    Dropped,
}

/// Where a segment's rows came from, and under which rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SegmentInfo {
    /// Absent in entries of the first release. A `copy` entry has a `run` of its own, which names its folder.
    #[serde(rename = "run_id", default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    pub policy: String,
    pub rule: Value,
    pub action: Action,
    pub cutoff: Option<Timestamp>,
    pub age: Option<Age>,
    pub server: ServerId,
    pub fingerprint: String,
    pub family: Arc<Family>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub into: Option<IntoRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IntoRecord {
    pub database: String,
    pub table: TableName,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRecord {
    /// From the database's folder.
    pub path: String,
    /// The table's position in the family.
    pub member: usize,
    pub rows: u64,
    pub bytes: u64,
    pub sha256: String,
    /// Lets a search trust the statistics of a Parquet file without reading the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footer: Option<FooterRecord>,
    /// Whole UTC days, half-open, that hold every readable age in a root's file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ages: Option<(Timestamp, Timestamp)>,
    /// The id of its key, if it is encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encryption_key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FooterRecord {
    pub bytes: u64,
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HoldRecord {
    pub hold: String,
    pub policy: String,
    pub rule: Value,
    pub reason: String,
    pub placed: Timestamp,
    pub until: Option<Timestamp>,
    /// The table that it was placed on: the log's own, or an ancestor.
    pub subject: String,
    /// The columns that it selects by. The values are in the side file.
    pub columns: Vec<String>,
    /// Whether it binds the same table on the policy's other shards.
    pub all_shards: bool,
    /// Of the side file, which is salted.
    pub sha256: String,
}

impl HoldRecord {
    pub fn in_force(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}
