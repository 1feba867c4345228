//! Archived rows, each with where it came from.

use crate::archive::Origin;
use crate::model::row::{FamilyId, Row, Rows};

/// A block of rows, with exactly their table's columns.
#[derive(Clone, Default)]
pub struct Found {
    pub rows: Rows,
    pub origins: Vec<Origin>,
    /// Unique within the part's segment or history table.
    pub families: Vec<FamilyId>,
}

impl Found {
    pub fn push(&mut self, row: Row<'_>, origin: Origin, family: FamilyId) {
        self.rows.push(row);
        self.origins.push(origin);
        self.families.push(family);
    }

    pub fn append(&mut self, other: Self) {
        self.rows.extend(other.rows.iter());
        self.origins.extend(other.origins);
        self.families.extend(other.families);
    }

    /// Keeps the rows at the positions that `keeps` accepts.
    pub fn filtered(self, mut keeps: impl FnMut(&Self, usize) -> bool) -> Self {
        let kept: Vec<usize> = (0..self.rows.len()).filter(|at| keeps(&self, *at)).collect();
        if kept.len() == self.rows.len() {
            return self;
        }
        let mut found = Self::default();
        kept.into_iter()
            .for_each(|at| found.push(self.rows.row(at), self.origins[at], self.families[at]));
        found
    }
}

/// Receipts number a segment's families.
pub fn history_family(origin: &Origin, number: u32) -> FamilyId {
    (u128::from(origin.sequence) << 32 | u128::from(number)).to_be_bytes()
}
