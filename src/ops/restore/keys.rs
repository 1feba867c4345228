//! The keys of the rows that a restore has left in the policy's table.

use std::collections::BTreeSet;

use crate::model::row::{Row, Value};
use crate::model::schema::Table;
use crate::model::selector::{IntegerRanges, Selector};

/// Every later batch on the table carries a hold's values in its statements.
pub(super) const MOST_VALUES: usize = 10_000;

#[derive(Default)]
pub(super) struct Keys {
    pub(super) rows: u64,
    columns: Vec<(String, BTreeSet<String>)>,
    is_unusable: bool,
    /// Every key, as long as each is one integer.
    integers: Option<Vec<i64>>,
}

impl Keys {
    pub(super) fn add(&mut self, table: &Table, row: Row<'_>) {
        let names = || table.key_columns().map(|column| &table.columns[column].name);
        if self.rows == 0 {
            self.columns = names().map(|name| (name.clone(), BTreeSet::new())).collect();
            self.integers = (table.key.len() == 1).then(Vec::new);
        }
        let is_same_key = names().eq(self.columns.iter().map(|(name, _)| name));
        match (&mut self.integers, table.key_columns().next().and_then(|column| row.get(column))) {
            (Some(integers), Some(Value::Int(key))) if is_same_key => integers.push(key),
            (Some(integers), Some(Value::UInt(key))) if is_same_key && key <= i64::MAX as u64 => {
                integers.push(key as i64)
            }
            _ => self.integers = None,
        }
        self.rows += 1;
        // Rows that were archived at different times may have different keys.
        self.is_unusable |= !is_same_key
            || self.columns.iter().map(|(_, values)| values.len()).sum::<usize>() > MOST_VALUES;
        if !self.is_unusable {
            for (column, (_, values)) in table.key_columns().zip(&mut self.columns) {
                values.extend(row.get(column).map(|value| value.to_string()));
            }
        }
    }

    /// Takes at least the restored rows. With a key of several columns it takes every combination of
    /// their values, and with too many ranges some keys between them; then `wanted`'s dates narrow it.
    pub(super) fn selector(&self, wanted: &Selector) -> Option<Selector> {
        let mut selector = Selector::default();
        let is_exact = if self.is_unusable {
            let ranges = IntegerRanges::covering(
                &self.columns.first()?.0,
                self.integers.clone()?,
                MOST_VALUES / 2,
            );
            let width: u128 = ranges
                .ranges
                .iter()
                .map(|(least, most)| u128::from(most.abs_diff(*least)) + 1)
                .sum();
            selector.within = Some(ranges);
            width <= self.rows.into()
        } else {
            let listed = |(name, values): &(String, BTreeSet<String>)| {
                (name.clone(), values.iter().cloned().collect())
            };
            selector.matches = self.columns.iter().map(listed).collect();
            self.columns.len() == 1
        };
        Some(if is_exact {
            selector
        } else {
            Selector { since: wanted.since, before: wanted.before, ..selector }
        })
    }
}
