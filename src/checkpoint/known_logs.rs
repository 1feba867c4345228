//! Opening a table's log, and noticing when it is not the log that this host last saw.

use std::sync::Arc;

use super::{Checkpoints, FILE_NAME, KnownLog};
use crate::archive::{Archive, Head, Log};
use crate::model::error::{Error, Result};
use crate::policy::Config;

pub struct Logs {
    pub archive: Archive,
    pub checkpoints: Checkpoints,
    pub database: String,
    /// Every database of the policy file. A known one that is not among them was renamed.
    pub databases: Vec<String>,
}

impl Logs {
    pub async fn new(config: &Config, database: &str) -> Result<Self> {
        let archive = Archive::for_writing(config)?;
        Ok(Self {
            checkpoints: Checkpoints::open(&config.state).await?.with_keys(archive.store.keys()),
            archive,
            database: database.to_owned(),
            databases: config.databases.keys().cloned().collect(),
        })
    }

    /// What the checkpoint store calls a table.
    pub fn place(&self, table: &str) -> String {
        format!("{}/{table}", self.database)
    }

    /// Refuses a log that has lost entries, since those may have been holds.
    pub async fn open(&self, table: &str, server: Option<&str>) -> Result<Arc<Log>> {
        // Read first: another process on this host may be appending and recording as we look.
        let known_logs = self.checkpoints.logs(table).await;
        let log = self.archive.log(&self.database, table).await?;
        for (known_server, known) in known_logs {
            let same_name = known.database == self.database;
            let same_place = same_name && known.archive == self.archive.location;
            let moved = server == Some(&known_server)
                && (same_name || !self.databases.contains(&known.database));
            if same_place || moved {
                require_known(&log, &self.archive.location, &known).await?;
            }
        }
        Ok(log)
    }

    pub async fn remember(&self, table: &str, server: &str, log: &Log) {
        if let Some(Head { sequence, hash }) = log.head() {
            let known = KnownLog {
                archive: self.archive.location.clone(),
                database: self.database.clone(),
                sequence,
                hash,
            };
            self.checkpoints.save_log(table, server, &known).await;
        }
    }
}

pub async fn require_known(log: &Log, archive: &str, known: &KnownLog) -> Result<()> {
    if log.contains(&Head { sequence: known.sequence, hash: known.hash.clone() }).await? {
        return Ok(());
    }
    let (database, table) = (log.database(), log.table());
    let message = format!(
        "the log of {database}/{table} in {archive} lacks entry {}, which this host saw under {}/{}/{table}",
        known.sequence, known.archive, known.database
    );
    Err(Error::refused(message).advise(format!(
        "Nothing was changed. The missing entries may hold legal holds. Mount or move the archive back, \
         or, to start anew on purpose, delete {FILE_NAME} from the state folder."
    )))
}

/// Opens a table's log for appending, outside a run.
pub async fn open_log(config: &Config, database: &str, table: &str) -> Result<Arc<Log>> {
    Logs::new(config, database).await?.open(table, None).await
}

/// Records a log's head, so that a later run refuses a log that lacks it.
pub async fn remember_log(config: &Config, server: Option<&str>, log: &Log) -> Result<()> {
    let server = server.map_or_else(|| format!("database {}", log.database()), str::to_owned);
    Logs::new(config, log.database()).await?.remember(log.table(), &server, log).await;
    Ok(())
}
