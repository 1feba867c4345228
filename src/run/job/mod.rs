//! One run of one policy on one database, as a series of attempts.

pub mod attempt;
mod ending;
mod live;
mod measure;
pub mod retry;
pub mod start;
mod summarize;
pub mod unlogged;
