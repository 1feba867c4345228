//! One bound on the rows that a run removes: in every pass and attempt, by batch or by partition.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::row_limits::RowLimits;
use crate::model::outcome::Reason;
use crate::model::words::counted;
use crate::policy::Policy;
use crate::run::context::connections::SharedSource;
use crate::run::context::stats::Stats;
use crate::run::context::stop::{Flow, Halt, StopSignal};

pub struct Budget {
    policy: Arc<Policy>,
    stats: Arc<Stats>,
    /// What `tune` said that it would take.
    tune_limit: Option<u64>,
    /// `None` until the policy's limits have been checked.
    share: Mutex<Option<Share>>,
    /// Rows of batches whose COMMIT got no answer.
    unconfirmed: AtomicU64,
    window: usize,
}

/// What `max_share` allows of the rows that have been counted.
#[derive(Clone, Copy)]
struct Share {
    rows: u64,
    /// The whole table was counted, so counting again would allow no more.
    is_final: bool,
}

impl Budget {
    pub fn new(
        policy: Arc<Policy>,
        stats: Arc<Stats>,
        tune_limit: Option<u64>,
        window: usize,
    ) -> Self {
        Self {
            policy,
            stats,
            tune_limit,
            share: Mutex::default(),
            unconfirmed: AtomicU64::default(),
            window,
        }
    }

    /// Whether the policy has a limit that the table has not been checked against yet.
    pub fn needs_count(&self) -> bool {
        (self.policy.max_rows.is_some() || self.policy.max_share.is_some())
            && self.share().is_none()
    }

    pub fn is_limited(&self) -> bool {
        self.tune_limit.or(self.policy.max_rows).is_some() || self.policy.max_share.is_some()
    }

    pub fn set(&self, limits: &RowLimits) {
        *self.share() =
            Some(Share { rows: limits.allowed_by_share(), is_final: limits.is_whole() });
    }

    pub fn spend_unconfirmed(&self, rows: u64) {
        self.unconfirmed.fetch_add(rows, Ordering::Relaxed);
    }

    /// How many more rows of the policy's table may go, as far as is known without counting.
    pub fn left(&self) -> u64 {
        let limits = [self.tune_limit, self.policy.max_rows, self.share().map(|share| share.rows)];
        limits
            .into_iter()
            .flatten()
            .min()
            .map_or(u64::MAX, |limit| limit.saturating_sub(self.spent()))
    }

    /// The same, after counting more of the table if `max_share` may allow `wanted`.
    /// No batch may be running, or the count would miss its rows.
    pub async fn left_for(
        &self,
        wanted: u64,
        reader: &SharedSource,
        stop: &StopSignal,
    ) -> Flow<u64> {
        let (needed, share) = (self.spent() + wanted, *self.share());
        if share.is_some_and(|share| !share.is_final && share.rows < needed) {
            // Twice what is needed, so that all the counts together stay in proportion to the work.
            let gone = self.stats.totals(|totals| totals.deleted);
            let mut limits = RowLimits::of_share(&self.policy, needed * 2, gone, self.window);
            while !limits.is_decided() {
                let _turn = stop.read_turn().await?;
                limits.step(&mut **reader.lock().await).await?;
            }
            self.set(&limits);
        }
        Ok(self.left())
    }

    /// Why the run ends when nothing is left.
    pub fn exhausted(&self) -> Halt {
        let spent = self.spent();
        if let Some(limit) = self.tune_limit.filter(|limit| spent >= *limit) {
            let message =
                format!("`tune` has taken the {} that it asked for", counted(limit, "row"));
            return Halt::Stop(Reason::TimeLimit, message);
        }
        let limit = match self.policy.max_rows.filter(|limit| spent >= *limit) {
            Some(limit) => format!("max_rows = {limit}"),
            None => {
                format!("max_share = {:.1}%", self.policy.max_share.unwrap_or_default() * 100.0)
            }
        };
        Halt::Stop(Reason::MaxRows, format!("more rows expired during the run than {limit} allows"))
    }

    fn spent(&self) -> u64 {
        self.stats.progress.update(|now| now.rows) + self.unconfirmed.load(Ordering::Relaxed)
    }

    fn share(&self) -> MutexGuard<'_, Option<Share>> {
        self.share.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
