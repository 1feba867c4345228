//! A connection that writes to history tables, and has the lock through which writers take turns.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use async_trait::async_trait;

use super::convert::{Misfit, table_on};
use super::foresight::Foresight;
use super::lookup::ExistingRows;
use super::table::HistoryTable;
use crate::db::connect::connect;
use crate::db::dialect::RowLock;
use crate::db::driver::{Driver, DurabilityRisk, Role, ServerId};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Digest, Rows};
use crate::model::schema::{Table, TableName};
use crate::policy::Endpoint;

/// A slot that no runner takes.
const WRITER_SLOT: u8 = 254;

/// Those of the further connections through which a restore writes.
const HELPER_SLOTS: [u8; 3] = [253, 252, 251];

pub struct HistoryConnection {
    endpoint: Endpoint,
    identity: ServerId,
    driver: Box<dyn Driver>,
    locked: Vec<TableName>,
}

impl HistoryConnection {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self> {
        let mut driver = connect(endpoint, Role::Write).await?;
        let identity = driver.server().await?.identity;
        driver.prepare_to_write().await?;
        Ok(Self { endpoint: endpoint.clone(), identity, driver, locked: Vec::new() })
    }

    /// A session that cannot write.
    pub async fn for_reading(endpoint: &Endpoint) -> Result<Self> {
        let mut driver = connect(endpoint, Role::Read).await?;
        let identity = driver.server().await?.identity;
        Ok(Self { endpoint: endpoint.clone(), identity, driver, locked: Vec::new() })
    }

    /// A new connection to the same server, with no locks.
    pub async fn another(&mut self) -> Result<Self> {
        let other = Self::connect(&self.endpoint).await?;
        if other.identity != self.identity {
            return Err(Error::new(
                Kind::Disconnected,
                "the destination's address now leads to another server",
            ));
        }
        Ok(other)
    }

    pub fn driver(&mut self) -> &mut (dyn Driver + 'static) {
        &mut *self.driver
    }

    /// Creates a table for rows of the model, which may be another engine's.
    pub async fn create_like(&mut self, name: &TableName, model: &Table) -> Result<()> {
        let model = table_on(self.driver.dialect().engine(), model);
        self.driver.create_like(name, &model).await
    }

    /// Once this returns, no earlier writer's transaction is still in flight.
    pub async fn lock(&mut self, table: &TableName) -> Result<()> {
        self.take_slot(table, WRITER_SLOT).await?;
        for slot in self.helper_slots() {
            self.take_slot(table, *slot).await?;
            self.driver.unlock(table, *slot).await?;
        }
        self.locked.push(table.clone());
        Ok(())
    }

    /// A further connection that writes under this one's lock, if there may be that many.
    pub async fn helper(&mut self, number: usize) -> Result<Option<Self>> {
        let Some(slot) = self.helper_slots().get(number) else { return Ok(None) };
        let mut helper = self.another().await?;
        for table in &self.locked {
            helper.take_slot(table, *slot).await?;
        }
        // If this connection is still there, no other writer had the lock while the slot was free.
        self.driver.query("SELECT 1").await?;
        Ok(Some(helper))
    }

    fn helper_slots(&self) -> &'static [u8] {
        if self.driver.dialect().syntax().row_lock == RowLock::None { &[] } else { &HELPER_SLOTS }
    }

    async fn take_slot(&mut self, table: &TableName, slot: u8) -> Result<()> {
        for _ in 0..100 {
            if self.driver.try_lock(table, slot).await? {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Err(Error::new(Kind::Busy, format!("another run or restore is writing to {}", table.name)))
    }
}

/// The writes of `into` and `restore`. The simulation has tables of its own behind this.
#[async_trait]
pub trait HistoryWriter: Send {
    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>>;

    async fn existing(
        &mut self,
        history: &HistoryTable,
        key_lists: &[Rows],
    ) -> Result<ExistingRows>;

    /// By position, the rows that a table of another engine could not give back as they are.
    async fn unconvertible(
        &mut self,
        _history: &HistoryTable,
        _rows: &Rows,
    ) -> Result<BTreeMap<usize, Misfit>> {
        Ok(BTreeMap::new())
    }

    /// Why the table turns down one of these rows, if reading can tell.
    async fn why_turned_down(
        &mut self,
        _history: &HistoryTable,
        _rows: &Rows,
    ) -> Result<Option<Misfit>> {
        Ok(None)
    }

    /// How many rows lie under the keys.
    async fn count(&mut self, history: &HistoryTable, key_lists: &[Rows]) -> Result<u64>;

    /// Changes when the tables' columns do, or the way in which they are stored.
    async fn definition(&mut self, tables: &[HistoryTable]) -> Result<String>;

    /// Waits until all commits so far are on disk, or says why that cannot be known.
    async fn flush(&mut self) -> Result<Option<DurabilityRisk>>;

    async fn begin(&mut self) -> Result<()>;

    async fn insert(
        &mut self,
        history: &HistoryTable,
        rows: &Rows,
        before: &ExistingRows,
    ) -> Result<()>;

    async fn remove(
        &mut self,
        history: &HistoryTable,
        keys: &Rows,
        surplus: &mut HashMap<Digest, u32>,
    ) -> Result<()>;

    async fn commit(&mut self) -> Result<()>;

    /// Rolls back, and says if that took a new connection, as it does after a failed COPY.
    async fn recover(&mut self) -> Result<bool>;

    async fn close(&mut self);
}

#[async_trait]
impl HistoryWriter for HistoryConnection {
    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        self.driver.describe(name).await
    }

    async fn existing(
        &mut self,
        history: &HistoryTable,
        key_lists: &[Rows],
    ) -> Result<ExistingRows> {
        history.existing(self.driver(), key_lists).await
    }

    async fn unconvertible(
        &mut self,
        history: &HistoryTable,
        rows: &Rows,
    ) -> Result<BTreeMap<usize, Misfit>> {
        let Some(conversion) = &history.conversion else { return Ok(BTreeMap::new()) };
        Ok(conversion.apply(self.driver(), rows).await?.misfits)
    }

    async fn why_turned_down(
        &mut self,
        history: &HistoryTable,
        rows: &Rows,
    ) -> Result<Option<Misfit>> {
        let mut foresight = Foresight::read(self.driver(), &history.table.name, &[]).await?;
        foresight.ignore_references();
        let misfits = foresight.judge(self.driver(), history, &*history.stored_form(rows)?).await?;
        Ok(misfits.into_values().next())
    }

    async fn count(&mut self, history: &HistoryTable, key_lists: &[Rows]) -> Result<u64> {
        history.count(self.driver(), key_lists).await
    }

    async fn definition(&mut self, tables: &[HistoryTable]) -> Result<String> {
        let names: Vec<_> = tables.iter().map(|history| &history.table.name).collect();
        self.driver.storage_fingerprint(&names, &self.identity).await
    }

    async fn flush(&mut self) -> Result<Option<DurabilityRisk>> {
        self.driver.wait_for_flush().await
    }

    async fn begin(&mut self) -> Result<()> {
        self.driver.begin().await
    }

    async fn insert(
        &mut self,
        history: &HistoryTable,
        rows: &Rows,
        before: &ExistingRows,
    ) -> Result<()> {
        history.insert(self.driver(), rows, before).await
    }

    async fn remove(
        &mut self,
        history: &HistoryTable,
        keys: &Rows,
        surplus: &mut HashMap<Digest, u32>,
    ) -> Result<()> {
        history.remove(self.driver(), keys, surplus).await
    }

    async fn commit(&mut self) -> Result<()> {
        self.driver.commit().await
    }

    async fn close(&mut self) {
        self.driver.close().await;
    }

    async fn recover(&mut self) -> Result<bool> {
        if self.driver.rollback().await.is_ok() {
            return Ok(false);
        }
        self.driver.close().await;
        let mut fresh = self.another().await?;
        for table in &self.locked {
            fresh.lock(table).await?;
        }
        *self = fresh;
        Ok(true)
    }
}
