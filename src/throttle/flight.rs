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
/// The bound never grows past this many times what has been seen in flight. It is over
/// `BATCHES`, so that batches grow even while they go one at a time.
const TRUST: f64 = 6.0;
/// Batches are spaced at this many times the replicas' rate. Sent in a burst, they would be seen
/// applied all at once, and the replicas would then stand idle until the next burst.
const PACE: f64 = 1.3;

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
    last_start: Option<(Instant, usize)>,
    /// Whether our rows have to wait their turn on the replica.
    is_queueing: bool,
    has_learnt: bool,
}

impl Default for Flight {
    fn default() -> Self {
        let (sent, floor) = (VecDeque::new(), Floor::default());
        Self {
            sent,
            rows: 0,
            bound: FIRST_BOUND,
            floor,
            last_start: None,
            is_queueing: false,
            has_learnt: false,
        }
    }
}

impl Flight {
    pub fn largest_batch(&self) -> usize {
        (self.bound / BATCHES).max(1.0) as usize
    }

    /// Whether `rows` may start beside those that are running.
    pub fn has_room(&self, running: usize, rows: usize, max_lag: Duration, now: Instant) -> bool {
        let ahead = (self.rows + running) as f64;
        let is_due = self.last_start.is_none_or(|(at, rows)| {
            (now - at).as_secs_f64() * PACE * self.rate(max_lag) >= rows as f64
        });
        ahead == 0.0 || (ahead + rows as f64 <= self.bound && (is_due || !self.is_queueing))
    }

    pub fn start(&mut self, rows: usize, now: Instant) {
        self.last_start = Some((now, rows));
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
        if let Some(sent) = newest {
            self.learn(&sent, max_lag, now);
        }
        // A replica that is this late is slower than we thought, even if it finished everything now.
        let target = self.target(max_lag);
        let waited = self.sent.front().map_or(0.0, |oldest| (now - oldest.at).as_secs_f64());
        if waited > target.midpoint(max_lag.as_secs_f64()) {
            self.bound = self.bound.min(self.rows as f64 * target / waited).max(BATCHES);
        }
    }

    fn learn(&mut self, sent: &Sent, max_lag: Duration, now: Instant) {
        let (queue, delay) = (sent.queue as f64, (now - sent.at).as_secs_f64().max(1e-3));
        self.floor.learn(queue, delay, self.target(max_lag), now);
        let fitting = queue * self.target(max_lag) / delay;
        // A small error is mostly noise, and a large one is news.
        let gain = (fitting / self.bound).ln().abs().clamp(0.15, 0.6);
        let next = self.bound + gain * (fitting - self.bound);
        self.bound = match fitting >= queue {
            true => self.bound.max(next.min(queue * TRUST)),
            false => self.bound.min(next).max(BATCHES),
        };
        self.is_queueing = delay > self.target(max_lag) / 2.0;
        self.has_learnt = true;
    }

    fn target(&self, max_lag: Duration) -> f64 {
        let floor = self.floor.seconds().min(0.8 * max_lag.as_secs_f64());
        floor + AIM * (max_lag.as_secs_f64() - floor)
    }
}
