//! The settings for running unattended: when policies run, and who is told how they ended.

pub mod notify;
pub mod schedule;
