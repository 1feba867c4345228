//! Looking rows up in a history table or a live one, with no right but SELECT.

use super::{HistoryScan, HistoryTable};
use crate::db::{Driver, key_lists};
use crate::model::error::Result;
use crate::model::row::Rows;
use crate::model::schema::Condition;
use crate::model::selector::Selector;

impl HistoryTable {
    /// Every row that has one of these keys.
    pub async fn rows_under(&self, driver: &mut dyn Driver, keys: &Rows) -> Result<Rows> {
        let mut rows = Rows::default();
        self.fetch_under(driver, &key_lists(keys.iter()), &mut |row| rows.push(row)).await?;
        Ok(rows)
    }

    /// The same in a live child table, whose `where` says which of those rows have a parent.
    pub async fn rows_meeting(
        &self,
        driver: &mut dyn Driver,
        keys: &Rows,
        condition: &Condition,
    ) -> Result<Rows> {
        let (dialect, mut rows) = (driver.dialect(), Rows::default());
        let condition = condition.on(&dialect.name(&self.table.name.name));
        for keys in key_lists(keys.iter()) {
            let test = format!("({}) AND {condition}", self.keys(&*dialect).among(&keys));
            self.fetch(driver, &test, &mut |row| rows.push(row)).await?;
        }
        Ok(rows)
    }

    /// Goes straight to the selected rows if an index finds them. Otherwise each statement reads a
    /// bounded stretch of the table.
    pub async fn search(
        &self,
        driver: &mut dyn Driver,
        selector: &Selector,
    ) -> Result<HistoryScan> {
        let ranged = selector.within.iter().map(|ranges| &ranges.column);
        let named = selector.matches.iter().map(|(column, _)| column).chain(ranged);
        let named: Vec<usize> = named.filter_map(|column| self.table.find(column)).collect();
        let indexes = driver.indexes(&self.table.name).await?;
        let leading = indexes.iter().filter_map(|index| self.table.find(&index.columns.first()?.0));
        let is_indexed = leading.into_iter().any(|column| named.contains(&column));
        Ok(HistoryScan { is_indexed, ..HistoryScan::default() })
    }
}
