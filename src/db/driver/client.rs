//! One connection: its statements, transactions and slot locks.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::server_id::ServerId;
use super::text_rows::{TextRows, cell, first_row, parse_count};
use crate::db::dialect::{Dialect, Query};
use crate::model::error::Result;
use crate::model::row::{Key, Row, Rows};
use crate::model::schema::{Engine, TableName};

/// What a connection is for, which sets its timeouts and session settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Holds the table's lock and deletes. It gives up on a row lock almost at once.
    Delete,
    /// Cannot write.
    Read,
    /// Inserts, for `restore` and `into`.
    Write,
    /// Takes readings, under short timeouts, and may cancel our own statements.
    Watch,
    /// Rebuilds a table, which may take hours.
    Rebuild,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub engine: Engine,
    pub version: String,
    pub identity: ServerId,
    pub is_replica: bool,
    /// The database's clock.
    pub now: Timestamp,
}

/// Takes each row of a result. The row is only borrowed.
pub type Sink<'a> = &'a mut (dyn FnMut(Row<'_>) + Send);

/// One connection, with no pool and no reconnecting.
///
/// Every await has a deadline. After `Kind::Disconnected`, or a call that was dropped midway,
/// every later call fails with `Kind::Disconnected`.
#[async_trait]
pub trait Client: Send {
    fn dialect(&self) -> Arc<dyn Dialect>;

    /// The server's number for this session. SQLite has none.
    fn session_id(&self) -> Option<u64>;

    async fn server(&mut self) -> Result<Server>;

    /// Runs one statement, and returns how many rows it changed.
    async fn execute(&mut self, sql: &str) -> Result<u64>;

    /// The same, for a statement that reads a whole table and blocks no write. On PostgreSQL it is
    /// free of the role's time limit.
    async fn execute_slow(&mut self, sql: &str) -> Result<()> {
        self.execute(sql).await.map(drop)
    }

    async fn query(&mut self, sql: &str) -> Result<TextRows>;

    /// The first cell of a result, with NULL and no row as the empty string.
    async fn first_cell(&mut self, sql: &str) -> Result<String> {
        Ok(cell(first_row(&self.query(sql).await?), 0).to_owned())
    }

    async fn has_rows(&mut self, from: &str) -> Result<bool> {
        Ok(!self.query(&format!("SELECT 1 FROM {from} LIMIT 1")).await?.is_empty())
    }

    /// Streams the result, in the row encoding.
    async fn fetch(&mut self, query: &Query<'_>, sink: Sink<'_>) -> Result<()>;

    async fn fetch_all(&mut self, query: &Query<'_>) -> Result<Rows> {
        let mut rows = Rows::default();
        self.fetch(query, &mut |row| rows.push(row)).await?;
        Ok(rows)
    }

    async fn fetch_key(&mut self, query: &Query<'_>) -> Result<Option<Key>> {
        Ok(self.fetch_all(query).await?.last().map(Row::to_key))
    }

    /// Runs a statement whose result is one count.
    async fn count(&mut self, sql: &str) -> Result<u64> {
        parse_count(&self.first_cell(sql).await?)
    }

    /// Has the server parse and plan exactly one statement, without running it.
    async fn rehearse(&mut self, sql: &str) -> Result<()>;

    /// Starts a transaction in which each statement sees the latest committed rows.
    async fn begin(&mut self) -> Result<()>;

    /// Succeeds only if the transaction really committed.
    async fn commit(&mut self) -> Result<()>;

    /// Does nothing where no transaction is open.
    async fn rollback(&mut self) -> Result<()>;

    /// Runs the statements in one transaction.
    async fn atomically(&mut self, statements: &[String]) -> Result<()> {
        self.begin().await?;
        for statement in statements {
            if let Err(error) = self.execute(statement).await {
                self.rollback().await?;
                return Err(error);
            }
        }
        self.commit().await
    }

    /// Takes one of a table's slot locks for the life of the connection, without waiting.
    async fn try_lock(&mut self, table: &TableName, slot: u8) -> Result<bool>;

    async fn unlock(&mut self, table: &TableName, slot: u8) -> Result<()>;

    /// Who holds the slot, in words, as far as this account can see.
    async fn lock_holder(&mut self, table: &TableName, slot: u8) -> Result<Option<String>>;

    /// How many rows the planner expects of a SELECT. SQLite does not say.
    async fn estimate(&mut self, select: &str) -> Result<Option<u64>>;

    /// Ends the session, and returns once its locks are free.
    async fn close(&mut self);
}
