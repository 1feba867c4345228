//! The fastest rate at which the application's latency keeps to `max_slowdown`.
//!
//! Each statement that is slower than the budget allows lowers the rate, and each of the others
//! raises it by a little. The two are weighed so that the rate stands still when the budget is met
//! exactly, which needs no model of the server.

use std::collections::VecDeque;
use std::time::Duration;

use super::baseline::{Baseline, TAILS, tail_of, weight};
use crate::model::latency::Latency;

const FIRST_RATE: f64 = 10_000.0;

/// How fast the rate's logarithm rises, each second, while no statement is too slow.
const RISE: f64 = 0.5;
/// The most that it falls in one step. One stall of the disk delays many statements at once.
const STEEPEST_FALL: f64 = 0.5;
/// How far one tail's rate may run ahead of the other's.
const LEAD: f64 = 1.5;
/// How many statements the measured slowdown is of.
const MEASURED: usize = 2_000;

pub struct LatencyBudget {
    pub baseline: Baseline,
    /// The rows a second that each of the tails allows.
    rates: [f64; 2],
    /// Until the first excess, the rate rises faster.
    has_fallen: bool,
    statements_per_second: Option<f64>,
    recent: VecDeque<Latency>,
}

impl Default for LatencyBudget {
    fn default() -> Self {
        Self {
            baseline: Baseline::default(),
            rates: [FIRST_RATE; 2],
            has_fallen: false,
            statements_per_second: None,
            recent: VecDeque::new(),
        }
    }
}

impl LatencyBudget {
    pub fn rate(&self) -> f64 {
        self.rates[0].min(self.rates[1])
    }

    /// `least` prevails over `most`.
    pub fn keep_within(&mut self, least: f64, most: f64) {
        self.rates = self.rates.map(|rate| rate.min(most).max(least));
    }

    /// Learns from the statements of a stretch of work. A rate that was not what held the run back
    /// was not tried, and so does not rise.
    pub fn steer(&mut self, latencies: &[Latency], time: Duration, budget: f64, was_tried: bool) {
        let (seconds, statements) = (time.as_secs_f64(), weight(latencies.iter()));
        let latest = statements / seconds;
        let usual = self.statements_per_second.map_or(latest, |old| old + 0.25 * (latest - old));
        self.statements_per_second = Some(usual);
        let before = self.rate();
        let rise = if self.has_fallen { RISE } else { 2.0 * RISE };
        for (rate, tail) in self.rates.iter_mut().zip(TAILS) {
            let Some((bound, share)) = self.baseline.bound(tail, budget) else { continue };
            let slow = weight(latencies.iter().filter(|latency| latency.seconds > bound));
            // Few statements are little evidence, so the rate then moves slowly both ways.
            let price = (rise / (share * usual)).min(STEEPEST_FALL);
            let most = if was_tried { 2.0 * rise * seconds } else { 0.0 };
            *rate *= (price * (share * statements - slow)).clamp(-STEEPEST_FALL, most).exp();
        }
        self.has_fallen |= self.rate() < 0.85 * before;
        self.keep_within(0.0, LEAD * self.rate());
        self.recent.extend(latencies);
        self.recent.drain(..self.recent.len().saturating_sub(MEASURED));
    }

    /// How long the slower statements have taken of late, while we worked.
    pub fn working_tail(&self) -> Duration {
        Duration::from_secs_f64(tail_of(self.recent.iter().copied().collect()))
    }

    pub fn measured(&self) -> Option<f64> {
        self.baseline.slowdown_of(self.recent.iter().copied().collect())
    }
}
