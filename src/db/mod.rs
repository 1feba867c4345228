//! All SQL. An engine implements [`Driver`] and [`Dialect`] in a folder of its own, and `connect`
//! picks it. The other folders work on any engine: `sql` builds statements, `source` runs them, and
//! `history` writes rows to a table.

mod address;
mod connect;
pub mod demo;
pub mod dialect;
pub mod driver;
pub mod history;
mod link;
mod mysql;
mod postgres;
mod selection;
pub mod source;
pub mod space;
mod sql;
mod sqlite;
pub mod survey;

pub use address::{place, redacted};
pub use connect::{Pool, connect};
pub use dialect::AgeTests;
pub use dialect::age::holds_numbers;
#[cfg(test)]
pub use driver::DurabilityRisk;
pub use driver::{Driver, Partition, Role, Server, ServerId, TriggerEvent};
pub use selection::{
    Clearing, InPlace, LargeObjects, NewestRule, PeriodRule, PositionUse, Reference, Selection,
};
pub use sql::{MAX_KEY_LIST, Order, PartitionView, Range, Span, key_lists};
pub use survey::age_sample;
