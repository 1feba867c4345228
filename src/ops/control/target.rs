//! A policy on one database, with its place in the archive.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::archive::Archive;
use crate::model::error::Result;
use crate::monitor::orders::{ControlFiles, OrderIds};
use crate::policy::Policy;
use crate::run;

/// A runner that has only just taken the table publishes its first status within this time.
const NEWCOMER: Duration = Duration::from_millis(500);
/// Long enough for a batch in flight to end.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Target {
    pub policy: Arc<Policy>,
    pub table: String,
    pub control_files: ControlFiles,
}

impl Target {
    pub async fn locate(archive: &Archive, policy: Arc<Policy>) -> Result<Self> {
        let table = run::locate_in(&archive.store, &policy).await?;
        Ok(Self { control_files: ControlFiles::of(&archive.store, &policy, &table), policy, table })
    }

    /// The runner, if there is one, and whether it obeys these orders.
    pub async fn await_answer(&self, ids: OrderIds) -> Option<(String, bool)> {
        let started = Instant::now();
        let mut first_beat = None;
        loop {
            // A status that is being rewritten is alive, whatever its host's clock says.
            let status = self.control_files.status().await.ok().flatten();
            match status.filter(|it| *first_beat.get_or_insert(it.at) != it.at || it.is_fresh()) {
                Some(status) if status.obeys == ids => return Some((status.runner, true)),
                Some(status) if started.elapsed() > PATIENCE => {
                    return Some((status.runner, false));
                }
                None if started.elapsed() > NEWCOMER => return None,
                _ => tokio::time::sleep(NEWCOMER / 8).await,
            }
        }
    }
}
