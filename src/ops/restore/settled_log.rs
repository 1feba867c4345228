//! Settling what a run left open, before a restore reads the log.

use std::sync::Arc;

use crate::archive::{Archive, Log};
use crate::checkpoint::open_log;
use crate::model::error::Result;
use crate::policy::{Config, Policy};
use crate::run::{self, TableLock};

/// For a dry run, which takes no lock and leaves the checkpoint store alone.
pub async fn log_as_it_is(config: &Config, policy: &Policy) -> Result<Arc<Log>> {
    let table = run::locate(config, policy).await?;
    Archive::for_writing(config)?.log(&policy.database.name, &table).await
}

/// `is_home` says that the rows return to the table that they came from.
pub async fn settled_log(config: &Config, policy: &Policy, is_home: bool) -> Result<Arc<Log>> {
    if is_home {
        // An open segment must be settled before its rows come back, or they would look undeleted.
        TableLock::take(config, policy).await?.release().await;
    }
    let table = run::locate(config, policy).await?;
    let log = open_log(config, &policy.database.name, &table).await?;
    // Only a seal says which rows of a history table are ours. Without one, the restore says so.
    if log.unsealed().iter().any(|segment| segment.info().into.is_some())
        && let Ok(table_lock) = TableLock::take(config, policy).await
    {
        table_lock.release().await;
        log.refresh().await?;
    }
    Ok(log)
}
