//! A simulated history table.

use crate::model::row::{Key, Value};

#[derive(Clone, Default)]
pub struct History {
    /// Each row with its table's label.
    pub rows: Vec<(String, Key)>,
    pub is_locked: bool,
}

impl History {
    /// Returns the versions that the old tables take with them.
    pub fn swap_for_empty(&mut self) -> Vec<i64> {
        let versions = self.versions().collect();
        self.rows.clear();
        versions
    }
    pub fn versions(&self) -> impl Iterator<Item = i64> + '_ {
        self.rows.iter().map(|(table, row)| match row.row().get(usize::from(table == "parents")) {
            Some(Value::Int(version)) => version,
            other => panic!("{other:?}"),
        })
    }
}
