//! What is known of the application's latency.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One statement of the application's.
#[derive(Clone, Copy, Debug)]
pub struct Latency {
    pub seconds: f64,
    /// How many statements it stands for. Short ones may be seen only now and then.
    pub weight: f64,
}

/// What the application did between two readings.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub latencies: Vec<Latency>,
    /// Whether it ran any statement, even one whose latency is not known.
    pub is_at_work: bool,
    /// Its statements are hidden from us, and the latencies are those of our own readings.
    pub is_hidden: bool,
}

/// How a run has done against `max_slowdown`. Its JSON is a promised interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slowdown {
    pub max_slowdown: f64,
    /// The application's latency during work, as a multiple of its latency during rests.
    pub measured: Option<f64>,
    /// How long the run went at its least rate, because the budget allowed no more.
    pub at_floor_ms: u64,
}

impl Slowdown {
    pub fn at_floor(&self) -> Duration {
        Duration::from_millis(self.at_floor_ms)
    }
}
