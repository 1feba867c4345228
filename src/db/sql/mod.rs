//! The statements that read and delete a selection's rows. Nothing here has a connection.
//! `tests/snapshots` shows the result on each engine.

mod builder;
mod children;
mod delete;
mod held;
mod keys;
mod matching;
mod newest;
mod periods;
mod predicate;
mod range;
mod read;
#[cfg(test)]
mod snapshots;
mod terms;
mod unlink;
mod update;

pub use builder::{PartitionView, SqlBuilder};
pub use children::references_itself;
pub use delete::Deletion;
pub use held::hold_test;
pub use keys::{KeyColumns, MAX_KEY_LIST, key_lists};
pub use periods::{DaysInUse, period_name};
pub use range::{Order, Range, Span};
pub use read::{COUNT_LIMIT, count_limited};
pub use terms::{all_columns, column_of, qualify};
pub use update::Redaction;
