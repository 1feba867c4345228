//! History tables, which archived rows are written to: the destination of `into`, or of `restore`.

mod connection;
mod convert;
mod digest;
mod erase;
mod fit;
mod foresight;
mod insert;
mod lookup;
mod names;
pub mod objects;
mod pointers;
mod scan;
mod search;
mod table;
mod withdraw;

pub use connection::{HistoryConnection, HistoryWriter};
pub use convert::{Conversion, Converted, Misfit, Obstacle, table_on};
pub use fit::would_lose;
pub use foresight::Foresight;
pub use lookup::ExistingRows;
pub use names::{is_same_table, name_for, name_for_restore};
pub use scan::HistoryScan;
pub use table::{HistoryTable, locator, lookup_column, model_of};
