//! The throttle's readings on MySQL and MariaDB.

mod aurora;
mod cluster;
mod replication;
pub(super) mod statements;

use async_trait::async_trait;

use super::client::Mysql;
use crate::db::driver::{
    Backlog, Client, FOLLOWS_ANOTHER, FlowControl, Following, LogHead, SeenStatements, Signals,
    Upstream, Waiter, cell, first_cells, first_row, no_such_signal, number, read_waiters,
    session_list,
};
use crate::model::error::{Error, Kind, Result};
use crate::model::health::Position;
use crate::model::schema::Engine;

const METRIC: &str =
    "SELECT count FROM information_schema.innodb_metrics WHERE name = 'trx_rseg_history_len'";

const OWN_SESSION: &str = "CONNECTION_ID()";

#[async_trait]
impl Signals for Mysql {
    async fn upstream(&mut self) -> Result<Upstream> {
        let engine = self.dialect.engine;
        let id =
            if engine == Engine::Mysql { "SELECT @@server_uuid" } else { "SELECT @@server_id" };
        Ok(Upstream { engine, id: self.first_cell(id).await?, cluster: cluster_id(self).await? })
    }

    async fn log_head(&mut self) -> Result<LogHead> {
        if self.platform.cluster.is_none() {
            return replication::log_head(self).await;
        }
        let committed = cluster::committed(self).await?;
        let mut head = match replication::log_head(self).await {
            // Galera needs no binary log.
            Err(error) if error.kind == Kind::Refused => {
                let position = Position { log: (0, committed), ..Position::default() };
                LogHead { end: position.log, position, ..LogHead::default() }
            }
            head => head?,
        };
        head.position.in_cluster = Some(committed);
        Ok(head)
    }

    async fn following(&mut self, primary: &Upstream) -> Result<Following> {
        if !primary.engine.speaks_mysql() {
            return Ok(FOLLOWS_ANOTHER);
        }
        if primary.cluster.is_none() || cluster_id(self).await? != primary.cluster {
            return replication::following(self, primary.engine, &primary.id).await;
        }
        if self.platform.is_aurora() {
            return Ok(Following::SameStorage);
        }
        if !cluster::is_online(self).await? {
            return Ok(Following::Stopped("has lost its place in the cluster".to_owned()));
        }
        let in_cluster = Some(cluster::committed(self).await?);
        Ok(Following::At(Position { in_cluster, ..Position::default() }))
    }

    async fn backlogs(&mut self) -> Result<Vec<(String, Backlog)>> {
        if self.platform.is_aurora() {
            aurora::readers(self).await
        } else if self.platform.is_group() {
            cluster::queues(self).await
        } else {
            Ok(Vec::new())
        }
    }

    async fn flow_control(&mut self) -> Result<Option<FlowControl>> {
        match self.platform.cluster {
            Some(_) => cluster::flow_control(self).await.map(Some),
            None => Ok(None),
        }
    }

    async fn anyone_waits(&mut self) -> Result<bool> {
        let rows = self.query("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'").await?;
        Ok(cell(first_row(&rows), 1) != "0")
    }

    async fn waiters(&mut self, deleting: &[u64]) -> Result<Vec<Waiter>> {
        let ours = session_list(OWN_SESSION, deleting);
        if self.dialect.engine == Engine::Mariadb {
            let sql = format!(
                "SELECT b.trx_mysql_thread_id, CONCAT(w.requested_lock_id, '/', b.trx_id)
             FROM information_schema.innodb_lock_waits w
               JOIN information_schema.innodb_trx b ON b.trx_id = w.blocking_trx_id
               JOIN information_schema.innodb_trx r ON r.trx_id = w.requesting_trx_id
             WHERE b.trx_mysql_thread_id IN ({ours}) AND r.trx_mysql_thread_id NOT IN ({ours})"
            );
            return read_waiters(&self.query(&sql).await?);
        }
        if self.first_cell("SELECT @@performance_schema").await? != "1" {
            return Err(Error::failed("performance_schema is off"));
        }
        read_waiters(&match self.query(&mysql_waiters(&ours, true)).await {
            Err(error) if error.kind == Kind::Denied => {
                self.query(&mysql_waiters(&ours, false)).await?
            }
            rows => rows?,
        })
    }

    async fn sees_every_waiter(&mut self) -> Result<()> {
        if self.dialect().engine() == Engine::Mysql {
            self.query("SELECT 1 FROM information_schema.innodb_trx LIMIT 1").await?;
        }
        Ok(())
    }

    async fn cancel(&mut self, session: u64) -> Result<()> {
        let sql = format!(
            "SELECT 1 FROM information_schema.processlist theirs JOIN information_schema.processlist own USING (user)
             WHERE theirs.id = {session} AND theirs.command = 'Query' AND own.id = CONNECTION_ID()"
        );
        if self.first_cell(&sql).await? == "1" {
            self.execute(&format!("KILL QUERY {session}")).await?;
        }
        Ok(())
    }

    async fn history_length(&mut self) -> Result<f64> {
        if self.dialect().engine() == Engine::Mysql {
            return number(&self.first_cell(METRIC).await?);
        }
        number(cell(
            first_row(&self.query("SHOW GLOBAL STATUS LIKE 'Innodb_history_list_length'").await?),
            1,
        ))
    }

    async fn active_sessions(&mut self, ours: &[u64]) -> Result<f64> {
        let ours = session_list(OWN_SESSION, ours);
        // Without the grant that this needs, the list hides other accounts' work and gives no error.
        self.query(METRIC).await?;
        let sql = format!(
            "SELECT count(*) FROM information_schema.processlist
             WHERE command IN ('Query', 'Execute') AND user <> 'system user' AND id NOT IN ({ours})"
        );
        number(&self.first_cell(&sql).await?)
    }

    async fn slot_backlog(&mut self) -> Result<Vec<(String, f64)>> {
        no_such_signal()
    }

    async fn sees_statements(&mut self) -> Result<()> {
        if self.dialect.engine == Engine::Mariadb {
            self.query(METRIC).await?;
        }
        Ok(())
    }

    async fn statements(&mut self) -> Result<SeenStatements> {
        statements::read(self).await
    }

    async fn log_readers(&mut self) -> Result<Vec<String>> {
        let sql =
            "SELECT host FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'";
        Ok(first_cells(&self.query(sql).await?))
    }

    async fn checkpoint_wal(&mut self) -> Result<Option<(u64, bool)>> {
        no_such_signal()
    }
}

async fn cluster_id(driver: &mut Mysql) -> Result<Option<String>> {
    match driver.platform.cluster {
        Some(_) => cluster::id(driver).await.map(Some),
        None if driver.platform.is_aurora() => aurora::writer(driver).await.map(Some),
        None => Ok(None),
    }
}

/// A DELETE locks the entries of secondary indexes implicitly. MySQL records such a lock under the
/// thread that first waits for it, so only the transaction's id names its holder. The thread stands
/// in where InnoDB's cached list of transactions is out of date, or may not be read.
fn mysql_waiters(ours: &str, by_transaction: bool) -> String {
    let (holder, transactions) = match by_transaction {
        true => (
            "COALESCE(t.trx_mysql_thread_id, b.processlist_id)",
            "LEFT JOIN information_schema.innodb_trx t ON t.trx_id = w.blocking_engine_transaction_id",
        ),
        false => ("b.processlist_id", ""),
    };
    format!(
        "SELECT {holder}, CONCAT(w.requesting_engine_lock_id, '/', w.blocking_engine_transaction_id)
         FROM performance_schema.data_lock_waits w
         JOIN performance_schema.threads r ON r.thread_id = w.requesting_thread_id
         LEFT JOIN performance_schema.threads b ON b.thread_id = w.blocking_thread_id {transactions}
         WHERE {holder} IN ({ours}) AND r.processlist_id NOT IN ({ours})"
    )
}
