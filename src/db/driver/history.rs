//! Writing to a history table, and what must be true of one before rows are trusted to it.

use async_trait::async_trait;

use super::client::Client;
use super::server_id::ServerId;
use crate::model::error::Result;
use crate::model::row::Rows;
use crate::model::schema::{Column, Table, TableName};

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

/// Creates and fills history tables, and tells whether they keep what they are given.
#[async_trait]
pub trait HistoryStorage: Client {
    /// Readies a new connection so that its commits are durable.
    async fn prepare_to_write(&mut self) -> Result<()>;

    /// Creates a table of plain columns, with a non-unique index on the key and no constraint.
    async fn create_like(&mut self, name: &TableName, model: &Table) -> Result<()>;

    /// Inserts rows inside the caller's transaction, split to fit the server's limits.
    async fn insert(&mut self, name: &TableName, columns: &[&Column], rows: &Rows) -> Result<()>;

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
