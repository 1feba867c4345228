//! Which archive a command reads.

use std::path::Path;

use crate::archive::Store;
use crate::model::error::Result;
use crate::policy::Location;

pub fn open_archive(location: &str) -> Result<Store> {
    Store::open(&Location::parse(location, Path::new("."))?)
}
