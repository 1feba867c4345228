//! Bounds the rows that are committed and not yet applied by every replica.
//!
//! A batch that joined n such rows and was applied t later shows that the replicas apply n / t rows
//! a second. The bound is what they apply in part of `max_lag`. A new batch starts as an old one is
//! applied, so the rate is the slowest replica's own, and a replica that stalls stops us at once.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::floor::Floor;

const FIRST_BOUND: f64 = 200.0;
/// The share of `max_lag` that is aimed for. The rest is room for a replica that slows down.
const AIM: f64 = 0.45;
/// Several batches fit in the bound, so that a replica has the next before it finishes the last.
const BATCHES: f64 = 4.0;
/// The bound never grows past this many times what has been seen in flight.
const TRUST: f64 = 3.0;

struct Sent {
    at: Instant,
    rows: usize,
    /// All the rows that were then in flight, these included.
    queue: usize,
}

pub struct Flight {
    sent: VecDeque<Sent>,
    rows: usize,
    bound: f64,
    floor: Floor,
    has_learnt: bool,
}

impl Default for Flight {
    fn default() -> Self {
        let (sent, floor) = (VecDeque::new(), Floor::default());
        Self { sent, rows: 0, bound: FIRST_BOUND, floor, has_learnt: false }
    }
}

impl Flight {
    pub fn largest_batch(&self) -> usize {
        (self.bound / BATCHES).max(1.0) as usize
    }

    pub fn has_room(&self, running: usize, rows: usize) -> bool {
        self.rows + running == 0 || (self.rows + running + rows) as f64 <= self.bound
    }

    pub fn has_learnt(&self) -> bool {
        self.has_learnt
    }

    pub fn rate(&self, max_lag: Duration) -> f64 {
        self.bound / self.target(max_lag)
    }

    pub fn send(&mut self, rows: usize, now: Instant) {
        self.rows += rows;
        self.sent.push_back(Sent { at: now, rows, queue: self.rows });
    }

    /// Learns, once, from the newest batch that was committed before `applied`.
    pub fn confirm(&mut self, applied: Instant, max_lag: Duration, now: Instant) {
        let mut newest = None;
        while let Some(sent) = self.sent.pop_front_if(|sent| sent.at <= applied) {
            self.rows -= sent.rows;
            newest = Some(sent);
        }
        let Some(sent) = newest else { return };
        let (queue, delay) = (sent.queue as f64, (now - sent.at).as_secs_f64().max(1e-3));
        self.floor.learn(queue, delay, self.target(max_lag), now);
        let fitting = queue * self.target(max_lag) / delay;
        if fitting >= queue {
            self.bound = self.bound.max(self.bound.midpoint(fitting).min(queue * TRUST));
        } else {
            self.bound = self.bound.min(fitting.max(self.bound / 2.0)).max(BATCHES);
        }
        self.has_learnt = true;
    }

    fn target(&self, max_lag: Duration) -> f64 {
        let floor = self.floor.seconds().min(0.8 * max_lag.as_secs_f64());
        floor + AIM * (max_lag.as_secs_f64() - floor)
    }
}
