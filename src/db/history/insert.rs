//! Writing rows to a history table, and reading them back.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::lookup::ExistingRows;
use super::table::HistoryTable;
use crate::db::driver::{Driver, cell};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Digest, Row, Rows, Value};
use crate::model::schema::Column;

impl HistoryTable {
    /// Inserts rows in the caller's transaction, and reads them back.
    ///
    /// `before` is what the table held under their keys. Fails with `Kind::Constraint` unless it now
    /// holds each of these rows as well, value for value.
    pub(super) async fn insert(
        &self,
        driver: &mut dyn Driver,
        rows: &Rows,
        before: &ExistingRows,
    ) -> Result<()> {
        let stored = self.stored_form(rows)?;
        // Worked out while the server is busy with the first statement.
        let list_keys = async { before.vacant.is_none().then(|| self.key_lists(rows.iter())) };
        let (written, keys) =
            tokio::join!(biased; self.write(driver, self.width, &stored), list_keys);
        written?;
        self.read_back(driver, rows, keys.unwrap_or_default(), before).await
    }

    /// The same for SQLite, with the rowid that each row had. A row whose rowid is taken, or
    /// unknown, gets a new one.
    pub async fn insert_under(
        &self,
        driver: &mut dyn Driver,
        rows: &Rows,
        (rowid, wanted): (&Column, &[Option<i64>]),
        before: &ExistingRows,
    ) -> Result<()> {
        let (dialect, given) = (driver.dialect(), &self.table.columns[..self.width]);
        let (name, table) = (dialect.name(&rowid.name), dialect.table(&self.table.name));
        let list: Vec<_> = wanted.iter().flatten().map(i64::to_string).collect();
        let sql = format!("SELECT {name} FROM {table} WHERE {name} IN ({})", list.join(","));
        let mut taken: HashSet<i64> =
            driver.query(&sql).await?.iter().filter_map(|row| cell(row, 0).parse().ok()).collect();
        let mut placed: Vec<_> = rows
            .iter()
            .zip(wanted)
            .map(|(row, id)| (row, id.filter(|id| taken.insert(*id))))
            .collect();
        // New rowids are given out last, so that they take none that is wanted.
        placed.sort_by_key(|(_, id)| id.is_none());
        let mut values = Rows::default();
        for (row, id) in placed {
            values.push_with(|out| {
                row.project((0..self.width).filter(|at| !given[*at].generated), out);
                id.map_or(Value::Null, Value::Int).encode(out);
            });
        }
        let columns: Vec<_> = given.iter().filter(|it| !it.generated).chain([rowid]).collect();
        driver.insert(&self.table.name, &columns, &values).await?;
        self.read_back(driver, rows, self.key_lists(rows.iter()), before).await
    }

    async fn read_back(
        &self,
        driver: &mut dyn Driver,
        rows: &Rows,
        keys: Vec<Rows>,
        before: &ExistingRows,
    ) -> Result<()> {
        // Rows mostly come back in the order in which they went in, and then need no digest.
        let (mut in_order, mut others) = (0, HashMap::<Digest, u32>::new());
        let mut tick_off = |row: Row<'_>| match before.copies.is_empty()
            && in_order < rows.len()
            && rows.row(in_order) == row
        {
            true => in_order += 1,
            false => *others.entry(self.digest(row)).or_default() += 1,
        };
        match &before.vacant {
            Some(range) => self.fetch(driver, range, &mut tick_off).await?,
            None => self.fetch_under(driver, &keys, &mut tick_off).await?,
        }
        for digest in (in_order..rows.len()).map(|position| self.digest(rows.row(position))) {
            let earlier = before.copies.get(&digest).copied().unwrap_or_default();
            let Some(copies) = others.get_mut(&digest).filter(|copies| **copies > earlier) else {
                let message = format!("{} did not keep a row as it was written", self.table.label);
                return Err(Error::new(Kind::Constraint, message));
            };
            *copies -= 1;
        }
        Ok(())
    }

    pub(super) fn stored_form<'a>(&self, rows: &'a Rows) -> Result<Cow<'a, Rows>> {
        let Some(conversion) = &self.conversion else { return Ok(Cow::Borrowed(rows)) };
        let (mut stored, mut outcome) = (Rows::default(), Ok(()));
        for row in rows.iter() {
            stored.push_with(|out| outcome = conversion.forward(row, 0..self.width, out));
            if let Err(misfit) = &outcome {
                return Err(Error::new(Kind::Constraint, misfit.describe(&self.table.label)));
            }
        }
        Ok(Cow::Owned(stored))
    }

    /// Takes rows as the table stores them.
    pub(super) async fn write(
        &self,
        driver: &mut dyn Driver,
        width: usize,
        rows: &Rows,
    ) -> Result<()> {
        let given = &self.table.columns[..width];
        let columns: Vec<&Column> = given.iter().filter(|column| !column.generated).collect();
        if rows.is_empty() {
            return Ok(());
        }
        if columns.len() == width {
            return driver.insert(&self.table.name, &columns, rows).await;
        }
        let mut values = Rows::default();
        for row in rows.iter() {
            let cells = row.cells().zip(given).filter(|(_, column)| !column.generated);
            values.push_with(|out| cells.for_each(|(cell, _)| out.extend_from_slice(cell)));
        }
        driver.insert(&self.table.name, &columns, &values).await
    }
}
