//! The legal holds that have been placed.

use std::collections::BTreeSet;

/// Each hold names some keys of the parents.
#[derive(Default)]
pub struct Holds {
    /// These may be in the log, so their rows may stay.
    pub attempted: BTreeSet<i64>,
    /// The person was told that these are in force, so their rows must stay.
    pub acknowledged: BTreeSet<i64>,
}
