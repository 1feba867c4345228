//! The one loop: lock, settle, freeze, scan, copy, open, delete, seal, recount.

mod gate;
pub mod pace;
mod progress;
mod summary;

pub use gate::{Admission, BatchEnd, BatchReport, Gate, MAX_WORKERS};
pub use progress::{Progress, Snapshot};
pub use summary::{ChildCounts, Kept, Outcome, Reason, Summary};
