//! `max_rows_per_second`.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::clock::{Clock, FakeRelativeClock};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};

const BATCHES_PER_SECOND: u64 = 5;

pub struct Ceiling {
    /// Its clock is wound by hand, to the time that we are given.
    limiter: RateLimiter<NotKeyed, InMemoryState, FakeRelativeClock, NoOpMiddleware<Nanos>>,
    wound_to: Instant,
    largest_batch: u32,
    /// Rows that are paid for and not used. A family larger than its batch makes it negative.
    credit: i64,
}

impl Ceiling {
    pub fn new(rate: u64, min_batch: usize, now: Instant) -> Option<Self> {
        let largest_batch = (rate / BATCHES_PER_SECOND).max(rate.min(min_batch as u64)) as u32;
        let burst = NonZeroU32::new(largest_batch.checked_mul(2)?)?;
        let quota = Quota::with_period(Duration::from_nanos(1_000_000_000_u64.div_ceil(rate)))?;
        let limiter =
            RateLimiter::direct_with_clock(quota.allow_burst(burst), FakeRelativeClock::default());
        // A new limiter is full, so each change of the rate would otherwise let a burst through.
        let _ = limiter.check_n(burst);
        Some(Self { limiter, wound_to: now, largest_batch, credit: 0 })
    }

    pub fn largest_batch(&self) -> usize {
        self.largest_batch as usize
    }

    /// Pays for the rows, or says how long to wait.
    pub fn take(&mut self, rows: usize, now: Instant) -> Option<Duration> {
        self.limiter.clock().advance(now.saturating_duration_since(self.wound_to));
        self.wound_to = self.wound_to.max(now);
        let owed = |credit: i64| (rows as i64 - credit).clamp(0, self.largest_batch.into()) as u32;
        while let Some(tokens) = NonZeroU32::new(owed(self.credit)) {
            if let Ok(Err(not_until)) = self.limiter.check_n(tokens) {
                return Some(not_until.wait_time_from(self.limiter.clock().now()));
            }
            self.credit += i64::from(tokens.get());
        }
        self.credit -= rows as i64;
        None
    }

    pub fn settle(&mut self, allowed: usize, used: usize) {
        self.credit = (self.credit + allowed as i64 - used as i64).min(self.largest_batch.into());
    }
}
