//! What must hold before a table is rebuilt.

use std::time::Duration;

use indicatif::HumanBytes;
use jiff::Timestamp;

use super::report::{ReclaimOrder, Reclaimed};
use crate::db::Driver;
use crate::db::space::{Method, Part, Rebuild, Storage};
use crate::model::error::{Error, Result};
use crate::monitor;
use crate::policy::{Config, Policy};

/// Bytes a second at which a replica is taken to apply a rebuild. It is on the slow side.
const REPLICA_RATE: f64 = 20e6;
/// A SQLite file with no more than this in use is rewritten in well under a second.
const BRIEF_VACUUM: u64 = 32 << 20;
/// Replicas may still be applying the table before.
const REPLICA_PATIENCE: Duration = Duration::from_secs(10);

pub struct Candidate<'a> {
    pub config: &'a Config,
    pub policy: &'a Policy,
    pub order: ReclaimOrder,
    pub storage: &'a dyn Storage,
    pub part: &'a Part,
    pub rebuild: &'a Rebuild,
}

impl Candidate<'_> {
    /// Fails with the first reason not to rebuild. The report gains what was found on the way.
    pub async fn check(&self, driver: &mut dyn Driver, report: &mut Reclaimed) -> Result<()> {
        let folder = self.storage.folder(driver, self.part).await;
        let disk = folder.and_then(|folder| rustix::fs::statvfs(&folder).ok());
        report.free_bytes = disk.map(|disk| disk.f_bavail * disk.f_frsize);
        // The copy, and as much again for the log or the files for sorting.
        report.needs_free_bytes = 2 * self.rebuild.writes;
        self.rebuild.obstacle.clone().map_or(Ok(()), Err)?;
        self.check_rowids(report)?;
        self.check_blocking()?;
        check_disk(report)?;
        if !self.order.may_lag {
            self.check_replicas().await?;
        }
        // REINDEX CONCURRENTLY waits for them, and nobody queues behind it.
        if self.rebuild.method != Method::Reindex {
            let holders = self.storage.lock_holders(driver, self.part).await?;
            if !holders.is_empty() {
                return Err(in_use(&holders.join(", ")));
            }
        }
        Ok(())
    }

    /// The archive and the legal holds know the rows of a table with no key by their rowids.
    fn check_rowids(&self, report: &mut Reclaimed) -> Result<()> {
        let subjects = self.config.subjects.iter().map(|block| &block.policy);
        let policies = self.config.policies.iter().chain(subjects);
        let here = policies.filter(|it| it.database.name == self.policy.database.name);
        let ours: Vec<_> = here.flat_map(|it| it.tables()).map(|it| it.to_lowercase()).collect();
        for table in &self.rebuild.renumbers {
            let message =
                format!("VACUUM renumbers the rowids of {table}, which has no key or index");
            let name = table.to_lowercase();
            let is_it = |spelt: &String| spelt.replace('"', "").trim_start_matches("main.") == name;
            if ours.iter().any(is_it) {
                return Err(Error::refused(message).advise(
                    "The archive and holds know its rows by them. Create any index on it first.",
                ));
            }
            report.notes.push(format!("{message}."));
        }
        Ok(())
    }

    fn check_blocking(&self) -> Result<()> {
        let Rebuild { method, writes, blocks, .. } = self.rebuild;
        let is_brief = *method == Method::Vacuum && *writes <= BRIEF_VACUUM;
        match blocks.is_some() && !is_brief && !self.order.may_block {
            true => Err(Error::refused("it would block the application")
                .advise("To accept that, choose a quiet time and add --allow-blocking.")),
            false => Ok(()),
        }
    }

    async fn check_replicas(&self) -> Result<()> {
        let advice = "To accept the lag, choose a quiet time and add --allow-lag.";
        let max_lag = self.policy.throttle.at(Timestamp::now()).0.max_lag;
        let patience = if self.order.is_confirmed { REPLICA_PATIENCE } else { Duration::ZERO };
        let replicas = monitor::await_replicas(self.policy, max_lag, patience).await;
        let replicas = replicas.map_err(|error| Error::refused(error.message).advise(advice))?;
        let seconds = self.rebuild.writes as f64 / REPLICA_RATE;
        match replicas.filter(|_| seconds > max_lag.as_secs_f64()) {
            Some(names) => Err(Error::refused(format!(
                "{names} could fall about {seconds:.1} s behind, and max_lag is {}",
                humantime::format_duration(max_lag)
            ))
            .advise(advice)),
            None => Ok(()),
        }
    }
}

fn check_disk(report: &mut Reclaimed) -> Result<()> {
    let needed = HumanBytes(report.needs_free_bytes);
    match report.free_bytes {
        Some(free) if free < report.needs_free_bytes => {
            let free = HumanBytes(free);
            return Err(Error::refused(format!(
                "it needs {needed} of free disk, and there is {free}"
            ))
            .advise("Make room first. A full disk would stop the database."));
        }
        Some(_) => {}
        None => report.notes.push(format!(
            "The server's disk cannot be seen from here. Make sure that {needed} of it is free."
        )),
    }
    Ok(())
}

pub fn in_use(holder: &str) -> Error {
    Error::refused(format!("{holder} has the table in an open transaction")).advise(
        "The application would queue behind a rebuild that waits. Try again when it has ended.",
    )
}
