//! The small parts that the stages of a run are given.

pub mod backoff;
pub mod connections;
pub mod environment;
pub mod sizes;
pub mod slots;
pub mod stats;
pub mod stop;
