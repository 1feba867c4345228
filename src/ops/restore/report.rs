//! What a restore did.

use serde::Serialize;

use crate::model::outcome::Outcome;

#[derive(Clone, Debug, Default, Serialize)]
pub struct TableReport {
    pub table: String,
    pub restored: u64,
    /// The identical row was there already.
    pub present: u64,
    /// Another row has its key, or its parent was left out.
    pub conflicts: u64,
    /// The table turned it down, or would have changed it.
    pub failed: u64,
    /// The history table has lost it, or somebody changed it there.
    pub missing: u64,
}

impl TableReport {
    /// Subtracts the counts that a second reading of the same rows would give again.
    pub(super) fn take_back(&mut self, counted: &Self) {
        self.present -= counted.present;
        self.conflicts -= counted.conflicts;
        self.failed -= counted.failed;
        self.missing -= counted.missing;
    }
    pub fn left_out(&self) -> u64 {
        self.conflicts + self.failed + self.missing
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub policy: String,
    pub outcome: Outcome,
    /// The counts of the policy's own table.
    #[serde(flatten)]
    pub root: TableReport,
    pub children: Vec<TableReport>,
    /// The hold that keeps rows restored in place from the next run.
    pub hold: Option<String>,
    /// The hash of the restore's log entry. `None` if it could not be written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head: Option<String>,
}
