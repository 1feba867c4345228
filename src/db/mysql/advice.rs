//! Remedies for an operator of MySQL or MariaDB.

use async_trait::async_trait;

use super::client::Mysql;
use crate::db::dialect::Dialect;
use crate::db::driver::{Advice, Catalog, Settings, index_name};
use crate::model::error::{Kind, Result};
use crate::model::schema::TableName;

#[async_trait]
impl Advice for Mysql {
    fn how_to_find_table(&self) -> &'static str {
        "Check its name, and that this account has a grant on it."
    }

    fn without_queueing(&self, statements: &str) -> String {
        format!("SET SESSION lock_wait_timeout = 1; {statements}")
    }

    async fn how_to_index(&mut self, table: &TableName, columns: &[&str]) -> Result<String> {
        let (quoted, name) = (self.dialect.table(table), index_name(&self.dialect, table, columns));
        let mut parts: Vec<_> = columns.iter().map(|column| self.dialect.name(column)).collect();
        if self.is_multi_primary().await? {
            return Ok(format!(
                "Index {quoted} on ({}) with an online tool such as pt-online-schema-change, since DDL stops writes on a cluster.",
                parts.join(", ")
            ));
        }
        let described = match self.describe(table).await {
            Err(error) if matches!(error.kind, Kind::Denied | Kind::Refused) => None,
            described => described?,
        };
        for (part, column) in parts.iter_mut().zip(columns) {
            let column = described.as_ref().and_then(|it| Some(&it.columns[it.find(column)?]));
            if column.is_some_and(|column| column.declared_type().is_text_or_blob()) {
                part.push_str("(63)");
            }
        }
        let parts = parts.join(", ");
        let create =
            format!("CREATE INDEX {name} ON {quoted} ({parts}) ALGORITHM = INPLACE LOCK = NONE;");
        Ok(format!("Run: {}", self.without_queueing(&create)))
    }
}
