//! Archiving into a table, which plays the part of a segment's file.

mod copies;
mod destination;
mod draft;
mod ledger;
mod receipts;
mod stored;

pub(super) use copies::{Copies, Witness};
pub(super) use destination::Destination;
pub use destination::{inspect, targets_of};
pub(super) use draft::Draft;
pub use receipts::{missing_rows, receipted};
pub(super) use stored::{Stored, Unsettled};
