//! A node of Galera or Group Replication: its place in the cluster, and the cluster's flow control.

use std::time::Duration;

use crate::db::driver::{Backlog, Client, FlowControl, cell, first_row, number};
use crate::db::mysql::client::Mysql;
use crate::model::error::{Kind, Result};

/// The members that take part in flow control. One that is joining or lost has no queue to speak of.
const MEMBERS: &str = "performance_schema.replication_group_members
    JOIN performance_schema.replication_group_member_stats USING (member_id)
    WHERE member_state = 'ONLINE'";

impl Mysql {
    /// Waits until a Galera node has applied all that the cluster has committed. A balancer may
    /// have sent the connection before this one to another node.
    pub(in crate::db::mysql) async fn catch_up(&mut self) -> Result<()> {
        if self.platform.cluster.is_some() && !self.platform.is_group() {
            let sql = "SET wsrep_sync_wait = 1; SELECT 1; SET wsrep_sync_wait = DEFAULT";
            self.query(sql).await?;
            self.membership = status(self, "wsrep_cluster_conf_id").await?;
        }
        Ok(())
    }

    /// Whether the node has been a full member all along, so that its word on a commit holds.
    pub(in crate::db::mysql) async fn has_stayed_in_cluster(&mut self) -> Result<bool> {
        if self.platform.is_group() {
            return Ok(is_online(self).await? && !self.server().await?.is_replica);
        }
        let before = self.membership.clone();
        self.catch_up().await?;
        Ok(self.membership == before)
    }
}

async fn status(driver: &mut Mysql, name: &str) -> Result<String> {
    let rows = driver.query(&format!("SHOW GLOBAL STATUS LIKE '{name}'")).await?;
    Ok(cell(first_row(&rows), 1).to_owned())
}

/// Whether the node is in the part of its cluster that has the majority.
pub async fn is_online(driver: &mut Mysql) -> Result<bool> {
    if !driver.platform.is_group() {
        return Ok(status(driver, "wsrep_cluster_status").await? == "Primary");
    }
    // Unlike the tables of members, this needs no grant. It fails on any other member.
    match driver.query("SELECT group_replication_get_communication_protocol()").await {
        Err(error) if error.kind == Kind::Failed => Ok(false),
        answer => answer.map(|_| true),
    }
}

pub async fn id(driver: &mut Mysql) -> Result<String> {
    match driver.platform.is_group() {
        true => driver.first_cell("SELECT @@group_replication_group_name").await,
        false => status(driver, "wsrep_cluster_state_uuid").await,
    }
}

/// How many of the cluster's transactions the node has committed. All nodes commit them in one order.
pub async fn committed(driver: &mut Mysql) -> Result<u64> {
    if !driver.platform.is_group() {
        return Ok(status(driver, "wsrep_last_committed").await?.parse().unwrap_or(0));
    }
    let rows = driver.query("SELECT @@gtid_executed, @@group_replication_group_name").await?;
    Ok(transactions_of(cell(first_row(&rows), 0), cell(first_row(&rows), 1)))
}

/// Each primary numbers its transactions from a block of its own, so the last number says nothing.
fn transactions_of(gtids: &str, origin: &str) -> u64 {
    let length = |interval: &str| {
        let (first, last) = interval.split_once('-').unwrap_or((interval, interval));
        Some(last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    let sets = gtids.split(',').filter_map(|set| set.trim().split_once(':'));
    let own = sets.filter(|(uuid, _)| uuid.eq_ignore_ascii_case(origin));
    own.flat_map(|(_, intervals)| intervals.split(':')).filter_map(length).sum()
}

/// What the other members of a group last told this one of their queues.
pub async fn queues(driver: &mut Mysql) -> Result<Vec<(String, Backlog)>> {
    let sql = format!(
        "SELECT CONCAT(member_host, ':', member_port), count_transactions_remote_applied,
           count_transactions_in_queue + count_transactions_remote_in_applier_queue
         FROM {MEMBERS} AND member_id <> @@server_uuid"
    );
    let queue = |row: &Vec<_>| {
        let (applied, waiting): (u64, u64) = (number(cell(row, 1))?, number(cell(row, 2))?);
        let received = applied.saturating_add(waiting);
        Ok((cell(row, 0).to_owned(), Backlog::Queue { received, applied }))
    };
    driver.query(&sql).await?.iter().map(queue).collect()
}

pub async fn flow_control(driver: &mut Mysql) -> Result<FlowControl> {
    if driver.platform.is_group() {
        let sql = format!(
            "SELECT COALESCE(MAX(GREATEST(
               count_transactions_in_queue / GREATEST(@@group_replication_flow_control_certifier_threshold, 1),
               count_transactions_remote_in_applier_queue / GREATEST(@@group_replication_flow_control_applier_threshold, 1))), 0)
             FROM {MEMBERS}"
        );
        return Ok(FlowControl::Queue(number(&driver.first_cell(&sql).await?)?));
    }
    let rows = driver.query("SHOW GLOBAL STATUS LIKE 'wsrep_flow_control%'").await?;
    let value = |name| rows.iter().find(|row| cell(row, 0) == name).map_or("", |row| cell(row, 1));
    Ok(FlowControl::Pauses {
        total: Duration::from_nanos(number(value("wsrep_flow_control_paused_ns"))?),
        is_paused: value("wsrep_flow_control_active") == "true",
    })
}

#[cfg(test)]
mod tests {
    use super::transactions_of;

    #[test]
    fn every_block_of_the_group_counts_and_nothing_else() {
        assert_eq!(transactions_of("a-a:1-9,\nb-b:1-5:1000001-1000002:7:etl:3", "B-B"), 9);
        assert_eq!(transactions_of("", "b-b"), 0);
    }
}
