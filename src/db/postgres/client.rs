//! One connection to PostgreSQL.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use sqlx::postgres::{PgConnectOptions, PgQueryResult, PgRow};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row as _, SqlSafeStr, ValueRef};

use super::dialect::PostgresDialect;
use super::values;
use crate::db::dialect::{Dialect, Query};
use crate::db::driver::{
    Client, Platform, Role, Server, ServerId, Sink, TextRows, cell, first_row, lock_number,
};
use crate::db::link::{Link, Transaction, drain};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::row::Row;
use crate::model::schema::{Engine, TableName};
use crate::policy::Password;

/// Enough to read any one partition.
const SLOW_TIME: Duration = Duration::from_hours(12);

pub struct Postgres {
    pub(super) link: Link<PgConnection>,
    pub(super) options: PgConnectOptions,
    pub(super) password: Option<Password>,
    pub(super) platform: Platform,
    pub(super) backend: u64,
    pub(super) locks: HashSet<u64>,
    /// A failed COPY cost us the connection, and with it the transaction.
    pub(super) lost_to_copy: bool,
}

impl Postgres {
    async fn run(
        &mut self,
        sql: &str,
        each: impl FnMut(&PgRow) -> sqlx::Result<()> + Send,
    ) -> Result<u64> {
        let mut connection = self.link.take()?;
        let results = connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(sql)));
        let outcome = self.link.within(drain(results, PgQueryResult::rows_affected, each)).await;
        self.link.settle(connection, outcome)
    }
}

#[inline]
fn bytes(row: &PgRow, column: usize) -> sqlx::Result<Option<&[u8]>> {
    let value = row.try_get_raw(column)?;
    Ok(if value.is_null() { None } else { value.as_bytes().ok() })
}

fn text_row(row: &PgRow) -> sqlx::Result<Vec<Option<String>>> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    (0..row.len()).map(|column| Ok(bytes(row, column)?.map(text))).collect()
}

fn lock_key(table: &TableName, slot: u8) -> u64 {
    lock_number(table) << 8 | u64::from(slot)
}

#[async_trait]
impl Client for Postgres {
    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(PostgresDialect)
    }

    fn session_id(&self) -> Option<u64> {
        Some(self.backend)
    }

    async fn server(&mut self) -> Result<Server> {
        let rows = self
            .query(
                "SELECT split_part(current_setting('server_version'), ' ', 1), pg_is_in_recovery(),
                   (extract(epoch FROM clock_timestamp()) * 1000000)::int8, current_database(),
                   (SELECT oid FROM pg_database WHERE datname = current_database()),
                   has_function_privilege('pg_control_system()', 'EXECUTE')
                     AND has_function_privilege('pg_walfile_name(pg_lsn)', 'EXECUTE')
                     AND has_function_privilege('pg_current_wal_lsn()', 'EXECUTE')",
            )
            .await?;
        let row = first_row(&rows);
        let ids = "SELECT system_identifier, CASE WHEN pg_is_in_recovery() THEN 'standby'
                     ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END
                   FROM pg_control_system()";
        // Where those are hidden, the start time tells servers apart, and a restart looks like one.
        let start = "SELECT 'started', extract(epoch FROM pg_postmaster_start_time())";
        let has_ids = cell(row, 5) == "t" && !self.platform.is_aurora();
        let ids = self.query(if has_ids { ids } else { start }).await?;
        let options = &self.options;
        let host = options.get_socket().map(|socket| socket.display().to_string());
        let micros = cell(row, 2).parse().or_kind(Kind::Failed, "reading the clock")?;
        Ok(Server {
            engine: Engine::Postgres,
            version: cell(row, 0).to_owned(),
            identity: ServerId::postgres(
                &format!(
                    "{}:{}",
                    host.as_deref().unwrap_or(options.get_host()),
                    options.get_port()
                ),
                (cell(row, 3), cell(row, 4)),
                cell(first_row(&ids), 0),
                cell(first_row(&ids), 1),
            ),
            is_replica: cell(row, 1) == "t",
            now: Timestamp::from_microsecond(micros).or_kind(Kind::Failed, "reading the clock")?,
        })
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        self.run(sql, |_| Ok(())).await
    }

    async fn execute_slow(&mut self, sql: &str) -> Result<()> {
        let limit = |time: Duration| format!("SET statement_timeout = {}", time.as_millis());
        self.execute(&limit(SLOW_TIME)).await?;
        let mut connection = self.link.take()?;
        let work = connection.execute(sqlx::raw_sql(AssertSqlSafe(sql)));
        let outcome = tokio::time::timeout(SLOW_TIME, work).await.ok();
        let done = self.link.settle(connection, outcome);
        let restored = self.execute(&limit(self.link.role.statement_time())).await;
        done.and(restored).map(drop)
    }

    async fn query(&mut self, sql: &str) -> Result<TextRows> {
        let mut rows = TextRows::new();
        self.run(sql, |row| text_row(row).map(|row| rows.push(row))).await?;
        Ok(rows)
    }

    async fn fetch(&mut self, query: &Query<'_>, sink: Sink<'_>) -> Result<()> {
        let Query { sql, columns } = query;
        let decoders: Vec<_> =
            columns.iter().map(|column| values::PostgresDecoder::of(column)).collect();
        let (mut encoded, mut scratch) = (Vec::new(), Vec::new());
        let each = |row: &PgRow| {
            encoded.clear();
            for (position, decoder) in decoders.iter().enumerate() {
                decoder.read(bytes(row, position)?, &mut scratch).encode(&mut encoded);
            }
            sink(Row(&encoded));
            Ok(())
        };
        self.run(sql, each).await.map(drop)
    }

    async fn rehearse(&mut self, sql: &str) -> Result<()> {
        // Only a prepared statement is sure to be a single one.
        let explain = format!("EXPLAIN {sql}");
        let statement = AssertSqlSafe(explain.as_str()).into_sql_str();
        let mut connection = self.link.take()?;
        let outcome = self.link.within(connection.prepare(statement)).await;
        self.link.settle(connection, outcome)?;
        self.execute(&explain).await.map(drop)
    }

    async fn begin(&mut self) -> Result<()> {
        self.link.require(Transaction::None)?;
        self.link.transaction = Transaction::Open;
        self.execute("BEGIN ISOLATION LEVEL READ COMMITTED").await.map(drop)
    }

    async fn commit(&mut self) -> Result<()> {
        self.link.require(Transaction::Open)?;
        // An error from COMMIT itself means that the server rolled back.
        self.link.transaction = Transaction::None;
        self.execute("COMMIT").await.map(drop)
    }

    async fn rollback(&mut self) -> Result<()> {
        if self.lost_to_copy {
            *self = Self::open(self.options.clone(), self.password.clone(), Role::Write).await?;
        } else if self.link.abandon()? {
            self.execute("ROLLBACK").await.map_err(|error| self.link.distrust(error))?;
        }
        Ok(())
    }

    async fn try_lock(&mut self, table: &TableName, slot: u8) -> Result<bool> {
        let key = lock_key(table, slot);
        let take = if self.locks.contains(&key) {
            "true".to_owned()
        } else {
            format!("pg_try_advisory_lock({key})")
        };
        let sql = format!("SELECT CASE WHEN pg_backend_pid() = {} THEN {take} END", self.backend);
        match cell(first_row(&self.query(&sql).await?), 0) {
            "" => Err(transaction_pooling()),
            "f" => Ok(false),
            _ => {
                self.locks.insert(key);
                Ok(true)
            }
        }
    }

    async fn unlock(&mut self, table: &TableName, slot: u8) -> Result<()> {
        let key = lock_key(table, slot);
        if self.locks.contains(&key) {
            self.execute(&format!("SELECT pg_advisory_unlock({key})")).await?;
            self.locks.remove(&key);
        }
        Ok(())
    }

    async fn lock_holder(&mut self, table: &TableName, slot: u8) -> Result<Option<String>> {
        let key = lock_key(table, slot);
        let sql = format!(
            "SELECT concat(nullif(a.application_name, '') || ', ', 'session ', l.pid,
                      ' of ' || a.usename, ' from ' || host(a.client_addr))
             FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
             WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1
               AND l.classid::int8 = {} AND l.objid::int8 = {}
               AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            key >> 32,
            key & 0xffff_ffff
        );
        Ok(self.query(&sql).await?.first().map(|row| cell(row, 0).to_owned()))
    }

    async fn estimate(&mut self, select: &str) -> Result<Option<u64>> {
        let rows = self.query(&format!("EXPLAIN (FORMAT JSON) {select}")).await?;
        let plan: serde_json::Value = serde_json::from_str(cell(first_row(&rows), 0))
            .or_kind(Kind::Failed, "reading a query plan")?;
        Ok(plan[0]["Plan"]["Plan Rows"].as_f64().map(|rows| rows as u64))
    }

    async fn close(&mut self) {
        self.lost_to_copy = false;
        // A failure here leaves no connection, and the server then frees the locks itself.
        if self.rollback().await.is_ok() && !self.locks.is_empty() {
            let _ = self.execute("SELECT pg_advisory_unlock_all()").await;
        }
        if let Some(connection) = self.link.discard() {
            self.link.within(connection.close()).await;
        }
    }
}

pub fn transaction_pooling() -> Error {
    Error::refused(
        "the connection goes through a pooler in transaction mode, which breaks the table lock",
    )
    .advise("Connect to PostgreSQL directly, or through PgBouncer with pool_mode = session.")
}
