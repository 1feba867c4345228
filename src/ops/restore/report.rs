//! What a restore did.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use crate::archive::Segment;
pub use crate::db::history::{Misfit, Obstacle};
use crate::model::outcome::Outcome;
use crate::model::privacy::RedactRule;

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
    /// It has a value that the other engine would change.
    pub unconvertible: u64,
    /// It is in the table, with NULL in place of a reference. It counts as restored or present too.
    pub incomplete: u64,
    /// It was there already with NULL in place of a reference, which is now filled in.
    pub completed: u64,
    /// For the rows that were left out or are incomplete, the columns to blame, as far as they are known.
    #[serde(serialize_with = "listed")]
    pub problems: BTreeMap<Misfit, u64>,
}

fn listed<S: Serializer>(problems: &BTreeMap<Misfit, u64>, out: S) -> Result<S::Ok, S::Error> {
    let entry = |(misfit, rows): (&Misfit, &u64)| serde_json::json!({ "column": misfit.column, "reason": misfit.reason, "rows": rows });
    out.collect_seq(problems.iter().map(entry))
}

impl TableReport {
    /// Subtracts the counts that a second reading of the same rows would give again.
    pub(super) fn take_back(&mut self, counted: &Self) {
        self.present -= counted.present;
        self.conflicts -= counted.conflicts;
        self.failed -= counted.failed;
        self.missing -= counted.missing;
        self.unconvertible -= counted.unconvertible;
        self.problems.retain(|misfit, rows| {
            *rows -= counted.problems.get(misfit).unwrap_or(&0);
            *rows > 0
        });
    }
    pub fn left_out(&self) -> u64 {
        self.conflicts + self.failed + self.missing + self.unconvertible
    }
}

/// A column that `redact` changed on its way into the archive.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LostColumn {
    pub table: String,
    pub column: String,
    pub rule: RedactRule,
}

impl LostColumn {
    pub(super) fn in_segments(segments: &[Segment]) -> Vec<Self> {
        let mut lost = Vec::new();
        for member in segments.iter().flat_map(|segment| &segment.info.family.members) {
            for redacted in &member.redacted {
                let Some(column) = member.table.columns.get(redacted.column) else { continue };
                let (table, rule) = (member.table.label.clone(), redacted.rule.clone());
                let own = Self { table, column: column.name.clone(), rule };
                if !lost.contains(&own) {
                    lost.push(own);
                }
            }
        }
        lost
    }
}

/// What only a dry run reports.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Preview {
    pub dry_run: bool,
    /// The tables that the restore would create.
    pub creates: Vec<String>,
    /// The statements without which it would be refused.
    pub missing_grants: Vec<String>,
    /// Why the restore's counts may still differ.
    pub caveats: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub policy: String,
    pub outcome: Outcome,
    /// The counts of the policy's own table.
    #[serde(flatten)]
    pub root: TableReport,
    pub children: Vec<TableReport>,
    /// The runs whose rows were asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<String>,
    /// Selected versions that were passed over, since the archive has a newer one of the same row.
    pub superseded: u64,
    /// Rows of erased people, which are never returned. The archive has any only until their erasure is finished.
    pub erased: u64,
    /// The table's other policies that have archived rows, which this restore did not look at.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_policies: Vec<String>,
    /// Rows of those runs that the log cannot identify, in words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_covered: Vec<String>,
    /// The columns whose values the archive never had, in the segments that were searched.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub redacted: Vec<LostColumn>,
    /// The hold that keeps rows restored in place from the next run.
    pub hold: Option<String>,
    /// The hash of the restore's log entry. `None` if it could not be written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head: Option<String>,
    #[serde(flatten)]
    pub preview: Option<Preview>,
}
