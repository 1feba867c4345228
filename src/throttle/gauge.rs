//! One measured signal against its limit: slow down near it, pause past it, pause when blind.

use std::time::{Duration, Instant};

use crate::model::health::Signal;
use crate::policy::Limits;

/// The share of its limit from which a signal slows the run.
const SLOW_FROM: f64 = 0.5;
/// The share of the time that we still work when a signal is at its limit.
const LEAST_DUTY: f64 = 0.1;
/// A pause ends below this share of the limit, or after `CALM` anywhere below the limit.
const RESUME_BELOW: f64 = 0.7;
const CALM: Duration = Duration::from_secs(5);

pub struct Gauge {
    signal: Signal,
    subject: String,
    value: Option<f64>,
    /// The true value may be any amount higher.
    is_bound: bool,
    read_at: Instant,
    fault: Option<String>,
    /// When it was last over the limit, while that pauses the run.
    over_at: Option<Instant>,
}

impl Gauge {
    pub fn new(signal: Signal, subject: &str, now: Instant) -> Self {
        let subject = subject.to_owned();
        Self {
            signal,
            subject,
            value: None,
            is_bound: false,
            read_at: now,
            fault: None,
            over_at: None,
        }
    }

    pub fn observe(&mut self, subject: &str, value: f64, limits: &Limits, now: Instant) {
        subject.clone_into(&mut self.subject);
        (self.value, self.is_bound, self.read_at, self.fault) = (Some(value), false, now, None);
        self.over_at = match self.pressure(limits) {
            pressure if pressure > 1.0 => Some(now),
            pressure => self.over_at.filter(|at| pressure >= RESUME_BELOW && now - *at < CALM),
        };
    }

    pub fn is_only_a_bound(&mut self) {
        self.is_bound = true;
    }

    pub fn blind(&mut self, why: String) {
        (self.value, self.over_at, self.fault) = (None, None, Some(why));
    }

    fn pressure(&self, limits: &Limits) -> f64 {
        self.value.zip(limits.of(self.signal)).map_or(0.0, |(value, limit)| value / limit)
    }

    pub fn hold(&self, limits: &Limits, now: Instant) -> Option<Limiter> {
        limits.of(self.signal)?;
        let hold = |words, paused| Some(Limiter { signal: self.signal, words, paused });
        let fresh_for = Duration::from_secs(if self.signal == Signal::Probe { 10 } else { 3 });
        let is_stale = now.saturating_duration_since(self.read_at) > fresh_for;
        if self.pressure(limits) > 1.0 || self.over_at.is_some() {
            return hold(self.words(limits), true);
        }
        match &self.fault {
            _ if !limits.requires(self.signal) => None,
            Some(why) => hold(why.clone(), true),
            None if is_stale => hold(format!("no fresh reading of {}", self.name()), true),
            None if self.value.is_none() || self.is_bound => {
                hold(format!("waiting for a first reading of {}", self.name()), false)
            }
            None => None,
        }
    }

    /// How long to do nothing after a batch. Lag has a control of its own, and a checkpoint
    /// empties SQLite's log at a stroke.
    pub fn rest_after(&self, batch: Duration, limits: &Limits) -> Duration {
        if matches!(self.signal, Signal::Lag | Signal::WalSize) {
            return Duration::ZERO;
        }
        let nearness = ((self.pressure(limits) - SLOW_FROM) / (1.0 - SLOW_FROM)).clamp(0.0, 1.0);
        batch.mul_f64(1.0 / (1.0 - nearness * (1.0 - LEAST_DUTY)) - 1.0)
    }

    fn name(&self) -> String {
        match self.signal {
            Signal::Lag => format!("the lag of {}", self.subject),
            Signal::SlotBacklog => format!("the backlog of {}", self.subject),
            Signal::WalArchiveBacklog => "the backlog of the WAL archive".to_owned(),
            Signal::FlowControl => "the cluster's flow control".to_owned(),
            Signal::Slowdown => "the application's latency".to_owned(),
            Signal::HistoryLength => "InnoDB's history length".to_owned(),
            Signal::ActiveSessions => "the number of active sessions".to_owned(),
            Signal::WalSize => "the size of the write-ahead log".to_owned(),
            _ => "the probe".to_owned(),
        }
    }

    pub fn words(&self, limits: &Limits) -> String {
        let amount = |amount: Option<f64>| match (amount, self.signal) {
            (None, _) => "unknown".to_owned(),
            (Some(seconds), Signal::Lag) => spelt(Duration::from_secs_f64(seconds)),
            (Some(bytes), Signal::SlotBacklog | Signal::WalArchiveBacklog | Signal::WalSize) => {
                format!("{:.1} MiB", bytes / f64::from(1 << 20))
            }
            (Some(share), Signal::FlowControl) => format!("{}%", (share * 1000.0).round() / 10.0),
            (Some(number), _) => number.to_string(),
        };
        let (value, limit) = (amount(self.value), amount(limits.of(self.signal)));
        let at_least = if self.is_bound { "at least " } else { "" };
        format!("{} is {at_least}{value} (max_{} is {limit})", self.name(), self.signal.word())
    }
}

/// A duration, no finer than a person cares about.
pub fn spelt(duration: Duration) -> String {
    match duration.as_millis() {
        millis @ ..1_000 => format!("{millis}ms"),
        millis @ ..60_000 => format!("{}s", (millis / 100) as f64 / 10.0),
        _ => humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string(),
    }
}

/// The one thing that limits the run.
#[derive(Clone, Debug, PartialEq)]
pub struct Limiter {
    pub signal: Signal,
    pub words: String,
    pub paused: bool,
}
