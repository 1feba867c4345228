//! Confirming, before each batch, that the destination still holds the batch's rows.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;

use super::connection::TableDestination;
use super::ledger::LedgerTable;
use super::witness::MovedRow;
use crate::db::history::{HistoryTable, HistoryWriter};
use crate::db::key_lists;
use crate::model::error::{Error, Kind, Result};
use crate::model::row::Fate;

/// What a segment wrote to its destination.
pub struct TableCopies {
    pub(super) destination: Arc<TableDestination>,
    pub(super) sheets: Vec<LedgerTable>,
    pub(super) rejected: Vec<bool>,
    /// For each sheet, the lines that the destination took, in the order of their families.
    by_family: Vec<Vec<usize>>,
    fingerprint: String,
}

impl TableCopies {
    pub(super) fn new(
        destination: Arc<TableDestination>,
        sheets: Vec<LedgerTable>,
        rejected: Vec<bool>,

        fingerprint: String,
    ) -> Self {
        let order = |sheet: &LedgerTable| {
            let family = |line: &usize| sheet.lines[*line].family;
            let mut lines: Vec<_> =
                (0..sheet.lines.len()).filter(|line| !rejected[family(line)]).collect();
            lines.sort_by_key(family);
            lines
        };
        let by_family = sheets.iter().map(order).collect();
        Self { destination, sheets, rejected, by_family, fingerprint }
    }

    /// Makes the last row that left the source the run's witness.
    pub(super) fn note_moved(&self, fates: &[Fate]) {
        if let Some(line) = fates.iter().rposition(|fate| *fate == Fate::Deleted) {
            *self.destination.witness.row() = Some(MovedRow {
                fingerprint: self.fingerprint.clone(),
                key: self.sheets[0].keys.row(line).to_key(),
                digest: self.sheets[0].lines[line].digest,
            });
        }
    }

    async fn look(&self, tables: &mut dyn HistoryWriter, families: &[u32]) -> Result<()> {
        let (Some(first), Some(last)) = (families.first(), families.last()) else { return Ok(()) };
        let TableDestination { targets, definition, .. } = &*self.destination;
        for ((target, sheet), order) in targets.iter().zip(&self.sheets).zip(&self.by_family) {
            let start = |family| order.partition_point(|line| sheet.lines[*line].family < family);
            let lines = &order[start(*first as usize)..start(*last as usize + 1)];
            if !still_has(tables, target, sheet, lines).await? {
                return Err(self.lost(target, "no longer holds the rows that were copied to it"));
            }
        }
        let moved = self
            .destination
            .witness
            .row()
            .clone()
            .filter(|row| row.fingerprint == self.fingerprint);
        // Once a segment is enough, since a later loss takes the segment's own rows too.
        if let Some(MovedRow { key, digest, .. }) = moved {
            let found = tables.existing(&targets[0], &key_lists([key.row()].into_iter())).await?;
            if !found.copies.contains_key(&digest) {
                return Err(self.lost(&targets[0], "has lost rows that this run moved to it"));
            }
            self.destination.witness.row().take();
        }
        if tables.definition(targets).await? != *definition {
            let message = format!("the destination {} was altered", targets[0].table.label);
            return Err(Error::new(Kind::SchemaChanged, message));
        }
        Ok(())
    }

    fn lost(&self, target: &HistoryTable, problem: &str) -> Error {
        let (table, database) = (&target.table.label, &self.destination.record.database);
        Error::damage(format!("the destination {table} in {database} {problem}")).advise(
            "Deleting has stopped. Put the table back as it was, and run again. \
             `ebbtide verify` counts the rows that it lacks.",
        )
    }
}

#[async_trait]
impl crate::destination::traits::Copies for TableCopies {
    /// Fails unless the tables are defined as they were, and still hold these families.
    async fn confirm(&self, families: &[u32]) -> Result<()> {
        let tables = &mut **self.destination.watcher().await;
        let outcome = self.look(tables, families).await;
        if outcome.as_ref().is_err_and(|error| error.kind == Kind::SchemaChanged) {
            for target in &self.destination.targets {
                if tables.describe(&target.table.name).await?.is_none() {
                    return Err(self.lost(target, "is gone"));
                }
            }
        }
        outcome
    }
}

/// Counts the rows and compares the first and the last, which costs far less than reading them all.
async fn still_has(
    tables: &mut dyn HistoryWriter,
    target: &HistoryTable,
    sheet: &LedgerTable,
    lines: &[usize],
) -> Result<bool> {
    let (Some(first), Some(last)) = (lines.first(), lines.last()) else { return Ok(true) };
    let keys = |lines: &[usize]| key_lists(lines.iter().map(|line| sheet.keys.row(*line)));
    // A unique index keeps one copy of rows that are identical.
    let distinct = lines.iter().map(|line| sheet.lines[*line].digest).collect::<HashSet<_>>().len();
    if tables.count(target, &keys(lines)).await? < distinct as u64 {
        return Ok(false);
    }
    let ends = [*first, *last];
    let found = tables.existing(target, &keys(&ends)).await?.copies;
    Ok(ends.iter().all(|line| found.contains_key(&sheet.lines[*line].digest)))
}
