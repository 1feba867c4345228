//! A connection that writes to a target, and holds the lock through which writers take turns.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;

use super::{DurabilityRisk, ExistingRows, HistoryTable, catalog, flush};
use crate::db::{self, Driver, Role};
use crate::error::{Error, Kind, Result};
use crate::policy::Endpoint;
use crate::row::{Digest, Rows};
use crate::schema::{Engine, Table, TableName};

/// None of the runners' slots.
const WRITER_SLOT: u8 = 254;

pub struct HistoryConnection {
    endpoint: Endpoint,
    identity: db::ServerId,
    driver: Box<dyn Driver>,
    locked: Vec<TableName>,
}

impl HistoryConnection {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self> {
        let mut driver = db::connect(endpoint, Role::Write).await?;
        let identity = driver.server().await?.identity;
        if driver.dialect().engine() == Engine::Sqlite {
            // Below this level, a power cut can bring the journal back and undo a commit.
            driver.execute("PRAGMA synchronous = EXTRA").await?;
        }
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

    /// Once this returns, no earlier writer's transaction is still in flight.
    pub async fn lock(&mut self, table: &TableName) -> Result<()> {
        for _ in 0..100 {
            if self.driver.try_lock(table, WRITER_SLOT).await? {
                self.locked.push(table.clone());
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

    async fn existing(&mut self, target: &HistoryTable, key_lists: &[Rows])
    -> Result<ExistingRows>;

    /// How many rows lie under the keys.
    async fn count(&mut self, target: &HistoryTable, key_lists: &[Rows]) -> Result<u64>;

    /// Changes when the tables' columns do, or the way in which they are stored.
    async fn definition(&mut self, targets: &[HistoryTable]) -> Result<String>;

    /// Waits until all commits so far are on disk, or says why that cannot be known.
    async fn flush(&mut self) -> Result<Option<DurabilityRisk>>;

    async fn begin(&mut self) -> Result<()>;

    async fn insert(
        &mut self,
        target: &HistoryTable,
        rows: &Rows,
        before: &ExistingRows,
    ) -> Result<()>;

    async fn remove(
        &mut self,
        target: &HistoryTable,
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
        target: &HistoryTable,
        key_lists: &[Rows],
    ) -> Result<ExistingRows> {
        target.existing(self.driver(), key_lists).await
    }

    async fn count(&mut self, target: &HistoryTable, key_lists: &[Rows]) -> Result<u64> {
        target.count(self.driver(), key_lists).await
    }

    async fn definition(&mut self, targets: &[HistoryTable]) -> Result<String> {
        // A connection goes on reading a SQLite file that has lost its name.
        if self.driver.dialect().engine() == Engine::Sqlite
            && !self.driver.server().await.is_ok_and(|server| server.identity == self.identity)
        {
            return Err(Error::damage("the destination's file was removed or replaced")
                .advise("Deleting has stopped. Put the file back, and run again."));
        }
        let names: Vec<_> = targets.iter().map(|target| &target.table.name).collect();
        catalog::definition(self.driver(), &names).await
    }

    async fn flush(&mut self) -> Result<Option<DurabilityRisk>> {
        flush::wait(self.driver()).await
    }

    async fn begin(&mut self) -> Result<()> {
        self.driver.begin().await
    }

    async fn insert(
        &mut self,
        target: &HistoryTable,
        rows: &Rows,
        before: &ExistingRows,
    ) -> Result<()> {
        target.insert(self.driver(), rows, before).await
    }

    async fn remove(
        &mut self,
        target: &HistoryTable,
        keys: &Rows,
        surplus: &mut HashMap<Digest, u32>,
    ) -> Result<()> {
        target.remove(self.driver(), keys, surplus).await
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
