//! What lets a short file cover many tables: `tables`, `[defaults]` and `include`.

pub(super) mod defaults;
pub(super) mod include;
mod pattern;
mod select;
pub(super) mod set;
#[cfg(test)]
mod tests;

pub use include::Include;
pub use pattern::{TablePattern, fits_name};
pub use set::{LeftOut, Match, MatchState, Remarks};
