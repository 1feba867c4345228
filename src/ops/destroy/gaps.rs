//! What an erasure or an expiry cannot look into.

use std::collections::BTreeSet;

use super::sweep::Sweep;
use crate::archive::{Inventory, Log};
use crate::model::error::Result;
use crate::model::words::counted;

pub async fn foreign_rows(inventory: &Inventory, table: &str) -> Result<Option<String>> {
    let files = inventory.foreign_files(table).await? as u64;
    let files = (files > 0).then(|| counted(files, "file"));
    Ok(files.map(|files| format!("{files} of {table} that another table's policy archived")))
}

pub fn tables_in(log: &Log, inventory: &Inventory) -> BTreeSet<String> {
    let members = inventory.all().flat_map(|segment| segment.info.family.tables());
    members.map(|table| table.label.clone()).chain([log.table().to_owned()]).collect()
}

/// Comes before the closing entry, which records what is left. Returns the warnings.
pub async fn remove_old_versions(
    sweep: &mut Sweep<'_>,
    log: &Log,
    inventory: &Inventory,
) -> Result<Vec<String>> {
    if log.is_in_folder() {
        return Ok(Vec::new());
    }
    for table in tables_in(log, inventory) {
        let versions = sweep.log_of(&table).await?.remove_old_versions(false).await?;
        sweep.swept.versions_removed += versions.removed;
        sweep.swept.not_covered.extend(versions.gap);
    }
    let removed = (sweep.swept.versions_removed > 0).then(|| {
        let versions = counted(sweep.swept.versions_removed, "old version");
        format!("the bucket is versioned, so this also removed {versions} of its files")
    });
    let always = "a bucket that is replicated, or has soft delete, may keep old copies".to_owned();
    Ok(removed.into_iter().chain([always]).collect())
}
