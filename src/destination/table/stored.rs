//! Sealing a segment in a table: what it wrote and did not delete is taken out again.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::connection::TableDestination;
use super::copies::TableCopies;
use super::ledger::{self, LedgerRow, LedgerTable};
use super::names::targets_of;
use super::receipts;
use crate::archive::{Control, Counts, Inventory, Log, SegmentInfo, Tally, Unsealed};
use crate::db::history::{HistoryTable, HistoryWriter};
use crate::db::key_lists;
use crate::destination::counts::counts;
use crate::destination::traits::{DurableSegment, LeftOpenSegment};
use crate::model::error::{Kind, Result};
use crate::model::failpoint;
use crate::model::row::{Digest, Fate, Roster, Rows};
use crate::model::schema::Family;

/// A segment whose rows are committed in the destination, and were read back from it.
pub struct InsertedRows {
    pub(super) copies: Arc<TableCopies>,
    pub(super) control: Control,
    pub(super) tally: Tally,
    pub(super) family: Arc<Family>,
    pub(super) roster: Arc<Roster>,
}

#[async_trait]
impl DurableSegment for InsertedRows {
    fn id(&self) -> &str {
        self.tally.id()
    }

    fn roster(&self) -> &Arc<Roster> {
        &self.roster
    }

    fn rejects(&self, family: usize) -> bool {
        self.copies.rejected[family]
    }

    fn copies(&self) -> Arc<dyn crate::destination::traits::Copies> {
        self.copies.clone()
    }

    async fn seal(self: Box<Self>, fates: &[Fate], unlinked: u64) -> Result<()> {
        self.copies.note_moved(fates);
        let (TableCopies { destination, sheets, .. }, name) =
            (&*self.copies, ledger::file_name(self.id()));
        let counts =
            reconcile(destination, &destination.targets, &self.family, sheets, fates).await?;
        self.tally.seal(Counts { unlinked, ..counts }).await?;
        failpoint::reach("seal-logged").await;
        self.control.remove(&name).await
    }
}

/// A segment in a table that an earlier attempt left open.
pub struct LeftOpenRows {
    destination: Arc<TableDestination>,
    log: Arc<Log>,
    segment: Unsealed,
    roster: Roster,
    sheets: Vec<LedgerTable>,
}

impl LeftOpenRows {
    pub async fn read(
        destination: Arc<TableDestination>,
        log: &Arc<Log>,
        segment: Unsealed,
    ) -> Result<Self> {
        // The ledger is written before any row, so a segment without one wrote nothing.
        let (roster, sheets) =
            match ledger::folder(log).get_side(&ledger::file_name(segment.id())).await? {
                Some(file) => ledger::decode(&file.bytes, segment.info().family.members.len())?,
                None => Default::default(),
            };
        Ok(Self { destination, log: log.clone(), segment, roster, sheets })
    }

    /// Whether another policy in this archive moves any of this family's tables to a history table.
    async fn overlaps_another_policy(&self) -> Result<bool> {
        let (store, family) = (self.log.store(), &self.segment.info().family);
        let overlaps = |other: &SegmentInfo| {
            other.into.is_some()
                && other
                    .family
                    .tables()
                    .any(|table| family.tables().any(|own| own.name == table.name))
        };
        for (database, table) in store.tables().await? {
            if database == self.log.database() && table != self.log.table() {
                let log = store.log(&database, &table).await?;
                if Inventory::read(&log).await?.segments().any(|other| overlaps(&other.info)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

#[async_trait]
impl LeftOpenSegment for LeftOpenRows {
    fn roster(&self) -> &Roster {
        &self.roster
    }

    fn is_private(&self) -> bool {
        false
    }

    /// With a unique key, a policy in another archive may also have relied on this copy.
    async fn may_serve_another_policy(&self) -> bool {
        self.destination.has_unique_key() || self.overlaps_another_policy().await.unwrap_or(true)
    }

    async fn seal(self: Box<Self>, fates: &[Fate], unlinked: u64) -> Result<()> {
        let Self { destination, segment, sheets, .. } = *self;
        let family = segment.info().family.clone();
        let targets =
            targets_of(&mut **destination.tables().await, &family, &destination.record.table)
                .await?;
        let counts = reconcile(&destination, &targets, &family, &sheets, fates).await?;
        segment.seal_counts(Counts { unlinked, ..counts }).await
    }
}

/// Takes the spared rows out of the destination, and accounts for those that stay.
async fn reconcile(
    destination: &TableDestination,
    targets: &[HistoryTable],
    family: &Family,
    sheets: &[LedgerTable],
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
        let is_doubted = |line: &LedgerRow| fates[line.family] == Fate::Unconfirmed;
        let found = match keys_where(sheet, &is_doubted) {
            // The connection may be busy with the next segment.
            doubted if doubted.is_empty() => HashMap::new(),
            doubted => destination.tables().await.existing(target, &doubted).await?.copies,
        };
        let stays = |line: &&LedgerRow| {
            fates[line.family] == Fate::Deleted
                || is_doubted(line) && found.contains_key(&line.digest)
        };
        unconfirmed.get_or_insert(
            sheet.lines.iter().filter(stays).filter(|line| is_doubted(line)).count() as u64,
        );
        kept.push(sheet.lines.iter().filter(stays).copied().collect::<Vec<LedgerRow>>());
    }
    let rows: Vec<u64> = kept.iter().map(|lines| lines.len() as u64).collect();
    let (counts, unconfirmed) = (counts(family, &rows), unconfirmed.unwrap_or_default());
    Ok(Counts {
        deleted: counts.deleted - unconfirmed,
        unconfirmed,
        receipt: Some(receipts::encode(&kept)),
        ..counts
    })
}

/// One transaction if the destination takes it, and else as many as it needs, each of whole families.
async fn withdraw_all(
    tables: &mut dyn HistoryWriter,
    targets: &[HistoryTable],
    sheets: &[LedgerTable],
    fates: &[Fate],
) -> Result<()> {
    let (mut start, mut length) = (0, fates.len());
    while start < fates.len() {
        let part = start..fates.len().min(start + length);
        let mut own = vec![Fate::Deleted; fates.len()];
        own[part.clone()].copy_from_slice(&fates[part.clone()]);
        match withdraw_at_once(tables, targets, sheets, &own).await {
            Ok(()) => start = part.end,
            Err(error) if error.kind == Kind::TooLarge && part.len() > 1 => {
                // After a new connection, another runner may have had the destination.
                if tables.recover().await? {
                    return Err(error.with_kind(Kind::Disconnected));
                }
                length = part.len() / 2;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn withdraw_at_once(
    tables: &mut dyn HistoryWriter,
    targets: &[HistoryTable],
    sheets: &[LedgerTable],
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
    sheet: &LedgerTable,
    fates: &[Fate],
) -> Result<()> {
    let is_surplus =
        |line: &LedgerRow| fates[line.family] == Fate::Spared && line.copies_before.is_some();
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

fn keys_where(sheet: &LedgerTable, takes: &(dyn Fn(&LedgerRow) -> bool + Sync)) -> Vec<Rows> {
    key_lists(
        sheet.keys.iter().zip(&sheet.lines).filter(|(_, line)| takes(line)).map(|(key, _)| key),
    )
}
