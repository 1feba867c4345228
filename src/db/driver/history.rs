//! Writing to a history table, and what must be true of one before rows are trusted to it.

use async_trait::async_trait;

use super::client::Client;
use super::server_id::ServerId;
use super::text_rows::{TextRows, cell};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::Rows;
use crate::model::schema::{Column, Join, Table, TableName};

/// Starts the name of the column that numbers a history table's rows, on a server that wants a
/// primary key in every table.
pub const OWN_KEY: &str = "_ebbtide_id";

/// A setting under which nothing says when a commit has reached the disk.
pub struct DurabilityRisk {
    pub setting: String,
    pub remedy: String,
}

impl DurabilityRisk {
    /// The cause, and the statement that mends it.
    pub fn explain(&self, database: &str) -> (String, String) {
        let cause = format!(
            "the destination {database} has {}, so a crash there can lose rows that have left the source",
            self.setting
        );
        (cause, self.remedy.clone())
    }
}

/// What a table demands of a new row, beyond its columns' types and its unique indexes.
#[derive(Default)]
pub struct InsertRules {
    /// The columns that are NOT NULL and have no default.
    pub required: Vec<String>,
    /// Its foreign keys, each with the table that it references.
    pub references: Vec<(TableName, Join)>,
    /// It has CHECK constraints, or others that only an insert can test.
    pub has_checks: bool,
}

impl InsertRules {
    /// Reads rows of a key's id, the referenced schema and table, and a pair of columns.
    pub fn references_in(rows: &TextRows) -> Vec<(TableName, Join)> {
        let reference = |parts: &[Vec<Option<String>>]| {
            let pairs =
                parts.iter().map(|part| (cell(part, 3).to_owned(), cell(part, 4).to_owned()));
            (super::catalog::table_name(&parts[0][1..]), pairs.collect())
        };
        rows.chunk_by(|one, other| one[0] == other[0]).map(reference).collect()
    }
}

/// A server's complaint about a value, as the turning down of a row. Its own words quote the value.
pub fn without_value(error: Error) -> Error {
    let code = error.sql_code.as_deref().unwrap_or_default();
    Error::new(
        Kind::Constraint,
        format!("a column cannot hold one of the values (SQLSTATE {code})"),
    )
}

/// Creates and fills history tables, and tells whether they keep what they are given.
#[async_trait]
pub trait HistoryStorage: Client {
    /// Readies a new connection so that its commits are durable.
    async fn prepare_to_write(&mut self) -> Result<()>;

    /// Creates a table of plain columns, with a non-unique index on the key and no constraint.
    /// The model's types are this engine's.
    async fn create_like(&mut self, name: &TableName, model: &Table) -> Result<()>;

    /// Lets rows be taken out of a table again. PostgreSQL rejects that where the table is published
    /// and has no replica identity. A rehearsal changes nothing, and is refused where this would be.
    async fn allow_removal(&mut self, _name: &TableName, _is_rehearsal: bool) -> Result<()> {
        Ok(())
    }

    /// Inserts rows inside the caller's transaction, split to fit the server's limits.
    async fn insert(&mut self, name: &TableName, columns: &[&Column], rows: &Rows) -> Result<()>;

    /// The table, with the key that says whether a row has a place in it.
    async fn by_declared_key(&mut self, table: Table) -> Result<Table> {
        Ok(table)
    }

    async fn insert_rules(&mut self, name: &TableName) -> Result<InsertRules>;

    /// What a column of this type would give back for each text, or `None` where it takes none.
    /// It may instead fail with `Kind::Constraint` if it does not take them all.
    async fn as_stored(&mut self, column: &Column, texts: &[&str]) -> Result<Vec<Option<String>>>;

    /// For each text, one that is the same exactly where the column's collation finds them equal.
    async fn collation_keys(&mut self, column: &Column, texts: &[&str]) -> Result<Vec<String>>;

    /// The table, and every partition or heir whose rows it shows as its own.
    async fn with_descendants(&mut self, name: &TableName) -> Result<Vec<TableName>>;

    /// Why a server that takes writes might still repeat the source's deletes.
    async fn why_it_may_mirror(&mut self) -> Result<Option<&'static str>>;

    /// Why a table might only mirror rows, or not keep them through a crash. `is_top` is false for a
    /// partition of the history table.
    async fn why_unfit_for_history(
        &mut self,
        name: &TableName,
        is_top: bool,
    ) -> Result<Option<String>>;

    /// Changes when the tables' definitions do, or the way in which they are stored. Fails if the
    /// database is not the one that was `opened` any more.
    async fn storage_fingerprint(
        &mut self,
        names: &[&TableName],
        opened: &ServerId,
    ) -> Result<String>;

    async fn durability_risk(&mut self) -> Result<Option<DurabilityRisk>>;

    /// Waits until all commits so far are on disk, or says why that cannot be known.
    async fn wait_for_flush(&mut self) -> Result<Option<DurabilityRisk>>;
}
