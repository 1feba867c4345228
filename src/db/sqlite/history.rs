//! History tables on SQLite.

use async_trait::async_trait;
use sqlx::{AssertSqlSafe, Executor};

use super::client::Sqlite;
use super::{tables, values};
use crate::db::dialect::Dialect;
use crate::db::driver::{
    Catalog, Client, DurabilityRisk, HistoryStorage, InsertRules, ServerId, first_cells,
};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::Rows;
use crate::model::schema::{Column, KeyPart, Table, TableName};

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
        let chunks = rows.chunks(INSERT_ROWS.min(PARAMETERS / columns.len().max(1)));
        let mut bound = chunks.map(|rows| (rows, values::bind(rows, columns.len())));
        let mut next = bound.next();
        while let Some((rows, values)) = next {
            let (tuples, arguments) = values?;
            let statement = sqlx::query_with(AssertSqlSafe(head.clone() + &tuples), arguments);
            let mut connection = self.start()?;
            // The next rows are bound while SQLite's thread works.
            let work = self.link.within(connection.execute(statement));
            let outcome;
            (outcome, next) = tokio::join!(biased; work, async { bound.next() });
            if self.link.settle(connection, outcome)?.rows_affected() != rows.len() as u64 {
                let message = format!("a trigger on {} turned some inserted rows away", name.name);
                return Err(Error::new(Kind::Constraint, message));
            }
        }
        Ok(())
    }

    /// SQLite lets a primary key be NULL, so a run walks such a table by its rowid. But rowids are
    /// soon used again.
    async fn by_declared_key(&mut self, mut table: Table) -> Result<Table> {
        if table.columns.last().is_none_or(|last| !last.implicit) {
            return Ok(table);
        }
        let indexes = self.indexes(&table.name).await?;
        if let Some(primary) = indexes.iter().find(|index| index.primary && index.unique) {
            let columns = primary.columns.iter().filter_map(|(name, _)| table.find(name));
            table.key = columns.map(|column| KeyPart { column, descending: false }).collect();
            table.columns.pop();
        }
        Ok(table)
    }

    async fn insert_rules(&mut self, name: &TableName) -> Result<InsertRules> {
        let table = self.dialect.text(&name.name);
        let required = format!(
            "SELECT name FROM pragma_table_info({table})
             WHERE `notnull` AND dflt_value IS NULL AND NOT (pk AND upper(type) = 'INTEGER')"
        );
        // A key that names no columns references the primary key.
        let references = format!(
            "SELECT k.id, 'main', s.name, k.`from`,
               coalesce(k.`to`, (SELECT name FROM pragma_table_info(s.name) WHERE pk = k.seq + 1))
             FROM pragma_foreign_key_list({table}) k JOIN sqlite_schema s
               ON s.type = 'table' AND s.name = k.`table` COLLATE NOCASE ORDER BY k.id, k.seq"
        );
        let checks =
            format!("sqlite_schema WHERE name = {table} AND replace(sql, ' ', '') LIKE '%CHECK(%'");
        Ok(InsertRules {
            required: first_cells(&self.query(&required).await?),
            references: InsertRules::references_in(&self.query(&references).await?),
            has_checks: self.has_rows(&checks).await?,
        })
    }

    /// No type of SQLite's reads its text.
    async fn as_stored(&mut self, _column: &Column, texts: &[&str]) -> Result<Vec<Option<String>>> {
        Ok(texts.iter().map(|text| Some((*text).to_owned())).collect())
    }

    async fn collation_keys(&mut self, column: &Column, texts: &[&str]) -> Result<Vec<String>> {
        let key = |text: &&str| match column.collation.as_deref() {
            Some("NOCASE") => text.to_ascii_lowercase(),
            Some("RTRIM") => text.trim_end_matches(' ').to_owned(),
            _ => (*text).to_owned(),
        };
        Ok(texts.iter().map(key).collect())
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
