//! Which table a name means on the destination.

use crate::db::dialect::Schemas;
use crate::db::driver::Driver;
use crate::model::error::{Error, Result};
use crate::model::schema::{Table, TableName};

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

/// Where an archived table's rows return to: the table itself, or with a suffix one beside it.
pub async fn name_for_restore(
    driver: &mut dyn Driver,
    model: &Table,
    suffix: &str,
) -> Result<TableName> {
    let (dialect, mut name) = (driver.dialect(), model.name.clone());
    let (syntax, is_in_default_schema) = (dialect.syntax(), model.label == model.name.name);
    if !dialect.engine().is_kin_of(model.engine) {
        // Engines differ in the letter case of names, and in what a schema is.
        let qualified = Some(&model.label).filter(|_| syntax.schemas == Schemas::InDatabase);
        for spelling in qualified.into_iter().chain([&name.name]).filter(|_| suffix.is_empty()) {
            if let Some(table) = driver.find_table(spelling).await? {
                return Ok(table.name);
            }
        }
        if !is_in_default_schema && !suffix.is_empty() {
            name.name = format!("{}_{}", name.schema, name.name);
        }
        name.schema = current_schema(driver).await?;
    } else if syntax.schemas == Schemas::AreDatabases && is_in_default_schema {
        name.schema = current_schema(driver).await?;
    }
    if !suffix.is_empty() {
        name.name.truncate(name.name.floor_char_boundary(syntax.longest_name - suffix.len()));
    }
    name.name += suffix;
    Ok(name)
}

async fn current_schema(driver: &mut dyn Driver) -> Result<String> {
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
