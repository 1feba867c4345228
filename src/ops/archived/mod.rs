//! Reading a table's archived rows wherever they are, and telling which version of each is current.

mod found;
mod history;
mod identity;
mod index;
mod live;
mod logs;
mod part;
pub mod restored;
pub mod returned;
pub mod runs;
mod versions;

pub use found::{Found, history_family};
pub use identity::ValueHasher;
pub use live::LiveTables;
pub use logs::{ArchivedLogs, ReadLog};
pub use part::Part;
pub use versions::Versions;
