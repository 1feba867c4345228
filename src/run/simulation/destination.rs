//! The simulated tables of `into`.

use std::collections::HashMap;

use async_trait::async_trait;
use tokio::task::JoinHandle;

use super::world::Shared;
use crate::db::DurabilityRisk;
use crate::db::history::{ExistingRows, HistoryTable, HistoryWriter};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Digest, Key, Row, Rows};
use crate::model::schema::{Family, Table, TableName};

pub(super) struct SimulatedHistory {
    world: Shared,
    family: Family,
    /// The tables as the open transaction sees them.
    transaction: Option<Vec<(String, Key)>>,
    commit: Option<JoinHandle<()>>,
    is_broken: bool,
}

impl SimulatedHistory {
    pub(super) async fn open(world: &Shared, family: &Family) -> Result<Self> {
        world.delay().await;
        if std::mem::replace(&mut world.lock().history.is_locked, true) {
            return Err(Error::new(Kind::Busy, "the destination is held"));
        }
        Ok(Self {
            world: world.clone(),
            family: family.clone(),
            transaction: None,
            commit: None,
            is_broken: false,
        })
    }

    async fn round_trip(&mut self) -> Result<()> {
        self.world.delay().await;
        if self.world.strikes(|weather| weather.database_faults / 2.0) {
            self.hang_up();
        }
        if self.is_broken {
            Err(Error::new(Kind::Disconnected, "the destination's connection was cut"))
        } else {
            Ok(())
        }
    }

    fn hang_up(&mut self) {
        let (Ok(runtime), false) =
            (tokio::runtime::Handle::try_current(), std::mem::replace(&mut self.is_broken, true))
        else {
            return;
        };
        let (world, commit) = (self.world.clone(), self.commit.take());
        runtime.spawn(async move {
            if let Some(commit) = commit {
                let _ = commit.await;
            }
            world.lock().history.is_locked = false;
        });
    }
}

impl Drop for SimulatedHistory {
    fn drop(&mut self) {
        self.hang_up();
    }
}

fn is_under(target: &HistoryTable, keys: &Rows, (table, row): &(String, Key)) -> bool {
    let mut key = Vec::new();
    target.key_of(row.row(), &mut key);
    *table == target.table.label && keys.iter().any(|wanted| wanted == Row(&key))
}

#[async_trait]
impl HistoryWriter for SimulatedHistory {
    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        let is_unique = self.world.lock().weather.has_unique_history && name.name == "children";
        let table = self.family.tables().find(|table| table.name == *name);
        Ok(table.map(|table| Table {
            key: if is_unique { table.key.clone() } else { Vec::new() },
            ..table.clone()
        }))
    }

    async fn existing(
        &mut self,
        target: &HistoryTable,
        key_lists: &[Rows],
    ) -> Result<ExistingRows> {
        self.round_trip().await?;
        let rows =
            self.transaction.clone().unwrap_or_else(|| self.world.lock().history.rows.clone());
        let mut existing = ExistingRows::default();
        for (_, row) in
            rows.iter().filter(|row| key_lists.iter().any(|keys| is_under(target, keys, row)))
        {
            *existing.copies.entry(target.digest(row.row())).or_default() += 1;
            existing.keys.extend(target.is_unique.then(|| target.key_digest(row.row())));
        }
        Ok(existing)
    }

    async fn count(&mut self, target: &HistoryTable, key_lists: &[Rows]) -> Result<u64> {
        let copies = self.existing(target, key_lists).await?.copies;
        Ok(copies.into_values().map(u64::from).sum())
    }

    async fn definition(&mut self, _targets: &[HistoryTable]) -> Result<String> {
        Ok(String::new())
    }

    async fn flush(&mut self) -> Result<Option<DurabilityRisk>> {
        self.round_trip().await.map(|()| None)
    }

    async fn begin(&mut self) -> Result<()> {
        self.round_trip().await?;
        assert!(self.transaction.is_none(), "a transaction was left open");
        self.transaction = Some(self.world.lock().history.rows.clone());
        Ok(())
    }

    async fn insert(
        &mut self,
        target: &HistoryTable,
        rows: &Rows,
        _before: &ExistingRows,
    ) -> Result<()> {
        self.round_trip().await?;
        if self.world.strikes(|weather| weather.database_faults * 2.0) {
            return Err(Error::new(Kind::Constraint, "the destination turned a row down"));
        }
        self.transaction
            .as_mut()
            .unwrap()
            .extend(rows.iter().map(|row| (target.table.label.clone(), row.to_key())));
        Ok(())
    }

    async fn remove(
        &mut self,
        target: &HistoryTable,
        keys: &Rows,
        surplus: &mut HashMap<Digest, u32>,
    ) -> Result<()> {
        self.round_trip().await?;
        self.transaction.as_mut().unwrap().retain(|row| {
            let copies = surplus
                .get_mut(&target.digest(row.1.row()))
                .filter(|copies| **copies > 0 && is_under(target, keys, row));
            copies.map(|copies| *copies -= 1).is_none()
        });
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.round_trip().await?;
        let (world, rows) = (self.world.clone(), self.transaction.take().unwrap());
        let commit = self.commit.insert(tokio::spawn(async move {
            world.delay().await;
            let mut world = world.lock();
            world.history.rows = rows;
            world.check_nothing_is_lost();
        }));
        if self.world.strikes(|weather| weather.database_faults * 2.0) {
            self.hang_up();
        } else {
            commit.await.unwrap();
            self.commit = None;
        }
        self.round_trip().await
    }

    async fn recover(&mut self) -> Result<bool> {
        self.transaction = None;
        self.round_trip().await.map(|()| false)
    }

    async fn close(&mut self) {
        self.hang_up();
    }
}
