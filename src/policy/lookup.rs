//! Finding a database that a key names.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Database;
use super::document::{Field, unknown};
use crate::model::error::Result;

pub fn find_database(
    field: Field<'_>,
    databases: &BTreeMap<String, Arc<Database>>,
) -> Result<Arc<Database>> {
    let name = field.text()?;
    let unknown = || field.blame(unknown("database", &name, databases.keys().map(String::as_str)));
    databases.get(&name).cloned().ok_or_else(unknown)
}
