//! One file for each hazard.

pub mod age;
pub mod changes;
pub mod clause;
pub mod grants;
mod join_types;
pub mod keys;

pub mod overlap;
pub mod publications;
pub mod references;
pub mod self_reading;
pub mod server;
pub mod storage;
pub mod tables;
pub mod triggers;
pub mod waivers;
