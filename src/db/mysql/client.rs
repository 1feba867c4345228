//! One connection to MySQL or MariaDB.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use sqlx::mysql::{MySqlConnectOptions, MySqlQueryResult, MySqlRow};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, Row as _, SqlSafeStr};

use super::dialect::MysqlDialect;
use super::values;
use crate::db::dialect::{Dialect, Query, wire};
use crate::db::driver::{
    Client, Platform, Role, Server, ServerId, Sink, TextRows, cell, first_row, lock_number,
};
use crate::db::link::{Link, Transaction, drain};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::row::Row;
use crate::model::schema::{Engine, TableName};
use crate::policy::Password;

/// `wait_timeout` outside a transaction: the most that every platform takes, about 24 days.
pub const IDLE_SECONDS: u32 = 2_147_483;

pub struct Mysql {
    pub(super) link: Link<MySqlConnection>,
    pub(super) options: MySqlConnectOptions,
    pub(super) password: Option<Password>,
    pub(super) platform: Platform,
    /// On Galera, the number of the cluster's membership when this node last caught up with it.
    pub(super) membership: String,
    pub(super) dialect: MysqlDialect,
    pub(super) session: u64,
    pub(super) version: String,
    /// The server's own ids.
    pub(super) ids: String,
    /// The URL's database.
    pub(super) database: String,
    pub(super) max_packet: usize,
    /// Whether the account may read InnoDB's list of foreign keys, once that is known.
    pub(super) sees_all_keys: Option<bool>,
    pub(super) locks: HashSet<String>,
}

impl Mysql {
    async fn run(
        &mut self,
        sql: &str,
        each: impl FnMut(&MySqlRow) -> sqlx::Result<()> + Send,
    ) -> Result<u64> {
        // The server would hang up. Like a statement that timed out, this one is tried in parts.
        if self.max_packet > 0 && sql.len() >= self.max_packet {
            let message = format!("a statement of {} bytes is over max_allowed_packet", sql.len());
            return Err(Error::new(Kind::Interrupted, message));
        }
        let mut connection = self.link.take()?;
        let results = connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(sql)));
        let work = self.link.within(drain(results, MySqlQueryResult::rows_affected, each));
        let limit = self.link.role.statement_time();
        let outcome = tokio::select! {
            biased;
            outcome = work => outcome,
            never = kill_after(limit, (&self.options, &self.password), self.session, &self.ids) => never,
        };
        self.link.settle(connection, outcome).map_err(|error| self.explain(error))
    }

    fn explain(&mut self, error: Error) -> Error {
        if error.kind == Kind::TooLarge {
            return error.advise(
                "Raise the cluster's limit on a transaction: wsrep_max_ws_rows, wsrep_max_ws_size \
                 or group_replication_transaction_size_limit.",
            );
        }
        // A primary that steps down keeps its sessions. A new connection may reach the next one.
        let has_stepped_down = self.link.transaction == Transaction::Spoilt
            && error.kind == Kind::Failed
            && ["read-only option", "read-only mode"].iter().any(|it| error.message.contains(it));
        if has_stepped_down { self.link.distrust(error) } else { error }
    }
}

#[inline]
fn bytes(row: &MySqlRow, column: usize) -> sqlx::Result<Option<&[u8]>> {
    row.try_get_unchecked(column)
}

fn text_row(row: &MySqlRow) -> sqlx::Result<Vec<Option<String>>> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    (0..row.len()).map(|column| Ok(bytes(row, column)?.map(text))).collect()
}

fn lock_name(table: &TableName, slot: u8) -> String {
    format!("'ebbtide:{:014x}:{slot}'", lock_number(table))
}

#[async_trait]
impl Client for Mysql {
    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(self.dialect)
    }

    fn session_id(&self) -> Option<u64> {
        Some(self.session)
    }

    async fn server(&mut self) -> Result<Server> {
        let sql = "SELECT UTC_TIMESTAMP(6), @@read_only, @@innodb_read_only";
        let rows = self.query(sql).await?;
        let row = first_row(&rows);
        let (micros, _) = wire::moment(cell(row, 0).as_bytes())
            .ok_or_else(|| Error::failed("the server's clock cannot be read"))?;
        let place = match self.options.get_socket() {
            Some(socket) => socket.display().to_string(),
            None => format!("{}:{}", self.options.get_host(), self.options.get_port()),
        };
        Ok(Server {
            engine: self.dialect.engine,
            version: self.version.clone(),
            identity: ServerId::mysql(&place, &self.database, &self.ids),
            is_replica: [1, 2].iter().any(|flag| !matches!(cell(row, *flag), "0" | "OFF")),
            now: Timestamp::from_microsecond(micros).or_kind(Kind::Failed, "reading the clock")?,
        })
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        self.run(sql, |_| Ok(())).await
    }

    async fn query(&mut self, sql: &str) -> Result<TextRows> {
        let mut rows = TextRows::new();
        self.run(sql, |row| text_row(row).map(|row| rows.push(row))).await?;
        Ok(rows)
    }

    async fn fetch(&mut self, query: &Query<'_>, sink: Sink<'_>) -> Result<()> {
        let Query { sql, columns } = query;
        let decoders: Vec<_> =
            columns.iter().map(|column| values::MysqlDecoder::of(column)).collect();
        let mut encoded = Vec::new();
        let each = |row: &MySqlRow| {
            encoded.clear();
            // The first result column is a filler.
            let mut position = 0;
            let mut next = || {
                position += 1;
                bytes(row, position)
            };
            for decoder in &decoders {
                decoder.read(&mut next)?.encode(&mut encoded);
            }
            sink(Row(&encoded));
            Ok(())
        };
        self.run(sql, each).await.map(drop)
    }

    async fn rehearse(&mut self, sql: &str) -> Result<()> {
        // Only a prepared statement is sure to be a single one.
        let statement = AssertSqlSafe(sql).into_sql_str();
        let mut connection = self.link.take()?;
        let outcome = self.link.within(connection.prepare(statement)).await;
        self.link.settle(connection, outcome)?;
        self.execute(&format!("EXPLAIN {sql}")).await.map(drop)
    }

    async fn begin(&mut self) -> Result<()> {
        self.link.require(Transaction::None)?;
        self.link.transaction = Transaction::Open;
        let silence = self.link.role.silence_time().as_secs();
        self.execute(&format!("SET wait_timeout = {silence}; START TRANSACTION")).await.map(drop)
    }

    async fn commit(&mut self) -> Result<()> {
        self.link.require(Transaction::Open)?;
        match self.execute(&format!("COMMIT; SET wait_timeout = {IDLE_SECONDS}")).await {
            Ok(_) => {
                self.link.transaction = Transaction::None;
                Ok(())
            }
            // A cluster turns a commit down in these ways. But so does a node that is cut off while
            // it waits for the others, which may then have committed.
            Err(error) if matches!(error.kind, Kind::Deadlock | Kind::TooLarge) => {
                self.link.transaction = Transaction::None;
                let has_stayed = self.has_stayed_in_cluster().await.unwrap_or(false);
                self.link.transaction = Transaction::Spoilt;
                Err(if has_stayed { error } else { self.link.distrust(error) })
            }
            Err(error) => Err(self.link.distrust(error)),
        }
    }

    async fn rollback(&mut self) -> Result<()> {
        if !self.link.abandon()? {
            return Ok(());
        }
        let sql = format!("ROLLBACK; SHOW WARNINGS; SET wait_timeout = {IDLE_SECONDS}");
        let warnings = self.query(&sql).await.map_err(|error| self.link.distrust(error))?;
        if self.link.role == Role::Delete && warnings.iter().any(|row| cell(row, 1) == "1196") {
            let message = "a rollback could not undo its changes to a table with no transactions";
            return Err(Error::new(Kind::PartialRollback, message));
        }
        Ok(())
    }

    async fn try_lock(&mut self, table: &TableName, slot: u8) -> Result<bool> {
        self.platform.require_locks()?;
        let name = lock_name(table, slot);
        let sql = if self.locks.contains(&name) {
            format!("SELECT IS_USED_LOCK({name}) = CONNECTION_ID()")
        } else {
            format!("SELECT GET_LOCK({name}, 0)")
        };
        let held = cell(first_row(&self.query(&sql).await?), 0) == "1";
        if held {
            self.locks.insert(name);
        }
        Ok(held)
    }

    async fn unlock(&mut self, table: &TableName, slot: u8) -> Result<()> {
        let name = lock_name(table, slot);
        if self.locks.contains(&name) {
            self.execute(&format!("DO RELEASE_LOCK({name})")).await?;
            self.locks.remove(&name);
        }
        Ok(())
    }

    async fn lock_holder(&mut self, table: &TableName, slot: u8) -> Result<Option<String>> {
        let rows = self.query(&format!("SELECT IS_USED_LOCK({})", lock_name(table, slot))).await?;
        let Ok(session) = cell(first_row(&rows), 0).parse::<u64>() else { return Ok(None) };
        let sql =
            format!("SELECT user, host FROM information_schema.processlist WHERE id = {session}");
        Ok(Some(match self.query(&sql).await?.first() {
            Some(row) => format!("session {session} of {} from {}", cell(row, 0), cell(row, 1)),
            None => format!("session {session}"),
        }))
    }

    async fn estimate(&mut self, select: &str) -> Result<Option<u64>> {
        let (explain, position) = match self.dialect.engine {
            Engine::Mariadb => ("EXPLAIN", 8),
            _ => ("EXPLAIN FORMAT = TRADITIONAL", 9),
        };
        let rows = self.query(&format!("{explain} {select}")).await?;
        // A plan that reads nothing has no figure.
        Ok(Some(cell(first_row(&rows), position).parse().unwrap_or(0)))
    }

    async fn close(&mut self) {
        // A failure here leaves no connection, and the server then frees the locks itself.
        if self.rollback().await.is_ok() && !self.locks.is_empty() {
            let _ = self.execute("DO RELEASE_ALL_LOCKS()").await;
        }
        if let Some(connection) = self.link.discard() {
            self.link.within(connection.close()).await;
        }
    }
}

/// Stops a statement that outlives `limit`, since MySQL times out only SELECTs. Never returns.
async fn kill_after<T>(
    limit: Duration,
    (options, password): (&MySqlConnectOptions, &Option<Password>),
    session: u64,
    ids: &str,
) -> T {
    tokio::time::sleep(limit + Duration::from_secs(1)).await;
    // If this fails, the statement's own deadline ends the connection.
    let _ = kill(options.clone(), password.clone(), session, ids.to_owned()).await;
    std::future::pending().await
}

fn kill(
    options: MySqlConnectOptions,
    password: Option<Password>,
    session: u64,
    ids: String,
) -> futures_util::future::BoxFuture<'static, Result<()>> {
    Box::pin(async move {
        let (mut second, ..) = Mysql::dial(options, password, Role::Watch).await?;
        // Behind a balancer, the same number on another server is somebody else's session.
        if second.ids == ids {
            second.execute(&format!("KILL QUERY {session}")).await?;
        }
        second.close().await;
        Ok(())
    })
}
