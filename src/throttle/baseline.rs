//! The application's latency while we rest, which is what `max_slowdown` multiplies.

use std::collections::VecDeque;

use crate::model::latency::Latency;

/// The median and the 99th percentile must each keep to the budget. These are the shares of
/// statements that are slower than them.
pub const TAILS: [f64; 2] = [0.5, 0.01];
const RESTS_KEPT: usize = 5;
/// If the typical latency moves by this factor between rests, the load has changed.
const SHIFT: f64 = 1.6;
/// A percentile is not taken from the slowest few statements, which are mostly chance.
const OUTLIERS: usize = 2;

#[derive(Default)]
pub struct Baseline {
    rests: VecDeque<Vec<Latency>>,
    /// Those of the rests but the worst, since one stall of the disk would loosen the budget for long.
    latencies: Latencies,
}

impl Baseline {
    pub fn add_rest(&mut self, rest: Vec<Latency>) {
        let typical = |latencies: &Latencies| latencies.exceeded_by(0.25);
        let (old, new) = (typical(&self.latencies), typical(&Latencies::new(rest.clone())));
        let Some(new) = new else { return };
        if old.is_some_and(|old| !(1.0 / SHIFT..SHIFT).contains(&(new / old))) {
            self.rests.clear();
        }
        self.rests.push_front(rest);
        self.rests.truncate(RESTS_KEPT);
        let mut rests: Vec<_> =
            self.rests.iter().map(|rest| (tail_of(rest.clone()), rest)).collect();
        rests.sort_by(|a, b| a.0.total_cmp(&b.0));
        rests.truncate((rests.len() - 1).max(1));
        self.latencies = Latencies::new(rests.into_iter().flat_map(|it| it.1).copied().collect());
    }

    pub fn is_known(&self) -> bool {
        !self.rests.is_empty()
    }

    /// The latency that the budget allows at a tail, and the share of statements that may be slower.
    pub fn bound(&self, tail: f64, budget: f64) -> Option<(f64, f64)> {
        let seconds = budget * self.latencies.exceeded_by(tail)?;
        // Those that are slower even while we rest are not our doing.
        Some((seconds, tail.max(1.5 * self.latencies.share_over(seconds)).min(0.9)))
    }

    /// How many times slower these statements were, at the tail where that is worst.
    pub fn slowdown_of(&self, working: Vec<Latency>) -> Option<f64> {
        let working = Latencies::new(working);
        let ratio = |tail| Some(working.exceeded_by(tail)? / self.latencies.exceeded_by(tail)?);
        TAILS.into_iter().filter_map(ratio).reduce(f64::max)
    }
}

/// The 99th percentile, in seconds.
pub fn tail_of(latencies: Vec<Latency>) -> f64 {
    Latencies::new(latencies).exceeded_by(TAILS[1]).unwrap_or_default()
}

/// The slowest first.
#[derive(Default)]
struct Latencies(Vec<Latency>);

impl Latencies {
    fn new(mut latencies: Vec<Latency>) -> Self {
        latencies.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        Self(latencies)
    }

    /// The latency that this share of the statements exceeds.
    fn exceeded_by(&self, share: f64) -> Option<f64> {
        let mut left = share * weight(self.0.iter());
        let slower = self.0.iter().take_while(|latency| {
            left -= latency.weight;
            left >= 0.0
        });
        let rank = slower.count().max(OUTLIERS.min(self.0.len() / 4));
        self.0.get(rank).map(|latency| latency.seconds.max(1e-6))
    }

    fn share_over(&self, seconds: f64) -> f64 {
        weight(self.0.iter().filter(|it| it.seconds > seconds)) / weight(self.0.iter())
    }
}

pub fn weight<'a>(latencies: impl Iterator<Item = &'a Latency>) -> f64 {
    latencies.map(|latency| latency.weight).sum()
}
