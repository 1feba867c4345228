//! The queries behind the throttle's readings.

mod load;
mod locks;
mod mysql;
mod postgres;

pub use load::{active_sessions, checkpoint, history_length, probe, slot_backlog};
pub use locks::{Waiter, anyone_waits, cancel, sees_every_waiter, waiters};

use super::Driver;
use super::catalog::{cell, first_row};
use crate::error::{Error, Result};
use crate::health::{Position, Signal};
use crate::schema::Engine;

/// The end of a primary's log.
#[derive(Debug, Default)]
pub struct LogHead {
    /// What a replica that has caught up has reached.
    pub position: Position,
    /// No replica of this server can be past here.
    pub end: (u64, u64),
    /// PostgreSQL's WAL senders of every kind.
    pub senders: Option<usize>,
    /// The senders that this account may not look at.
    pub hidden: usize,
    pub standbys: Vec<Standby>,
}

/// A physical standby, as its primary sees it.
#[derive(Debug)]
pub struct Standby {
    pub name: String,
    pub address: String,
    pub slot: String,
    pub position: Position,
}

#[derive(Debug)]
pub enum Following {
    At(Position),
    /// The text finishes a sentence that starts with the replica's name.
    Stopped(String),
    Foreign(&'static str),
}

const FOLLOWS_NONE: Following = Following::Foreign("is not a replica of any server");
pub const FOLLOWS_ANOTHER: Following = Following::Foreign("follows another primary");

/// What a server's replicas know it by.
pub async fn primary_id(driver: &mut dyn Driver) -> Result<String> {
    match driver.dialect().engine() {
        Engine::Postgres => postgres::system_id(driver).await,
        Engine::Mysql => first_cell(driver, "SELECT @@server_uuid").await,
        _ => first_cell(driver, "SELECT @@server_id").await,
    }
}

pub async fn log_head(driver: &mut dyn Driver) -> Result<LogHead> {
    match driver.dialect().engine() {
        Engine::Postgres => postgres::log_head(driver).await,
        _ => mysql::log_head(driver).await,
    }
}

pub async fn following(
    replica: &mut dyn Driver,
    engine: Engine,
    primary_id: &str,
) -> Result<Following> {
    match (engine, replica.dialect().engine()) {
        (Engine::Postgres, Engine::Postgres) => postgres::following(replica, primary_id).await,
        (ours, theirs) if ours.speaks_mysql() && theirs.speaks_mysql() => {
            mysql::following(replica, engine, primary_id).await
        }
        _ => Ok(FOLLOWS_ANOTHER),
    }
}

/// The statements that let this connection's account read a signal.
pub async fn grant(driver: &mut dyn Driver, signal: Signal) -> Option<String> {
    let dialect = driver.dialect();
    let account = first_cell(driver, "SELECT CURRENT_USER").await.ok()?;
    let account = match account.rsplit_once('@').filter(|_| dialect.engine().speaks_mysql()) {
        Some((user, host)) => format!("{}@{}", dialect.name(user), dialect.name(host)),
        None => dialect.name(&account),
    };
    if dialect.engine() == Engine::Postgres && matches!(signal, Signal::Lag | Signal::SlotBacklog) {
        let withheld = postgres::withheld_functions(driver, signal).await.ok()?;
        if !withheld.is_empty() {
            return Some(format!("GRANT EXECUTE ON FUNCTION {withheld} TO {account};"));
        }
    }
    let privileges: &[&str] = match (dialect.engine(), signal) {
        (_, Signal::Probe) | (Engine::Sqlite, _) => return None,
        (Engine::Postgres, _) => &["pg_read_all_stats"],
        (Engine::Mysql, Signal::Lag) => &["REPLICATION CLIENT ON *.*"],
        (Engine::Mariadb, Signal::Lag) => &["BINLOG MONITOR, SLAVE MONITOR ON *.*"],
        (Engine::Mysql, Signal::ApplicationWait) => &[
            "SELECT ON performance_schema.data_lock_waits",
            "SELECT ON performance_schema.threads",
            "PROCESS ON *.*",
        ],
        _ => &["PROCESS ON *.*"],
    };
    let statements: Vec<_> =
        privileges.iter().map(|it| format!("GRANT {it} TO {account};")).collect();
    Some(statements.join(" "))
}

async fn first_cell(driver: &mut dyn Driver, sql: &str) -> Result<String> {
    Ok(cell(first_row(&driver.query(sql).await?), 0).to_owned())
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.trim().parse().map_err(|_| Error::failed("the server's answer is not a number"))
}

/// Our sessions and the asking one, for `IN (…)`.
fn session_list(engine: Engine, sessions: &[u64]) -> String {
    let own = if engine == Engine::Postgres { "pg_backend_pid()" } else { "CONNECTION_ID()" };
    sessions.iter().fold(own.to_owned(), |list, session| format!("{list}, {session}"))
}
