//! Reading a whole history table in key order, a bounded block at a time.

use super::table::HistoryTable;
use crate::db::driver::Driver;
use crate::db::sql::{Order, Range, hold_test};
use crate::model::error::Result;
use crate::model::row::Rows;
use crate::model::selector::Hold;

pub struct HistoryScan {
    left: Option<Range>,
    window: usize,
}

impl Default for HistoryScan {
    fn default() -> Self {
        Self { left: Some(Range::whole(Order::Key)), window: 16 }
    }
}

impl HistoryScan {
    /// The next rows that `filter` takes. `None` at the end.
    pub async fn next(
        &mut self,
        history: &HistoryTable,
        driver: &mut dyn Driver,
        filter: Option<&Hold>,
    ) -> Result<Option<Rows>> {
        const BLOCK_BYTES: usize = 4 << 20;
        let Some(mut range) = self.left.take() else { return Ok(None) };
        let dialect = driver.dialect();
        let (keys, from) = (history.keys(&*dialect), dialect.table(&history.table.name));
        let probe = format!(
            "{from} WHERE {} ORDER BY {} LIMIT 1 OFFSET {}",
            keys.within(&range),
            keys.order_by(false),
            self.window - 1
        );
        if let Some(boundary) = driver.fetch_key(&keys.select(&probe)).await? {
            let rest;
            (range, rest) = range.split(boundary);
            self.left = Some(rest);
        }
        let mut test = keys.within(&range);
        if let Some(filter) = filter {
            test = format!(
                "{test} AND {}",
                hold_test(
                    &*dialect,
                    &history.table,
                    &dialect.name(&history.table.name.name),
                    filter
                )?
            );
        }
        let mut rows = Rows::default();
        history.fetch(driver, history.width, &test, &mut |row| rows.push(row)).await?;
        self.window = (self.window * BLOCK_BYTES / rows.bytes().max(1))
            .clamp(1, (self.window * 4).min(20_000));
        Ok(Some(rows))
    }
}
