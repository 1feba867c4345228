//! The source's own rows, for `--live`.

mod discover;
mod export;

pub use discover::discover;
pub use export::{ExportedTable, LiveExport};
