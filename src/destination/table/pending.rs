//! Writing a segment to its destination tables, and reading it back before anything is deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::connection::TableDestination;
use super::copies::TableCopies;
use super::ledger::{self, LedgerRow, LedgerTable};
use super::stored::InsertedRows;
use crate::archive::{Control, Log, SegmentInfo, Tally};
use crate::db::history::{ExistingRows, HistoryWriter};
use crate::db::key_lists;
use crate::destination::traits::{DurableSegment, PendingSegment};
use crate::model::error::{Error, Kind, Result};
use crate::model::failpoint;
use crate::model::row::{Chunk, Roster, Rows};
use crate::model::words::counted;

/// After this many failed inserts, a segment's other failing parts are not narrowed down.
const MAX_FAILED_INSERTS: usize = 400;

/// Rows in one transaction on the destination.
const FAMILIES_PER_INSERT: usize = 20_000;

pub struct PendingRows {
    destination: Arc<TableDestination>,
    log: Arc<Log>,
    control: Control,
    info: SegmentInfo,

    roster: Roster,
    tables: Vec<Rows>,
    /// Their lines lack `copies_before` until the destination has been asked.
    sheets: Vec<LedgerTable>,
}

impl PendingRows {
    pub fn new(destination: Arc<TableDestination>, log: &Arc<Log>, info: SegmentInfo) -> Self {
        let tables = vec![Rows::default(); info.family.members.len()];
        let sheets = tables.iter().map(|_| LedgerTable::default()).collect();
        let control = ledger::folder(log);
        Self {
            destination,
            log: log.clone(),
            control,
            info,

            roster: Roster::default(),
            tables,
            sheets,
        }
    }
}

#[async_trait]
impl PendingSegment for PendingRows {
    /// The rows wait in memory until they are inserted.
    fn max_bytes(&self) -> usize {
        8 << 20
    }

    async fn write(&mut self, chunk: Chunk) -> Result<()> {
        self.roster.add_chunk(&self.info.family, &chunk);
        for (member, rows) in chunk.tables.iter().enumerate() {
            let (target, sheet) = (&self.destination.targets[member], &mut self.sheets[member]);
            for row in rows.iter() {
                let family =
                    if member == 0 { Some(sheet.lines.len()) } else { self.roster.family_of(row) };
                let family = family
                    .ok_or_else(|| Error::failed("a child row was read without its parent"))?;
                sheet.keys.push_with(|out| target.key_of(row, out));
                sheet.lines.push(LedgerRow {
                    family,
                    digest: target.digest(row),
                    copies_before: None,
                });
                self.tables[member].push(target.trim(row));
            }
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<Box<dyn DurableSegment>> {
        let unconvertible = self.unconvertible().await?;
        let (mut rejected, mut has_taken_keys) = (unconvertible.clone(), false);
        let (mut sheets, mut before) = (std::mem::take(&mut self.sheets), Vec::new());
        for (target, sheet) in self.destination.targets.iter().zip(&mut sheets) {
            let keys =
                sheet.keys.iter().zip(&sheet.lines).filter(|(_, line)| !unconvertible[line.family]);
            let keys = key_lists(keys.map(|(key, _)| key));
            let existing = self.destination.tables().await.existing(target, &keys).await?;
            for (line, key) in sheet.lines.iter_mut().zip(sheet.keys.iter()) {
                let copies = existing.copies.get(&line.digest).copied().unwrap_or_default();
                // A unique key that is taken holds either this very row, or one that we never overwrite.
                let is_taken =
                    !existing.keys.is_empty() && existing.keys.contains(&target.digest(key));
                rejected[line.family] |= is_taken && copies == 0;
                has_taken_keys |= is_taken && copies == 0;
                line.copies_before = (!is_taken && !unconvertible[line.family]).then_some(copies);
            }
            before.push(existing);
        }
        if has_taken_keys {
            tracing::warn!(
                "{} holds other rows under some of the keys, so those rows stay in the source",
                self.destination.targets[0].table.label
            );
        }

        let tally = Tally::open(&self.log, self.info.clone()).await?;
        let bytes = ledger::encode(&self.roster, &sheets);
        self.log.put_side(bytes, |_| ledger::file_name(tally.id())).await?;
        failpoint::reach("announced").await;
        self.insert_all(&sheets, &before, &mut rejected).await?;
        self.destination.flush().await?;
        failpoint::reach("opened").await;
        let Self { destination, control, info, roster, .. } = *self;
        Ok(Box::new(InsertedRows {
            copies: Arc::new(TableCopies::new(destination, sheets, rejected, info.fingerprint)),
            control,
            tally,
            family: info.family,
            roster: Arc::new(roster),
        }))
    }

    /// Nothing is written before `finish`.
    async fn abandon(self: Box<Self>) {}
}

impl PendingRows {
    /// For each family, whether it has a value that the destination would change.
    async fn unconvertible(&self) -> Result<Vec<bool>> {
        let mut families = vec![false; self.roster.len()];
        for (member, target) in
            self.destination.targets.iter().enumerate().filter(|(_, it)| it.is_foreign())
        {
            let misfits =
                self.destination.tables().await.unconvertible(target, &self.tables[member]).await?;
            let mut counts = BTreeMap::<_, u64>::new();
            for (position, misfit) in misfits {
                families[self.sheets[member].lines[position].family] = true;
                *counts.entry(misfit).or_default() += 1;
            }
            for (misfit, rows) in counts {
                let (cause, rows) = (misfit.describe(&target.table.label), counted(rows, "row"));
                tracing::warn!("the destination {cause}, which keeps {rows} in the source");
            }
        }
        Ok(families)
    }

    /// Names the column where it can, which a server's own message may not.
    async fn explain(
        &self,
        sheets: &[LedgerTable],
        takes: &(dyn Fn(&LedgerRow) -> bool + Sync),
        error: Error,
    ) -> Result<String> {
        for (member, target) in
            self.destination.targets.iter().enumerate().filter(|(_, it)| it.is_foreign())
        {
            let rows = self.rows_where(member, sheets, takes);
            if let Some(misfit) =
                self.destination.tables().await.why_turned_down(target, &rows).await?
            {
                return Ok(misfit.describe(&target.table.label));
            }
        }
        Ok(error.to_string())
    }

    fn rows_where(
        &self,
        member: usize,
        sheets: &[LedgerTable],
        takes: &(dyn Fn(&LedgerRow) -> bool + Sync),
    ) -> Rows {
        let rows = self.tables[member].iter().zip(&sheets[member].lines);
        rows.filter(|(_, line)| takes(line)).map(|(row, _)| row).collect()
    }

    /// Halves a group of families that the destination turns down, until it finds which.
    async fn insert_all(
        &self,
        sheets: &[LedgerTable],
        before: &[ExistingRows],
        rejected: &mut [bool],
    ) -> Result<()> {
        let size = self.roster.len();
        let mut groups: Vec<_> = (0..size)
            .step_by(FAMILIES_PER_INSERT)
            .map(|start| start..size.min(start + FAMILIES_PER_INSERT))
            .rev()
            .collect();
        let (mut failures, mut largest) = (0, FAMILIES_PER_INSERT);
        while let Some(mut group) = groups.pop() {
            if group.len() > largest {
                groups.push(group.start + largest..group.end);
                group.end = group.start + largest;
            }
            let takes = |line: &LedgerRow| {
                group.contains(&line.family)
                    && !rejected[line.family]
                    && line.copies_before.is_some()
            };
            let Some(error) = self.try_insert(sheets, before, &takes).await? else { continue };
            if error.kind == Kind::TooLarge {
                // Where one family is at fault, the others may go in large groups again.
                largest = if group.len() > 1 { group.len() / 2 } else { FAMILIES_PER_INSERT };
                if group.len() > 1 {
                    groups.push(group);
                    continue;
                }
            }
            failures += 1;
            if group.len() > 1 && failures < MAX_FAILED_INSERTS {
                let middle = group.start + group.len() / 2;
                groups.extend([middle..group.end, group.start..middle]);
                continue;
            }
            // Some other unique key may object only because these very rows are there already.
            let lines = sheets.iter().flat_map(|sheet| &sheet.lines).filter(|line| takes(line));
            if group.len() > 1 || lines.into_iter().any(|line| line.copies_before == Some(0)) {
                let cause = self.explain(sheets, &takes, error).await?;
                tracing::warn!(
                    "a row stays in the source, since the destination turned it down: {cause}"
                );
                rejected[group].fill(true);
            }
        }
        Ok(())
    }

    /// Returns the error with which the destination turned the rows down, if it did.
    ///
    /// It shares the connection with the sealing of the segment before, so no transaction outlives it.
    async fn try_insert(
        &self,
        sheets: &[LedgerTable],
        before: &[ExistingRows],
        takes: &(dyn Fn(&LedgerRow) -> bool + Sync),
    ) -> Result<Option<Error>> {
        let tables = &mut **self.destination.tables().await;
        let outcome = match self.insert(tables, sheets, before, takes).await {
            Ok(()) => Ok(None),
            Err(error) if matches!(error.kind, Kind::Constraint | Kind::TooLarge) => {
                match tables.recover().await {
                    // If another runner had the destination while we were not connected, it wrote to the log.
                    Ok(true) => self.log.refresh().await.map(|()| Some(error)),
                    recovered => recovered.map(|_| Some(error)),
                }
            }
            Err(error) => Err(error),
        };
        if outcome.is_err() {
            tables.close().await;
        }
        outcome
    }

    async fn insert(
        &self,
        tables: &mut dyn HistoryWriter,
        sheets: &[LedgerTable],
        before: &[ExistingRows],
        takes: &(dyn Fn(&LedgerRow) -> bool + Sync),
    ) -> Result<()> {
        tables.begin().await?;
        for (member, target) in self.destination.targets.iter().enumerate() {
            let rows = self.rows_where(member, sheets, takes);
            tables.insert(target, &rows, &before[member]).await?;
        }
        tables.commit().await
    }
}
