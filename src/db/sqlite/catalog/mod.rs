//! Indexes, foreign keys, triggers and table properties, from SQLite's schema.

mod updates;

use async_trait::async_trait;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::client::Sqlite;
use super::dialect::tokens;
use super::tables::{self, in_main};
use crate::db::dialect::Dialect;
use crate::db::driver::{
    Catalog, Client, Driver, ForeignKey, Index, ListedTable, OnDelete, PendingIndex, Settings,
    TableProperties, TableSize, TriggerEvent, UpdateFacts, Visible, cell, digest, first_cells,
    first_row, table_name,
};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Family, Table, TableName};

#[async_trait]
impl Catalog for Sqlite {
    async fn find_table(&mut self, spelling: &str) -> Result<Option<Table>> {
        tables::find(self, spelling).await
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        tables::describe(self, name).await
    }

    async fn fingerprint(&mut self, tables: &[&TableName]) -> Result<String> {
        // Taking it reads every table's foreign keys.
        let version = self.query("PRAGMA schema_version").await?;
        let subject = (version, tables.iter().copied().cloned().collect());
        let known = match self.fingerprint.take().filter(|(known, _)| *known == subject) {
            Some(known) => known,
            None => (subject, tables::fingerprint(self, tables).await?),
        };
        Ok(self.fingerprint.insert(known).1.clone())
    }

    async fn lock_definitions(&mut self, _tables: &[&TableName]) -> Result<Option<String>> {
        Ok(None)
    }

    /// VACUUM can give a table another's first page, but it keeps the order of their creation.
    async fn table_number(&mut self, table: &TableName) -> Result<Option<String>> {
        let sql = format!(
            "SELECT rootpage, (SELECT group_concat(name) FROM sqlite_schema
                               WHERE type = 'table' AND rowid < own.rowid)
             FROM sqlite_schema own WHERE type = 'table' AND name = {}",
            self.dialect().text(&table.name)
        );
        let rows = self.query(&sql).await?;
        Ok(rows.first().map(|row| format!("{} {:.12}", cell(row, 0), digest(cell(row, 1)))))
    }

    async fn current_schema(&mut self) -> Result<Option<String>> {
        Ok(self.query("SELECT 'main'").await?.into_iter().flatten().flatten().next())
    }

    /// An INTEGER PRIMARY KEY is listed as an index with no name.
    async fn indexes(&mut self, table: &TableName) -> Result<Vec<Index>> {
        let text = self.dialect().text(&table.name);
        let sql = format!(
            "SELECT l.name, l.`unique`, l.origin = 'pk', c.name, c.`desc`, c.seqno
             FROM pragma_index_list({text}) l, pragma_index_xinfo(l.name) c WHERE c.key AND NOT l.partial
             UNION ALL SELECT '', 1, 1, name, 0, 0 FROM pragma_table_info({text})
             WHERE pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list({text}) WHERE origin = 'pk')
             ORDER BY 1, 6"
        );
        let rows = self.query(&sql).await?;
        let mut indexes = Vec::new();
        for parts in rows.chunk_by(|left, right| left[0] == right[0]) {
            let plain: Vec<_> = parts.iter().take_while(|part| part[3].is_some()).collect();
            let mut index = Index {
                name: cell(&parts[0], 0).to_owned(),
                columns: plain
                    .iter()
                    .map(|it| (cell(it, 3).to_owned(), cell(it, 4) == "1"))
                    .collect(),
                unique: cell(&parts[0], 1) == "1" && plain.len() == parts.len(),
                primary: cell(&parts[0], 2) == "1",
                ordered: true,
                prefixed: false,
            };
            if index.name.is_empty() || follows_columns(self, table, &index).await? {
                indexes.push(index);
            } else if index.primary {
                index.ordered = false;
                index.unique = false;
                indexes.push(index);
            }
        }
        Ok(indexes)
    }

    async fn inbound_keys(&mut self, table: &TableName) -> Result<Visible<ForeignKey>> {
        // A key that names no columns references the primary key.
        let sql = format!(
            "SELECT s.name, k.id, k.on_delete, k.`from`,
               coalesce(k.`to`, (SELECT name FROM pragma_table_info({text}) WHERE pk = k.seq + 1))
             FROM sqlite_schema s, pragma_foreign_key_list(s.name) k
             WHERE s.type = 'table' AND s.sql LIKE '%REFERENCES%' AND k.`table` = {text} COLLATE NOCASE
             ORDER BY s.name, k.id DESC, k.seq",
            text = self.dialect().text(&table.name)
        );
        let rows = self.query(&sql).await?;
        let key = |parts: &[Vec<Option<String>>]| {
            let columns: Vec<_> = parts.iter().map(|part| cell(part, 3)).collect();
            let rules = [OnDelete::Cascade, OnDelete::SetNull, OnDelete::SetDefault];
            ForeignKey {
                name: format!("the key on {}", columns.join(", ")),
                from: in_main(cell(&parts[0], 0)),
                join: parts
                    .iter()
                    .map(|it| (cell(it, 3).to_owned(), cell(it, 4).to_owned()))
                    .collect(),
                operators: Vec::new(),
                action: rules.into_iter().find(|rule| rule.sql() == cell(&parts[0], 2)),
            }
        };
        let items = rows.chunk_by(|left, right| left[..2] == right[..2]).map(key).collect();
        Ok(Visible { items, complete: true })
    }

    async fn triggers(&mut self, table: &TableName, on: TriggerEvent) -> Result<Visible<String>> {
        let sql = format!(
            "SELECT name, sql FROM sqlite_schema
             WHERE type = 'trigger' AND tbl_name = {} COLLATE NOCASE ORDER BY name",
            self.dialect().text(&table.name)
        );
        let wanted = match on {
            TriggerEvent::Insert => Keyword::INSERT,
            TriggerEvent::Update => Keyword::UPDATE,
            TriggerEvent::Delete => Keyword::DELETE,
        };
        let mut rows = self.query(&sql).await?;
        // One that cannot be read counts as firing.
        rows.retain(|row| event(cell(row, 1)).is_none_or(|event| event == wanted));
        Ok(Visible { items: first_cells(&rows), complete: true })
    }

    async fn delete_trigger_code(&mut self, _table: &TableName) -> Result<String> {
        Ok(String::new())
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
        let sql = format!(
            "SELECT name FROM sqlite_schema WHERE type = 'view' AND instr({clause}, lower(name))"
        );
        Ok(first_cells(&self.query(&sql).await?))
    }

    async fn properties(&mut self, table: &TableName) -> Result<TableProperties> {
        let sql = format!(
            "SELECT type FROM pragma_table_list WHERE schema = 'main' AND name = {}",
            self.dialect().text(&table.name)
        );
        let not_a_table = match cell(first_row(&self.query(&sql).await?), 0) {
            "view" => Some("a view"),
            "virtual" => Some("a virtual table"),
            "shadow" => Some("part of a virtual table"),
            _ => None,
        };
        Ok(TableProperties {
            not_a_table: not_a_table.map(str::to_owned),
            ..TableProperties::default()
        })
    }

    async fn large_object_columns(&mut self, _table: &TableName) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn relatives(&mut self, _family: &Family) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    async fn list_tables(&mut self, _in_all_schemas: bool) -> Result<Vec<ListedTable>> {
        let sql = "
    SELECT schema, name FROM pragma_table_list
    WHERE schema = 'main' AND type = 'table' AND substr(name, 1, 7) <> 'sqlite_'";
        let rows = self.query(sql).await?;
        Ok(rows.iter().map(|row| ListedTable::new(table_name(row), "main")).collect())
    }

    async fn table_size(&mut self, table: &TableName) -> Result<TableSize> {
        /// Where a reader blocks writers, the pages of a larger file are not counted.
        const QUICK_TO_READ: u64 = 64 << 20;
        let file = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        if self.reads_block_writes().await? && self.count(file).await? > QUICK_TO_READ {
            return Ok(TableSize { name: table.clone(), rows: 0, bytes: None });
        }
        let (text, from) = (self.dialect.text(&table.name), self.dialect.table(table));
        let sql = format!(
            "SELECT 'main', {text}, (SELECT count(*) FROM {from}), sum(pgsize)
             FROM sqlite_schema s JOIN dbstat d ON d.name = s.name AND aggregate = 1
             WHERE tbl_name = {text} AND rootpage > 0"
        );
        Ok(TableSize::from_row(first_row(&self.query(&sql).await?)))
    }

    async fn table_sizes(&mut self) -> Result<Vec<TableSize>> {
        let mut sizes = Vec::new();
        for ListedTable { name, .. } in self.list_tables(false).await? {
            let rows =
                self.count(&format!("SELECT count(*) FROM {}", self.dialect.table(&name))).await?;
            sizes.push(TableSize { name, rows, bytes: None });
        }
        Ok(sizes)
    }
}

/// Whether the index has its columns' own collations. No pragma gives those, but the planner
/// has to sort where they differ.
async fn follows_columns(
    driver: &mut dyn Driver,
    table: &TableName,
    index: &Index,
) -> Result<bool> {
    if index.columns.is_empty() {
        return Ok(false);
    }
    let dialect = driver.dialect();
    let term = |(name, descending): &(String, bool)| {
        format!("{}{}", dialect.name(name), if *descending { " DESC" } else { "" })
    };
    let sql = format!(
        "EXPLAIN QUERY PLAN SELECT 1 FROM {} INDEXED BY {} ORDER BY {}",
        dialect.table(table),
        dialect.name(&index.name),
        index.columns.iter().map(term).collect::<Vec<_>>().join(", ")
    );
    match driver.query(&sql).await {
        Ok(steps) => Ok(!steps.iter().any(|step| cell(step, 3).starts_with("USE TEMP B-TREE"))),
        // The application's own collations do not exist here.
        Err(error) if error.kind == Kind::Failed => Ok(false),
        Err(error) => Err(error),
    }
}

/// The first of these words is the event, since none can be an unquoted name.
fn event(definition: &str) -> Option<Keyword> {
    let events = [Keyword::INSERT, Keyword::UPDATE, Keyword::DELETE];
    tokens(definition).ok()?.into_iter().find_map(|token| match token {
        Token::Word(word) if events.contains(&word.keyword) => Some(word.keyword),
        _ => None,
    })
}
