//! How an engine spells things, and the spelling that several engines share.

pub mod age;
pub mod redaction;
mod spelling;
mod syntax;
pub mod typed;
pub mod wire;

pub use age::AgeTests;
pub use spelling::{Dialect, Query};
pub use syntax::{ChildDelete, KeyListSyntax, RowLock, Schemas, Syntax};
