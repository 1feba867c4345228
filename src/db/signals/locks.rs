//! Who waits on our locks, and how we give way.

use super::{first_cell, number, session_list};
use crate::db::Driver;
use crate::db::catalog::{cell, first_row};
use crate::error::{Error, Kind, Result};
use crate::schema::Engine;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Waiter {
    /// The same for as long as one transaction waits on one of ours.
    pub wait: String,
    /// The session of ours that is in its way.
    pub blocker: u64,
}

/// Whether [`waiters`] is worth asking. InnoDB's lock tables are costly while we hold many locks.
pub async fn anyone_waits(driver: &mut dyn Driver) -> Result<bool> {
    if driver.dialect().engine() == Engine::Postgres {
        return Ok(
            first_cell(driver, "SELECT 1 FROM pg_locks WHERE NOT granted LIMIT 1").await? == "1"
        );
    }
    let rows = driver.query("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'").await?;
    Ok(cell(first_row(&rows), 1) != "0")
}

pub async fn waiters(driver: &mut dyn Driver, deleting: &[u64]) -> Result<Vec<Waiter>> {
    let engine = driver.dialect().engine();
    let ours = session_list(engine, deleting);
    let sql = match engine {
        Engine::Postgres => format!(
            "SELECT blocker, concat_ws('/', virtualtransaction, transactionid)
             FROM pg_locks, unnest(pg_blocking_pids(pid)) blocker
             WHERE NOT granted AND pid NOT IN ({ours}) AND blocker IN ({ours})"
        ),
        Engine::Mariadb => format!(
            "SELECT b.trx_mysql_thread_id, CONCAT(w.requested_lock_id, '/', b.trx_id)
             FROM information_schema.innodb_lock_waits w
               JOIN information_schema.innodb_trx b ON b.trx_id = w.blocking_trx_id
               JOIN information_schema.innodb_trx r ON r.trx_id = w.requesting_trx_id
             WHERE b.trx_mysql_thread_id IN ({ours}) AND r.trx_mysql_thread_id NOT IN ({ours})"
        ),
        _ if first_cell(driver, "SELECT @@performance_schema").await? != "1" => {
            return Err(Error::new(Kind::Failed, "performance_schema is off"));
        }
        _ => mysql_waiters(&ours, true),
    };
    let rows = match driver.query(&sql).await {
        Err(error) if error.kind == Kind::Denied && engine == Engine::Mysql => {
            driver.query(&mysql_waiters(&ours, false)).await?
        }
        rows => rows?,
    };
    let waiter =
        |row: &Vec<_>| Ok(Waiter { blocker: number(cell(row, 0))?, wait: cell(row, 1).to_owned() });
    rows.iter().map(waiter).collect()
}

/// A DELETE locks the entries of secondary indexes implicitly. MySQL records such a lock under the
/// thread that first waits for it, so only the transaction's id names its holder. The thread stands
/// in where InnoDB's cached list of transactions is out of date, or may not be read.
fn mysql_waiters(ours: &str, by_transaction: bool) -> String {
    let (holder, transactions) = match by_transaction {
        true => (
            "COALESCE(t.trx_mysql_thread_id, b.processlist_id)",
            "LEFT JOIN information_schema.innodb_trx t ON t.trx_id = w.blocking_engine_transaction_id",
        ),
        false => ("b.processlist_id", ""),
    };
    format!(
        "SELECT {holder}, CONCAT(w.requesting_engine_lock_id, '/', w.blocking_engine_transaction_id)
         FROM performance_schema.data_lock_waits w
         JOIN performance_schema.threads r ON r.thread_id = w.requesting_thread_id
         LEFT JOIN performance_schema.threads b ON b.thread_id = w.blocking_thread_id {transactions}
         WHERE {holder} IN ({ours}) AND r.processlist_id NOT IN ({ours})"
    )
}

/// Fails where [`waiters`] misses those that wait through a secondary index.
pub async fn sees_every_waiter(driver: &mut dyn Driver) -> Result<()> {
    if driver.dialect().engine() == Engine::Mysql {
        driver.query("SELECT 1 FROM information_schema.innodb_trx LIMIT 1").await?;
    }
    Ok(())
}

/// Interrupts a session's statement, which makes its batch roll back.
///
/// Numbers are reused after a restart, so it must also be a session of our own account.
pub async fn cancel(driver: &mut dyn Driver, session: u64) -> Result<()> {
    if driver.dialect().engine() == Engine::Postgres {
        let sql = format!(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_get_activity({session})
             WHERE pg_get_userbyid(usesysid) = session_user AND state = 'active'"
        );
        return driver.query(&sql).await.map(drop);
    }
    let sql = format!(
        "SELECT 1 FROM information_schema.processlist theirs JOIN information_schema.processlist own USING (user)
         WHERE theirs.id = {session} AND theirs.command = 'Query' AND own.id = CONNECTION_ID()"
    );
    if first_cell(driver, &sql).await? == "1" {
        driver.execute(&format!("KILL QUERY {session}")).await?;
    }
    Ok(())
}
