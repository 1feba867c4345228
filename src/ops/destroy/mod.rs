//! Destroying archived rows.

pub mod archived;
mod cold;
pub mod erase;
pub mod expire;
mod gaps;
mod history;
mod judge;
pub mod keepers;
pub mod order;
pub mod outcome;
pub(super) mod sweep;

pub use order::{Erasure, RowEdit, RowTest, Sighting};
pub use outcome::{PlaceKind, Swept};
