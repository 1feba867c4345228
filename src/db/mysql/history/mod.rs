//! History tables on MySQL and MariaDB.

mod create;
mod flush;
mod insert;
mod rules;

use async_trait::async_trait;
pub use create::exact_collation;

use self::flush::Flushing;
use super::client::Mysql;
use crate::db::dialect::Dialect;
use crate::db::driver::{
    Catalog, Client, DurabilityRisk, HistoryStorage, InsertRules, OWN_KEY, ServerId,
};
use crate::model::error::{Kind, Result};
use crate::model::row::Rows;
use crate::model::schema::{Column, Table, TableName};

#[async_trait]
impl HistoryStorage for Mysql {
    async fn prepare_to_write(&mut self) -> Result<()> {
        Ok(())
    }

    async fn create_like(&mut self, name: &TableName, model: &Table) -> Result<()> {
        create::create_like(self, name, model).await
    }

    async fn insert(&mut self, name: &TableName, columns: &[&Column], rows: &Rows) -> Result<()> {
        insert::insert(self, name, columns, rows).await.map_err(insert::turned_down)
    }

    async fn insert_rules(&mut self, name: &TableName) -> Result<InsertRules> {
        rules::insert_rules(self, name).await
    }

    async fn as_stored(&mut self, column: &Column, texts: &[&str]) -> Result<Vec<Option<String>>> {
        rules::as_stored(self, column, texts).await
    }

    async fn collation_keys(&mut self, column: &Column, texts: &[&str]) -> Result<Vec<String>> {
        rules::collation_keys(self, column, texts).await
    }

    async fn with_descendants(&mut self, name: &TableName) -> Result<Vec<TableName>> {
        Ok(vec![name.clone()])
    }

    async fn why_it_may_mirror(&mut self) -> Result<Option<&'static str>> {
        Ok(match self.has_channels().await {
            Ok(true) => Some("replicates from another server"),
            Ok(false) => self.platform.cluster.map(|_| "is one of a cluster's primaries"),
            Err(error) if error.kind == Kind::Denied => Some(
                "may be a replica, which this account cannot see without REPLICATION CLIENT (MariaDB: SLAVE MONITOR)",
            ),
            Err(error) => return Err(error),
        })
    }

    async fn why_unfit_for_history(
        &mut self,
        name: &TableName,
        _is_top: bool,
    ) -> Result<Option<String>> {
        if self.platform.is_group()
            && self.describe(name).await?.is_some_and(|table| table.key.is_empty())
        {
            return Ok(Some(format!(
                "has no primary key, which Group Replication needs (ALTER TABLE {} ADD {};)",
                self.dialect.table(name),
                create::own_key(OWN_KEY)
            )));
        }
        let (schema, table) = (self.dialect.text(&name.schema), self.dialect.text(&name.name));
        let sql = format!(
            "SELECT 'is not a table with transactions' FROM information_schema.TABLES t
             LEFT JOIN information_schema.ENGINES e ON e.ENGINE = t.ENGINE
             WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {table}
               AND (COALESCE(e.TRANSACTIONS, 'NO') <> 'YES' OR t.ENGINE IN ('FEDERATED', 'SPIDER'))"
        );
        Ok(self.query(&sql).await?.into_iter().flatten().flatten().last())
    }

    /// The fingerprint covers the storage engine.
    async fn storage_fingerprint(
        &mut self,
        names: &[&TableName],
        _opened: &ServerId,
    ) -> Result<String> {
        self.fingerprint(names).await
    }

    async fn durability_risk(&mut self) -> Result<Option<DurabilityRisk>> {
        Ok(if let Flushing::Unknown(risk) = flush::flushing(self).await? {
            Some(risk)
        } else {
            None
        })
    }

    async fn wait_for_flush(&mut self) -> Result<Option<DurabilityRisk>> {
        flush::wait(self).await
    }
}
