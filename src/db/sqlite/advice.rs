//! Remedies for an operator of SQLite.

use async_trait::async_trait;

use super::client::Sqlite;
use crate::db::dialect::Dialect;
use crate::db::driver::{Advice, index_name};
use crate::model::error::Result;
use crate::model::schema::TableName;

#[async_trait]
impl Advice for Sqlite {
    fn how_to_find_table(&self) -> &'static str {
        "Check its name."
    }

    fn without_queueing(&self, statements: &str) -> String {
        statements.to_owned()
    }

    async fn how_to_index(&mut self, table: &TableName, columns: &[&str]) -> Result<String> {
        let (quoted, name) = (self.dialect.table(table), index_name(&self.dialect, table, columns));
        let parts: Vec<_> = columns.iter().map(|column| self.dialect.name(column)).collect();
        Ok(format!(
            "Run: CREATE INDEX {name} ON {quoted} ({}); Other writers wait while SQLite builds it, so choose a quiet time.",
            parts.join(", ")
        ))
    }
}
