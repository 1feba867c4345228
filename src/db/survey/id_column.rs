//! Which column of a table other tables would point at.

use crate::db::driver::Driver;
use crate::model::error::Result;
use crate::model::schema::Table;

/// The column by which other tables would name a row. That is never SQLite's implicit rowid.
pub async fn id_column(driver: &mut dyn Driver, table: &Table) -> Result<Option<usize>> {
    let declared = driver.by_declared_key(table.clone()).await?;
    Ok(match declared.key[..] {
        [key] if declared.columns[key.column].implicit => table.find("id"),
        [key] => Some(key.column),
        _ => None,
    })
}
