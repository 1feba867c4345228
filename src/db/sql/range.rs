//! Stretches of a table, in the order of an index.

use std::ops::Bound;

use serde::{Deserialize, Serialize};

use crate::model::row::{Key, Rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Key,
    /// The age column and then the key, among rows older than the cutoff.
    Age,
    /// PostgreSQL's `ctid`, in a table that has a key.
    Position,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub order: Order,
    pub start: Bound<Key>,
    /// Inclusive.
    pub end: Option<Key>,
}

impl Range {
    pub fn whole(order: Order) -> Self {
        Self { order, start: Bound::Unbounded, end: None }
    }

    /// The part up to a position, and the part after it.
    pub fn split(self, at: Key) -> (Range, Range) {
        let rest = Range { order: self.order, start: Bound::Excluded(at.clone()), end: self.end };
        (Range { order: self.order, start: self.start, end: Some(at) }, rest)
    }
}

/// The root rows that one transaction may delete.
#[derive(Clone, Copy, Debug)]
pub enum Span<'a> {
    /// A range of keys, and how many rows it is known to hold.
    Range(&'a Range, usize),
    Keys(&'a Rows),
}

impl Span<'_> {
    pub fn rows(self) -> usize {
        match self {
            Span::Range(_, rows) => rows,
            Span::Keys(keys) => keys.len(),
        }
    }
}
