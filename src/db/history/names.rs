//! Which table a name means on the destination.

use crate::db::dialect::Schemas;
use crate::db::driver::Driver;
use crate::model::error::{Error, Result};
use crate::model::schema::TableName;

/// Taken for a moment, to see whether two connections share one set of locks.
const PROBE_SLOT: u8 = 255;

/// Where a table that the user spelt this way is, or would be created.
pub async fn name_for(driver: &mut dyn Driver, spelling: &str) -> Result<TableName> {
    if let Some(table) = driver.find_table(spelling).await? {
        return Ok(table.name);
    }
    match spelling.split_once('.').filter(|_| driver.dialect().syntax().schemas != Schemas::None) {
        Some((schema, name)) => Ok(TableName { schema: schema.to_owned(), name: name.to_owned() }),
        None => Ok(TableName { schema: current_schema(driver).await?, name: spelling.to_owned() }),
    }
}

pub async fn current_schema(driver: &mut dyn Driver) -> Result<String> {
    let schema = driver.current_schema().await?;
    schema.ok_or_else(|| Error::refused("the URL names no database or schema to create a table in"))
}

/// Whether a name means one table on both connections, whatever addresses they dialled.
pub async fn is_same_table(
    source: &mut dyn Driver,
    destination: &mut dyn Driver,
    name: &TableName,
) -> Result<bool> {
    let is_ours = source.try_lock(name, PROBE_SLOT).await?;
    let is_apart = destination.try_lock(name, PROBE_SLOT).await?;
    if is_ours {
        source.unlock(name, PROBE_SLOT).await?;
    }
    if is_apart {
        destination.unlock(name, PROBE_SLOT).await?;
    }
    Ok(!is_apart)
}
