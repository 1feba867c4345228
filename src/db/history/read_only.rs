//! What keeps a session on a primary from writing, whatever its grants.

use std::path::Path;

use crate::db::Driver;
use crate::db::catalog::{cell, first_row};
use crate::disk;
use crate::error::Result;
use crate::schema::Engine;

/// The cause, which follows the database's name in a sentence, and the remedy.
pub async fn read_only(driver: &mut dyn Driver) -> Result<Option<(String, String)>> {
    let (setting, remedy) = match driver.dialect().engine() {
        Engine::Postgres => {
            let sql = "SELECT current_setting('default_transaction_read_only'), quote_ident(session_user),
                         quote_ident(current_database())";
            let rows = driver.query(sql).await?;
            let row = first_row(&rows);
            let remedy = format!(
                "If this account is meant to write, run: ALTER ROLE {} IN DATABASE {} SET default_transaction_read_only = off;",
                cell(row, 1),
                cell(row, 2)
            );
            ((cell(row, 0) == "on").then(|| "default_transaction_read_only".to_owned()), remedy)
        }
        Engine::Mysql | Engine::Mariadb => {
            let sql = "SHOW SESSION VARIABLES WHERE variable_name IN ('transaction_read_only', 'tx_read_only')";
            let rows = driver.query(sql).await?;
            let setting = rows.iter().find(|row| cell(row, 1) == "ON");
            let remedy = "Turn it off, if this server is meant to take writes.".to_owned();
            (setting.map(|row| cell(row, 0).to_owned()), remedy)
        }
        Engine::Sqlite => {
            let rows =
                driver.query("SELECT file FROM pragma_database_list WHERE name = 'main'").await?;
            let file = Path::new(cell(first_row(&rows), 0));
            // The journal and our lock files lie beside it.
            let denied = file.ancestors().take(2).find_map(|path| disk::check_writable(path).err());
            let remedy = "Let this user write the file and its folder.";
            return Ok(denied.map(|cause| (format!("is read-only: {cause}"), remedy.to_owned())));
        }
    };
    Ok(setting.map(|setting| (format!("is read-only, since {setting} is on"), remedy)))
}
