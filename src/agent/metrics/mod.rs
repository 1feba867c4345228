//! What is known of each policy's runs, for `/metrics` and `run --metrics-file`.

mod board;
mod file;
mod meter;
mod series;

pub(super) use board::ErasureCheck;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use self::board::Board;
use self::meter::Meter;
use super::{MeterKey, key};
use crate::model::error::Result;
use crate::monitor::Progress;
use crate::policy::Policy;
use crate::run::Summary;

/// The agent's loop comes round every second.
const STALLED_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Meters(Mutex<Board>);

impl Meters {
    /// Returns the progress to give the run.
    pub fn start(&self, policy: &Policy) -> Arc<Progress> {
        self.with(policy, Meter::start)
    }

    pub fn finish(&self, policy: &Policy, summary: &Summary) {
        self.with(policy, |meter| meter.finish(summary));
    }

    /// Takes in a run that another process made.
    pub(super) fn learn(&self, policy: &Policy, summary: &Summary) {
        self.with(policy, |meter| meter.learn(summary));
    }

    pub(super) fn plan(&self, policy: &Policy, next_run: Timestamp) {
        self.with(policy, |meter| meter.plan(policy, next_run));
    }

    pub(super) fn expired(&self, policy: &Policy, succeeded: bool) {
        self.with(policy, |meter| meter.expiry_succeeded = Some(succeeded));
    }

    pub(super) fn retain(&self, keep: impl Fn(&MeterKey) -> bool) {
        self.board().meters.retain(|key, _| keep(key));
    }

    pub(super) fn checked_erasures(&self, check: Option<ErasureCheck>) {
        self.board().erasures = check;
    }

    pub(super) fn reloaded(&self, succeeded: bool) {
        self.board().reload_succeeded = Some(succeeded);
    }

    pub(super) fn beat(&self, is_scheduling: bool) {
        let mut board = self.board();
        board.heartbeat = is_scheduling.then(Instant::now);
        board.reload_succeeded.get_or_insert(true);
        board.watch();
    }

    pub(super) fn is_scheduling(&self) -> bool {
        self.board().heartbeat.is_some_and(|beat| beat.elapsed() < STALLED_AFTER)
    }

    pub(super) fn render(&self) -> Result<String> {
        let board = self.board().watch().clone();
        series::render(board, Timestamp::now())
    }

    fn with<T>(&self, policy: &Policy, change: impl FnOnce(&mut Meter) -> T) -> T {
        change(self.board().meters.entry(key(policy)).or_insert_with(|| Meter::new(policy)))
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
