//! All SQL. The engines sit behind [`Driver`]; the statements that they share are in `source`.

pub mod access;
mod address;
pub mod advice;
mod age;
pub mod catalog;
pub mod changes;
pub mod demo;
mod driver;
pub mod history;
mod link;
mod methods;
mod mysql;
mod postgres;
pub mod sample;
mod selection;
mod server_id;
pub mod session;
pub mod signals;
pub mod source;
mod sqlite;
pub mod survey;
mod typed;
mod wire;

pub use address::{place, redacted};
pub use catalog::Event as TriggerEvent;
pub use driver::{AgeTests, Dialect, Driver, Role, Server, Sink, TextRows};
pub use selection::{Reference, Selection};
pub use server_id::ServerId;
pub use session::prepare_session;

use self::address::Address;
use crate::error::Result;
use crate::policy::Endpoint;

pub async fn connect(endpoint: &Endpoint, role: Role) -> Result<Box<dyn Driver>> {
    fn boxed(driver: impl Driver + 'static) -> Box<dyn Driver> {
        Box::new(driver)
    }
    let address = Address::of(endpoint)?;
    let driver = match &address {
        Address::Postgres(url) => postgres::Postgres::connect(url, role).await.map(boxed),
        Address::Mysql(url) => mysql::Mysql::connect(url, role).await.map(boxed),
        Address::Sqlite(path) => sqlite::Sqlite::connect(path, role).await.map(boxed),
    };
    driver.map_err(|error| error.during(format!("cannot connect to {}", address.shown())))
}

fn host_name() -> String {
    whoami::hostname().unwrap_or_else(|_| "an unnamed host".to_owned())
}

/// How this process names itself to a runner that finds a table taken.
fn runner_name() -> String {
    format!("ebbtide process {} on {}", std::process::id(), host_name())
}
