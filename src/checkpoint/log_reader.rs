//! Opening many logs to read them. What they share is looked up once, not once for each.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::known_logs::require_known;
use super::{Checkpoints, KnownLog};
use crate::archive::{Archive, Log};
use crate::model::error::Result;
use crate::policy::Config;

pub struct LogReader {
    archive: Archive,
    checkpoints: Checkpoints,
    /// The heads that this host has seen in this archive, by table and then by database.
    known: Mutex<HashMap<String, HashMap<String, Vec<KnownLog>>>>,
}

impl LogReader {
    pub async fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            archive: Archive::for_reading(config)?,
            checkpoints: Checkpoints::open(&config.state).await?,
            known: Mutex::default(),
        })
    }

    /// Refuses a log that has lost entries.
    pub async fn open(&self, database: &str, table: &str) -> Result<Arc<Log>> {
        let heads = self.heads(database, table).await;
        let log = self.archive.log(database, table).await?;
        for known in &heads {
            require_known(&log, &self.archive.location, known).await?;
        }
        Ok(log)
    }

    async fn heads(&self, database: &str, table: &str) -> Vec<KnownLog> {
        let mut known = self.known.lock().await;
        if !known.contains_key(table) {
            let by_database = known.entry(table.to_owned()).or_default();
            for (_, log) in self.checkpoints.logs(table).await {
                if log.archive == self.archive.location {
                    by_database.entry(log.database.clone()).or_default().push(log);
                }
            }
        }
        known.get(table).and_then(|heads| heads.get(database)).cloned().unwrap_or_default()
    }
}
