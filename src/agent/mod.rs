//! Runs policies on their schedules, and reports on them to Prometheus, systemd and chat.

mod erasures;
mod http;
mod metrics;
mod mounts;
mod notify;
mod patterns;
mod supervisor;
mod systemd;
mod timetable;
mod turn;

pub use metrics::Meters;
pub use notify::{Notifier, send_test};
pub use supervisor::{AgentOptions, supervise};

use crate::policy::Policy;

/// A policy's name and its database's. Each such pair has its own lock, log and throttle.
type MeterKey = (String, String);

fn key(policy: &Policy) -> MeterKey {
    (policy.name.clone(), policy.database.name.clone())
}
