//! The figures of one policy on one database, across its runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::histogram::Histogram;

use crate::model::outcome::{Outcome, Reason};
use crate::monitor::{Progress, Snapshot};
use crate::policy::{Action, Policy};
use crate::run::{Space, Summary};

const BATCH_SECONDS: [f64; 10] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

#[derive(Clone, Default)]
pub struct RunCounters {
    pub deleted: u64,
    pub archived: u64,
    pub copied: u64,
    pub redacted: u64,
    pub archive_bytes: u64,
    pub retries: u64,
    pub connection_wait: Duration,
    pub throttled: BTreeMap<String, Duration>,
}

#[derive(Clone, Copy)]
enum Overdue {
    Unknown,
    /// The last run left nothing.
    Nothing,
    /// When the oldest row that is left expired, in Unix seconds.
    Since(i64),
}

#[derive(Clone)]
pub struct Meter {
    action: Action,
    /// Only a policy that deletes by age can be overdue.
    has_deadline: bool,
    created: Timestamp,
    running: Option<Arc<Progress>>,
    finished: RunCounters,
    overdue: Overdue,
    /// The last figure that the run in progress gave for it.
    measured: Option<u64>,
    pub batch_time: Histogram,
    pub runs: BTreeMap<Outcome, u64>,
    /// Not a run that found the table taken, which says nothing of the table.
    pub last_run: Option<Arc<Summary>>,
    /// When the last complete run ended, in Unix seconds.
    pub last_success: Option<i64>,
    pub next_run: Option<Timestamp>,
    /// The first scheduled time after the last success.
    pub completion_due: Option<Timestamp>,
    pub expiry_succeeded: Option<bool>,
    pub space: Space,
}

impl Meter {
    pub fn new(policy: &Policy) -> Self {
        Self {
            action: policy.action,
            has_deadline: has_deadline(policy),
            created: Timestamp::now(),
            running: None,
            finished: RunCounters::default(),
            overdue: Overdue::Unknown,
            measured: None,
            batch_time: Histogram::new(BATCH_SECONDS),
            runs: BTreeMap::new(),
            last_run: None,
            last_success: None,
            next_run: None,
            completion_due: None,
            expiry_succeeded: None,
            space: Space::default(),
        }
    }

    pub fn plan(&mut self, policy: &Policy, next_run: Timestamp) {
        (self.action, self.has_deadline) = (policy.action, has_deadline(policy));
        let success = self.last_success.and_then(|second| Timestamp::from_second(second).ok());
        let since = success.unwrap_or(self.created);
        self.completion_due = policy.schedule.as_ref().and_then(|times| times.next_after(since));
        self.next_run = Some(next_run);
        self.expiry_succeeded.take_if(|_| policy.keep_archive.is_none());
    }

    pub fn start(&mut self) -> Arc<Progress> {
        let batch_time = self.batch_time.clone();
        let progress = Progress::observed(move |time| batch_time.observe(time.as_secs_f64()));
        self.running.insert(Arc::new(progress)).clone()
    }

    pub fn finish(&mut self, summary: &Summary) {
        self.finished = self.totals(self.snapshot().as_ref());
        self.finished.archive_bytes += summary.space.archive_added_bytes.unwrap_or(0);
        (self.running, self.measured) = (None, None);
        *self.runs.entry(summary.outcome).or_default() += 1;
        if summary.reason != Some(Reason::Busy) {
            self.learn(summary);
        }
    }

    pub fn learn(&mut self, summary: &Summary) {
        let ended = ended(summary);
        self.overdue = match (summary.outcome, summary.overdue_seconds, self.overdue) {
            (Outcome::Complete, ..) => Overdue::Nothing,
            (_, Some(seconds), _) => Overdue::Since(ended.saturating_sub_unsigned(seconds)),
            // It could not look, so rows may have been piling up since the last success.
            (_, None, Overdue::Nothing) => {
                self.last_success.map_or(Overdue::Unknown, Overdue::Since)
            }
            (_, None, earlier) => earlier,
        };
        if summary.outcome == Outcome::Complete {
            self.last_success = Some(ended);
        }
        self.space = summary.space.after(self.space);
        self.last_run = Some(Arc::new(summary.clone()));
    }

    pub fn snapshot(&self) -> Option<Snapshot> {
        self.running.as_ref().map(|progress| progress.snapshot())
    }

    pub fn totals(&self, live: Option<&Snapshot>) -> RunCounters {
        let mut totals = self.finished.clone();
        let Some(live) = live else { return totals };
        match self.action {
            Action::Copy => totals.copied += live.rows,
            Action::Redact => totals.redacted += live.rows,
            Action::Purge => totals.deleted += live.rows,
            Action::Archive => {
                totals.deleted += live.rows;
                totals.archived += live.rows;
            }
        }
        totals.retries += live.retries;
        totals.connection_wait += live.connection_wait;
        for (signal, time) in &live.throttled {
            *totals.throttled.entry(signal.clone()).or_default() += *time;
        }
        totals
    }

    /// A run measures only now and then, so its figure is dated when it is first seen.
    pub fn watch(&mut self, now: Timestamp) {
        let figure = self.running.as_ref().and_then(|run| run.update(|run| run.overdue_seconds));
        self.overdue = match figure.filter(|_| figure != self.measured) {
            Some(0) => Overdue::Nothing,
            Some(seconds) => Overdue::Since(now.as_second().saturating_sub_unsigned(seconds)),
            None => self.overdue,
        };
        self.measured = figure;
    }

    /// It grows with the clock until it is measured again.
    pub fn overdue_seconds(&self, now: Timestamp) -> Option<u64> {
        let seconds = match self.overdue {
            Overdue::Unknown => None,
            Overdue::Nothing => Some(0),
            Overdue::Since(second) => Some(now.as_second().saturating_sub(second).max(0) as u64),
        };
        seconds.filter(|_| self.has_deadline)
    }
}

/// In Unix seconds.
pub fn ended(summary: &Summary) -> i64 {
    summary.started.as_millisecond().saturating_add_unsigned(summary.elapsed_ms) / 1000
}

fn has_deadline(policy: &Policy) -> bool {
    policy.has_one_cutoff() && policy.action.changes_source()
}
