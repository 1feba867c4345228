//! One pass over a range of the table, and the checkpoint from which it resumes.

use std::time::Duration;

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use crate::checkpoint;
use crate::db::Range;
use crate::model::error::Result;
use crate::run::attempt::Attempt;
use crate::run::context::stop::Flow;
use crate::run::walk::recount;

/// One walk over a range, under one cutoff.
pub struct Pass {
    pub cutoff: Option<Timestamp>,
    pub copy: Option<(String, u64)>,
    pub oversized: u64,
    setting: String,
    left: Option<Range>,
    measured: Instant,
}

impl Pass {
    pub fn new(attempt: &Attempt, cutoff: Option<Timestamp>, range: Range) -> Self {
        Self {
            cutoff,
            copy: None,
            oversized: 0,
            setting: setting(attempt),
            left: Some(range),
            measured: Instant::now(),
        }
    }

    /// The pass that an earlier attempt left, unless the policy, schema or server has changed.
    pub async fn saved(attempt: &Attempt) -> Option<(Self, Range)> {
        let logs = &attempt.run.logs;
        let saved =
            logs.checkpoints.pass(&logs.place(attempt.table()), &attempt.run.policy.name).await?;
        let fresh = Self::new(attempt, saved.cutoff, saved.left.clone());
        let pass = Self { copy: saved.copy, oversized: saved.oversized, ..fresh };
        (pass.setting == saved.setting).then_some((pass, saved.left))
    }

    /// Records that everything before `left` is finished.
    pub async fn advance(&mut self, attempt: &Attempt, left: Option<Range>) -> Flow {
        let (logs, policy) = (&attempt.run.logs, &attempt.run.policy);
        let place = logs.place(attempt.table());
        self.left = left.clone();
        match left {
            Some(left) => {
                let saved = checkpoint::SavedPass {
                    setting: self.setting.clone(),
                    cutoff: self.cutoff,
                    left,
                    copy: self.copy.clone(),
                    oversized: self.oversized,
                };
                logs.checkpoints.save_pass(&place, &policy.name, &saved).await;
            }
            None => logs.checkpoints.end_pass(&place, &policy.name).await,
        }
        logs.remember(attempt.table(), &attempt.server.identity, &attempt.log).await;
        if policy.action.changes_source() && self.measured.elapsed() >= OVERDUE_INTERVAL {
            self.measured = Instant::now();
            measure_overdue(attempt, self.left.clone()).await?;
        }
        Ok(())
    }
}

pub fn setting(attempt: &Attempt) -> String {
    let selection = &attempt.selection;
    let parts = serde_json::json!([
        attempt.run.policy.record(),
        selection.fingerprint,
        selection.age_index,
        attempt.server.identity,
        attempt.run.logs.archive.location
    ]);
    hex::encode(Sha256::digest(parts.to_string()))
}

/// Publishes how long the oldest removable row has been expired.
pub async fn measure_overdue(attempt: &Attempt, left: Option<Range>) -> Result<()> {
    let policy = &attempt.run.policy;
    let Some(cutoff) = policy.cutoff(attempt.now())?.filter(|_| policy.has_one_cutoff()) else {
        return Ok(());
    };
    let (range, window) = attempt.walk.search_for_oldest(left, attempt.run.sizes);
    let overdue =
        recount::overdue(&mut **attempt.reader.lock().await, range, cutoff, window).await?;
    attempt.run.stats.progress.update(|now| now.overdue_seconds = overdue);
    Ok(())
}

pub const OVERDUE_INTERVAL: Duration = Duration::from_secs(30);
