//! Destroying and changing archived rows in a history table, in the caller's transaction.

use std::collections::{HashMap, HashSet};

use super::table::HistoryTable;
use crate::db::driver::Driver;
use crate::model::error::{Error, Result};
use crate::model::row::{Digest, Key, Row, Rows, Value};

impl HistoryTable {
    /// Removes every copy of these rows, and makes sure that they are gone.
    pub async fn erase(&self, driver: &mut dyn Driver, rows: &Rows) -> Result<()> {
        let mut all: HashMap<Digest, u32> =
            rows.iter().map(|row| (self.digest(row), u32::MAX)).collect();
        let lists = self.key_lists(rows.iter());
        for keys in &lists {
            self.remove(driver, keys, &mut all).await?;
        }
        let left = self.existing(driver, &lists).await?.copies;
        if left.keys().any(|digest| all.contains_key(digest)) {
            let message = format!("{} still has rows that were to go", self.table.label);
            return Err(Error::failed(message).advise(
                "A trigger or a rule keeps them. Or another row has the same key, and the table's \
                 triggers or foreign keys would act on that one too.",
            ));
        }
        Ok(())
    }

    /// Gives a row other values under the same key, and returns it as the table then has it.
    /// With `keeps_old`, the old row stays beside it.
    pub async fn change(
        &self,
        driver: &mut dyn Driver,
        (old, new): (Row<'_>, Row<'_>),
        keeps_old: bool,
    ) -> Result<Key> {
        let (dialect, width) = (driver.dialect(), self.table.columns.len());
        let lists = self.key_lists([old].into_iter());
        let test = lists.iter().map(|keys| self.under(&*dialect, keys)).collect::<String>();
        let (mut before, mut copies, mut scratch) = (HashSet::new(), Rows::default(), Vec::new());
        let mut sort = |row: Row<'_>| {
            let digest = self.digest(self.archived_form(row, &mut scratch));
            before.insert(digest);
            copies.extend((digest == self.digest(old)).then_some(row));
        };
        self.fetch_stored(driver, width, &test, &mut sort).await?;
        let wanted = self.stored_form(&[new].into_iter().collect())?.row(0).to_key();
        match copies.last() {
            Some(stored) if before.len() == 1 && !keeps_old => {
                let mut changes = Vec::new();
                let values = stored.cells().zip(wanted.row().cells()).zip(wanted.row().values());
                for (column, ((was, is), value)) in self.table.columns.iter().zip(values) {
                    if was != is && !column.generated {
                        let mut change = format!("{} = ", dialect.name(&column.name));
                        match value {
                            Value::Null => change += "NULL",
                            value => dialect.literal(column, value, &mut change),
                        }
                        changes.push(change);
                    }
                }
                if !changes.is_empty() {
                    let (table, changes) = (dialect.table(&self.table.name), changes.join(", "));
                    driver.execute(&format!("UPDATE {table} SET {changes} WHERE {test}")).await?;
                }
            }
            // SQL cannot tell two versions under one key apart.
            Some(_) => {
                if !keeps_old {
                    self.erase(driver, &[old].into_iter().collect()).await?;
                }
                let mut rows = Rows::default();
                for stored in copies.iter().filter(|_| !before.contains(&self.digest(new))) {
                    rows.push(Row(&[wanted.row().0, stored.split(self.width).1.0].concat()));
                }
                self.write(driver, width, &rows).await?;
            }
            None => {}
        }
        let (mut now, mut is_left) = (None, false);
        let mut find = |row: Row<'_>| {
            let digest = self.digest(row);
            is_left |= digest == self.digest(old) && !keeps_old;
            if digest == self.digest(new) || now.is_none() && !before.contains(&digest) {
                now = Some(row.to_key());
            }
        };
        self.fetch(driver, &test, &mut find).await?;
        now.filter(|_| !is_left).ok_or_else(|| {
            Error::failed(format!("{} did not keep a row as it was changed", self.table.label))
        })
    }
}
