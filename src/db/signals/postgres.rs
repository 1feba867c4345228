//! Replication positions on PostgreSQL.

use super::{FOLLOWS_ANOTHER, FOLLOWS_NONE, Following, LogHead, Standby, first_cell, number};
use crate::db::Driver;
use crate::db::catalog::{cell, first_row};
use crate::error::{Kind, Result};
use crate::health::{Position, Signal};

const PAGE: u64 = 8192;
const LONG_RECORD: u64 = 8 * PAGE;

fn at(lsn: u64) -> Position {
    Position { log: (0, lsn), ..Position::default() }
}

/// Empty where a managed service withholds it.
pub async fn system_id(driver: &mut dyn Driver) -> Result<String> {
    match first_cell(driver, "SELECT system_identifier FROM pg_control_system()").await {
        Err(error) if error.kind == Kind::Denied => Ok(String::new()),
        id => id,
    }
}

/// The functions behind a signal that this account may not call, as GRANT lists them.
pub async fn withheld_functions(driver: &mut dyn Driver, signal: Signal) -> Result<String> {
    let of_lag = match signal {
        Signal::Lag => {
            "pg_stat_get_wal_senders pg_stat_get_wal_receiver pg_last_wal_replay_lsn pg_is_wal_replay_paused"
        }
        _ => "",
    };
    let sql = format!(
        "SELECT string_agg(name || '()', ', ')
         FROM unnest(string_to_array(trim('pg_current_wal_flush_lsn pg_get_replication_slots {of_lag}'), ' ')) name
         WHERE NOT has_function_privilege(name || '()', 'EXECUTE')"
    );
    first_cell(driver, &sql).await
}

pub async fn log_head(driver: &mut dyn Driver) -> Result<LogHead> {
    // A backup never reports a replay position, and a logical sender always has a logical slot.
    let sql = "SELECT pg_current_wal_flush_lsn() - '0/0', r.pid, r.state, r.application_name,
                 host(r.client_addr), s.slot_name, r.replay_lsn - '0/0', s.slot_type
               FROM (SELECT) one LEFT JOIN pg_stat_replication r ON true
                 LEFT JOIN pg_replication_slots s ON s.active_pid = r.pid";
    let rows = driver.query(sql).await?;
    let flushed: u64 = number(cell(first_row(&rows), 0))?;
    // The WAL writer flushes whole pages, which may end inside a record. No standby can replay
    // that record until the rest follows, and on a quiet primary that takes many seconds.
    let whole =
        if flushed.is_multiple_of(PAGE) { flushed.saturating_sub(LONG_RECORD) } else { flushed };
    let senders: Vec<_> = rows.iter().filter(|row| !cell(row, 1).is_empty()).collect();
    let mut head = LogHead {
        position: at(whole),
        end: (0, flushed),
        senders: Some(senders.len()),
        ..LogHead::default()
    };
    for row in senders.into_iter().filter(|row| cell(row, 7) != "logical") {
        head.hidden += usize::from(cell(row, 2).is_empty());
        if let Ok(replayed) = number(cell(row, 6)) {
            let [name, address, slot] = [3, 4, 5].map(|column| cell(row, column).to_owned());
            head.standbys.push(Standby { name, address, slot, position: at(replayed) });
        }
    }
    Ok(head)
}

pub async fn following(replica: &mut dyn Driver, primary_id: &str) -> Result<Following> {
    let sql = "SELECT pg_is_wal_replay_paused()::text, pg_last_wal_replay_lsn() - '0/0',
                 (SELECT coalesce(status, 'streaming') FROM pg_stat_wal_receiver)
               WHERE pg_is_in_recovery()";
    let rows = replica.query(sql).await?;
    let Some(row) = rows.first() else { return Ok(FOLLOWS_NONE) };
    let id = system_id(replica).await?;
    Ok(if id != primary_id && !id.is_empty() && !primary_id.is_empty() {
        FOLLOWS_ANOTHER
    } else if cell(row, 0) == "true" {
        Following::Stopped("has paused its replay".to_owned())
    } else if cell(row, 2) != "streaming" {
        Following::Stopped("is not receiving the primary's log".to_owned())
    } else {
        Following::At(at(number(cell(row, 1))?))
    })
}
