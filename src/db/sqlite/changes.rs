//! SQLite's count of the rows that a connection changed.

use async_trait::async_trait;

use super::client::Sqlite;
use crate::db::driver::{
    ChangeCounters, ChangeCounts, Client, Counter, CounterSupport, FingerprintCheck,
    no_such_counter, parse_changes, total,
};
use crate::model::error::Result;
use crate::model::schema::{Family, TableName};

#[async_trait]
impl ChangeCounters for Sqlite {
    async fn counter_support(&mut self, _family: &Family) -> Result<CounterSupport> {
        Ok(CounterSupport::default())
    }

    async fn count_before(
        &mut self,
        counter: &Counter,
        _tables: &[TableName],
    ) -> Result<ChangeCounts> {
        self.count_after(counter).await
    }

    async fn count_after(&mut self, counter: &Counter) -> Result<ChangeCounts> {
        match counter {
            Counter::TotalChanges => {
                Ok(total(parse_changes(&self.first_cell("SELECT total_changes()").await?)?))
            }
            other => no_such_counter(other),
        }
    }

    fn counts_empty_transactions(&self) -> bool {
        true
    }

    fn fingerprint_check(&self, _counts_cascades: bool) -> FingerprintCheck {
        FingerprintCheck::AtEnd
    }
}
