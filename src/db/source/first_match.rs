//! The rows that a rule matched before any had gone. A `where` that reads its own table matches
//! others as rows leave, and those are not the run's to take.

use super::read::fetch_keys;
use super::session::{Session, SqlBuilder};
use super::{Order, Range};
use crate::error::Result;
use crate::row::Row;

/// Hashes of keys, at eight bytes a row. A row must also match the rule when it is deleted.
#[derive(Debug)]
pub struct FirstMatch(Vec<u64>);

impl FirstMatch {
    pub fn new(mut hashes: Vec<u64>) -> Self {
        hashes.sort_unstable();
        Self(hashes)
    }
}

fn hash(key: Row<'_>) -> u64 {
    key.digest() as u64
}

impl SqlBuilder {
    pub(super) fn matched_first(&self, key: Row<'_>) -> bool {
        self.first_match.as_ref().is_none_or(|first| first.0.binary_search(&hash(key)).is_ok())
    }

    /// The same, of a whole row.
    pub(super) fn row_matched_first(&self, row: Row<'_>) -> bool {
        self.first_match.is_none() || {
            let mut key = Vec::new();
            row.project(self.selection.family.root().key_columns(), &mut key);
            self.matched_first(Row(&key))
        }
    }
}

impl Session {
    /// The range's expired rows, whether or not something keeps them, for [`FirstMatch::new`].
    pub async fn hash_expired(&mut self, range: &Range) -> Result<Vec<u64>> {
        let (walk, expired) = (self.text.walk(range)?, self.text.predicate()?.expired());
        let rest = format!("{walk} AND CASE WHEN {expired} THEN 1 ELSE 0 END = 1");
        let keys = fetch_keys(&mut *self.driver, &self.text.keys(Order::Key), &rest).await?;
        Ok(keys.iter().map(hash).collect())
    }
}
