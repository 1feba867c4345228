//! What the archive holds, as the oracle reads it.

use std::collections::{BTreeMap, BTreeSet};

/// Every version of a row, child or parent, has a number of its own in the column `version`.
#[derive(Default)]
pub struct Archived {
    pub stored: BTreeMap<String, Vec<i64>>,
    pub named: BTreeSet<String>,
    pub open_segments: BTreeSet<String>,
}

impl Archived {
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.stored.keys()
    }
}
