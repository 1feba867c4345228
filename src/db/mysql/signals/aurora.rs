//! Aurora's readers share the writer's storage, and read no binary log.

use crate::db::driver::{Backlog, Client};
use crate::model::error::Result;

const STATUS: &str = "information_schema.replica_host_status";

/// Every instance of a cluster names the same writer.
pub async fn writer(client: &mut dyn Client) -> Result<String> {
    let sql = format!(
        "SELECT server_id FROM {STATUS} WHERE session_id = 'MASTER_SESSION_ID'
         ORDER BY last_update_timestamp DESC"
    );
    client.first_cell(&sql).await
}

/// The row of a deleted instance stays for a while, and is no longer updated. Its age is taken
/// against the newest row, which holds in any time zone.
pub async fn readers(client: &mut dyn Client) -> Result<Vec<(String, Backlog)>> {
    let sql = format!(
        "SELECT server_id, replica_lag_in_milliseconds FROM {STATUS}
         WHERE session_id <> 'MASTER_SESSION_ID' AND replica_lag_in_milliseconds IS NOT NULL
           AND last_update_timestamp > (SELECT max(last_update_timestamp) FROM {STATUS}) - INTERVAL 5 MINUTE"
    );
    Backlog::in_milliseconds(&client.query(&sql).await?)
}
