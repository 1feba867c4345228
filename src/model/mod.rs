//! The vocabulary that every other module uses.

pub mod disk;
pub mod error;
pub mod failpoint;
pub mod flaw;
pub mod health;
pub mod latency;
pub mod outcome;
pub mod privacy;
mod redaction;
pub mod row;
pub mod schema;
pub mod selector;
pub mod words;
