//! Watching and steering a policy's runs.

mod health;
pub mod status;
mod target;
pub mod tune;

pub use target::Target;
