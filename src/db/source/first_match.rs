//! The rows that a rule matched before any was deleted. A `where` that reads its own table matches
//! other rows as these go, and the run must leave those alone.

use crate::model::row::Row;

/// Hashes of keys, at eight bytes a row. A row must also match the rule when it is deleted.
#[derive(Debug)]
pub struct FirstMatch(Vec<u64>);

impl FirstMatch {
    pub fn new(mut hashes: Vec<u64>) -> Self {
        hashes.sort_unstable();
        Self(hashes)
    }

    pub(super) fn hash(key: Row<'_>) -> u64 {
        key.digest() as u64
    }

    pub(super) fn has(&self, key: Row<'_>) -> bool {
        self.0.binary_search(&Self::hash(key)).is_ok()
    }
}
