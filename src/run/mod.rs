//! A run: lock, settle, scan, copy, delete, seal and recount. `docs/code-tour.md` follows one row.

mod action;
mod attempt;
mod batch;
pub mod context;
pub mod job;
pub mod limits;
mod locate;
mod shared;
#[cfg(test)]
mod simulation;
mod summary;
mod table_lock;
pub mod walk;

pub use context::slots::table_is_free;
pub use job::start::{Job, run, run_on};
pub use locate::{archived_as, locate, locate_in};
pub use shared::ChosenRows;
pub use summary::{Kept, Space, Summary};
pub use table_lock::lock::TableLock;
