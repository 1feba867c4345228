//! Whether InnoDB's commits are on disk, and waiting until they are.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::db::driver::{Driver, DurabilityRisk, cell, first_row};
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::Engine;

const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);
const MYSQL_SETTINGS: &str = "SHOW GLOBAL VARIABLES WHERE variable_name IN
    ('innodb_flush_log_at_trx_commit', 'innodb_flush_method', 'log_bin', 'sync_binlog')";

const MYSQL_REDO: &str = "SHOW GLOBAL STATUS LIKE 'Innodb_redo_log_enabled'";
const MARIADB_LOG: &str = "SHOW GLOBAL STATUS LIKE 'Innodb_lsn%'";

pub enum Flushing {
    AtCommit,
    /// InnoDB's log must be flushed up to this position.
    Later(u64),
    Unknown(DurabilityRisk),
}

pub async fn wait(driver: &mut dyn Driver) -> Result<Option<DurabilityRisk>> {
    let position = match flushing(driver).await? {
        Flushing::AtCommit => return Ok(None),
        Flushing::Unknown(risk) => return Ok(Some(risk)),
        Flushing::Later(position) => position,
    };
    // Without RELOAD this fails, and MariaDB may ignore it. Both flush by themselves once a second.
    match driver.execute("FLUSH LOCAL ENGINE LOGS").await {
        Err(error) if error.kind == Kind::Disconnected => return Err(error),
        _ => {}
    }
    let give_up = Instant::now() + PATIENCE;
    while positions(driver).await?.is_none_or(|(_, flushed)| flushed < position) {
        if Instant::now() >= give_up {
            let seconds = PATIENCE.as_secs();
            let message = format!("the destination has not flushed its log in {seconds} seconds");
            return Err(Error::failed(message).advise(
                "Deleting has stopped. Lower innodb_flush_log_at_timeout there. On MySQL, you can grant this account RELOAD instead.",
            ));
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(None)
}

pub async fn flushing(driver: &mut dyn Driver) -> Result<Flushing> {
    let unknown = |setting, remedy: &str| {
        Ok(Flushing::Unknown(DurabilityRisk { setting, remedy: remedy.to_owned() }))
    };

    let mut values = variables(driver, MYSQL_SETTINGS).await?;
    values.extend(variables(driver, MYSQL_REDO).await?);
    let value = |name: &str| values.get(name).map_or("", String::as_str);
    let setting = |name: &str| format!("{name} = {}", value(name));
    if matches!(value("innodb_flush_method"), "nosync" | "littlesync") {
        let remedy = "the server without that option.";
        return unknown(setting("innodb_flush_method"), remedy);
    }
    if value("innodb_redo_log_enabled") == "OFF" {
        return unknown("no redo log".to_owned(), "ALTER INSTANCE ENABLE INNODB REDO_LOG;");
    }
    // Recovery rolls back a prepared transaction that the binary log has lost.
    let lazy = match value("innodb_flush_log_at_trx_commit") {
        "0" | "2" => "innodb_flush_log_at_trx_commit",
        _ if value("log_bin") == "ON" && value("sync_binlog") != "1" => "sync_binlog",
        _ => return Ok(Flushing::AtCommit),
    };
    match positions(driver).await? {
        Some((written, _)) => Ok(Flushing::Later(written)),
        None => {
            let grant = driver.account().await?.map(|account| account.grant_process());
            let cause = setting(lazy) + " and hides its flushes from this account";
            unknown(cause, &grant.unwrap_or_default())
        }
    }
}

/// How far InnoDB's log is written, and how far it is flushed, if the account may know.
async fn positions(driver: &mut dyn Driver) -> Result<Option<(u64, u64)>> {
    if driver.dialect().engine() == Engine::Mariadb {
        let values = variables(driver, MARIADB_LOG).await?;
        let number = |name| values.get(name)?.parse().ok();
        return Ok(number("innodb_lsn_current").zip(number("innodb_lsn_flushed")));
    }
    // MySQL's status variables lag behind the log, and may not yet count the last commit.
    let rows = match driver.query("SHOW ENGINE INNODB STATUS").await {
        Err(error) if error.kind == Kind::Denied => return Ok(None),
        rows => rows?,
    };
    // Earlier sections quote other sessions' statements.
    let status = cell(first_row(&rows), 2);
    let number = |label| status.rsplit_once(label)?.1.split_whitespace().next()?.parse().ok();
    Ok(number("\nLog sequence number").zip(number("\nLog flushed up to")))
}

async fn variables(driver: &mut dyn Driver, sql: &str) -> Result<HashMap<String, String>> {
    let rows = driver.query(sql).await?;
    Ok(rows.iter().map(|row| (cell(row, 0).to_lowercase(), cell(row, 1).to_owned())).collect())
}
