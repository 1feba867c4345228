//! Exchanging a partition's rows with a private table, and back.
//!
//! An exchange checks every row while it blocks writes, unless the server can be told not to.
//! Where it cannot, or the rows may no longer belong there, they are moved in short transactions.

use async_trait::async_trait;

use super::client::Mysql;
use crate::db::dialect::Dialect;
use crate::db::driver::{
    Catalog, Client, Partition, Partitioning, Settings, TriggerEvent, cell, digest, no_longer_fits,
};
use crate::model::error::{Kind, Result};
use crate::model::row::Value;
use crate::model::schema::{Column, Engine, Table, TableName};

/// A transaction moves this many rows, or an exchange checks them, in a few milliseconds.
const FEW_ROWS: usize = 2_000;

#[async_trait]
impl Partitioning for Mysql {
    fn partitions_are_tables(&self) -> bool {
        false
    }

    async fn partitions_before(
        &mut self,
        table: &Table,
        column: &Column,
        at_cutoff: Value<'_>,
    ) -> Result<Vec<(TableName, String)>> {
        // A cluster runs DDL at once on every node, and aborts each open transaction on the table.
        if self.is_multi_primary().await? {
            return Ok(Vec::new());
        }
        let dialect = self.dialect();
        let sql = format!(
            "SELECT PARTITION_NAME, PARTITION_EXPRESSION, PARTITION_DESCRIPTION FROM information_schema.PARTITIONS
             WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {} AND PARTITION_METHOD LIKE 'RANGE%' AND SUBPARTITION_NAME IS NULL
             ORDER BY PARTITION_ORDINAL_POSITION",
            dialect.text(&table.name.schema),
            dialect.text(&table.name.name)
        );
        let mut partitions = self.query(&sql).await?;
        // A table cannot lose its last partition.
        partitions.pop();
        let mut cutoff = String::new();
        dialect.literal(column, at_cutoff, &mut cutoff);
        let mut expired = Vec::new();
        for row in partitions {
            let Ok([Some(name), Some(expression), Some(bound)]) = <[_; 3]>::try_from(row) else {
                break;
            };
            if !only_grows(&expression, &column.name) {
                break;
            }
            let cast = if matches!(at_cutoff, Value::Int(_)) { "SIGNED" } else { "DATETIME(6)" };
            let test = format!(
                "SELECT 1 FROM (SELECT CAST({cutoff} AS {cast}) AS {}) AS _at WHERE ({expression}) >= ({bound})",
                dialect.name(&column.name)
            );
            match self.query(&test).await {
                Ok(rows) if !rows.is_empty() => {
                    expired.push((TableName { schema: table.name.schema.clone(), name }, bound))
                }
                // The expression names another column, so the table is not split by age alone.
                Err(error) if !matches!(error.kind, Kind::SchemaChanged | Kind::Failed) => {
                    return Err(error);
                }
                _ => break,
            }
        }
        Ok(expired)
    }

    /// An exchange would wind the counter back.
    async fn holds_highest_id(&mut self, table: &TableName, from: &str) -> Result<bool> {
        let dialect = self.dialect;
        let Some(id) = self.properties(table).await?.auto_increment else {
            return Ok(false);
        };
        let highest = |from: &str| format!("(SELECT MAX({}) FROM {from})", dialect.name(&id));
        let sql = format!(
            "SELECT 1 FROM DUAL WHERE {} = {}",
            highest(from),
            highest(&dialect.table(table))
        );
        Ok(!self.query(&sql).await?.is_empty())
    }

    async fn prepare_return(&mut self, partition: &Partition) -> Result<Option<Partition>> {
        if !self.can_skip_validation().await? && self.has_insert_triggers(partition).await? {
            return Ok(None);
        }
        Ok(Some(Partition { layout: self.layout(partition).await?, ..partition.clone() }))
    }

    fn statements_to_drop(&self, partition: &Partition) -> Vec<String> {
        let (detach, rest) = (self.detach_sql(partition), self.drop_emptied_sql(partition));
        detach.into_iter().chain([self.drop_private_sql(partition)]).chain(rest).collect()
    }

    async fn detach(&mut self, partition: &Partition) -> Result<()> {
        for statement in self.detach_sql(partition) {
            self.execute(&statement).await?;
        }
        Ok(())
    }

    async fn drop_if_empty(&mut self, partition: &Partition) -> Result<()> {
        let dialect = self.dialect();
        let (table, name) = (dialect.table(&partition.table), dialect.name(&partition.name.name));
        let [lock, drop_partition, unlock] = self.drop_emptied_sql(partition);
        self.execute(&lock).await?;
        let dropped = match self.has_rows(&format!("{table} PARTITION ({name})")).await {
            Ok(false) => self.execute(&drop_partition).await.map(drop),
            other => other.map(drop),
        };
        self.execute(&unlock).await?;
        dropped
    }

    async fn put_back(&mut self, partition: &Partition, columns: &str, key: &str) -> Result<()> {
        let dialect = self.dialect();
        let (table, private) = (dialect.table(&partition.table), dialect.table(&partition.private));
        if let Some(option) = self.way_to_exchange(partition).await? {
            match self.exchange(partition, option).await {
                Err(error) if no_longer_fits(&error) || error.kind == Kind::Interrupted => {}
                exchanged => exchanged?,
            }
        }
        // After an exchange, the private table has any rows that arrived just before it.
        // This mode keeps an id of 0 from being replaced by an automatic one.
        self.execute("SET sql_mode = CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO')").await?;
        let mut rows = FEW_ROWS;
        while self.has_rows(&private).await? {
            let some = format!("FROM {private} ORDER BY {key} LIMIT {rows}");
            let insert = format!("INSERT INTO {table} ({columns}) SELECT {columns} {some}");
            match self.atomically(&[insert, format!("DELETE {some}")]).await {
                Err(error) if error.kind == Kind::Interrupted && rows > 1 => rows /= 2,
                moved => moved?,
            }
        }
        self.drop_private(partition).await
    }

    async fn unfence(&mut self, _partition: &Partition) -> Result<()> {
        Ok(())
    }
}

impl Mysql {
    fn detach_sql(&self, partition: &Partition) -> [String; 3] {
        let dialect = self.dialect();
        let (table, private) = (dialect.table(&partition.table), dialect.table(&partition.private));
        [
            format!("CREATE TABLE {private} LIKE {table}"),
            format!("ALTER TABLE {private} REMOVE PARTITIONING"),
            self.exchange_sql(partition),
        ]
    }

    fn drop_emptied_sql(&self, partition: &Partition) -> [String; 3] {
        let dialect = self.dialect();
        let (table, name) = (dialect.table(&partition.table), dialect.name(&partition.name.name));
        [
            format!("LOCK TABLES {table} WRITE"),
            format!("ALTER TABLE {table} DROP PARTITION {name}"),
            "UNLOCK TABLES".to_owned(),
        ]
    }

    fn exchange_sql(&self, partition: &Partition) -> String {
        let dialect = self.dialect();
        let (table, private) = (dialect.table(&partition.table), dialect.table(&partition.private));
        let name = dialect.name(&partition.name.name);
        format!("ALTER TABLE {table} EXCHANGE PARTITION {name} WITH TABLE {private}")
    }

    async fn exchange(&mut self, partition: &Partition, option: &str) -> Result<()> {
        self.execute(&(self.exchange_sql(partition) + option)).await.map(drop)
    }

    /// What to add to the EXCHANGE statement, or `None` if the rows are to be moved.
    async fn way_to_exchange(&mut self, partition: &Partition) -> Result<Option<&'static str>> {
        let dialect = self.dialect();
        let (table, private) = (dialect.table(&partition.table), dialect.table(&partition.private));
        let in_place = format!("{table} PARTITION ({})", dialect.name(&partition.name.name));
        let layout = self.layout(partition).await?;
        if layout.is_none()
            || !self.has_rows(&private).await?
            || self.has_rows(&in_place).await?
            || self.is_multi_primary().await?
        {
            return Ok(None);
        }
        if layout == partition.layout && self.can_skip_validation().await? {
            return Ok(Some(" WITHOUT VALIDATION"));
        }
        let beyond = format!("SELECT 1 FROM {private} LIMIT 1 OFFSET {FEW_ROWS}");
        let is_small = self.query(&beyond).await?.is_empty();
        // A wait does less harm than a trigger that fires for rows which are not new.
        Ok((is_small || self.has_insert_triggers(partition).await?).then_some(""))
    }

    /// A digest of the table's partitioning expression and the partition's two bounds.
    async fn layout(&mut self, partition: &Partition) -> Result<Option<String>> {
        let dialect = self.dialect();
        let sql = format!(
            "SELECT PARTITION_NAME, PARTITION_METHOD, PARTITION_EXPRESSION, PARTITION_DESCRIPTION
             FROM information_schema.PARTITIONS WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {}
             ORDER BY PARTITION_ORDINAL_POSITION",
            dialect.text(&partition.table.schema),
            dialect.text(&partition.table.name)
        );
        let rows = self.query(&sql).await?;
        Ok(rows.iter().position(|row| cell(row, 0) == partition.name.name).map(|at| {
            let lower = rows[..at].last().map_or("", |row| cell(row, 3));
            let [method, expression, upper] = [1, 2, 3].map(|column| cell(&rows[at], column));
            digest(&[method, expression, lower, upper].join("\0"))
        }))
    }

    async fn can_skip_validation(&mut self) -> Result<bool> {
        let server = self.server().await?;
        let release: Vec<u32> = server.version.split('.').map_while(|it| it.parse().ok()).collect();
        Ok(server.engine == Engine::Mysql || release[..] >= [11, 4][..])
    }

    async fn has_insert_triggers(&mut self, partition: &Partition) -> Result<bool> {
        let seen = self.triggers(&partition.table, TriggerEvent::Insert).await?;
        Ok(!seen.items.is_empty())
    }
}

/// Under `MONTH(…)` and its like, a partition that is past the cutoff takes rows again next year.
fn only_grows(expression: &str, column: &str) -> bool {
    let expression = expression.replace(['`', '"'], "").to_lowercase();
    let calls = expression.trim_end_matches(')').strip_suffix(&column.to_lowercase());
    matches!(
        calls,
        Some(
            "" | "to_days(" | "to_seconds(" | "year(" | "unix_timestamp(" | "floor(unix_timestamp("
        )
    )
}
