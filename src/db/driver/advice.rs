//! Statements that we print for an operator to run. Each is safe on a busy server: it blocks no
//! write for longer than a second, takes no right away, and gives none beyond what it is for.

use async_trait::async_trait;

use super::client::Client;
use super::text_rows::digest;
use crate::db::dialect::Dialect;
use crate::model::error::Result;
use crate::model::schema::TableName;

/// Writes remedies in the words and SQL of one engine.
#[async_trait]
pub trait Advice: Client {
    /// What to check when no table has the name that a policy gives.
    fn how_to_find_table(&self) -> &'static str;

    /// The same DDL, made to give up rather than have the application queue behind its lock.
    fn without_queueing(&self, statements: &str) -> String;

    async fn how_to_index(&mut self, table: &TableName, columns: &[&str]) -> Result<String>;
}

/// A quoted name for a new index. Its digest keeps it unique even when it is cut short.
pub fn index_name(dialect: &dyn Dialect, table: &TableName, columns: &[&str]) -> String {
    let parts: Vec<_> = columns.iter().map(|column| dialect.name(column)).collect();
    let words = format!("{}_{}", table.name, columns.join("_"));
    let digest = digest(&format!("{}{parts:?}", dialect.table(table)));
    dialect.name(&format!("{words:.50}_{digest:.6}"))
}
