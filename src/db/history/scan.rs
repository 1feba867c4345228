//! Reading a whole history table in key order, a bounded block at a time.

use super::table::HistoryTable;
use crate::db::driver::Driver;
use crate::db::sql::{Order, Range, hold_test};
use crate::model::error::{Error, Result};
use crate::model::row::{Row, Rows};
use crate::model::selector::{Filter, Hold};

pub struct HistoryScan {
    pub(super) left: Option<Range>,
    pub(super) window: usize,
    /// An index finds the filter's rows, so a window counts only those.
    pub is_indexed: bool,
}

impl Default for HistoryScan {
    fn default() -> Self {
        Self { left: Some(Range::whole(Order::Key)), window: 16, is_indexed: false }
    }
}

impl HistoryScan {
    /// The next rows that `filter` takes, in their archived form. `None` at the end.
    ///
    /// Another engine's table cannot compare values as the source did, so its rows are filtered
    /// here. A filter on an ancestor then takes them all, and receipts must tell whose they are.
    pub async fn next(
        &mut self,
        history: &HistoryTable,
        driver: &mut dyn Driver,
        filter: Option<&Hold>,
    ) -> Result<Option<Rows>> {
        // The rows of a block may have to be destroyed in one transaction.
        let (block_rows, block_bytes) = driver.platform().fitting(20_000, 4 << 20);
        let Some(mut range) = self.left.take() else { return Ok(None) };
        let dialect = driver.dialect();
        let (keys, from) = (history.keys(&*dialect), dialect.table(&history.table.name));
        let alias = dialect.name(&history.table.name.name);
        let (mut selected, mut own_filter) = (String::new(), Filter::default());
        match (filter, &history.conversion) {
            (Some(hold), None) => {
                selected = format!(" AND {}", hold_test(&*dialect, &history.table, &alias, hold)?)
            }
            (Some(hold), Some(conversion)) if hold.ancestors.is_empty() => {
                own_filter = Filter::new(&conversion.source, hold.age.as_ref(), &hold.selector)?;
            }
            _ => {}
        }
        let probe = format!(
            "{from} WHERE {}{} ORDER BY {} LIMIT 1 OFFSET {}",
            keys.within(&range),
            if self.is_indexed { &selected } else { "" },
            keys.order_by(false),
            self.window - 1
        );
        if let Some(boundary) = driver.fetch_key(&keys.select(&probe)).await? {
            let rest;
            (range, rest) = range.split(boundary);
            self.left = Some(rest);
        }
        let test = format!("{}{selected}", keys.within(&range));
        if let Some(missing) = own_filter.missing() {
            return Err(Error::refused(format!("{} has no {missing}", history.table.label)));
        }
        let (mut rows, mut bytes) = (Rows::default(), 0);
        let mut take = |row: Row<'_>| {
            bytes += row.0.len();
            rows.extend(own_filter.takes(row).then_some(row));
        };
        history.fetch(driver, &test, &mut take).await?;
        self.window =
            (self.window * block_bytes / bytes.max(1)).clamp(1, (self.window * 4).min(block_rows));
        Ok(Some(rows))
    }
}
