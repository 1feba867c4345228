//! How long rows stay, and the keys that say so.

mod counting;
pub(super) mod keys;
mod minimum;
mod period;
mod rules;

pub use counting::{CountFrom, EndedPeriod};
pub use minimum::Minimum;
pub use period::Retention;
pub use rules::{Expiry, KeepNewest, RetainFrom};
