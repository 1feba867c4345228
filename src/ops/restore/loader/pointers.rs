//! Filling in pointers last, when the rows that they lead to are there too.
//!
//! A row is recorded as restored only once it has all of them. That tells a NULL which a restore
//! left from one that the application set, and keeps a copy with such a NULL from superseding the row.

use std::collections::HashSet;

use tokio::time::Instant;

use super::owed::OwedGroup;
use super::{Loader, MAX_TRIES, is_transient};
use crate::db::history::{Misfit, Obstacle};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Row, Rows, Value};
use crate::monitor::{BatchEnd, BatchReport};
use crate::ops::archived::Found;
use crate::ops::archived::returned::RowMark;
use crate::ops::restore::shape::Mapping;
use crate::ops::restore::sieve::Sieve;
use crate::ops::restore::transaction::RowNote;
use crate::run::context::backoff;

/// The statement tests each of its rows against each key, so it must not be long.
const POINTERS_AT_ONCE: usize = 200;
const MOST_WARNINGS: u64 = 10;

impl Loader<'_> {
    /// Those of the rows just loaded that are in the table with all their pointers.
    pub fn whole(
        &self,
        mapping: &Mapping,
        found: &Found,
        rejected: &[usize],
    ) -> impl Iterator<Item = RowMark> {
        let mut scratch = Vec::new();
        let back = (0..found.rows.len()).filter(|at| rejected.binary_search(at).is_err());
        back.map(move |at| mapping.mark(found, at, &mut scratch))
            .filter(|mark| !self.owed.marks.contains(mark))
    }

    /// Notes which rows an earlier restore put back whole. Those that have left the table since will
    /// lack their pointers for a while, which the record must say before they are inserted.
    pub(super) async fn recall(
        &mut self,
        mapping: &Mapping,
        rows: &Rows,
        notes: &mut [RowNote],
    ) -> Result<()> {
        if mapping.extras.pointers.is_empty() || self.restore.home.is_none() {
            return Ok(());
        }
        let (target, owed) = (&mapping.target, &mut self.owed);
        for (row, note) in rows.iter().zip(&mut *notes) {
            note.was_whole = note.mark.is_some_and(|it| owed.logs.has_returned(&mapping.label, it))
                && mapping.extras.pointers.iter().any(|at| row.get(*at) != Some(Value::Null))
                && !owed.digests.contains(&(target.digest(row) as u64));
        }
        let Some(record) = owed.record.as_mut().filter(|_| notes.iter().any(|it| it.was_whole))
        else {
            return Ok(());
        };
        let keys = rows.project(target.table.key_columns());
        let live = target.rows_under(self.inserter.writer.driver(), &keys).await?;
        let live: HashSet<_> = live.iter().map(|row| target.key_digest(row)).collect();
        let mut gone = Vec::new();
        for (row, note) in rows.iter().zip(notes) {
            if note.was_whole && !live.contains(&target.key_digest(row)) {
                note.was_whole = false;
                gone.extend(note.mark);
            }
        }
        if !gone.is_empty() {
            record.reopen(&mapping.label, &gone);
            record.save(&self.restore.log).await?;
        }
        Ok(())
    }

    pub async fn fill_pointers(&mut self, sieve: &mut Sieve) -> Result<()> {
        for OwedGroup { mapping, rows, notes } in std::mem::take(&mut self.owed.groups) {
            let rows: Vec<_> = rows.iter().collect();
            let starts = (0..rows.len()).step_by(POINTERS_AT_ONCE);
            let mut left: Vec<_> =
                starts.map(|at| at..rows.len().min(at + POINTERS_AT_ONCE)).collect();
            while let Some(group) = left.pop() {
                let is_whole = match self.fill(&mapping, &rows[group.clone()], None).await {
                    Err(error) if error.kind == Kind::Constraint && group.len() > 1 => {
                        let middle = group.start + group.len() / 2;
                        left.extend([group.start..middle, middle..group.end]);
                        continue;
                    }
                    Err(error) if error.kind == Kind::Constraint => {
                        self.fill_each(&mapping, rows[group.start]).await?
                    }
                    result => result.map(|()| true)?,
                };
                if self.is_stopped {
                    return Ok(());
                }
                if is_whole {
                    let notes = &notes[group];
                    self.report(&mapping).completed +=
                        notes.iter().filter(|it| it.1).count() as u64;
                    sieve.note_returned(&mapping, notes.iter().filter_map(|it| it.0)).await?;
                }
            }
        }
        Ok(())
    }

    /// Fills in those of one row's pointers that the table takes, and says if that was all of them.
    async fn fill_each(&mut self, mapping: &Mapping, row: Row<'_>) -> Result<bool> {
        let mut is_whole = true;
        for (position, column) in mapping.extras.pointers.iter().enumerate() {
            let error = match self.fill(mapping, &[row], Some(position)).await {
                Err(error) if error.kind == Kind::Constraint => error,
                result => {
                    result?;
                    continue;
                }
            };
            let column = mapping.target.table.columns[*column].name.clone();
            let report = self.report(mapping);
            report.incomplete += u64::from(std::mem::replace(&mut is_whole, false));
            if report.incomplete <= MOST_WARNINGS {
                tracing::warn!("{}", left_null(mapping, row, &column, &error));
            }
            *report.problems.entry(Misfit { column, reason: Obstacle::LeftNull }).or_default() += 1;
        }
        Ok(is_whole)
    }

    /// Does nothing in a dry run, or once the restore is to stop.
    async fn fill(
        &mut self,
        mapping: &Mapping,
        rows: &[Row<'_>],
        only: Option<usize>,
    ) -> Result<()> {
        let mut tries = 0;
        while !self.restore.shape.dry_run
            && let Some(allowed) = self.admitted().await
        {
            let (driver, started) = (self.inserter.writer.driver(), Instant::now());
            let pointers = (&mapping.extras.pointers[..], only);
            let result = mapping.target.fill_pointers(driver, pointers, rows).await;
            if let Some(gate) = &self.restore.gate {
                let (covered, elapsed) = (rows.len(), started.elapsed());
                let end = if result.is_ok() { BatchEnd::Committed } else { BatchEnd::Conflict };
                gate.report(BatchReport { allowed, covered, rows: covered, elapsed, end });
            }
            match result {
                Err(error) if is_transient(&error) && tries < MAX_TRIES => {
                    tokio::time::sleep(backoff::delay(tries)).await;
                    tries += 1;
                    self.recover().await?;
                }
                result => return result,
            }
        }
        Ok(())
    }
}

/// `row` starts with its key.
fn left_null(mapping: &Mapping, row: Row<'_>, column: &str, error: &Error) -> String {
    let table = &mapping.target.table;
    let key = table.key_columns().zip(row.values());
    let key: Vec<_> =
        key.map(|(at, value)| format!("{} = {value}", table.columns[at].name)).collect();
    let cause = match error.message.to_lowercase().contains("foreign key") {
        true => "the row that it references is not there",
        false => &error.message,
    };
    format!(
        "the row of {} with {} is back, but {column} is left NULL: {cause}",
        table.label,
        key.join(", ")
    )
}
