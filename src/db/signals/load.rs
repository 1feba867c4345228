//! Signals that are one number.

use super::{first_cell, number, session_list};
use crate::db::Driver;
use crate::db::catalog::{cell, first_row};
use crate::error::{Error, Kind, Result};
use crate::schema::Engine;

const METRIC: &str =
    "SELECT count FROM information_schema.innodb_metrics WHERE name = 'trx_rseg_history_len'";

/// The transactions whose undo records InnoDB has yet to purge.
pub async fn history_length(driver: &mut dyn Driver) -> Result<f64> {
    if driver.dialect().engine() == Engine::Mysql {
        return number(&first_cell(driver, METRIC).await?);
    }
    number(cell(
        first_row(&driver.query("SHOW GLOBAL STATUS LIKE 'Innodb_history_list_length'").await?),
        1,
    ))
}

/// The sessions that are running a statement, other than ours.
pub async fn active_sessions(driver: &mut dyn Driver, ours: &[u64]) -> Result<f64> {
    let engine = driver.dialect().engine();
    let ours = session_list(engine, ours);
    // Without the grant, both lists hide other accounts' work and give no error.
    if engine != Engine::Postgres {
        driver.query(METRIC).await?;
        let sql = format!(
            "SELECT count(*) FROM information_schema.processlist
             WHERE command IN ('Query', 'Execute') AND user <> 'system user' AND id NOT IN ({ours})"
        );
        return number(&first_cell(driver, &sql).await?);
    }
    let sql = format!(
        "SELECT count(*) FROM pg_stat_activity
         WHERE state = 'active' AND backend_type = 'client backend' AND pid NOT IN ({ours})
         HAVING pg_has_role('pg_read_all_stats', 'usage')"
    );
    match first_cell(driver, &sql).await?.as_str() {
        "" => Err(Error::new(Kind::Denied, "other accounts' sessions are hidden")),
        count => number(count),
    }
}

/// Each replication slot, and the bytes of log that its consumer has yet to confirm.
pub async fn slot_backlog(driver: &mut dyn Driver) -> Result<Vec<(String, f64)>> {
    let sql =
        "SELECT slot_name, pg_current_wal_flush_lsn() - coalesce(confirmed_flush_lsn, restart_lsn)
               FROM pg_replication_slots WHERE restart_lsn IS NOT NULL";
    driver
        .query(sql)
        .await?
        .iter()
        .map(|row| Ok((cell(row, 0).to_owned(), number(cell(row, 1))?)))
        .collect()
}

/// The largest value in the first column of the user's query.
pub async fn probe(driver: &mut dyn Driver, sql: &str) -> Result<f64> {
    let value = |row: &Vec<_>| match cell(row, 0) {
        "t" => Ok(1.0),
        "f" => Ok(0.0),
        "" => Err(Error::failed("it returned NULL")),
        text => {
            let value = number(text).ok().filter(|value: &f64| value.is_finite());
            value.ok_or_else(|| Error::failed("its first column is not a number"))
        }
    };
    let values: Vec<f64> = driver.query(sql).await?.iter().map(value).collect::<Result<_>>()?;
    values.into_iter().reduce(f64::max).ok_or_else(|| Error::failed("it returned no row"))
}

/// Copies SQLite's write-ahead log into the database and empties it, as far as that can be done
/// without making anybody wait. Returns the bytes of it in use, and whether all are copied, or
/// `None` if somebody else is doing the same.
pub async fn checkpoint(driver: &mut dyn Driver) -> Result<Option<(u64, bool)>> {
    driver.query("PRAGMA busy_timeout = 0").await?;
    let rows = driver.query("PRAGMA wal_checkpoint(PASSIVE)").await?;
    let row = first_row(&rows);
    let Ok(pages) = number::<u64>(cell(row, 1)) else { return Ok(None) };
    let is_copied = cell(row, 1) == cell(row, 2);
    if is_copied {
        driver.query("PRAGMA wal_checkpoint(TRUNCATE)").await?;
    }
    let page_size: u64 = number(&first_cell(driver, "PRAGMA page_size").await?)?;
    Ok(Some((pages * page_size, is_copied)))
}
