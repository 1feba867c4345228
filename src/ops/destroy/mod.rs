//! Destroying archived rows.

pub mod erase;
pub mod expire;
pub(super) mod sweep;

pub use sweep::Swept;
