//! Legal holds: where they are listed, which of them bind a table, and watching for new ones.
//! Remembered erasures bind runs in much the same way.

pub mod erasures;
pub mod escapes;
pub mod index;
pub mod watch;

pub use index::{HeldTable, HoldIndex, HoldPlace, index_hold, unindex_hold};
