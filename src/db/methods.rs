//! What a run asks of a connection besides its statements.

use super::history;
use super::{Driver, catalog, session, signals};
use crate::error::Result;
use crate::health::Signal;
use crate::schema::{Engine, Family, Table, TableName};

impl dyn Driver + '_ {
    pub async fn indexes(&mut self, table: &TableName) -> Result<Vec<catalog::Index>> {
        catalog::indexes(self, table).await
    }

    pub async fn triggers(
        &mut self,
        table: &TableName,
        on: catalog::Event,
    ) -> Result<catalog::Seen<String>> {
        catalog::triggers(self, table, on).await
    }

    pub async fn properties(&mut self, table: &TableName) -> Result<catalog::Traits> {
        catalog::traits(self, table).await
    }

    pub async fn relatives(&mut self, family: &Family) -> Result<Vec<TableName>> {
        catalog::relatives(self, family).await
    }

    pub async fn is_multi_primary(&mut self) -> Result<bool> {
        session::is_multi_primary(self).await
    }

    pub async fn primary_id(&mut self) -> Result<String> {
        signals::primary_id(self).await
    }

    pub async fn log_head(&mut self) -> Result<signals::LogHead> {
        signals::log_head(self).await
    }

    pub async fn following(&mut self, engine: Engine, id: &str) -> Result<signals::Following> {
        signals::following(self, engine, id).await
    }

    pub async fn anyone_waits(&mut self) -> Result<bool> {
        signals::anyone_waits(self).await
    }

    pub async fn waiters(&mut self, ours: &[u64]) -> Result<Vec<signals::Waiter>> {
        signals::waiters(self, ours).await
    }

    pub async fn sees_every_waiter(&mut self) -> Result<()> {
        signals::sees_every_waiter(self).await
    }

    pub async fn cancel(&mut self, session: u64) -> Result<()> {
        signals::cancel(self, session).await
    }

    pub async fn history_length(&mut self) -> Result<f64> {
        signals::history_length(self).await
    }

    pub async fn active_sessions(&mut self, ours: &[u64]) -> Result<f64> {
        signals::active_sessions(self, ours).await
    }

    pub async fn probe(&mut self, sql: &str) -> Result<f64> {
        signals::probe(self, sql).await
    }

    pub async fn slot_backlog(&mut self) -> Result<Vec<(String, f64)>> {
        signals::slot_backlog(self).await
    }

    pub async fn checkpoint_wal(&mut self) -> Result<Option<(u64, bool)>> {
        signals::checkpoint(self).await
    }

    pub async fn why_read_only(&mut self) -> Result<Option<(String, String)>> {
        history::read_only(self).await
    }

    pub async fn why_it_may_mirror(&mut self) -> Result<Option<&'static str>> {
        history::may_mirror(self).await
    }

    pub async fn missing_grant_to_create(&mut self, name: &TableName) -> Result<Option<String>> {
        history::lacks_to_create(self, name).await
    }

    pub async fn with_descendants(&mut self, name: &TableName) -> Result<Vec<TableName>> {
        history::with_descendants(self, name).await
    }

    pub async fn why_unfit_for_history(
        &mut self,
        name: &TableName,
        is_top: bool,
    ) -> Result<Option<String>> {
        history::unfit_as_destination(self, name, is_top).await
    }

    pub async fn grant_for_signal(&mut self, signal: Signal) -> Option<String> {
        signals::grant(self, signal).await
    }

    pub async fn missing_grant_to_write(
        &mut self,
        table: &Table,
        deletes: bool,
    ) -> Result<Option<String>> {
        history::lacks_to_write(self, table, deletes).await
    }
}
