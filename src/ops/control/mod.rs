//! Watching and steering a policy's runs.

pub mod status;
mod target;
pub mod tune;

pub use target::Target;
