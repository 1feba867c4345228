//! Remedies for an operator of PostgreSQL.

use async_trait::async_trait;

use super::client::Postgres;
use super::dialect::{PostgresDialect, oid, with_tree};
use crate::db::dialect::Dialect;
use crate::db::driver::{Advice, Client, Driver, cell};
use crate::model::error::Result;
use crate::model::schema::TableName;

#[async_trait]
impl Advice for Postgres {
    fn how_to_find_table(&self) -> &'static str {
        "Check its name. Write schema.table if its schema is not on this account's search path."
    }

    fn without_queueing(&self, statements: &str) -> String {
        format!("BEGIN; SET LOCAL lock_timeout = '1s'; {statements} COMMIT;")
    }

    /// A partitioned table cannot be indexed concurrently, but it adopts its partitions' indexes.
    async fn how_to_index(&mut self, table: &TableName, columns: &[&str]) -> Result<String> {
        let columns: Vec<_> = columns.iter().map(|column| PostgresDialect.name(column)).collect();
        let columns = columns.join(", ");
        let members = tree(self, table).await?;
        let build = |(name, _): &(String, bool)| {
            format!("CREATE INDEX CONCURRENTLY ON {name} ({columns});")
        };
        let Some((root, false)) = members.first() else {
            return Ok(format!("Run: {}", build(&(self.dialect().table(table), true))));
        };
        let mut statements: Vec<_> =
            members.iter().filter(|(_, is_leaf)| *is_leaf).map(build).collect();
        // If a partition's own build failed, this would build it under a lock.
        statements.push(self.without_queueing(&format!(
            "SET LOCAL statement_timeout = '1s'; CREATE INDEX ON {root} ({columns});"
        )));
        Ok(format!("Run: {}", statements.join(" ")))
    }
}

/// A table and then its partitions, quoted, each with whether it stores rows itself.
pub async fn tree(driver: &mut dyn Driver, table: &TableName) -> Result<Vec<(String, bool)>> {
    let sql = format!(
        "{} SELECT format('%I.%I', nspname, relname), relkind <> 'p'
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE c.oid IN (TABLE tree) ORDER BY c.oid <> {}, 1",
        with_tree(table),
        oid(table)
    );
    let member = |row: &Vec<_>| (cell(row, 0).to_owned(), cell(row, 1) == "t");
    Ok(driver.query(&sql).await?.iter().map(member).collect())
}
