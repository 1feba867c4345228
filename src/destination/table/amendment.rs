//! The work that an `amend` entry leaves for a history table, kept until that has committed it.
//!
//! The entry comes before the commit. So after a crash the log already disowns the rows, and this
//! file says how to find them again. It has digests and new values, and no old value.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::archive::{Inventory, Log, receipt_name};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::row::{Key, Row};

const VERSION: u32 = 1;
const FOLDER: &str = "amendments";

#[derive(Serialize, Deserialize)]
pub struct Amendment {
    version: u32,
    /// One of the segments, whose description says which tables are meant.
    pub segment: String,
    /// In the family's order.
    pub tables: Vec<TableWork>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TableWork {
    /// Short digests, as in a receipt.
    pub removed: Vec<u64>,
    pub changed: Vec<ChangedRow>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ChangedRow {
    pub from: u64,
    pub to: u64,
    /// The positions of the columns that differ, with their new values.
    cells: Vec<(usize, Key)>,
}

impl ChangedRow {
    pub fn new((from, old): (u64, Row<'_>), (to, new): (u64, Row<'_>)) -> Self {
        let cells = old.cells().zip(new.cells()).enumerate().filter(|(_, (old, new))| old != new);
        Self { from, to, cells: cells.map(|(at, (_, new))| (at, Key(new.to_vec()))).collect() }
    }

    pub fn applied_to(&self, old: Row<'_>) -> Vec<u8> {
        let mut cells: Vec<&[u8]> = old.cells().collect();
        for (position, new) in &self.cells {
            cells.get_mut(*position).into_iter().for_each(|cell| *cell = &new.0);
        }
        cells.concat()
    }
}

impl Amendment {
    pub fn new(segment: &str, tables: Vec<TableWork>) -> Self {
        Self { version: VERSION, segment: segment.to_owned(), tables }
    }

    /// Returns the hash for the entry.
    pub async fn save(&self, log: &Log) -> Result<String> {
        let bytes = serde_json::to_vec(self).or_kind(Kind::Failed, "amendment")?;
        log.put_side(bytes.into(), |hash| format!("{FOLDER}/{hash}.json")).await
    }

    /// Those that the log has, and that may not have reached their tables.
    pub async fn unfinished(log: &Log, inventory: &Inventory) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        if inventory.amendments.is_empty() {
            return Ok(found);
        }
        for name in log.control.list(&format!("{FOLDER}/")).await? {
            let file = log.control.get_side(&name).await?;
            let Some(file) = file.filter(|it| inventory.amendments.contains(&it.hash())) else {
                continue;
            };
            match serde_json::from_slice::<Self>(&file.bytes) {
                Ok(amendment) if amendment.version == VERSION => found.push(amendment),
                _ => return Err(Error::refused(format!("control/{name} is from a later release"))),
            }
        }
        Ok(found)
    }

    /// The digests that receipts list, and that the tables may not have yet.
    pub fn awaited(amendments: &[Self]) -> HashSet<u64> {
        let tables = amendments.iter().flat_map(|amendment| &amendment.tables);
        tables.flat_map(|table| &table.changed).map(|row| row.to).collect()
    }

    /// Removes the work files, and the receipts that still have the digests of destroyed rows.
    /// The caller holds the table's lock, and has finished every amendment.
    pub async fn clear(log: &Log, inventory: &Inventory) -> Result<()> {
        let name = |segment: &crate::archive::Segment| {
            Some(receipt_name(&segment.id, segment.receipt.as_ref()?))
        };
        log.control
            .prune("receipts", &Vec::from_iter(inventory.segments().filter_map(name)))
            .await?;
        Self::forget(log).await
    }

    pub async fn forget(log: &Log) -> Result<()> {
        log.control.prune(FOLDER, &[]).await
    }
}
