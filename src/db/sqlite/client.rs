//! One connection to a SQLite file.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use sqlx::sqlite::{SqliteQueryResult, SqliteRow};
use sqlx::{AssertSqlSafe, Connection, Executor, Row as _, SqliteConnection};

use super::dialect::{self, SqliteDialect};
use super::worker::WorkerState;
use super::{locks, values};
use crate::db::dialect::{Dialect, Query};
use crate::db::driver::{
    Client, Role, Server, ServerId, Sink, TextRows, cell, first_row, host_name,
};
use crate::db::link::{Link, Transaction, drain};
use crate::model::error::{Context, Kind, Result};
use crate::model::row::Row;
use crate::model::schema::{Engine, TableName};

pub struct Sqlite {
    pub(super) link: Link<SqliteConnection>,
    /// The file's real path.
    pub(super) path: PathBuf,
    pub(super) dialect: SqliteDialect,
    pub(super) shared: Arc<WorkerState>,
    /// The last fingerprint, after the schema's version and the tables that it was taken of.
    pub(super) fingerprint: Option<((TextRows, Vec<TableName>), String)>,
}

impl Sqlite {
    pub(super) fn start(&mut self) -> Result<SqliteConnection> {
        self.shared.allow(self.link.role.statement_time());
        self.link.take()
    }

    async fn run(
        &mut self,
        sql: &str,
        each: impl FnMut(&SqliteRow) -> sqlx::Result<()> + Send,
    ) -> Result<u64> {
        let mut connection = self.start()?;
        let results = connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(sql)));
        let outcome =
            self.link.within(drain(results, SqliteQueryResult::rows_affected, each)).await;
        self.link.settle(connection, outcome)
    }
}

#[async_trait]
impl Client for Sqlite {
    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(self.dialect)
    }

    fn session_id(&self) -> Option<u64> {
        None
    }

    async fn server(&mut self) -> Result<Server> {
        let rows = self.query("SELECT sqlite_version()").await?;
        let file = std::fs::metadata(&self.path).or_kind(Kind::Failed, self.path.display())?;
        Ok(Server {
            engine: Engine::Sqlite,
            version: cell(first_row(&rows), 0).to_owned(),
            identity: ServerId::sqlite(&self.path, &host_name(), file.ino()),
            is_replica: false,
            now: Timestamp::now(),
        })
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        self.run(sql, |_| Ok(())).await
    }

    async fn query(&mut self, sql: &str) -> Result<TextRows> {
        let mut rows = TextRows::new();
        let each = |row: &SqliteRow| {
            let cells = (0..row.len()).map(|column| values::text(row, column));
            cells.collect::<sqlx::Result<_>>().map(|row| rows.push(row))
        };
        self.run(sql, each).await?;
        Ok(rows)
    }

    async fn fetch(&mut self, query: &Query<'_>, sink: Sink<'_>) -> Result<()> {
        let Query { sql, columns } = query;
        let mut encoded = Vec::new();
        let each = |row: &SqliteRow| {
            encoded.clear();
            for (position, column) in columns.iter().enumerate() {
                values::encode(row, position, column.kind, &mut encoded)?;
            }
            sink(Row(&encoded));
            Ok(())
        };
        self.run(sql, each).await.map(drop)
    }

    async fn rehearse(&mut self, sql: &str) -> Result<()> {
        self.execute(&format!("EXPLAIN QUERY PLAN {}", dialect::strict(sql)?)).await.map(drop)
    }

    async fn begin(&mut self) -> Result<()> {
        self.link.require(Transaction::None)?;
        let writes = matches!(self.link.role, Role::Delete | Role::Write);
        self.execute(if writes { "BEGIN IMMEDIATE" } else { "BEGIN" }).await?;
        self.link.transaction = Transaction::Open;
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.link.require(Transaction::Open)?;
        match self.execute("COMMIT").await {
            Ok(_) => {
                self.link.transaction = Transaction::None;
                Ok(())
            }
            // These leave the transaction open. Any other error leaves a doubt.
            Err(error) if matches!(error.kind, Kind::LockTimeout | Kind::Constraint) => Err(error),
            Err(error) => Err(self.link.distrust(error)),
        }
    }

    async fn rollback(&mut self) -> Result<()> {
        if !self.link.abandon()? {
            return Ok(());
        }
        match self.execute("ROLLBACK").await {
            // Some errors roll back by themselves, and ROLLBACK then fails with SQLITE_ERROR.
            Err(error) if error.sql_code.as_deref() != Some("1") => Err(self.link.distrust(error)),
            _ => Ok(()),
        }
    }

    async fn try_lock(&mut self, table: &TableName, slot: u8) -> Result<bool> {
        self.link.require(self.link.transaction)?;
        self.shared.locks.take(locks::path(&self.path, table, slot))
    }

    async fn unlock(&mut self, table: &TableName, slot: u8) -> Result<()> {
        self.link.require(self.link.transaction)?;
        self.shared.locks.free(&locks::path(&self.path, table, slot));
        Ok(())
    }

    async fn lock_holder(&mut self, table: &TableName, slot: u8) -> Result<Option<String>> {
        Ok(locks::holder(&locks::path(&self.path, table, slot)))
    }

    async fn estimate(&mut self, _select: &str) -> Result<Option<u64>> {
        Ok(None)
    }

    async fn close(&mut self) {
        if let Some(connection) = self.link.discard() {
            self.link.within(connection.close()).await;
        }
        WorkerState::release(std::mem::take(&mut self.shared)).await;
    }
}
