//! All SQL. The engines sit behind [`Driver`]; the statements that they share are in `source`.

mod driver;
mod selection;
pub mod signals;
pub mod source;
pub mod survey;

pub use driver::{AgeTests, Dialect, Driver, Role, Server, Sink, TextRows};
pub use selection::{Reference, Selection};

use crate::error::{Error, Result};
use crate::policy::Endpoint;

pub async fn connect(endpoint: &Endpoint, _role: Role) -> Result<Box<dyn Driver>> {
    Err(Error::refused(format!("no driver for {} yet", redacted(endpoint))))
}

pub fn redacted(_endpoint: &Endpoint) -> String {
    "the database".to_owned()
}
