//! Opening logs for a hold, which must not wait for this host's checkpoint store to be mended.

use std::sync::Arc;

use crate::archive::{Archive, Log};
use crate::checkpoint::{Checkpoints, open_log, remember_log};
use crate::model::error::Result;
use crate::policy::Config;

pub(super) struct HoldLogs<'a> {
    pub(super) config: &'a Config,
    pub(super) archive: Archive,
    has_checkpoints: bool,
}

impl<'a> HoldLogs<'a> {
    pub(super) async fn new(config: &'a Config) -> Result<Self> {
        let opened = Checkpoints::open(&config.state).await;
        let opened = opened
            .inspect_err(|error| tracing::warn!("{}; holds do not depend on it", error.message));
        Ok(Self { config, archive: Archive::for_reading(config)?, has_checkpoints: opened.is_ok() })
    }

    pub(super) async fn open(&self, database: &str, table: &str) -> Result<Arc<Log>> {
        if self.has_checkpoints {
            return open_log(self.config, database, table).await;
        }
        Archive::for_writing(self.config)?.log(database, table).await
    }

    pub(super) async fn remember(&self, server: Option<&str>, log: &Log) -> Result<()> {
        match self.has_checkpoints {
            true => remember_log(self.config, server, log).await,
            false => Ok(()),
        }
    }
}
