//! The batch size that a cluster allows. Its limit may be in bytes, so only a refusal shows it.

use super::size::{BatchEnding, TimedBatch};

/// Slow enough that a limit is met again only once in some sixty batches.
const GROWTH: f64 = 1.01;

#[derive(Default)]
pub struct Cap(Option<f64>);

impl Cap {
    pub fn largest_batch(&self) -> usize {
        self.0.map_or(usize::MAX, |rows| rows as usize)
    }

    pub fn learn(&mut self, batch: &TimedBatch) {
        let weight = batch.weight() as f64;
        self.0 = match (batch.ending, self.0) {
            // One row was at fault, which says nothing of the others.
            (BatchEnding::TooLarge, _) if batch.weight() == 1 => None,
            (BatchEnding::TooLarge, cap) => Some(cap.unwrap_or(weight).min(weight / 2.0)),
            (BatchEnding::Committed, Some(cap)) if weight >= cap / 2.0 => Some(cap * GROWTH + 1.0),
            (_, cap) => cap,
        };
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Tries one batch against a limit, and says whether it was turned down.
    fn is_refused(cap: &mut Cap, limit: usize) -> bool {
        let rows = cap.largest_batch().min(50_000);
        let ending = if rows > limit { BatchEnding::TooLarge } else { BatchEnding::Committed };
        cap.learn(&TimedBatch {
            allowed: rows,
            covered: rows,
            rows,
            elapsed: Duration::ZERO,
            ending,
        });
        rows > limit
    }

    #[test]
    fn a_limit_is_seldom_met_twice_and_a_single_row_sets_none() {
        let mut cap = Cap::default();
        assert_eq!((0..7).filter(|_| is_refused(&mut cap, 1_000)).count(), 6);
        assert!((0..1_000).filter(|_| is_refused(&mut cap, 1_000)).count() < 20);
        assert!(cap.largest_batch() >= 500);
        while cap.largest_batch() > 1 {
            is_refused(&mut cap, 0);
        }
        is_refused(&mut cap, 0);
        assert_eq!(cap.largest_batch(), usize::MAX);
    }
}
