//! Finding range partitions that are past the cutoff, and moving one out of its table and back.

use async_trait::async_trait;
use jiff::Timestamp;

use super::positions::windows_of_pages;
use super::session::Session;
use super::traits::{Partitions, Reader, RowCounts};
use crate::db::dialect::age::ids::id_at;
use crate::db::driver::{Partition, cell, first_row, parse_count};
use crate::db::sql::{PartitionView, Range, column_of};
use crate::model::error::{Kind, Result};
use crate::model::row::Value;
use crate::model::schema::{Column, Table, TableName, Type};
use crate::model::selector::age_column::{Age, AgeFormat};
use crate::model::selector::{Limit, Part};

#[async_trait]
impl Partitions for Session {
    async fn expired_partitions(&mut self, cutoff: Timestamp) -> Result<Vec<Partition>> {
        let selection = &self.sql.selection;
        let table = selection.family.root();
        let Some(age) = selection.age.as_ref().filter(|_| !selection.family.has_children()) else {
            return Ok(Vec::new());
        };
        let column = column_of(table, &age.column)?;
        let id = age.format.and_then(|format| id_at(table.engine, column, format, cutoff));
        let at_cutoff =
            id.as_deref().map(Value::Text).or_else(|| value_at(table, age, column, cutoff));
        let Some(at_cutoff) = at_cutoff else { return Ok(Vec::new()) };
        let found = self.driver.partitions_before(table, column, at_cutoff).await?;
        let partition = |(name, bound): (TableName, String)| Partition {
            private: TableName {
                schema: name.schema.clone(),
                name: format!("{}{:016x}", TableName::DETACHED_PREFIX, fastrand::u64(..)),
            },
            table: table.name.clone(),
            name,
            bound,
            layout: None,
        };
        Ok(found.into_iter().map(partition).collect())
    }

    fn partitions_are_tables(&self) -> bool {
        self.driver.partitions_are_tables()
    }

    fn look_at(&mut self, view: PartitionView<'_>) {
        self.sql.look_at(view, self.driver.partitions_are_tables());
    }

    async fn has_rows_in(&mut self, partition: &Partition) -> Result<bool> {
        self.look_at(PartitionView::Attached(partition));
        self.driver.has_rows(&self.sql.from).await
    }

    async fn has_at_least(&mut self, partition: &Partition, rows: u64) -> Result<bool> {
        self.look_at(PartitionView::Attached(partition));
        let skipped = rows.saturating_sub(1);
        let sql = format!("SELECT 1 FROM {} LIMIT 1 OFFSET {skipped}", self.sql.from);
        self.look_at(PartitionView::Table);
        let found = self.driver.query(&sql).await.map(|rows| !rows.is_empty());
        match found {
            Err(error) if matches!(error.kind, Kind::SchemaChanged | Kind::Failed) => Ok(false),
            found => found,
        }
    }

    async fn bounds_suffice(&mut self) -> Result<bool> {
        let is_by_age = self.partitions_are_tables() && self.sql.goes_by_age_alone()?;
        Ok(is_by_age && self.count_ageless().await? == 0)
    }

    async fn page_windows(&mut self, table: &TableName) -> Result<Option<Vec<Range>>> {
        Ok(self.driver.pages(table).await?.map(windows_of_pages))
    }

    async fn count_pages(&mut self, view: PartitionView<'_>, window: &Range) -> Result<RowCounts> {
        let before = self.sql.from.clone();
        self.look_at(view);
        let sql = self.sql.count_removable(window);
        self.sql.from = before;
        let rows = self.driver.query(&sql?).await?;
        let count = |column| parse_count(cell(first_row(&rows), column));
        Ok(RowCounts { seen: count(0)?, removable: count(1)?, ..RowCounts::default() })
    }

    async fn holds_highest_id(&mut self) -> Result<bool> {
        self.driver.holds_highest_id(&self.sql.selection.family.root().name, &self.sql.from).await
    }

    async fn prepare_return(&mut self, partition: &Partition) -> Result<Option<Partition>> {
        self.driver.prepare_return(partition).await
    }

    async fn detach(&mut self, partition: &Partition) -> Result<()> {
        self.driver.detach(partition).await
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        self.driver.describe(name).await
    }

    async fn drop_private(&mut self, partition: &Partition) -> Result<()> {
        self.driver.drop_private(partition).await
    }

    async fn drop_if_empty(&mut self, partition: &Partition) -> Result<()> {
        self.driver.drop_if_empty(partition).await
    }

    async fn put_back(&mut self, partition: &Partition) -> Result<()> {
        let Some(detached) = self.driver.describe(&partition.private).await? else {
            return self.driver.unfence(partition).await;
        };
        let (root, name) =
            (self.sql.selection.family.root(), |it: &Column| self.sql.dialect.name(&it.name));
        let columns: Vec<_> =
            detached.columns.iter().filter(|it| !it.generated).map(name).collect();
        let key: Vec<_> = root.key_columns().map(|column| name(&root.columns[column])).collect();
        self.driver.put_back(partition, &columns.join(", "), &key.join(", ")).await
    }

    async fn unfence(&mut self, partition: &Partition) -> Result<()> {
        self.driver.unfence(partition).await
    }
}

/// What the age column holds at an instant. It only picks candidates: every row is checked again.
fn value_at(table: &Table, age: &Age, column: &Column, at: Timestamp) -> Option<Value<'static>> {
    let local =
        at.as_microsecond() + i64::from(age.time_zone()?.to_offset(at).seconds()) * 1_000_000;
    match column.kind {
        Type::TimestampUtc => Some(Value::Timestamp(at.as_microsecond())),
        Type::Timestamp => Some(Value::Timestamp(local)),
        Type::Date => Some(Value::Date(local.div_euclid(86_400_000_000) as i32)),
        _ if age.format.is_none_or(|it| it == AgeFormat::Iso8601 || it.is_id()) => None,
        _ => {
            let number = Limit::new(table.engine, column, age, at, Part::All).ok()?.number;
            number.split('.').next()?.parse().ok().map(Value::Int)
        }
    }
}
