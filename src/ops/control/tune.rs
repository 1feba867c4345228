//! A gate inside the throttle that holds batches to one size after another, and times them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Serialize;

use crate::model::error::{Error, Result};
use crate::model::outcome::Reason;
use crate::monitor::{Admission, BatchEnd, BatchReport, Gate, Progress};
use crate::policy::Policy;

const SIZES: [usize; 12] = [10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 20_000, 50_000];
/// How many batches the throttle gets in which to grow to a size.
const ATTEMPTS: usize = 25;
/// A size is as good as the best if its rows cost no more than this many times as much.
const AS_GOOD: f64 = 1.15;

/// What one batch size cost.
#[derive(Clone, Debug, Serialize)]
pub struct Rung {
    pub size: usize,
    pub batches: usize,
    pub microseconds_per_row: f64,
    pub batch_ms_p50: f64,
    pub batch_ms_p99: f64,
    pub lock_waits: u64,
    pub peak_lag_ms: Option<u64>,
}

pub fn choose_sizes(given: &[u32], policy: &Policy) -> Result<Vec<usize>> {
    let allowed = policy.throttle.limits.min_batch..=policy.throttle.limits.max_batch;
    let mut sizes: Vec<usize> = given.iter().map(|size| *size as usize).collect();
    if let Some(size) = sizes.iter().find(|size| !allowed.contains(size)) {
        return Err(Error::refused(format!(
            "the size {size} is not between min_batch and max_batch"
        )));
    }
    if sizes.is_empty() {
        sizes.extend(
            SIZES.into_iter().filter(|size| allowed.contains(size)).chain([*allowed.end()]),
        );
    }
    sizes.sort_unstable();
    sizes.dedup();
    Ok(sizes)
}

/// One size alone shows no curve.
pub fn recommend(rungs: &[Rung]) -> Option<&Rung> {
    knee(rungs).filter(|_| rungs.len() > 1)
}

/// The smallest size past which the cost of a row stops falling.
fn knee(rungs: &[Rung]) -> Option<&Rung> {
    let least = rungs.iter().map(|rung| rung.microseconds_per_row).reduce(f64::min)?;
    rungs.iter().find(|rung| rung.microseconds_per_row <= least * AS_GOOD)
}

#[derive(Default)]
struct Climb {
    rungs: Vec<Rung>,
    /// What the throttle allowed for the batch in flight.
    granted: usize,
    /// The time and rows of each whole batch at the present size.
    samples: Vec<(Duration, usize)>,
    refusals: usize,
    /// What the throttle named when it last allowed less than the present size.
    last_limit: Option<String>,
    lock_waits: u64,
    peak_lag: Option<Duration>,
    /// Why the throttle never allowed the next size.
    held_by: Option<String>,
}

pub struct Ladder {
    sizes: Vec<usize>,
    batches: usize,
    progress: Arc<Progress>,
    climb: Mutex<Climb>,
}

impl Ladder {
    pub fn new(sizes: Vec<usize>, batches: usize, progress: Arc<Progress>) -> Self {
        Self { sizes, batches, progress, climb: Mutex::default() }
    }

    pub fn inside(self: Arc<Self>, throttle: Arc<dyn Gate>) -> Arc<dyn Gate> {
        Arc::new(LadderGate { ladder: self, throttle })
    }

    /// The most rows that it takes, whatever the batches that do not count as samples.
    pub fn max_rows(&self) -> u64 {
        (self.sizes.iter().sum::<usize>() * self.batches) as u64
    }

    /// The sizes that were measured, and what kept the throttle from allowing the next.
    /// `is_spent` says that the rows ran out, and then a size with fewer samples counts too.
    pub fn results(&self, is_spent: bool) -> (Vec<Rung>, Option<String>) {
        let mut climb = self.climb();
        match self.size(&climb).filter(|_| is_spent) {
            Some(size) if !climb.samples.is_empty() => climb.finish_rung(size),
            Some(_) => climb.held_by = climb.last_limit.take(),
            None => {}
        }
        (climb.rungs.clone(), climb.held_by.clone())
    }

    fn climb(&self) -> MutexGuard<'_, Climb> {
        self.climb.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn size(&self, climb: &Climb) -> Option<usize> {
        self.sizes.get(climb.rungs.len()).copied().filter(|_| climb.held_by.is_none())
    }

    fn record(&self, batch: BatchReport) {
        let (mut climb, now) = (self.climb(), self.progress.snapshot());
        let Some(size) = self.size(&climb) else { return };
        climb.peak_lag = climb.peak_lag.max(now.lag);
        climb.lock_waits +=
            u64::from(batch.end == BatchEnd::LockWait || now.signal == "application_wait");
        if batch.allowed < size {
            climb.refusals += 1;
            climb.last_limit = Some(now.limit.clone());
            climb.held_by = (climb.refusals >= ATTEMPTS).then_some(now.limit);
        } else if batch.end == BatchEnd::Committed
            && batch.rows > 0
            && batch.covered.max(batch.rows) * 2 > size
        {
            climb.samples.push((batch.elapsed, batch.rows));
        }
        if climb.samples.len() == self.batches {
            climb.finish_rung(size);
        }
    }
}

impl Climb {
    fn finish_rung(&mut self, size: usize) {
        let Climb { mut rungs, samples, lock_waits, peak_lag, .. } = std::mem::take(self);
        let times = sorted(samples.iter().map(|(time, _)| time.as_secs_f64() * 1e3));
        let costs =
            sorted(samples.iter().map(|(time, rows)| time.as_secs_f64() * 1e6 / *rows as f64));
        rungs.push(Rung {
            size,
            batches: samples.len(),
            microseconds_per_row: percentile(&costs, 50),
            batch_ms_p50: percentile(&times, 50),
            batch_ms_p99: percentile(&times, 99),
            lock_waits,
            peak_lag_ms: peak_lag.map(|lag| lag.as_millis() as u64),
        });
        self.rungs = rungs;
    }
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

fn percentile(sorted: &[f64], percent: usize) -> f64 {
    (sorted[(sorted.len() * percent).div_ceil(100) - 1] * 100.0).round() / 100.0
}

struct LadderGate {
    ladder: Arc<Ladder>,
    throttle: Arc<dyn Gate>,
}

impl Gate for LadderGate {
    fn admit(&self) -> Admission {
        let mut climb = self.ladder.climb();
        let Some(size) = self.ladder.size(&climb) else {
            return Admission::Stop(Reason::TimeLimit, "`tune` has tried its last size".to_owned());
        };
        match self.throttle.admit() {
            Admission::Go { rows } => {
                climb.granted = rows;
                Admission::Go { rows: rows.min(size) }
            }
            other => other,
        }
    }

    fn report(&self, batch: BatchReport) {
        let granted = self.ladder.climb().granted;
        self.throttle.report(BatchReport { allowed: granted, ..batch });
        if batch.covered + batch.rows > 0 {
            self.ladder.record(batch);
        }
    }

    fn admit_read(&self) -> Admission {
        self.throttle.admit_read()
    }

    fn report_read(&self, elapsed: Duration) {
        self.throttle.report_read(elapsed);
    }

    fn largest_insert(&self) -> usize {
        self.throttle.largest_insert()
    }

    /// A second batch would add its contention to the first one's time.
    fn workers(&self) -> usize {
        1
    }

    fn rate(&self) -> Option<f64> {
        self.throttle.rate()
    }

    fn max_rows(&self) -> Option<u64> {
        Some(self.ladder.max_rows())
    }

    fn register_workers(&self, sessions: &[u64]) {
        self.throttle.register_workers(sessions);
    }

    fn register_reader(&self, session: Option<u64>) {
        self.throttle.register_reader(session);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_knee_is_the_first_size_that_is_nearly_the_cheapest() {
        let rung = |(size, microseconds_per_row)| Rung {
            size,
            batches: 5,
            microseconds_per_row,
            batch_ms_p50: 0.0,
            batch_ms_p99: 0.0,
            lock_waits: 0,
            peak_lag_ms: None,
        };
        let rungs =
            [(100, 30.0), (500, 12.0), (2_000, 8.6), (10_000, 8.0), (50_000, 9.0)].map(rung);
        assert_eq!(knee(&rungs).unwrap().size, 2_000);
        assert!(knee(&[]).is_none());
    }
}
