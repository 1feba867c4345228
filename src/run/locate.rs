//! Finds the label under which a policy's table is archived.

use crate::archive::{Archive, Store};
use crate::db::{self, Role};
use crate::model::error::{Error, Result};
use crate::policy::{Config, Match, Policy};

pub async fn locate(config: &Config, policy: &Policy) -> Result<String> {
    locate_in(&Archive::for_reading(config)?.store, policy).await
}

/// The archive is asked first, so that reading it needs no database. The catalog decides where the
/// archive has no table of exactly that spelling.
pub async fn locate_in(store: &Store, policy: &Policy) -> Result<String> {
    let database = &policy.database.name;
    if let Some(Match { state, objection, .. }) = &policy.matched {
        match (state.label(), objection) {
            (Some(label), _) => return Ok(label.to_owned()),
            (None, Some(error)) if state.is_stand_in() => return Err(error.clone()),
            _ => {}
        }
    }
    if store.has_log(database, &policy.table).await? {
        return Ok(policy.table.clone());
    }
    let found = async {
        let mut driver = db::connect(&policy.database.url, Role::Read).await?;
        let table = driver.find_table(&policy.table).await;
        driver.close().await;
        table?.ok_or_else(|| Error::refused(format!("{database} has no table {}", policy.table)))
    };
    match found.await {
        Ok(table) => Ok(table.label),
        Err(error) => archived_as(store, database, &policy.table).await?.ok_or(error),
    }
}

/// The archived table that a spelling most likely means, with no database to ask.
pub async fn archived_as(store: &Store, database: &str, spelling: &str) -> Result<Option<String>> {
    if store.has_log(database, spelling).await? {
        return Ok(Some(spelling.to_owned()));
    }
    let spelling = spelling.replace(['"', '`'], "").to_lowercase();
    let unqualified = spelling.split_once('.').map(|(_, name)| name);
    let folders = store.table_folders(database).await?;
    for wanted in [spelling.as_str()].into_iter().chain(unqualified) {
        for label in folders.iter().filter(|label| label.to_lowercase() == wanted) {
            if store.has_log(database, label).await? {
                return Ok(Some(label.clone()));
            }
        }
    }
    Ok(None)
}
