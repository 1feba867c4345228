//! The checks of `redact`: on the source under `action = "redact"`, and otherwise on the copy.

mod columns;
mod copies;
mod in_place;
mod rivals;

pub use columns::resolve;
pub use copies::check as check_copies;
pub use in_place::{check as check_in_place, pending_index};
pub use rivals::check as check_rivals;
