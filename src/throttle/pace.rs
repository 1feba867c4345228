//! When to work and when to rest under `max_slowdown`, and in batches of what size.

use std::time::{Duration, Instant};

use super::budget::LatencyBudget;
use super::presence::Presence;
use super::size::TimedBatch;
use crate::model::latency::{Activity, Latency, Slowdown};

/// A batch starts this often. At one rate, many short batches delay the application less than a
/// few long ones, since each of its commits may have to wait for one of ours.
const PERIOD: f64 = 0.015;
/// A smaller batch costs the server nearly as much, so a lower rate spaces batches further apart.
const LEAST_BATCH: f64 = 100.0;
/// The floor: between its rests, the run works for at least this share of the time.
const LEAST_DUTY: f64 = 0.01;
/// The most rows a second while we cannot see what they do to the application.
const CAUTIOUS_RATE: f64 = 10_000.0;
/// A timer is late by about this much, which the next wait makes up for.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// One slow read must not hold the run back long after the rate has recovered.
const LONGEST_READ_WAIT: Duration = Duration::from_secs(30);

const WORK: Duration = Duration::from_secs(5);
const STEP: Duration = Duration::from_millis(250);
/// A rest lasts until it has seen this many statements, within these times.
const REST_STATEMENTS: usize = 300;
const REST: (Duration, Duration) = (Duration::from_millis(300), Duration::from_millis(900));
/// After a batch the server is still busy: it writes pages, and InnoDB purges. That takes this
/// long, and more in proportion to how hard we worked.
const AFTERMATH: (Duration, Duration) = (Duration::from_millis(50), Duration::from_millis(500));
/// A statement that a batch has slowed must not count towards a rest, which waits this long for it.
const LONGEST_STRAGGLER: Duration = Duration::from_millis(500);
/// A gap that something else causes counts as a rest once it has lasted this long.
const CHANCE_REST: Duration = Duration::from_millis(500);
/// If the rate falls by this factor, a rest shows at once whether we are the cause.
const SUSPECT_FALL: f64 = 6.0;
/// Without readings a rest could never end.
const STALE: Duration = Duration::from_secs(3);

pub struct Pace {
    max_slowdown: f64,
    budget: LatencyBudget,
    presence: Presence,
    /// `None` before the first reading.
    has_application: Option<bool>,
    is_hidden: bool,
    read_at: Instant,
    /// The batches and reads that are running.
    running: usize,
    quiet_from: Instant,
    /// How long after a batch a statement that it slowed may still be running.
    straggler: Duration,
    next_rest: Instant,
    /// The highest rate since the last rest.
    peak_rate: f64,
    resting: Stretch,
    working: Stretch,
    next_batch: Instant,
    next_read: Instant,
    seconds_per_row: f64,
    was_tried: bool,
    /// The latest slowdown, and the sum and number of all of them.
    measured: (Option<f64>, f64, u32),
    at_floor: Duration,
}

#[derive(Default)]
struct Stretch {
    latencies: Vec<Latency>,
    time: Duration,
}

impl Pace {
    pub fn new(max_slowdown: f64, now: Instant) -> Self {
        Self {
            max_slowdown,
            budget: LatencyBudget::default(),
            presence: Presence::default(),
            has_application: None,
            is_hidden: false,
            read_at: now,
            running: 0,
            quiet_from: now,
            straggler: Duration::ZERO,
            next_rest: now,
            peak_rate: 0.0,
            resting: Stretch::default(),
            working: Stretch::default(),
            next_batch: now,
            next_read: now,
            seconds_per_row: 25e-6,
            was_tried: false,
            measured: (None, 0.0, 0),
            at_floor: Duration::ZERO,
        }
    }

    /// A new pace that keeps this one's totals, for when the budget is switched on again.
    pub fn renewed(&self, now: Instant) -> Self {
        let (_, sum, count) = self.measured;
        let fresh = Self::new(self.max_slowdown, now);
        Self { measured: (None, sum, count), at_floor: self.at_floor, ..fresh }
    }

    pub fn set_budget(&mut self, max_slowdown: f64) {
        self.max_slowdown = max_slowdown;
    }

    /// Whether there is an application to be spared. Without one, nothing here limits the run.
    pub fn is_on(&self) -> bool {
        self.has_application == Some(true)
    }

    pub fn observe(&mut self, activity: Activity, now: Instant) {
        let time = (now - std::mem::replace(&mut self.read_at, now)).min(STEP);
        let was_on = self.is_on();
        self.has_application = Some(self.presence.observe(activity.is_at_work, now));
        if self.is_on() && (!was_on || activity.is_hidden != self.is_hidden) {
            (self.budget, self.resting, self.working) = Default::default();
            self.next_rest = now;
        }
        self.is_hidden = activity.is_hidden;
        if !self.is_on() {
            return;
        }
        let wait = if now >= self.next_rest { Duration::ZERO } else { CHANCE_REST };
        let is_quiet = self.running == 0 && now >= self.quiet_from + wait.max(self.straggler);
        let stretch = if is_quiet { &mut self.resting } else { &mut self.working };
        stretch.latencies.extend(activity.latencies);
        stretch.time += time;
        let has_enough = self.resting.latencies.len() >= REST_STATEMENTS;
        if self.resting.time >= if has_enough { REST.0 } else { REST.1 } {
            self.budget.baseline.add_rest(std::mem::take(&mut self.resting).latencies);
            (self.next_rest, self.peak_rate) = (now + WORK, 0.0);
        }
        if self.working.time >= STEP {
            self.steer(now);
        }
        if self.is_at_floor() {
            self.at_floor += time;
        }
    }

    fn steer(&mut self, now: Instant) {
        let Stretch { latencies, time } = std::mem::take(&mut self.working);
        if !self.budget.baseline.is_known() {
            return;
        }
        let was_tried = std::mem::take(&mut self.was_tried);
        self.peak_rate = self.peak_rate.max(self.budget.rate());
        self.budget.steer(&latencies, time, self.max_slowdown, was_tried);
        self.straggler = self.budget.working_tail().min(LONGEST_STRAGGLER);
        if self.budget.rate() * SUSPECT_FALL < self.peak_rate {
            self.next_rest = self.next_rest.min(now);
        }
        let most = if self.is_hidden { CAUTIOUS_RATE } else { f64::MAX };
        self.budget.keep_within(self.least_rate().min(most), most);
        if let Some(slowdown) = self.budget.measured().filter(|_| !self.is_hidden) {
            self.measured = (Some(slowdown), self.measured.1 + slowdown, self.measured.2 + 1);
        }
    }

    pub fn rate(&self) -> Option<f64> {
        self.is_on().then(|| self.budget.rate())
    }

    pub fn largest_batch(&self) -> Option<usize> {
        // Heavy rows would make even the least batch a long one.
        let least = (PERIOD / self.seconds_per_row).clamp(LEAST_BATCH / 10.0, LEAST_BATCH);
        self.rate().map(|rate| (rate * PERIOD).max(least) as usize)
    }

    fn least_rate(&self) -> f64 {
        LEAST_DUTY / self.seconds_per_row
    }

    pub fn batch_delay(&mut self, now: Instant) -> Option<Duration> {
        self.delay(self.next_batch, true, now)
    }

    /// A read may be part of a batch, so it does not wait for a rest that a batch keeps from starting.
    pub fn read_delay(&mut self, now: Instant) -> Option<Duration> {
        self.delay(self.next_read, self.running == 0, now)
    }

    fn delay(&mut self, until: Instant, may_rest: bool, now: Instant) -> Option<Duration> {
        let has_readings = now.saturating_duration_since(self.read_at) < STALE;
        let is_resting = self.has_application.is_none() || self.is_on() && now >= self.next_rest;
        if is_resting && may_rest && has_readings {
            return Some(TIMER_SLACK);
        }
        let delay = (self.is_on() && until > now).then(|| until - now);
        self.was_tried |= delay.is_some();
        delay
    }

    /// `is_ours` says that the size of this work was the pace's choice.
    pub fn start(&mut self, is_ours: bool) {
        self.running += 1;
        self.was_tried |= is_ours;
    }

    pub fn end_batch(&mut self, batch: &TimedBatch, now: Instant) {
        let rows = batch.weight() as f64;
        let period = match rows > 0.0 {
            true => {
                let latest =
                    batch.elapsed.as_secs_f64().max(1e-4) / rows.max(batch.allowed as f64 / 2.0);
                self.seconds_per_row += 0.2 * (latest - self.seconds_per_row);
                Duration::from_secs_f64(rows / self.budget.rate())
            }
            false => batch.elapsed.div_f64(self.duty()),
        };
        self.next_batch = self.end(self.next_batch, batch.elapsed, period, now);
    }

    pub fn end_read(&mut self, elapsed: Duration, now: Instant) {
        let period = elapsed.div_f64(self.duty()).min(elapsed + LONGEST_READ_WAIT);
        self.next_read = self.end(self.next_read, elapsed, period, now);
    }

    /// Returns when the next work of the same kind may start.
    fn end(&mut self, due: Instant, elapsed: Duration, period: Duration, now: Instant) -> Instant {
        self.running = self.running.saturating_sub(1);
        if !elapsed.is_zero() {
            let duty = if self.is_on() { self.duty() } else { 1.0 };
            self.quiet_from = self.quiet_from.max(now + AFTERMATH.0 + AFTERMATH.1.mul_f64(duty));
        }
        let started = now.checked_sub(elapsed + TIMER_SLACK).unwrap_or(now);
        if self.is_on() { started.max(due) + period.min(elapsed.div_f64(LEAST_DUTY)) } else { now }
    }

    /// The share of the time that batches take at this rate. Reads get the same share.
    fn duty(&self) -> f64 {
        (self.budget.rate() * self.seconds_per_row).clamp(LEAST_DUTY, 1.0)
    }

    pub fn is_at_floor(&self) -> bool {
        self.rate().is_some_and(|rate| rate < 1.5 * self.least_rate())
    }

    /// The slowdown of the last few seconds.
    pub fn latest(&self) -> Option<f64> {
        self.measured.0.filter(|_| self.is_on())
    }

    pub fn overall(&self) -> Slowdown {
        let (_, sum, count) = self.measured;
        Slowdown {
            max_slowdown: self.max_slowdown,
            measured: (count > 0).then(|| (100.0 * sum / f64::from(count)).round() / 100.0),
            at_floor_ms: self.at_floor.as_millis() as u64,
        }
    }

    pub fn words(&self) -> String {
        let state = match self.latest() {
            _ if self.is_hidden => "the application's latency is hidden from us".to_owned(),
            None => "measuring the application's latency".to_owned(),
            Some(slowdown) => format!("the application is {slowdown:.1} times as slow as at rest"),
        };
        let floor = if self.is_at_floor() { ", and the run is at its least rate" } else { "" };
        format!("{state} (max_slowdown is {}){floor}", self.max_slowdown)
    }
}
