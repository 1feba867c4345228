//! Opens a connection to the engine that a URL names.

use super::address::Address;
use super::driver::{Driver, Role};
use super::mysql::Mysql;
use super::postgres::Postgres;
use super::sqlite::Sqlite;
use crate::model::error::Result;
use crate::policy::Endpoint;

pub async fn connect(endpoint: &Endpoint, role: Role) -> Result<Box<dyn Driver>> {
    fn boxed(driver: impl Driver + 'static) -> Box<dyn Driver> {
        Box::new(driver)
    }
    let address = Address::of(endpoint)?;
    let driver = match &address {
        Address::Postgres(url) => Postgres::connect(url, role).await.map(boxed),
        Address::Mysql(url) => Mysql::connect(url, role).await.map(boxed),
        Address::Sqlite(path) => Sqlite::connect(path, role).await.map(boxed),
    };
    driver.map_err(|error| error.during(format!("cannot connect to {}", address.shown())))
}
