//! History tables, which archived rows are written to: the destination of `into`, or of `restore`.

mod connection;
mod digest;
mod fit;
mod names;
mod scan;
mod table;
mod withdraw;

pub use connection::{HistoryConnection, HistoryWriter};
pub use fit::would_lose;
pub use names::{current_schema, is_same_table, name_for};
pub use scan::HistoryScan;
pub use table::{ExistingRows, HistoryTable, locator, model_of};
