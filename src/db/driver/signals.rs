//! The queries behind the throttle's readings.

use std::time::Duration;

use async_trait::async_trait;

use super::client::Client;
use super::text_rows::{TextRows, cell, first_row, number};
use crate::model::error::{Error, Result};
use crate::model::health::Position;
use crate::model::schema::Engine;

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

/// A server, as those that follow it know it.
#[derive(Clone, Debug)]
pub struct Upstream {
    pub engine: Engine,
    pub id: String,
    /// The same on every node of a cluster, and on every instance of an Aurora cluster.
    pub cluster: Option<String>,
}

/// How far behind another instance is, by the primary's own account.
#[derive(Debug)]
pub enum Backlog {
    Time(Duration),
    /// The transactions that a member has received, and how many of those it has applied.
    Queue {
        received: u64,
        applied: u64,
    },
}

impl Backlog {
    /// Reads rows of an instance's name and its lag in milliseconds.
    pub fn in_milliseconds(rows: &TextRows) -> Result<Vec<(String, Self)>> {
        let backlog = |row: &Vec<_>| {
            let seconds = number::<f64>(cell(row, 1))?.max(0.0) / 1000.0;
            let time = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::from_hours(24));
            Ok((cell(row, 0).to_owned(), Self::Time(time)))
        };
        rows.iter().map(backlog).collect()
    }
}

/// How a cluster holds writers back for the sake of its slowest node.
#[derive(Clone, Copy, Debug)]
pub enum FlowControl {
    /// Galera stops all commits. `total` is for how long it has, since the node started.
    Pauses { total: Duration, is_paused: bool },
    /// The longest queue in a group, as a share of the length at which writes are rationed.
    Queue(f64),
}

#[derive(Debug)]
pub enum Following {
    At(Position),
    /// An Aurora reader, whose lag the writer reports.
    SameStorage,
    /// The text finishes a sentence that starts with the replica's name.
    Stopped(String),
    Foreign(&'static str),
}

pub const FOLLOWS_NONE: Following = Following::Foreign("is not a replica of any server");

pub const FOLLOWS_ANOTHER: Following = Following::Foreign("follows another primary");

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Waiter {
    /// The same for as long as one transaction waits on one of ours.
    pub wait: String,
    /// The session of ours that is in its way.
    pub blocker: u64,
}

/// The latest statement of a session that is not Ebbtide's. Times are in seconds, by a clock of
/// the server's.
#[derive(Clone, Debug)]
pub struct SeenStatement {
    pub session: u64,
    /// Differs from that of the session's statement before.
    pub id: String,
    /// MariaDB forgets it when the statement ends.
    pub started: Option<f64>,
    pub ended: Option<f64>,
}

/// The statements that are running, or that ended within the last second.
#[derive(Debug, Default)]
pub struct SeenStatements {
    pub now: f64,
    pub statements: Vec<SeenStatement>,
}

impl SeenStatements {
    /// Reads rows of the time now, a session, an id, a start and an end. A row may have only the time.
    pub fn read(rows: &TextRows) -> Result<Self> {
        let statement = |row: &Vec<_>| {
            Some(SeenStatement {
                session: cell(row, 1).parse().ok()?,
                id: cell(row, 2).to_owned(),
                started: cell(row, 3).parse().ok(),
                ended: cell(row, 4).parse().ok(),
            })
        };
        let now = number(cell(first_row(rows), 0))?;
        Ok(Self { now, statements: rows.iter().filter_map(statement).collect() })
    }
}

/// Takes the throttle's readings. `ours` and `deleting` are ids of our own sessions.
#[async_trait]
pub trait Signals: Client {
    async fn upstream(&mut self) -> Result<Upstream>;

    async fn log_head(&mut self) -> Result<LogHead>;

    /// Asked of a replica: how far it has followed that primary.
    async fn following(&mut self, primary: &Upstream) -> Result<Following>;

    /// The other instances of an Aurora cluster, or the other members of a group, each by name.
    async fn backlogs(&mut self) -> Result<Vec<(String, Backlog)>> {
        Ok(Vec::new())
    }

    /// `None` outside a cluster.
    async fn flow_control(&mut self) -> Result<Option<FlowControl>> {
        Ok(None)
    }

    /// Whether [`Self::waiters`] is worth asking. It can be costly while we hold many locks.
    async fn anyone_waits(&mut self) -> Result<bool>;

    async fn waiters(&mut self, deleting: &[u64]) -> Result<Vec<Waiter>>;

    /// Fails where [`Self::waiters`] misses those that wait through a secondary index.
    async fn sees_every_waiter(&mut self) -> Result<()>;

    /// Interrupts a session's statement, which makes its batch roll back.
    ///
    /// Numbers are reused after a restart, so it must also be a session of our own account.
    async fn cancel(&mut self, session: u64) -> Result<()>;

    /// The transactions whose undo records InnoDB has yet to purge.
    async fn history_length(&mut self) -> Result<f64>;

    /// The sessions that are running a statement, other than ours.
    async fn active_sessions(&mut self, ours: &[u64]) -> Result<f64>;

    /// Each replication slot, and the bytes of log that its consumer has yet to confirm.
    async fn slot_backlog(&mut self) -> Result<Vec<(String, f64)>>;

    /// The bytes of log that PostgreSQL's archiver has yet to copy.
    async fn wal_archive_backlog(&mut self) -> Result<f64> {
        no_such_signal()
    }

    /// Fails unless the account may see other accounts' statements. On MariaDB,
    /// [`Self::statements`] leaves them out and gives no error.
    async fn sees_statements(&mut self) -> Result<()> {
        Ok(())
    }

    async fn statements(&mut self) -> Result<SeenStatements> {
        no_such_signal()
    }

    /// The hosts that read the binary log of MySQL or MariaDB now.
    async fn log_readers(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// On SQLite, a number that changes when another connection commits.
    async fn data_version(&mut self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Copies SQLite's write-ahead log into the database and empties it, as far as that can be done
    /// without making anybody wait. Returns the bytes of it in use, and whether all are copied, or
    /// `None` if somebody else is doing the same.
    async fn checkpoint_wal(&mut self) -> Result<Option<(u64, bool)>>;

    /// The largest value in the first column of the user's query.
    async fn probe(&mut self, sql: &str) -> Result<f64> {
        let value = |row: &Vec<_>| match cell(row, 0) {
            "t" => Ok(1.0),
            "f" => Ok(0.0),
            "" => Err(Error::failed("it returned NULL")),
            text => {
                let value = number(text).ok().filter(|value: &f64| value.is_finite());
                value.ok_or_else(|| Error::failed("its first column is not a number"))
            }
        };
        let values: Vec<f64> = self.query(sql).await?.iter().map(value).collect::<Result<_>>()?;
        values.into_iter().reduce(f64::max).ok_or_else(|| Error::failed("it returned no row"))
    }
}

/// Reads rows of a blocking session and a wait.
pub fn read_waiters(rows: &TextRows) -> Result<Vec<Waiter>> {
    let waiter =
        |row: &Vec<_>| Ok(Waiter { blocker: number(cell(row, 0))?, wait: cell(row, 1).to_owned() });
    rows.iter().map(waiter).collect()
}

/// Our sessions and the asking one, whose id is the expression `own`, for `IN (…)`.
pub fn session_list(own: &str, sessions: &[u64]) -> String {
    sessions.iter().fold(own.to_owned(), |list, session| format!("{list}, {session}"))
}

pub fn no_such_signal<T>() -> Result<T> {
    Err(Error::failed("this engine has no such signal"))
}
