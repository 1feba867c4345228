//! PostgreSQL.

mod access;
mod advice;
mod catalog;
mod changes;
mod client;
mod connect;
mod dialect;
mod history;
mod partitions;
mod put_back;
mod settings;
mod signals;
mod tables;
mod updates;
mod values;

pub use client::Postgres;
#[cfg(test)]
pub use dialect::PostgresDialect;

use super::driver::Driver;

impl Driver for Postgres {}
