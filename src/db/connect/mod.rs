//! Opens a connection to the engine that a URL names.

mod pool;

pub use pool::Pool;

use super::address::Address;
use super::driver::{Driver, Role};
use super::link::login;
use super::mysql::Mysql;
use super::postgres::Postgres;
use super::sqlite::Sqlite;
use crate::model::error::{Error, Result};
use crate::policy::Endpoint;

pub async fn connect(endpoint: &Endpoint, role: Role) -> Result<Box<dyn Driver>> {
    fn boxed(driver: impl Driver + 'static) -> Box<dyn Driver> {
        Box::new(driver)
    }
    let address = Address::of(endpoint)?;
    let password = |url| login::source_for(url, endpoint.password());
    let driver = async {
        match &address {
            Address::Postgres(url) => Postgres::connect(url, password(url)?, role).await.map(boxed),
            Address::Mysql(url) => Mysql::connect(url, password(url)?, role).await.map(boxed),
            Address::Sqlite(_) if endpoint.password().is_some() => {
                Err(Error::refused("SQLite takes no password_file or password_command"))
            }
            Address::Sqlite(path) => Sqlite::connect(path, role).await.map(boxed),
        }
    };
    driver.await.map_err(|error| error.during(format!("cannot connect to {}", address.shown())))
}
