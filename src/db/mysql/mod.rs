//! MySQL and MariaDB.

mod access;
mod advice;
mod catalog;
mod changes;
mod client;
mod connect;
mod dialect;
mod grants;
mod history;
mod labels;
mod partitions;
mod settings;
mod signals;
mod values;

use super::driver::Driver;

pub use client::Mysql;
#[cfg(test)]
pub use dialect::MysqlDialect;

impl Driver for Mysql {}
