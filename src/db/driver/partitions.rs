//! Moving a range partition out of its table, and back.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::client::Client;
use crate::model::error::{Error, Kind, Result};
use crate::model::row::Value;
use crate::model::schema::{Column, Table, TableName};

/// All that it takes to put a partition back. The log records it while the partition is out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partition {
    /// On MySQL the schema is the table's.
    pub name: TableName,
    pub table: TableName,
    /// The table that holds its rows while it is out. No application knows the name.
    pub private: TableName,
    /// PostgreSQL's `FOR VALUES` clause.
    pub bound: String,
    /// On MySQL: which rows the partition took when it was exchanged, as a digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<String>,
}

/// Putting a partition back must scan nothing under a lock that the application needs, and no
/// statement's time limit may depend on how many rows there are.
#[async_trait]
pub trait Partitioning: Client {
    /// Whether a partition is a table with a name of its own.
    fn partitions_are_tables(&self) -> bool;

    /// The name and bound of each partition by this column whose whole range is before the value.
    async fn partitions_before(
        &mut self,
        table: &Table,
        column: &Column,
        at_cutoff: Value<'_>,
    ) -> Result<Vec<(TableName, String)>>;

    /// Whether removing the rows of `from` would make the server give out their automatic ids again.
    async fn holds_highest_id(&mut self, table: &TableName, from: &str) -> Result<bool>;

    /// Notes what putting the partition back will need to know. `None` if that cannot be done safely.
    async fn prepare_return(&mut self, partition: &Partition) -> Result<Option<Partition>>;

    /// The statements that lock or change something when the partition is dropped, for `plan`.
    fn statements_to_drop(&self, _partition: &Partition) -> Vec<String> {
        Vec::new()
    }

    async fn detach(&mut self, partition: &Partition) -> Result<()>;

    /// Drops the partition if detaching left it in place, unless a row has arrived in it.
    async fn drop_if_empty(&mut self, partition: &Partition) -> Result<()>;

    /// Returns the private table's rows, and drops it. `columns` and `key` are lists of quoted names.
    async fn put_back(&mut self, partition: &Partition, columns: &str, key: &str) -> Result<()>;

    /// Removes any constraint with which `put_back` kept new rows out of the default partition.
    async fn unfence(&mut self, partition: &Partition) -> Result<()>;

    async fn drop_private(&mut self, partition: &Partition) -> Result<()> {
        self.execute(&self.drop_private_sql(partition)).await.map(drop)
    }

    fn drop_private_sql(&self, partition: &Partition) -> String {
        format!("DROP TABLE {}", self.dialect().table(&partition.private))
    }
}

/// Whether the table was altered while its partition was out.
pub fn no_longer_fits(error: &Error) -> bool {
    matches!(error.kind, Kind::Failed | Kind::SchemaChanged)
}
