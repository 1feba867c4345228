//! The throttle's readings on SQLite, which has no replicas and no row locks.

use async_trait::async_trait;

use super::client::Sqlite;
use crate::db::driver::{
    Client, FOLLOWS_ANOTHER, Following, LogHead, Signals, Upstream, Waiter, cell, first_row,
    no_such_signal, number,
};
use crate::model::error::Result;

#[async_trait]
impl Signals for Sqlite {
    async fn upstream(&mut self) -> Result<Upstream> {
        no_such_signal()
    }

    async fn log_head(&mut self) -> Result<LogHead> {
        no_such_signal()
    }

    async fn following(&mut self, _primary: &Upstream) -> Result<Following> {
        Ok(FOLLOWS_ANOTHER)
    }

    async fn anyone_waits(&mut self) -> Result<bool> {
        no_such_signal()
    }

    async fn waiters(&mut self, _deleting: &[u64]) -> Result<Vec<Waiter>> {
        no_such_signal()
    }

    async fn sees_every_waiter(&mut self) -> Result<()> {
        no_such_signal()
    }

    async fn cancel(&mut self, _session: u64) -> Result<()> {
        no_such_signal()
    }

    async fn history_length(&mut self) -> Result<f64> {
        no_such_signal()
    }

    async fn active_sessions(&mut self, _ours: &[u64]) -> Result<f64> {
        no_such_signal()
    }

    async fn slot_backlog(&mut self) -> Result<Vec<(String, f64)>> {
        no_such_signal()
    }

    async fn data_version(&mut self) -> Result<Option<u64>> {
        number(&self.first_cell("PRAGMA data_version").await?).map(Some)
    }

    async fn checkpoint_wal(&mut self) -> Result<Option<(u64, bool)>> {
        self.query("PRAGMA busy_timeout = 0").await?;
        let rows = self.query("PRAGMA wal_checkpoint(PASSIVE)").await?;
        let row = first_row(&rows);
        let Ok(pages) = number::<u64>(cell(row, 1)) else { return Ok(None) };
        let is_copied = cell(row, 1) == cell(row, 2);
        if is_copied {
            self.query("PRAGMA wal_checkpoint(TRUNCATE)").await?;
        }
        let page_size: u64 = number(&self.first_cell("PRAGMA page_size").await?)?;
        Ok(Some((pages * page_size, is_copied)))
    }
}
