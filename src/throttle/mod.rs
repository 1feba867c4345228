//! How large the next batch is, and when it may start. Pure: time is an argument.

mod baseline;
mod budget;
mod cap;
mod ceiling;
mod flight;
mod floor;
mod gauge;
mod pace;
mod presence;
mod size;
#[cfg(test)]
mod tests;
mod turns;
mod workers;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub use gauge::spelt;
pub use size::{BatchEnding, TimedBatch};

use self::cap::Cap;
use self::ceiling::Ceiling;
use self::flight::Flight;
use self::gauge::{Gauge, Limiter};
use self::pace::Pace;
use self::size::Size;
use self::turns::Turns;
use self::workers::Workers;
use crate::model::health::{Lag, Signal};
use crate::model::latency::{Activity, Slowdown};
use crate::policy::Limits;

/// How soon to ask again while the answer depends on a reading.
const SOON: Duration = Duration::from_millis(5);
const PAUSED: Duration = Duration::from_millis(50);
/// A wait is named as the limit for this long after it.
const RECENT: Duration = Duration::from_secs(2);
/// However short `max_pause` is, a signal has this long to give its first reading or its fault.
const FIRST_READING: Duration = Duration::from_secs(10);

/// What the policy file and the operator ask for now.
#[derive(Clone, Debug, Default)]
pub struct Directions {
    pub limits: Limits,
    /// The window that is open, in words.
    pub window: Option<String>,
    /// The operator's pause, in words.
    pub pause: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Go(usize),
    Wait(Duration),
    /// A window has closed, or this signal has held the run for `max_pause`.
    Stop(Signal, String),
}

pub struct Controller {
    directions: Directions,
    size: Size,
    cap: Cap,
    ceiling: Option<Ceiling>,
    flight: Flight,
    workers: Workers,
    gauges: BTreeMap<Signal, Gauge>,
    /// Set where other writers can only write between our batches.
    turns: Option<Turns>,
    /// Set while `max_slowdown` is in force, and the application's latency is watched.
    pace: Option<Pace>,
    /// What `max_slowdown` had come to when a window or an override ended it.
    past_pace: Option<Pace>,
    rest: Option<(Instant, Signal)>,
    /// How many batches are running, and the rows that they were allowed.
    running: (usize, usize),
    held_since: Option<Instant>,
    last_wait: Option<(Instant, Signal)>,
    is_waiting: bool,
    lost: BTreeMap<Signal, Duration>,
}

impl Controller {
    pub fn new(directions: Directions, takes_turns: bool, now: Instant) -> Self {
        let mut controller = Self {
            directions: Directions::default(),
            size: Size::default(),
            cap: Cap::default(),
            ceiling: None,
            flight: Flight::default(),
            workers: Workers::new(directions.limits.workers, now),
            gauges: BTreeMap::new(),
            turns: takes_turns.then(Turns::default),
            pace: None,
            past_pace: None,
            rest: None,
            running: (0, 0),
            held_since: None,
            last_wait: None,
            is_waiting: false,
            lost: BTreeMap::new(),
        };
        controller.direct(directions, now);
        controller
    }

    pub fn direct(&mut self, directions: Directions, now: Instant) {
        let (old, new) = (&self.directions.limits, &directions.limits);
        if (old.max_rows_per_second, old.min_batch) != (new.max_rows_per_second, new.min_batch) {
            self.ceiling =
                new.max_rows_per_second.and_then(|rate| Ceiling::new(rate, new.min_batch, now));
        }
        if old.workers != new.workers {
            self.workers = Workers::new(new.workers, now);
        }
        match new.max_slowdown.filter(|_| self.gauges.contains_key(&Signal::Slowdown)) {
            Some(budget) => {
                let past = self.past_pace.take().map(|past| past.renewed(now));
                let fresh = || past.unwrap_or_else(|| Pace::new(budget, now));
                self.pace.get_or_insert_with(fresh).set_budget(budget)
            }
            None => self.past_pace = self.pace.take().or(self.past_pace.take()),
        }
        self.directions = directions;
    }

    pub fn limits(&self) -> &Limits {
        &self.directions.limits
    }

    /// From now on the run waits for this signal's readings. `subject` names where they come from.
    pub fn watch(&mut self, signal: Signal, subject: &str, now: Instant) {
        self.gauges.entry(signal).or_insert_with(|| Gauge::new(signal, subject, now));
        self.direct(self.directions.clone(), now);
    }

    pub fn ignore(&mut self, signal: Signal) {
        self.gauges.remove(&signal);
    }

    pub fn observe(&mut self, signal: Signal, subject: &str, value: f64, now: Instant) {
        let gauge = self.gauges.entry(signal).or_insert_with(|| Gauge::new(signal, subject, now));
        gauge.observe(subject, value, &self.directions.limits, now);
    }

    pub fn observe_lag(&mut self, lag: &Lag, now: Instant) {
        self.observe(Signal::Lag, &lag.replica, lag.behind.as_secs_f64(), now);
        match (lag.applied, self.gauges.get_mut(&Signal::Lag)) {
            (Some(applied), _) => self.flight.confirm(applied, self.directions.limits.max_lag, now),
            (None, Some(gauge)) => gauge.is_only_a_bound(),
            (None, None) => {}
        }
    }

    /// `None` shows only that the watcher is alive, while `max_slowdown` is not in force.
    pub fn observe_activity(&mut self, activity: Option<Activity>, now: Instant) {
        self.observe(Signal::Slowdown, "", 0.0, now);
        if let Some((pace, activity)) = self.pace.as_mut().zip(activity) {
            pace.observe(activity, now);
        }
    }

    /// Whether somebody else has written to the SQLite database since the last look.
    pub fn observe_writers(&mut self, another_wrote: bool, now: Instant) {
        self.turns.iter_mut().for_each(|turns| turns.observe(another_wrote, now));
    }

    pub fn blind(&mut self, signal: Signal, why: String, now: Instant) {
        self.gauges.entry(signal).or_insert_with(|| Gauge::new(signal, "", now)).blind(why);
    }

    /// Somebody is waiting on a lock of ours.
    pub fn application_waits(&mut self, now: Instant) {
        self.size.give_room(self.batch_size(), now);
    }

    pub fn admit(&mut self, now: Instant) -> Decision {
        if let Some((since, signal)) = self.last_wait.filter(|_| self.is_waiting) {
            // The loop may have had other things to do before it asked again.
            let waited = now.saturating_duration_since(since).min(Duration::from_secs(1));
            *self.lost.entry(signal).or_default() += waited;
        }
        self.is_waiting = false;
        let hold = self.hold(now);
        let is_by_signal = hold.as_ref().is_some_and(|hold| hold.signal != Signal::Operator);
        self.held_since = is_by_signal.then(|| self.held_since.unwrap_or(now));
        let max_pause = self.limits().max_pause;
        let is_too_long = |hold: &Limiter| {
            let patience = if hold.paused { max_pause } else { max_pause.max(FIRST_READING) };
            self.held_since.is_some_and(|since| now - since >= patience)
        };
        let wait = match hold {
            Some(Limiter { signal: Signal::Window, words, .. }) => {
                return Decision::Stop(Signal::Window, words);
            }
            Some(hold) if is_too_long(&hold) => {
                let words = format!("held up for {} (max_pause): {}", spelt(max_pause), hold.words);
                return Decision::Stop(hold.signal, words);
            }
            Some(hold) => Some((hold.signal, if hold.paused { PAUSED } else { SOON / 5 })),
            None => self.delay(now),
        };
        let Some((signal, wait)) = wait else {
            let (rows, cause) = self.sizing();
            self.pace.iter_mut().for_each(|pace| pace.start(cause == Signal::Slowdown));
            self.running = (self.running.0 + 1, self.running.1 + rows);
            self.flight.start(rows, now);
            return Decision::Go(rows);
        };
        (self.last_wait, self.is_waiting) = (Some((now, signal)), true);
        self.workers.was_held_back();
        Decision::Wait(wait.min(PAUSED))
    }

    /// Only `max_slowdown` holds a read back. `Go` has the rows that it may pass over, and is
    /// followed by one [`Self::report_read`].
    pub fn admit_read(&mut self, now: Instant) -> Decision {
        let Some(pace) = &mut self.pace else { return Decision::Go(usize::MAX) };
        let Some(wait) = pace.read_delay(now).map(|wait| wait.min(PAUSED)) else {
            pace.start(false);
            return Decision::Go(pace.largest_batch().map_or(usize::MAX, |rows| rows * 4));
        };
        if !self.is_waiting && !self.is_running() {
            *self.lost.entry(Signal::Slowdown).or_default() += wait;
            self.last_wait = Some((now, Signal::Slowdown));
        }
        Decision::Wait(wait)
    }

    pub fn report_read(&mut self, elapsed: Duration, now: Instant) {
        self.pace.iter_mut().for_each(|pace| pace.end_read(elapsed, now));
    }

    pub fn report(&mut self, batch: TimedBatch, now: Instant) {
        self.pace.iter_mut().for_each(|pace| pace.end_batch(&batch, now));
        self.running =
            (self.running.0.saturating_sub(1), self.running.1.saturating_sub(batch.allowed));
        let changed = if batch.ending == BatchEnding::Committed { batch.rows } else { 0 };
        if let Some(ceiling) = &mut self.ceiling {
            ceiling.settle(batch.allowed, changed);
        }
        if batch.weight() == 0 {
            return;
        }
        self.size.learn(&batch, self.batch_time(now), now);
        self.cap.learn(&batch);
        self.workers.learn(&batch, now);
        if changed > 0 && self.gauges.contains_key(&Signal::Lag) {
            self.flight.send(changed, now);
        }
        self.rest_after(batch.elapsed, now);
    }

    /// What stops the run altogether.
    fn hold(&self, now: Instant) -> Option<Limiter> {
        let Directions { limits, window, pause } = &self.directions;
        if limits.pause {
            let words =
                format!("the window {} pauses this policy", window.as_deref().unwrap_or_default());
            return Some(Limiter { signal: Signal::Window, words, paused: true });
        }
        let operator =
            pause.clone().map(|words| Limiter { signal: Signal::Operator, words, paused: true });
        let holds = || self.gauges.values().filter_map(|gauge| gauge.hold(limits, now));
        operator.or_else(|| holds().min_by_key(|hold| !hold.paused))
    }

    /// What keeps the next batch waiting. The ceiling comes last, since passing it spends tokens.
    fn delay(&mut self, now: Instant) -> Option<(Signal, Duration)> {
        if let Some((until, signal)) = self.rest.filter(|(until, _)| *until > now) {
            return Some((signal, until - now));
        }
        if let Some(wait) = self.pace.as_mut().and_then(|pace| pace.batch_delay(now)) {
            return Some((Signal::Slowdown, wait));
        }
        let rows = self.batch_size();
        if self.gauges.contains_key(&Signal::Lag)
            && !self.flight.has_room(self.running.1, rows, self.limits().max_lag, now)
        {
            return Some((Signal::Lag, SOON));
        }
        self.ceiling.as_mut()?.take(rows, now).map(|wait| (Signal::Ceiling, wait))
    }

    fn rest_after(&mut self, elapsed: Duration, now: Instant) {
        let limits = &self.directions.limits;
        let rests =
            self.gauges.iter().map(|(signal, gauge)| (gauge.rest_after(elapsed, limits), *signal));
        let mut rest = rests.max().unwrap_or((Duration::ZERO, Signal::BatchTime));
        if let Some(turns) = &mut self.turns {
            rest = rest.max((turns.rest_after(elapsed, limits), Signal::OtherWriters));
        }
        if !rest.0.is_zero() {
            let start = self.rest.map_or(now, |(until, _)| until.max(now));
            self.rest = Some((start + rest.0, rest.1));
        }
    }

    fn batch_time(&self, now: Instant) -> Duration {
        let limits = self.limits();
        self.turns.as_ref().map_or(limits.batch_time, |turns| turns.batch_time(limits, now))
    }

    /// The next batch's size, and what keeps it from being larger.
    fn sizing(&self) -> (usize, Signal) {
        let limits = self.limits();
        let for_replicas =
            self.gauges.get(&Signal::Lag).map(|_| (self.flight.largest_batch(), Signal::Lag));
        let for_application = self.pace.as_ref().and_then(Pace::largest_batch);
        let others = for_replicas.into_iter().chain(for_application.zip(Some(Signal::Slowdown)));
        let (rows, signal) = others.fold(self.size.wanted(), Ord::min);
        let for_ceiling = self.ceiling.as_ref().map_or(usize::MAX, Ceiling::largest_batch);
        (rows.max(limits.min_batch), signal)
            .min((limits.max_batch, Signal::MaxBatch))
            .min((for_ceiling, Signal::Ceiling))
            .min((self.cap.largest_batch(), Signal::TransactionSize))
    }

    pub fn batch_size(&self) -> usize {
        self.sizing().0
    }

    pub fn workers(&self) -> usize {
        if self.sizing().1 == Signal::Slowdown { 1 } else { self.workers.count() }
    }

    /// The most rows to insert at a stretch, where `into` takes them. `has_replicas` is of that
    /// database, and the inserts of two segments can be on their way at once.
    pub fn largest_insert(&self, has_replicas: bool) -> usize {
        let is_followed = has_replicas && self.gauges.contains_key(&Signal::Lag);
        let for_replicas = is_followed.then(|| self.flight.largest_batch() * 2);
        let for_application = self.pace.as_ref().and_then(Pace::largest_batch).map(|it| it * 8);
        for_replicas.into_iter().chain(for_application).min().unwrap_or(usize::MAX)
    }

    pub fn slowdown(&self) -> Option<Slowdown> {
        self.pace.as_ref().or(self.past_pace.as_ref()).map(Pace::overall)
    }

    pub fn latest_slowdown(&self) -> Option<f64> {
        self.pace.as_ref()?.latest()
    }

    /// Whether an application is at work, so that its latency is worth reading often.
    pub fn is_pacing(&self) -> bool {
        self.pace.as_ref().is_some_and(Pace::is_on)
    }

    /// Since when signals have kept every batch from starting.
    pub fn held_since(&self) -> Option<Instant> {
        self.held_since
    }

    pub fn is_running(&self) -> bool {
        self.running.0 > 0
    }

    /// The rows a second that the ceiling, the replicas and `max_slowdown` allow, where they limit the run.
    pub fn rate(&self, now: Instant) -> Option<f64> {
        let limits = self.limits();
        let lagging = self.recent_wait(now) == Some(Signal::Lag) && self.flight.has_learnt();
        let for_replicas = lagging.then(|| self.flight.rate(limits.max_lag));
        let ceiling = limits.max_rows_per_second.map(|rate| rate as f64);
        let for_application = self.pace.as_ref().and_then(Pace::rate);
        ceiling.into_iter().chain(for_replicas).chain(for_application).reduce(f64::min)
    }

    /// The time that each signal has cost.
    pub fn lost(&self) -> &BTreeMap<Signal, Duration> {
        &self.lost
    }

    fn recent_wait(&self, now: Instant) -> Option<Signal> {
        self.last_wait
            .filter(|(at, _)| now.saturating_duration_since(*at) < RECENT)
            .map(|wait| wait.1)
    }

    pub fn limit(&self, now: Instant) -> Limiter {
        if let Some(hold) = self.hold(now) {
            return hold;
        }
        let limits = self.limits();
        let slows = |signal: &Signal| match signal {
            Signal::Ceiling => self.ceiling.is_some(),
            Signal::OtherWriters => true,
            Signal::Slowdown => self.is_pacing(),
            Signal::Lag => self.flight.has_learnt(),
            signal => self
                .gauges
                .get(signal)
                .is_some_and(|gauge| !gauge.rest_after(RECENT, limits).is_zero()),
        };
        let signal = match self.sizing().1 {
            signal @ (Signal::LockWait | Signal::ApplicationWait) => signal,
            signal => self.recent_wait(now).filter(slows).unwrap_or(signal),
        };
        let mut words = match signal {
            Signal::BatchTime => format!(
                "the server's speed, in batches of {} (batch_time)",
                spelt(self.batch_time(now))
            ),
            Signal::MaxBatch => {
                format!("the server's speed, in batches of {} rows (max_batch)", limits.max_batch)
            }
            Signal::Ceiling => {
                let rate = limits.max_rows_per_second.unwrap_or_default();
                format!("the ceiling of {rate} rows a second (max_rows_per_second)")
            }
            Signal::TransactionSize => {
                "the cluster's limit on the size of a transaction".to_owned()
            }
            Signal::LockWait => "a batch had to wait on a lock".to_owned(),
            Signal::ApplicationWait => "the application had to wait on our locks".to_owned(),
            Signal::Slowdown => self.pace.as_ref().map(Pace::words).unwrap_or_default(),
            Signal::OtherWriters => "leaving other writers their turn".to_owned(),
            signal => self.gauges.get(&signal).map(|gauge| gauge.words(limits)).unwrap_or_default(),
        };
        if let Some(window) = &self.directions.window {
            words += &format!(", in the window {window}");
        }
        Limiter { signal, words, paused: false }
    }
}
