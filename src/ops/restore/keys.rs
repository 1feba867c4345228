//! The keys of the rows that a restore has left in the policy's table.

use std::collections::BTreeSet;

use crate::model::row::Row;
use crate::model::schema::Table;
use crate::model::selector::Selector;

/// Every later batch on the table carries a hold's values in its statements.
pub(super) const MOST_VALUES: usize = 10_000;

#[derive(Default)]
pub(super) struct Keys {
    pub(super) rows: u64,
    columns: Vec<(String, BTreeSet<String>)>,
    is_unusable: bool,
}

impl Keys {
    pub(super) fn add(&mut self, table: &Table, row: Row<'_>) {
        let names = || table.key_columns().map(|column| &table.columns[column].name);
        if self.rows == 0 {
            self.columns = names().map(|name| (name.clone(), BTreeSet::new())).collect();
        }
        self.rows += 1;
        // Rows that were archived at different times may have different keys.
        self.is_unusable |= !names().eq(self.columns.iter().map(|(name, _)| name))
            || self.columns.iter().map(|(_, values)| values.len()).sum::<usize>() > MOST_VALUES;
        if !self.is_unusable {
            for (column, (_, values)) in table.key_columns().zip(&mut self.columns) {
                values.extend(row.get(column).map(|value| value.to_string()));
            }
        }
    }

    /// With a key of several columns, it takes every combination of their values.
    pub(super) fn selector(&self) -> Option<Selector> {
        let listed = |(name, values): &(String, BTreeSet<String>)| {
            (name.clone(), values.iter().cloned().collect())
        };
        let matches = self.columns.iter().map(listed).collect();
        (!self.is_unusable).then(|| Selector { matches, ..Selector::default() })
    }
}
