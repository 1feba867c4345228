//! What differs between engines: one connection, and how it spells things.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::server_id::ServerId;
use crate::error::Result;
use crate::row::{Row, Rows, Value};
use crate::schema::{Column, Engine, Table, TableName};
use crate::selector::Age;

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

/// A result as text, for catalogs and readings.
pub type TextRows = Vec<Vec<Option<String>>>;

/// One connection, with no pool and no reconnecting.
///
/// Every await has a deadline. After `Kind::Disconnected`, or a call that was dropped midway,
/// every later call fails with `Kind::Disconnected`.
#[async_trait]
pub trait Driver: Send {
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

    /// Streams a statement whose result is [`Dialect::select_list`] of these columns.
    async fn fetch(&mut self, sql: &str, columns: &[&Column], sink: Sink<'_>) -> Result<()>;

    /// Has the server parse and plan exactly one statement, without running it.
    async fn rehearse(&mut self, sql: &str) -> Result<()> {
        self.query(&format!("EXPLAIN {sql}")).await.map(drop)
    }

    /// Starts a transaction in which each statement sees the latest committed rows.
    async fn begin(&mut self) -> Result<()>;

    /// Succeeds only if the transaction really committed.
    async fn commit(&mut self) -> Result<()>;

    /// Does nothing where no transaction is open.
    async fn rollback(&mut self) -> Result<()>;

    /// Takes one of a table's slot locks for the life of the connection, without waiting.
    async fn try_lock(&mut self, table: &TableName, slot: u8) -> Result<bool>;

    async fn unlock(&mut self, table: &TableName, slot: u8) -> Result<()>;

    /// Who holds the slot, in words, as far as this account can see.
    async fn lock_holder(&mut self, table: &TableName, slot: u8) -> Result<Option<String>>;

    /// Finds a table as a policy spells it: `table` or `schema.table`, in any letter case.
    async fn find_table(&mut self, spelling: &str) -> Result<Option<Table>>;

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>>;

    /// Changes when the tables' columns, keys, inbound foreign keys, triggers or rules do.
    /// It is never stale.
    async fn fingerprint(&mut self, tables: &[&TableName]) -> Result<String>;

    /// Keeps the tables' definitions as they are until the transaction ends, and gives their
    /// fingerprint without the inbound foreign keys. Only MySQL and MariaDB need it: there, a table
    /// can turn into one whose DELETE cannot be rolled back.
    async fn lock_definitions(&mut self, _tables: &[&TableName]) -> Result<Option<String>> {
        Ok(None)
    }

    /// Creates a table of plain columns, with a non-unique index on the key and no constraint.
    async fn create_like(&mut self, name: &TableName, model: &Table) -> Result<()>;

    /// Inserts rows inside the caller's transaction, split to fit the server's limits.
    async fn insert(&mut self, name: &TableName, columns: &[&Column], rows: &Rows) -> Result<()>;

    /// How many rows the planner expects of a SELECT. SQLite does not say.
    async fn estimate(&mut self, select: &str) -> Result<Option<u64>>;

    /// Ends the session, and returns once its locks are free.
    async fn close(&mut self);
}

/// Conditions on an age column, against one instant.
#[derive(Clone, Debug)]
pub struct AgeTests {
    /// True exactly where the row has a readable age before the instant.
    pub before: String,
    /// True exactly where the age is NULL, zero or unreadable.
    pub ageless: String,
    /// A range of an index on the column that holds all of `before`, and no NULL.
    pub before_range: String,
    /// Disjoint ranges of that index in which to look for `ageless`.
    pub ageless_ranges: Vec<String>,
}

pub trait Dialect: Send + Sync {
    fn engine(&self) -> Engine;

    /// The length in bytes at which the server silently cuts a name.
    fn cuts_names_at(&self) -> Option<usize> {
        (self.engine() == Engine::Postgres).then_some(63)
    }

    /// Quotes an identifier.
    fn name(&self, name: &str) -> String;

    /// Quotes a table with its schema.
    fn table(&self, name: &TableName) -> String;

    /// Quotes a string, whatever the server's escaping mode.
    fn text(&self, text: &str) -> String;

    /// Spells a comparison such as `=` or `<`, so that it is the one of the column's own type.
    fn operator(&self, column: &Column, sign: &str) -> String {
        match &column.operator_schema {
            Some(schema) => format!("OPERATOR({}.{sign})", self.name(schema)),
            None => sign.to_owned(),
        }
    }

    /// What to SELECT or RETURN for [`Driver::fetch`]. Each column comes with its quoted,
    /// perhaps qualified, name. No result column is named after a source column by an alias.
    fn select_list(&self, columns: &[(String, &Column)]) -> String;

    /// Appends a literal that equals the value, and compares with the column in the index's order.
    fn literal(&self, column: &Column, value: Value<'_>, out: &mut String);

    /// A condition that the column equals one of the values, as a person typed them.
    fn matches(&self, quoted: &str, column: &Column, values: &[String]) -> Result<String>;

    fn age(&self, quoted: &str, column: &Column, age: &Age, at: Timestamp) -> Result<AgeTests>;
}
