//! Destroying and changing the rows that segments wrote to history tables.
//!
//! Each lot of rows takes one transaction. Its statements run first, so that a missing grant or a
//! constraint stops it before anything is logged. Then an `amend` entry replaces the receipts, and
//! only then does the transaction commit. After a crash, the entry's work file is applied again.

mod lot;
mod receipts;
mod recovery;
mod walk;

pub use lot::HistorySweep;
pub use recovery::finish_earlier;
pub use walk::groups;
