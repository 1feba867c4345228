//! What an erasure or an expiry cannot look into.

use std::collections::BTreeSet;

use crate::archive::{Inventory, Segment};
use crate::model::error::Result;
use crate::model::selector::Selector;
use crate::model::words::counted;

/// The places among these segments into which a selector cannot look.
pub fn gaps(segments: &[&Segment], selector: &Selector) -> Result<Vec<String>> {
    let mut gaps = BTreeSet::new();
    for segment in segments {
        if let Some(into) = &segment.info.into {
            gaps.insert(format!("the rows in the table {} of {}", into.table.name, into.database));
        } else if let Some((run, _)) = segment.export.as_ref().filter(|_| !segment.is_parquet()) {
            gaps.insert(format!("the export in copies/{run}, which is not Parquet"));
        } else if let Some(what) = segment.filter(selector)?.missing() {
            gaps.insert(format!("the rows that were archived when there was no {what}"));
        }
    }
    Ok(gaps.into_iter().collect())
}

pub async fn foreign_rows(inventory: &Inventory, table: &str) -> Result<Option<String>> {
    let files = inventory.foreign_files(table).await? as u64;
    let files = (files > 0).then(|| counted(files, "file"));
    Ok(files.map(|files| format!("{files} of {table} that another table's policy archived")))
}
