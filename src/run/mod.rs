//! The one loop: lock, settle, freeze, scan, copy, open, delete, seal, recount.

mod archiving;
mod attempt;
pub mod backoff;
mod batch;
mod copier;
mod copy;
mod crew;
mod custody;
mod flaw;
mod gate;
mod hold_escapes;
mod hold_index;
mod holds;
pub mod into;
mod job;
mod limits;
mod lock;
mod logs;
pub mod pace;
mod partition;
mod passes;
mod preview;
mod progress;
mod purging;
mod recount;
mod runner;
mod scan;
mod segment;
mod settle;
#[cfg(test)]
mod simulation;
mod site;
mod summary;

pub use custody::{Custody, locate};
pub use gate::{Admission, BatchEnd, BatchReport, Gate};
pub use hold_index::{HeldTable, HoldIndex, HoldPlace, index_hold, unindex_hold};
pub use job::{Job, run};
pub use lock::table_is_free;
pub use logs::{open_log, remember_log};
pub use preview::{Preview, preview};
pub use progress::{Progress, Snapshot};
pub use summary::{ChildCounts, Kept, Outcome, Reason, Summary};
