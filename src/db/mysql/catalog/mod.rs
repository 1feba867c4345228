//! Indexes, foreign keys, triggers and table properties, from the catalogs of MySQL and MariaDB.

mod foreign_keys;
mod tables;
mod updates;

use async_trait::async_trait;

use self::tables::triggers_sql;
use super::client::Mysql;
use super::dialect::named;
use super::grants::Grants;
use crate::db::driver::{
    Catalog, Client, ForeignKey, Index, ListedTable, PendingIndex, TableProperties, TableSize,
    TriggerEvent, UpdateFacts, Visible, cell, first_cells, first_row, table_name,
};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Engine, Family, Table, TableName};

#[async_trait]
impl Catalog for Mysql {
    async fn find_table(&mut self, spelling: &str) -> Result<Option<Table>> {
        tables::find(self, spelling).await
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        tables::describe(self, name).await
    }

    async fn fingerprint(&mut self, tables: &[&TableName]) -> Result<String> {
        tables::fingerprint(self, tables).await
    }

    async fn lock_definitions(&mut self, tables: &[&TableName]) -> Result<Option<String>> {
        tables::lock_definitions(self, tables).await.map(Some)
    }

    /// A partitioned table has none, and an account without PROCESS is shown none.
    async fn table_number(&mut self, table: &TableName) -> Result<Option<String>> {
        let (views, path) = super::innodb_name(&*self.dialect(), table);
        let sql = format!(
            "SELECT table_id FROM information_schema.{views}_tables WHERE name = CONCAT({path})"
        );
        match self.query(&sql).await {
            Err(error) if error.kind == Kind::Denied => Ok(None),
            rows => Ok(rows?.into_iter().flatten().flatten().next()),
        }
    }

    async fn current_schema(&mut self) -> Result<Option<String>> {
        Ok(self.query("SELECT DATABASE()").await?.into_iter().flatten().flatten().next())
    }

    async fn indexes(&mut self, table: &TableName) -> Result<Vec<Index>> {
        let dialect = self.dialect();
        let rows = self.query(&format!("SHOW INDEX FROM {}", dialect.table(table))).await?;
        // The same column is "Ignored" on MariaDB and "Visible" on MySQL.
        let hidden = if dialect.engine() == Engine::Mariadb { "YES" } else { "NO" };
        let index = |parts: &[Vec<Option<String>>]| {
            let first = &parts[0];
            let plain: Vec<_> = parts.iter().take_while(|part| !cell(part, 4).is_empty()).collect();
            (cell(first, 10) == "BTREE" && cell(first, 13) != hidden).then(|| Index {
                name: cell(first, 2).to_owned(),
                columns: plain
                    .iter()
                    .map(|it| (cell(it, 4).to_owned(), cell(it, 5) == "D"))
                    .collect(),
                unique: cell(first, 1) == "0" && plain.len() == parts.len(),
                primary: cell(first, 2) == "PRIMARY",
                ordered: true,
                prefixed: parts.iter().any(|part| !cell(part, 7).is_empty()),
            })
        };
        Ok(rows.chunk_by(|left, right| left[2] == right[2]).filter_map(index).collect())
    }

    async fn inbound_keys(&mut self, table: &TableName) -> Result<Visible<ForeignKey>> {
        foreign_keys::inbound_keys(self, table).await
    }

    async fn triggers(&mut self, table: &TableName, on: TriggerEvent) -> Result<Visible<String>> {
        let sql = triggers_sql(&*self.dialect(), table, on);
        let items = first_cells(&self.query(&sql).await?);
        Ok(Visible { items, complete: Grants::read(self).await?.allow("TRIGGER", table) })
    }

    async fn delete_trigger_code(&mut self, table: &TableName) -> Result<String> {
        let names = triggers_sql(&self.dialect, table, TriggerEvent::Delete);
        let sql = names.replacen("trigger_name", "action_statement", 1);
        Ok(first_cells(&self.query(&sql).await?).join("\n"))
    }

    async fn self_updating_columns(&mut self, table: &TableName) -> Result<Vec<String>> {
        tables::self_updating_columns(self, table).await
    }

    async fn update_facts(&mut self, table: &TableName) -> Result<UpdateFacts> {
        updates::facts(self, table).await
    }

    async fn pending_index(
        &mut self,
        table: &TableName,
        age: &str,
        pending: &str,
    ) -> Result<PendingIndex> {
        updates::pending_index(self, table, age, pending).await
    }

    async fn views_and_functions(&mut self, clause: &str) -> Result<Vec<String>> {
        let clause = format!("lower({})", self.dialect().text(clause));
        let occurs = |name: &str| {
            format!("LOCATE(LOWER(CONVERT({name} USING utf8mb4)), {clause} COLLATE utf8mb4_bin)")
        };
        let named = |schema: &str, name: &str| {
            format!("({schema} = DATABASE() OR {}) AND {}", occurs(schema), occurs(name))
        };
        let sql = format!(
            "SELECT table_name FROM information_schema.tables WHERE table_type = 'VIEW' AND {};
                 SELECT routine_name FROM information_schema.routines
                 WHERE routine_type = 'FUNCTION' AND sql_data_access <> 'NO SQL' AND {}",
            named("table_schema", "table_name"),
            named("routine_schema", "routine_name")
        );
        Ok(first_cells(&self.query(&sql).await?))
    }

    async fn properties(&mut self, table: &TableName) -> Result<TableProperties> {
        let this = named(&*self.dialect(), "table_schema", "table_name", table);
        let sql = format!(
            "SELECT table_type, engine, (SELECT column_name FROM information_schema.columns
               WHERE {this} AND extra LIKE '%auto_increment%')
             FROM information_schema.tables WHERE {this}"
        );
        let rows = self.query(&sql).await?;
        let row = first_row(&rows);
        let not_a_table = match cell(row, 0) {
            "BASE TABLE" | "SYSTEM VERSIONED" => None,
            other => Some(format!("a {}", other.to_lowercase())),
        };
        Ok(TableProperties {
            untransactional: Some(cell(row, 1).to_owned())
                .filter(|engine| not_a_table.is_none() && engine != "InnoDB"),
            not_a_table,
            versioned: cell(row, 0) == "SYSTEM VERSIONED",
            auto_increment: row.get(2).cloned().flatten(),
            ..TableProperties::default()
        })
    }

    async fn large_object_columns(&mut self, _table: &TableName) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn relatives(&mut self, _family: &Family) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    async fn list_tables(&mut self, in_all_schemas: bool) -> Result<Vec<ListedTable>> {
        let schemas = match in_all_schemas {
            true => "NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')",
            false => "= DATABASE()",
        };
        let sql = format!(
            "SELECT table_schema, table_name FROM information_schema.tables
             WHERE table_schema {schemas} AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')"
        );
        let rows = self.query(&sql).await?;
        Ok(rows.iter().map(|row| ListedTable::new(table_name(row), &self.database)).collect())
    }

    async fn table_size(&mut self, table: &TableName) -> Result<TableSize> {
        // MySQL would otherwise answer with figures that are up to a day old.
        if self.dialect.engine == Engine::Mysql {
            self.execute("SET information_schema_stats_expiry = 0").await?;
        }
        let sql = format!(
            "SELECT table_schema, table_name, table_rows, data_length + index_length
             FROM information_schema.tables WHERE {}",
            named(&self.dialect, "table_schema", "table_name", table)
        );
        Ok(TableSize::from_row(first_row(&self.query(&sql).await?)))
    }

    async fn table_sizes(&mut self) -> Result<Vec<TableSize>> {
        let sql = "
    SELECT table_schema, table_name, table_rows, data_length + index_length
    FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE'";
        Ok(self.query(sql).await?.iter().map(|row| TableSize::from_row(row)).collect())
    }
}
