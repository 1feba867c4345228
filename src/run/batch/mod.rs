//! Deleting rows, one transaction at a time, on a pool of connections.

pub mod outcome;
pub mod pool;
mod rollback;
pub mod rows;
pub mod transaction;
