//! History tables on SQLite.

use async_trait::async_trait;
use sqlx::{AssertSqlSafe, Executor};

use super::client::Sqlite;
use super::{tables, values};
use crate::db::dialect::Dialect;
use crate::db::driver::{Catalog, Client, DurabilityRisk, HistoryStorage, ServerId};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::Rows;
use crate::model::schema::{Column, Table, TableName};

/// The most rows in one INSERT, and the most parameters.
const INSERT_ROWS: usize = 200;
const PARAMETERS: usize = 32_766;

#[async_trait]
impl HistoryStorage for Sqlite {
    async fn prepare_to_write(&mut self) -> Result<()> {
        // Below this level, a power cut can bring the journal back and undo a commit.
        self.execute("PRAGMA synchronous = EXTRA").await.map(drop)
    }

    async fn create_like(&mut self, name: &TableName, model: &Table) -> Result<()> {
        tables::create_like(self, name, model).await
    }

    async fn insert(&mut self, name: &TableName, columns: &[&Column], rows: &Rows) -> Result<()> {
        let names: Vec<_> = columns.iter().map(|column| self.dialect.name(&column.name)).collect();
        // OR ABORT overrides a table's own ON CONFLICT REPLACE, which would overwrite a row.
        let (table, names) = (self.dialect.table(name), names.join(", "));
        let head = format!("INSERT OR ABORT INTO {table} ({names}) VALUES ");
        let rows: Vec<_> = rows.iter().collect();
        for rows in rows.chunks(INSERT_ROWS.min(PARAMETERS / columns.len().max(1))) {
            let (tuples, arguments) = values::bind(rows, columns.len())?;
            let statement = sqlx::query_with(AssertSqlSafe(head.clone() + &tuples), arguments);
            let mut connection = self.start()?;
            let outcome = self.link.within(connection.execute(statement)).await;
            if self.link.settle(connection, outcome)?.rows_affected() != rows.len() as u64 {
                let message = format!("a trigger on {} turned some inserted rows away", name.name);
                return Err(Error::new(Kind::Constraint, message));
            }
        }
        Ok(())
    }

    async fn with_descendants(&mut self, name: &TableName) -> Result<Vec<TableName>> {
        Ok(vec![name.clone()])
    }

    async fn why_it_may_mirror(&mut self) -> Result<Option<&'static str>> {
        Ok(None)
    }

    async fn why_unfit_for_history(
        &mut self,
        name: &TableName,
        _is_top: bool,
    ) -> Result<Option<String>> {
        let table = self.dialect.text(&name.name);
        let sql = format!(
            "SELECT 'is not an ordinary table' FROM pragma_table_list WHERE name = {table} AND type <> 'table'"
        );
        Ok(self.query(&sql).await?.into_iter().flatten().flatten().last())
    }

    async fn storage_fingerprint(
        &mut self,
        names: &[&TableName],
        opened: &ServerId,
    ) -> Result<String> {
        // A connection goes on reading a file that has lost its name.
        if !self.server().await.is_ok_and(|server| server.identity == *opened) {
            return Err(Error::damage("the destination's file was removed or replaced")
                .advise("Deleting has stopped. Put the file back, and run again."));
        }
        self.fingerprint(names).await
    }

    /// Our own connection sets `synchronous`.
    async fn durability_risk(&mut self) -> Result<Option<DurabilityRisk>> {
        Ok(None)
    }

    async fn wait_for_flush(&mut self) -> Result<Option<DurabilityRisk>> {
        Ok(None)
    }
}
