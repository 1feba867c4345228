//! `.history/` in the archive lists the tables that `into` has filled, so that no pattern takes
//! one for a source, even when its policy has left the file.

use std::collections::HashSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::names::name_of;
use crate::archive::{Store, escape, sha256};
use crate::db;
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::schema::{Family, TableName};
use crate::policy::Database;

const FOLDER: &str = ".history";
const VERSION: u32 = 1;
const LARGEST: u64 = 1 << 20;
const READS_IN_FLIGHT: usize = 16;

#[derive(Serialize, Deserialize)]
struct RegisterFile {
    version: u32,
    /// Its name in the policy file.
    database: String,
    /// A digest of its address, which outlasts a new name.
    address: Option<String>,
    table: TableName,
}

fn address_of(database: &Database) -> Option<String> {
    db::place(&database.url).map(|place| sha256(place.as_bytes()))
}

/// Comes before any row is written. `root` is the history table of the family's root.
pub async fn record(
    store: &Store,
    database: &Database,
    family: &Family,
    root: &TableName,
) -> Result<()> {
    let folder = store.within(FOLDER);
    for member in 0..family.members.len() {
        let (address, table) = (address_of(database), name_of(family, root, member));
        let file =
            RegisterFile { version: VERSION, database: database.name.clone(), address, table };
        let bytes = serde_json::to_vec(&file).or_kind(Kind::Failed, FOLDER)?;
        let path = format!("{}/{:.16}.json", escape(&file.table.name), sha256(&bytes));
        if folder.size(&path).await?.is_none() {
            folder.put(&path, bytes.into()).await?;
        }
    }
    Ok(())
}

/// The history tables of a database that have one of these names.
pub async fn among(
    store: &Store,
    database: &Database,
    names: &[&str],
) -> Result<HashSet<TableName>> {
    let folder = &store.within(FOLDER);
    let names: HashSet<_> = names.iter().map(|name| escape(name)).collect();
    let mut paths = folder.list("").await?;
    paths.retain(|path| {
        let (table, file) = path.split_once('/').unwrap_or_default();
        names.contains(table) && file.ends_with(".json") && !file.starts_with('.')
    });
    let read = |path: String| async move {
        let bytes = folder.get(&path, LARGEST).await?.unwrap_or_default();
        let file = serde_json::from_slice::<RegisterFile>(&bytes).ok();
        file.filter(|file| file.version == VERSION).ok_or_else(|| {
            let path = folder.describe(&path);
            Error::refused(format!("{path} is damaged, or from a later release"))
        })
    };
    let files = stream::iter(paths).map(read).buffered(READS_IN_FLIGHT).boxed();
    let address = address_of(database);
    let is_here = |file: &RegisterFile| {
        file.database == database.name || address.is_some() && file.address == address
    };
    let files: Vec<_> = files.try_collect().await?;
    Ok(files.into_iter().filter(is_here).map(|file| file.table).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens_whole() {
        let fixture = include_str!("../../../tests/fixtures/history-register-v1.json");
        let read: RegisterFile = serde_json::from_str(fixture).unwrap();
        assert_eq!((read.version, &*read.table.name), (VERSION, "orders_old"));
        assert_eq!(serde_json::to_string(&read).unwrap(), fixture.trim_end());
    }
}
