//! What an erasure or an expiry cannot look into.

use crate::archive::{Inventory, Log};
use crate::model::error::Result;
use crate::model::words::counted;

pub async fn foreign_rows(inventory: &Inventory, table: &str) -> Result<Option<String>> {
    let files = inventory.foreign_files(table).await? as u64;
    let files = (files > 0).then(|| counted(files, "file"));
    Ok(files.map(|files| format!("{files} of {table} that another table's policy archived")))
}

pub async fn old_copies_warning(log: &Log) -> Result<Option<String>> {
    if log.is_in_folder() {
        return Ok(None);
    }
    let warning = match log.is_versioned().await? {
        true => {
            "the bucket is versioned, so it keeps the old files until their versions are \
             deleted, which an object lock may forbid"
        }
        false => {
            "a bucket that is replicated, or once was versioned or locked, may keep old copies"
        }
    };
    Ok(Some(warning.to_owned()))
}
