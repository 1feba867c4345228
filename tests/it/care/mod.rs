//! Running unattended: notifications, health checks, disk space and containers.

mod chart;
mod dashboard;
mod health;
mod mounts;
mod notify;
mod reclaim;
mod space;
pub mod webhook;
