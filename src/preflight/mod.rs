//! One named check for each hazard, shared by `plan` and `run`. The only maker of a [`Plan`].

mod finding;

pub use finding::{Finding, Inspection, Level, Plan};

use crate::db::Driver;
use crate::error::{Error, Result};
use crate::policy::{Config, Policy};
use crate::schema::Family;

pub async fn inspect(_config: &Config, policy: &Policy) -> Result<Inspection> {
    Err(Error::refused(format!("no driver can inspect {} yet", policy.table)))
}

pub async fn family(_driver: &mut dyn Driver, policy: &Policy) -> Result<Family> {
    Err(Error::refused(format!("no driver can inspect {} yet", policy.table)))
}
