//! PostgreSQL's statistics of the transaction at hand.

use super::catalog::oid;
use crate::db::Driver;
use crate::db::catalog::{cell, first_row};
use crate::db::changes::{Reading, Support, number};
use crate::error::{Kind, Result};
use crate::schema::TableName;

/// A deferred trigger would otherwise do its work at COMMIT, after the count.
const FIRE_DEFERRED_TRIGGERS: &str = "SET CONSTRAINTS ALL IMMEDIATE";

pub async fn support(driver: &mut dyn Driver) -> Result<Support> {
    let is_on = cell(first_row(&driver.query("SHOW track_counts").await?), 0) == "on";
    let is_readable = match driver.query(&locked_tables_sql()).await {
        Err(error) if matches!(error.kind, Kind::Denied | Kind::Failed) => false,
        rows => rows.map(|_| true)?,
    };
    Ok(Support { has_statistics: is_on && is_readable, ..Support::default() })
}

pub async fn fire_deferred_triggers(driver: &mut dyn Driver) -> Result<()> {
    driver.execute(FIRE_DEFERRED_TRIGGERS).await.map(drop)
}

/// The deletes, or else all the changes, in these tables and their partitions.
pub async fn in_tables(
    driver: &mut dyn Driver,
    tables: &[TableName],
    counts_all: bool,
) -> Result<Reading> {
    let roots: Vec<String> = tables.iter().map(oid).collect();
    let count = if counts_all { changes("member") } else { deletes("member") };
    let sql = format!(
        "WITH RECURSIVE tree (member) AS (SELECT unnest(ARRAY[{}]) UNION
           SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = member)) FROM tree)
         SELECT member::regclass, {count} FROM tree WHERE {count} > 0",
        roots.join(", ")
    );
    read(driver, &sql).await
}

/// A transaction locks each table that it writes to, so its locks say where to look. The view
/// `pg_stat_xact_user_tables` would visit every table of the database.
pub async fn in_locked_tables(driver: &mut dyn Driver) -> Result<Reading> {
    read(driver, &format!("{FIRE_DEFERRED_TRIGGERS}; {}", locked_tables_sql())).await
}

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

async fn read(driver: &mut dyn Driver, sql: &str) -> Result<Reading> {
    let rows = driver.query(sql).await?;
    rows.iter().map(|row| Ok((cell(row, 0).to_owned(), number(cell(row, 1))?))).collect()
}
