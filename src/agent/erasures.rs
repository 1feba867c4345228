//! Looking, now and then, for rows that a replay would erase. The agent only reports them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::metrics::{ErasureCheck, Meters};
use crate::ops::subject::replay::{ReplayOrder, replay};
use crate::policy::Config;

/// A check reads a column of each table, so the next one waits this many times as long as it took.
const SPACING: u32 = 50;
const SOONEST: Duration = Duration::from_hours(1);
const LATEST: Duration = Duration::from_hours(24);

/// `sooner` says that a run has met such rows.
pub async fn watch(config: Arc<Config>, meters: Arc<Meters>, sooner: Arc<Notify>) {
    // Hashing whole columns would hold up the runs' tasks, so it gets a thread, which ends with this task.
    let (stop, runtime) =
        (tokio_util::sync::CancellationToken::new(), tokio::runtime::Handle::current());
    let _guard = stop.clone().drop_guard();
    let work =
        move || runtime.block_on(stop.run_until_cancelled(check_forever(config, meters, sooner)));
    let _ = tokio::task::spawn_blocking(work).await;
}

async fn check_forever(config: Arc<Config>, meters: Arc<Meters>, sooner: Arc<Notify>) {
    loop {
        let started = Instant::now();
        meters.checked_erasures(Some(check(&config).await));
        let rest = (started.elapsed() * SPACING).min(LATEST);
        tokio::time::sleep(rest).await;
        let _ = tokio::time::timeout(SOONEST.saturating_sub(rest), sooner.notified()).await;
    }
}

async fn check(config: &Arc<Config>) -> ErasureCheck {
    let (report, undecided) = match replay(config, &ReplayOrder::default()).await {
        Ok(found) => found,
        Err(error) => {
            tracing::error!("cannot check for rows of erased people: {error}");
            return ErasureCheck::default();
        }
    };
    let (rows, undecided) = (report.erased + report.redacted + report.left, undecided.len() as u64);
    let mut succeeded = true;
    for place in &report.places {
        for left in place.left.iter().filter(|left| left.rows.is_none()) {
            tracing::error!("cannot check {} for rows of erased people: {}", place.place, left.why);
            succeeded = false;
        }
    }
    if rows > 0 {
        tracing::error!(
            rows,
            undecided,
            "rows of erased people are back, or no longer kept: run `ebbtide subject replay`"
        );
    }
    ErasureCheck { succeeded, rows, delayed: report.kept }
}
