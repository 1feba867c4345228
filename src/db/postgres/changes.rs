//! PostgreSQL's statistics of the transaction at hand.

use async_trait::async_trait;

use super::client::Postgres;
use super::dialect::oid;
use crate::db::driver::{
    ChangeCounters, ChangeCounts, Client, Counter, CounterSupport, Driver, FingerprintCheck, cell,
    first_row, no_such_counter, parse_changes,
};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Family, TableName};

/// A deferred trigger would otherwise do its work at COMMIT, after the count.
const FIRE_DEFERRED_TRIGGERS: &str = "SET CONSTRAINTS ALL IMMEDIATE";

#[async_trait]
impl ChangeCounters for Postgres {
    async fn counter_support(&mut self, _family: &Family) -> Result<CounterSupport> {
        let is_on = cell(first_row(&self.query("SHOW track_counts").await?), 0) == "on";
        let is_readable = match self.query(&locked_tables_sql()).await {
            Err(error) if matches!(error.kind, Kind::Denied | Kind::Failed) => false,
            rows => rows.map(|_| true)?,
        };
        Ok(CounterSupport { has_statistics: is_on && is_readable, ..CounterSupport::default() })
    }

    async fn count_before(
        &mut self,
        counter: &Counter,
        tables: &[TableName],
    ) -> Result<ChangeCounts> {
        match counter {
            // Earlier transactions' counts stay until the server flushes them.
            Counter::TableChanges => read(self, &tables_sql(tables, changes)).await,
            Counter::DeletesFrom(tables) => read(self, &tables_sql(tables, deletes)).await,
            other => no_such_counter(other),
        }
    }

    async fn count_after(&mut self, counter: &Counter) -> Result<ChangeCounts> {
        match counter {
            Counter::TableChanges => {
                read(self, &format!("{FIRE_DEFERRED_TRIGGERS}; {}", locked_tables_sql())).await
            }
            Counter::DeletesFrom(tables) => {
                self.execute(FIRE_DEFERRED_TRIGGERS).await?;
                read(self, &tables_sql(tables, deletes)).await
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

/// Selects a count for each of these tables and their partitions.
fn tables_sql(tables: &[TableName], count: fn(&str) -> String) -> String {
    let roots: Vec<String> = tables.iter().map(oid).collect();
    let count = count("member");
    format!("WITH RECURSIVE tree (member) AS (SELECT unnest(ARRAY[{}]) UNION
           SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = member)) FROM tree)
         SELECT member::regclass, {count} FROM tree WHERE {count} > 0", roots.join(", "))
}

/// A transaction locks each table that it writes to, so its locks say where to look. The view
/// `pg_stat_xact_user_tables` would visit every table of the database.
///
/// TRUNCATE counts no rows, so its lock counts as one change.
fn locked_tables_sql() -> String {
    format!(
        "SELECT relation::regclass, {} + count(*) FILTER (WHERE mode = 'AccessExclusiveLock')
         FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation'
           AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
           AND (SELECT relkind = 'r' AND relpersistence <> 't' AND oid >= 16384
                FROM pg_class WHERE oid = relation)
         GROUP BY relation",
        changes("relation")
    )
}

fn deletes(table: &str) -> String {
    format!("pg_stat_get_xact_tuples_deleted({table})")
}

fn changes(table: &str) -> String {
    format!(
        "{} + pg_stat_get_xact_tuples_updated({table}) + pg_stat_get_xact_tuples_inserted({table})",
        deletes(table)
    )
}

async fn read(driver: &mut dyn Driver, sql: &str) -> Result<ChangeCounts> {
    let rows = driver.query(sql).await?;
    rows.iter().map(|row| Ok((cell(row, 0).to_owned(), parse_changes(cell(row, 1))?))).collect()
}
