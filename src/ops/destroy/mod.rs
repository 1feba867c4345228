//! Destroying archived rows.

pub mod erase;
pub mod expire;
mod gaps;
pub(super) mod sweep;

pub use sweep::Swept;
