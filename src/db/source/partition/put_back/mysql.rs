//! An exchange checks every row while it blocks writes, unless the server can be told not to.
//! Where it cannot, or the rows may no longer belong there, they are moved in short transactions.

use super::{Partition, Session, no_longer_fits};
use crate::db::catalog::{self, Event, cell, digest};
use crate::db::session::is_multi_primary;
use crate::db::source::Order;
use crate::error::{Kind, Result};
use crate::schema::{Column, Engine};

/// As many rows are moved in one transaction, or checked by an exchange, in a few milliseconds.
const FEW_ROWS: usize = 2_000;

impl Session {
    /// Notes what putting the partition back will need to know. `None` if that would take inserts
    /// that fire a trigger, which could change the rows or others.
    pub async fn prepare_return(&mut self, partition: &Partition) -> Result<Option<Partition>> {
        if !self.text.dialect.engine().speaks_mysql() {
            return Ok(Some(partition.clone()));
        }
        if !self.can_skip_validation().await? && self.has_insert_triggers(partition).await? {
            return Ok(None);
        }
        Ok(Some(Partition { layout: self.layout(partition).await?, ..partition.clone() }))
    }

    pub(super) async fn put_back_on_mysql(
        &mut self,
        partition: &Partition,
        columns: &str,
    ) -> Result<()> {
        let dialect = self.text.dialect.clone();
        let (table, private) = (dialect.table(&partition.table), dialect.table(&partition.private));
        if let Some(option) = self.way_to_exchange(partition).await? {
            match self.exchange(partition, option).await {
                Err(error) if no_longer_fits(&error) || error.kind == Kind::Interrupted => {}
                exchanged => exchanged?,
            }
        }
        // After an exchange, what is left arrived just before it.
        let name = |(_, column): &(_, &Column)| dialect.name(&column.name);
        let order =
            self.text.keys(Order::Key).named.iter().map(name).collect::<Vec<_>>().join(", ");
        // An id of 0 must come back as 0.
        self.driver.execute("SET sql_mode = CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO')").await?;
        let mut rows = FEW_ROWS;
        while self.has_rows(&private).await? {
            let some = format!("FROM {private} ORDER BY {order} LIMIT {rows}");
            let insert = format!("INSERT INTO {table} ({columns}) SELECT {columns} {some}");
            match self.atomically(&[insert, format!("DELETE {some}")]).await {
                Err(error) if error.kind == Kind::Interrupted && rows > 1 => rows /= 2,
                moved => moved?,
            }
        }
        self.drop_private(partition).await
    }

    /// What to add to the EXCHANGE statement, or `None` if the rows are to be moved.
    async fn way_to_exchange(&mut self, partition: &Partition) -> Result<Option<&'static str>> {
        let dialect = self.text.dialect.clone();
        let (table, private) = (dialect.table(&partition.table), dialect.table(&partition.private));
        let in_place = format!("{table} PARTITION ({})", dialect.name(&partition.name.name));
        let layout = self.layout(partition).await?;
        if layout.is_none()
            || !self.has_rows(&private).await?
            || self.has_rows(&in_place).await?
            || is_multi_primary(&mut *self.driver).await?
        {
            return Ok(None);
        }
        if layout == partition.layout && self.can_skip_validation().await? {
            return Ok(Some(" WITHOUT VALIDATION"));
        }
        let beyond = format!("SELECT 1 FROM {private} LIMIT 1 OFFSET {FEW_ROWS}");
        let is_small = self.driver.query(&beyond).await?.is_empty();
        // A wait does less harm than a trigger that fires for rows which are not new.
        Ok((is_small || self.has_insert_triggers(partition).await?).then_some(""))
    }

    /// A digest of the table's partitioning expression and the partition's two bounds.
    async fn layout(&mut self, partition: &Partition) -> Result<Option<String>> {
        let dialect = &self.text.dialect;
        let sql = format!(
            "SELECT PARTITION_NAME, PARTITION_METHOD, PARTITION_EXPRESSION, PARTITION_DESCRIPTION
             FROM information_schema.PARTITIONS WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {}
             ORDER BY PARTITION_ORDINAL_POSITION",
            dialect.text(&partition.table.schema),
            dialect.text(&partition.table.name)
        );
        let rows = self.driver.query(&sql).await?;
        Ok(rows.iter().position(|row| cell(row, 0) == partition.name.name).map(|at| {
            let lower = rows[..at].last().map_or("", |row| cell(row, 3));
            let [method, expression, upper] = [1, 2, 3].map(|column| cell(&rows[at], column));
            digest(&[method, expression, lower, upper].join("\0"))
        }))
    }

    async fn can_skip_validation(&mut self) -> Result<bool> {
        let server = self.driver.server().await?;
        let release: Vec<u32> = server.version.split('.').map_while(|it| it.parse().ok()).collect();
        Ok(server.engine == Engine::Mysql || release[..] >= [11, 4][..])
    }

    async fn has_insert_triggers(&mut self, partition: &Partition) -> Result<bool> {
        let seen = catalog::triggers(&mut *self.driver, &partition.table, Event::Insert).await?;
        Ok(!seen.items.is_empty())
    }
}
