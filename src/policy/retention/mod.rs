//! How long rows stay, and the keys that say so.

mod counting;
pub(super) mod keys;
mod period;
mod rules;

pub use counting::{CountFrom, EndedPeriod};
pub use period::Retention;
pub use rules::{Expiry, KeepNewest, RetainFrom};
