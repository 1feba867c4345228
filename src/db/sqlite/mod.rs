//! SQLite.

mod absent;
mod advice;
mod catalog;
mod changes;
mod client;
mod connect;
mod dialect;
mod history;
mod locks;
mod settings;
mod signals;
mod tables;
mod values;
mod worker;

pub use client::Sqlite;
#[cfg(test)]
pub use dialect::{SqliteDialect, TextEncoding};

pub use values::{RawBytes, marked_blob, unmark};

use super::driver::Driver;

impl Driver for Sqlite {}
