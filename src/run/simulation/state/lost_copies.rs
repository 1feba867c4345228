//! How a destination has lost its copies.

use std::collections::BTreeSet;

#[derive(Default)]
pub struct Loss {
    /// The archive looks empty and takes no write, until the faults are over.
    pub is_unmounted: bool,
    /// Files that are missing until then.
    pub hidden: BTreeSet<String>,
    /// The versions in the tables of `into` when empty ones took their place.
    pub swapped_out: Vec<i64>,
    /// The sessions that have committed since the loss. Only a first batch can have been under way.
    pub committed: Option<BTreeSet<i64>>,
}

impl Loss {
    pub fn hides(&self, location: &str) -> bool {
        self.is_unmounted || self.hidden.contains(location.trim_start_matches("main/"))
    }
}
