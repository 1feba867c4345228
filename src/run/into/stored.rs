//! Sealing a segment in a table: what it wrote and did not delete is taken out again.

use std::collections::HashMap;
use std::sync::Arc;

use super::copies::Copies;
use super::destination::{Destination, targets_of};
use super::ledger::{self, Line, Sheet};
use super::receipts;
use crate::archive::{Control, Counts, Log, Tally, Unsealed};
use crate::db::history::{HistoryTable, HistoryWriter};
use crate::db::source::key_lists;
use crate::error::{Error, Result};
use crate::failpoint;
use crate::row::{Digest, Fate, Roster, Rows};
use crate::run::settle;
use crate::schema::Family;

/// A segment whose rows are committed in the destination, and were read back from it.
pub(in crate::run) struct Stored {
    pub(super) copies: Arc<Copies>,
    pub(super) control: Control,
    pub(super) tally: Tally,
    pub(super) family: Arc<Family>,
    pub(super) roster: Arc<Roster>,
}

impl Stored {
    pub(in crate::run) fn id(&self) -> &str {
        self.tally.id()
    }

    pub(in crate::run) fn roster(&self) -> &Arc<Roster> {
        &self.roster
    }

    pub(in crate::run) fn rejects(&self, family: usize) -> bool {
        self.copies.rejected[family]
    }

    pub(in crate::run) fn copies(&self) -> &Arc<Copies> {
        &self.copies
    }

    pub(in crate::run) async fn seal(self, fates: &[Fate]) -> Result<()> {
        self.copies.note_moved(fates);
        let (Copies { destination, sheets, .. }, name) =
            (&*self.copies, ledger::file_name(self.id()));
        let counts =
            reconcile(destination, &destination.targets, &self.family, sheets, fates).await?;
        self.tally.seal(counts).await?;
        failpoint::reach("seal-logged").await;
        self.control.remove(&name).await
    }
}

/// A segment in a table that an earlier attempt left open.
pub(in crate::run) struct Unsettled<'a> {
    destination: &'a Destination,
    roster: Roster,
    sheets: Vec<Sheet>,
}

impl<'a> Unsettled<'a> {
    pub(in crate::run) async fn read(
        control: &Control,
        segment: &Unsealed,
        destination: Option<&'a Destination>,
    ) -> Result<Self> {
        let info = segment.info();
        let destination = destination.filter(|destination| Some(destination.record()) == info.into).ok_or_else(|| {
            let message = format!("policy {} left a segment open in its `into` table", info.policy);
            Error::refused(message).advise("Nothing was changed. Run that policy once more, with the same `into`, to settle it.")
        })?;
        // The ledger is written before any row, so a segment without one wrote nothing.
        let (roster, sheets) = match control.get(&ledger::file_name(segment.id())).await? {
            Some(file) => ledger::decode(&file, info.family.members.len())?,
            None => Default::default(),
        };
        Ok(Self { destination, roster, sheets })
    }

    pub(in crate::run) fn roster(&self) -> &Roster {
        &self.roster
    }

    pub(in crate::run) async fn seal(self, segment: Unsealed, fates: &[Fate]) -> Result<()> {
        let family = segment.info().family.clone();
        let targets = targets_of(
            &mut **self.destination.tables().await,
            &family,
            &self.destination.record().table,
        )
        .await?;
        segment
            .seal_counts(reconcile(self.destination, &targets, &family, &self.sheets, fates).await?)
            .await
            .map(drop)
    }

    /// Removes the ledgers of sealed segments, since they hold keys.
    pub(in crate::run) async fn clear(control: &Control, log: &Arc<Log>) -> Result<()> {
        let names = control.list(&ledger::file_name("")).await?;
        log.refresh().await?;
        let open: Vec<String> =
            log.unsealed().iter().map(|segment| ledger::file_name(segment.id())).collect();
        for name in names.iter().filter(|name| !open.contains(name)) {
            control.remove(name).await?;
        }
        Ok(())
    }
}

/// Takes the spared rows out of the destination, and accounts for those that stay.
async fn reconcile(
    destination: &Destination,
    targets: &[HistoryTable],
    family: &Family,
    sheets: &[Sheet],
    fates: &[Fate],
) -> Result<Counts> {
    if fates.contains(&Fate::Spared) {
        let tables = &mut **destination.tables().await;
        if let Err(error) = withdraw_all(tables, targets, sheets, fates).await {
            // The transaction may still be open, and a later write must not commit half of it.
            tables.close().await;
            return Err(error);
        }
        failpoint::reach("seal-rewritten").await;
    }
    let (mut kept, mut unconfirmed) = (Vec::new(), None);
    for (target, sheet) in targets.iter().zip(sheets) {
        // A crash may have come before a row was written, so those in doubt are looked for.
        let is_doubted = |line: &Line| fates[line.family] == Fate::Unconfirmed;
        let found = match keys_where(sheet, &is_doubted) {
            // The connection may be busy with the next segment.
            doubted if doubted.is_empty() => HashMap::new(),
            doubted => destination.tables().await.existing(target, &doubted).await?.copies,
        };
        let stays = |line: &&Line| {
            fates[line.family] == Fate::Deleted
                || is_doubted(line) && found.contains_key(&line.digest)
        };
        unconfirmed.get_or_insert(
            sheet.lines.iter().filter(stays).filter(|line| is_doubted(line)).count() as u64,
        );
        kept.push(sheet.lines.iter().filter(stays).copied().collect::<Vec<Line>>());
    }
    let rows: Vec<u64> = kept.iter().map(|lines| lines.len() as u64).collect();
    let (counts, unconfirmed) = (settle::counts(family, &rows), unconfirmed.unwrap_or_default());
    Ok(Counts {
        deleted: counts.deleted - unconfirmed,
        unconfirmed,
        receipt: Some(receipts::encode(&kept)),
        ..counts
    })
}

async fn withdraw_all(
    tables: &mut dyn HistoryWriter,
    targets: &[HistoryTable],
    sheets: &[Sheet],
    fates: &[Fate],
) -> Result<()> {
    tables.begin().await?;
    for (target, sheet) in targets.iter().zip(sheets).rev() {
        withdraw(tables, target, sheet, fates).await?;
    }
    tables.commit().await
}

/// Never takes the destination below what it held before, so it can be repeated.
async fn withdraw(
    tables: &mut dyn HistoryWriter,
    target: &HistoryTable,
    sheet: &Sheet,
    fates: &[Fate],
) -> Result<()> {
    let is_surplus =
        |line: &Line| fates[line.family] == Fate::Spared && line.copies_before.is_some();
    let lists = keys_where(sheet, &is_surplus);
    let found = tables.existing(target, &lists).await?.copies;
    let mut surplus: HashMap<Digest, u32> = HashMap::new();
    for line in sheet.lines.iter().filter(|line| is_surplus(line)) {
        let extra = found
            .get(&line.digest)
            .copied()
            .unwrap_or_default()
            .saturating_sub(line.copies_before.unwrap_or(u32::MAX));
        let copies = surplus.entry(line.digest).or_default();
        *copies = extra.min(*copies + 1);
    }
    for keys in &lists {
        tables.remove(target, keys, &mut surplus).await?;
    }
    Ok(())
}

fn keys_where(sheet: &Sheet, takes: &(dyn Fn(&Line) -> bool + Sync)) -> Vec<Rows> {
    key_lists(
        sheet.keys.iter().zip(&sheet.lines).filter(|(_, line)| takes(line)).map(|(key, _)| key),
    )
}
