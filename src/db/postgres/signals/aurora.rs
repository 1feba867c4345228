//! Aurora's readers share the writer's storage, and appear in no view of PostgreSQL's own.

use crate::db::driver::{Backlog, Client};
use crate::model::error::Result;

/// Every instance of a cluster names the same writer.
pub async fn writer(client: &mut dyn Client) -> Result<String> {
    let sql = "SELECT server_id FROM aurora_replica_status() WHERE session_id = 'MASTER_SESSION_ID'
               ORDER BY last_update_timestamp DESC NULLS FIRST";
    client.first_cell(sql).await
}

/// The row of a deleted instance stays for a while, and is no longer updated.
pub async fn readers(client: &mut dyn Client) -> Result<Vec<(String, Backlog)>> {
    let sql = "SELECT server_id, replica_lag_in_msec FROM aurora_replica_status()
               WHERE session_id <> 'MASTER_SESSION_ID' AND replica_lag_in_msec IS NOT NULL
                 AND coalesce(last_update_timestamp > now() - interval '5 minutes', true)";
    Backlog::in_milliseconds(&client.query(sql).await?)
}
