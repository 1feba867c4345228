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

pub use client::Mysql;
#[cfg(test)]
pub use dialect::MysqlDialect;
pub use dialect::innodb_name;
pub use history::exact_collation;

use super::driver::Driver;

impl Driver for Mysql {}
