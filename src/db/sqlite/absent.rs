//! What SQLite does not have: accounts and partitions.

use async_trait::async_trait;

use super::client::Sqlite;
use crate::db::driver::{Access, Account, GrantNeed, GrantRules, Partition, Partitioning};
use crate::model::error::{Error, Result};
use crate::model::health::Signal;
use crate::model::row::Value;
use crate::model::schema::{Column, Table, TableName};

#[async_trait]
impl Access for Sqlite {
    fn grant_rules(&self) -> GrantRules {
        GrantRules::default()
    }

    async fn account(&mut self) -> Result<Option<Account>> {
        Ok(None)
    }

    async fn may_use_schema(&mut self, _schema: &str) -> Result<bool> {
        Ok(true)
    }

    async fn sees_every_column(&mut self, _table: &TableName) -> Result<bool> {
        Ok(true)
    }

    async fn partition_needs(
        &mut self,
        _account: &Account,
        _table: &TableName,
    ) -> Result<Vec<GrantNeed>> {
        Ok(Vec::new())
    }

    async fn grant_for_signal(&mut self, _signal: Signal) -> Option<String> {
        None
    }

    async fn missing_grant_to_create(
        &mut self,
        _name: &TableName,
        _deletes: bool,
    ) -> Result<Option<String>> {
        Ok(None)
    }
}

#[async_trait]
impl Partitioning for Sqlite {
    fn partitions_are_tables(&self) -> bool {
        false
    }

    async fn partitions_before(
        &mut self,
        _table: &Table,
        _column: &Column,
        _at_cutoff: Value<'_>,
    ) -> Result<Vec<(TableName, String)>> {
        Ok(Vec::new())
    }

    async fn holds_highest_id(&mut self, _table: &TableName, _from: &str) -> Result<bool> {
        Ok(false)
    }

    async fn prepare_return(&mut self, _partition: &Partition) -> Result<Option<Partition>> {
        Ok(None)
    }

    async fn detach(&mut self, _partition: &Partition) -> Result<()> {
        Err(Error::failed("SQLite has no partitions"))
    }

    async fn drop_if_empty(&mut self, _partition: &Partition) -> Result<()> {
        Ok(())
    }

    async fn put_back(&mut self, _partition: &Partition, _columns: &str, _key: &str) -> Result<()> {
        Err(Error::failed("SQLite has no partitions"))
    }

    async fn unfence(&mut self, _partition: &Partition) -> Result<()> {
        Ok(())
    }
}
