//! Replication positions on MySQL and MariaDB.

use std::collections::BTreeMap;

use crate::db::driver::{
    Client, Driver, FOLLOWS_ANOTHER, FOLLOWS_NONE, Following, LogHead, cell, number,
};
use crate::db::mysql::client::Mysql;
use crate::model::error::{Error, Kind, Result};
use crate::model::health::Position;
use crate::model::schema::Engine;

// Columns of SHOW REPLICA STATUS. MariaDB's list of all connections has two more in front.
const APPLIED_FILE: usize = 9;
const RECEIVING: usize = 10;
const APPLYING: usize = 11;
const APPLIED_OFFSET: usize = 21;
const UNTIL_CONDITION: usize = 23;
const SOURCE_ID: usize = 39;
const SOURCE_UUID: usize = 40;
const MARIADB_USES_GTID: usize = 42;
const MYSQL_GTIDS: usize = 52;

pub async fn log_head(driver: &mut dyn Driver) -> Result<LogHead> {
    let engine = driver.dialect().engine();
    let rows = match engine {
        Engine::Mariadb => driver.query("SHOW MASTER STATUS").await?,
        _ => match driver.query("SHOW BINARY LOG STATUS").await {
            // Its name before MySQL 8.2.
            Err(error) if error.kind == Kind::Failed => driver.query("SHOW MASTER STATUS").await?,
            rows => rows?,
        },
    };
    let row = rows
        .first()
        .ok_or_else(|| Error::refused("it writes no binary log, so it has no replicas"))?;
    let gtids = match engine {
        Engine::Mariadb => mariadb_gtids(&driver.first_cell("SELECT @@gtid_binlog_pos").await?),
        _ => mysql_gtids(cell(row, 4)),
    };
    let log = (file_number(cell(row, 0)), number(cell(row, 1))?);
    Ok(LogHead {
        position: Position { log, gtids, in_cluster: None },
        end: log,
        ..LogHead::default()
    })
}

pub async fn following(
    replica: &mut Mysql,
    primary: Engine,
    primary_id: &str,
) -> Result<Following> {
    let is_mariadb = replica.dialect().engine() == Engine::Mariadb;
    let rows = replica.channels().await?;
    let channels: Vec<Vec<&str>> = rows.iter().map(|row| columns(row, is_mariadb)).collect();
    if channels.iter().any(|channel| channel.len() <= MARIADB_USES_GTID) {
        return Err(Error::failed("its replication status has an unknown layout"));
    }
    let source = if primary == Engine::Mysql && !is_mariadb { SOURCE_UUID } else { SOURCE_ID };
    let Some(channel) = channels.iter().find(|channel| channel[source] == primary_id) else {
        // A replica learns whom it follows only by connecting.
        let is_unsure = channels.iter().any(|channel| matches!(channel[source], "" | "0"));
        return Ok(match channels.len() {
            0 => FOLLOWS_NONE,
            _ if is_unsure => Following::Stopped("has not connected to its primary".to_owned()),
            _ => FOLLOWS_ANOTHER,
        });
    };
    if channel[APPLYING] != "Yes" {
        return Ok(Following::Stopped(
            "has stopped applying: its SQL thread is not running".to_owned(),
        ));
    }
    if channel[RECEIVING] != "Yes" {
        return Ok(Following::Stopped(
            "has stopped receiving: its I/O thread is not connected".to_owned(),
        ));
    }
    let gtids = match (is_mariadb, channel[MARIADB_USES_GTID]) {
        (false, _) => mysql_gtids(channel.get(MYSQL_GTIDS).unwrap_or(&"")),
        (true, "No") => BTreeMap::new(),
        (true, _) => mariadb_gtids(&replica.first_cell("SELECT @@gtid_slave_pos").await?),
    };
    let log = (file_number(channel[APPLIED_FILE]), number(channel[APPLIED_OFFSET])?);
    Ok(Following::At(Position { log, gtids, in_cluster: None }))
}

/// One channel's status, in MySQL's order.
fn columns(row: &[Option<String>], is_mariadb: bool) -> Vec<&str> {
    let all = row.iter().map(|cell| cell.as_deref().unwrap_or_default());
    let mut columns: Vec<&str> = all.skip(if is_mariadb { 2 } else { 0 }).collect();
    // Some releases of MariaDB put Replicate_Rewrite_DB after the threads' states.
    if columns.get(UNTIL_CONDITION).is_some_and(|word| word.parse::<u64>().is_ok()) {
        columns.remove(APPLYING + 1);
    }
    columns
}

fn file_number(name: &str) -> u64 {
    name.rsplit('.').next().and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

/// `uuid:1-5:9:tag:1-2,uuid:1`
fn mysql_gtids(set: &str) -> BTreeMap<String, u64> {
    let mut last = BTreeMap::new();
    for (uuid, parts) in set.split(',').filter_map(|origin| origin.trim().split_once(':')) {
        let mut tag = "";
        for part in parts.split(':') {
            match part.rsplit('-').next().and_then(|end| end.parse().ok()) {
                Some(end) => _ = last.insert(format!("{uuid}:{tag}"), end),
                None => tag = part,
            }
        }
    }
    last
}

/// `domain-server-sequence,domain-server-sequence`
fn mariadb_gtids(list: &str) -> BTreeMap<String, u64> {
    let last = |gtid: &str| {
        let (origin, sequence) = gtid.trim().rsplit_once('-')?;
        Some((origin.to_owned(), sequence.parse().ok()?))
    };
    list.split(',').filter_map(last).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gtid_sets_give_the_last_transaction_of_each_origin() {
        let pairs = |set: BTreeMap<String, u64>| format!("{set:?}");
        assert_eq!(
            pairs(mysql_gtids("a-b:1-5:9:etl:1-2,\nc-d:1")),
            r#"{"a-b:": 9, "a-b:etl": 2, "c-d:": 1}"#
        );
        assert_eq!(pairs(mariadb_gtids("0-7-100,1-8-3")), r#"{"0-7": 100, "1-8": 3}"#);
        assert!(mysql_gtids("").is_empty() && mariadb_gtids("").is_empty());
    }
}
