//! One turn at a policy: learn what other runners have done, and run it if it is still due.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::Meters;
use super::timetable::{Timetable, TurnEnd};
use crate::archive::Store;
use crate::model::error::{Kind, Result};
use crate::model::outcome::{Outcome, Reason};
use crate::ops::destroy::expire::{Expired, expire};
use crate::policy::{Config, Policy};
use crate::run::{self, Job, Summary};

/// Expiry reads the whole log, so the next one waits this many times as long as the last one took.
const EXPIRY_SPACING: u32 = 50;
const DAY: Duration = Duration::from_hours(24);

/// What the agent knows of one policy on one database.
#[derive(Clone)]
pub struct Knowledge {
    pub timetable: Timetable,
    /// The table's name in the archive.
    pub table: Option<String>,
    /// Whether the log has been read, without which a missed run goes unnoticed.
    pub has_history: bool,
    pub next_expiry: Option<Instant>,
}

pub struct Turn {
    pub config: Arc<Config>,
    pub policy: Arc<Policy>,
    pub store: Store,
    pub meters: Arc<Meters>,
    pub stop: CancellationToken,
    pub known: Knowledge,
}

impl Turn {
    pub async fn take(mut self) -> (Knowledge, Option<Summary>) {
        // A turn that was only to read the log ends there, so that all are read before any runs.
        let was_due = self.known.timetable.due() <= Timestamp::now();
        let stop = self.stop.clone();
        match stop.run_until_cancelled(self.read_history()).await {
            Some(Ok(())) => self.known.has_history = true,
            Some(Err(error)) => {
                let (policy, database) = (&self.policy.name, &self.policy.database.name);
                tracing::warn!(policy, database, "cannot read the earlier runs: {error}");
            }
            None => return (self.known, None),
        }
        if !was_due || self.known.timetable.due() > Timestamp::now() {
            return (self.known, None);
        }
        if self.policy.is_gone() {
            self.expire().await;
            let now = Timestamp::now();
            self.known.timetable.note(TurnEnd { started: now, ended: now, reason: None });
            return (self.known, None);
        }
        let summary = self.run().await;
        self.known.timetable.note(ending(&summary));
        self.known.table = summary.table.clone();
        if summary.reason != Some(Reason::Busy) && summary.outcome <= Outcome::Stuck {
            self.expire().await;
        }
        (self.known, Some(summary))
    }

    async fn read_history(&mut self) -> Result<()> {
        let table = match &self.known.table {
            Some(table) => table.clone(),
            None => run::locate_in(&self.store, &self.policy).await?,
        };
        let log = self.store.log(&self.policy.database.name, &table).await?;
        self.known.table = Some(table);
        for record in log.recent_runs().into_iter().filter(|run| run.policy == self.policy.name) {
            let Ok(summary) = serde_json::from_value::<Summary>(record.summary) else { continue };
            // A runner whose clock is ahead must not put our schedule off.
            let is_news =
                !self.known.timetable.knows(summary.started) && summary.started <= Timestamp::now();
            if is_news && summary.reason != Some(Reason::Busy) {
                self.known.timetable.note(ending(&summary));
                self.meters.learn(&self.policy, &summary);
            }
        }
        let is_unfinished =
            log.unsealed().iter().any(|open| open.info().policy == self.policy.name);
        if is_unfinished && !self.known.has_history {
            self.known.timetable.resume(Timestamp::now());
        }
        Ok(())
    }

    async fn run(&self) -> Summary {
        let summary = run::run(Job {
            config: self.config.clone(),
            policy: self.policy.clone(),
            stop: self.stop.clone(),
            time_limit: None,
            progress: self.meters.start(&self.policy),
            wrap_gate: None,
        })
        .await;
        self.meters.finish(&self.policy, &summary);
        summary
    }

    async fn expire(&mut self) {
        let start = Instant::now();
        if self.policy.keep_archive.is_none() || Some(start) < self.known.next_expiry {
            return;
        }
        // Expiry is safe to drop at any step, and the next try settles what it left.
        let expiry = expire(&self.config, &self.policy, false);
        let Some(result) = self.stop.run_until_cancelled(expiry).await else { return };
        let (policy, database) = (&self.policy.name, &self.policy.database.name);
        match &result {
            Err(error) if error.kind == Kind::Busy => return,
            Err(error) => tracing::error!(policy, database, "cannot apply keep_archive: {error}"),
            Ok(expired) if expired.waiting => {
                tracing::warn!(policy, database, "keep_archive waits for `ebbtide expire --yes`");
            }
            Ok(Expired { swept, warnings, head, .. }) if swept.rows > 0 => {
                tracing::info!(
                    policy,
                    database,
                    rows = swept.rows,
                    head,
                    "expired from the archive"
                );
                warnings.iter().for_each(|warning| tracing::warn!(policy, database, "{warning}"));
            }
            Ok(_) => {}
        }
        self.meters.expired(&self.policy, result.is_ok_and(|expired| !expired.waiting));
        self.known.next_expiry = Some(start + (start.elapsed() * EXPIRY_SPACING).min(DAY));
    }
}

fn ending(summary: &Summary) -> TurnEnd {
    let elapsed = Duration::from_millis(summary.elapsed_ms);
    let ended = summary.started.checked_add(elapsed).unwrap_or(summary.started);
    // A password may be in mid-rotation, so a refused login does not wait for the schedule.
    let reason = if summary.was_shut_out { Some(Reason::Connection) } else { summary.reason };
    TurnEnd { started: summary.started, ended, reason }
}
