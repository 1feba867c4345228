//! Closing what an earlier attempt left open. Settling never deletes from the source.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::into::{self, Destination};
use super::logs::Logs;
use super::partition;
use crate::archive::{Control, Counts, Inventory, Log, SegmentInfo, Unsealed};
use crate::checkpoint::BatchRecord;
use crate::db::Server;
use crate::db::source::Source;
use crate::error::{Error, Kind, Result};
use crate::policy::Action;
use crate::row::{Digest, Fate, Roster, Row, Rows};
use crate::schema::{Family, Table};

const PROBE_ROWS: usize = 2_000;
/// How many rows past a segment's reach must bear it out.
const REACH_SAMPLE: usize = 32;

pub(super) struct Settling<'a> {
    pub(super) logs: &'a Logs,
    pub(super) log: &'a Arc<Log>,
    pub(super) table: &'a str,
    pub(super) server: &'a Server,
    pub(super) destination: Option<&'a Destination>,
}

impl Settling<'_> {
    /// Returns how many archived rows stay unconfirmed. `source` holds the table's lock.
    pub(super) async fn run(&self, source: &mut dyn Source) -> Result<u64> {
        self.refuse_another_node(source).await?;
        self.log.clear_leftovers().await?;
        partition::settle(self.log, self.server, source).await?;
        let mut unconfirmed = 0;
        for segment in self.log.unsealed() {
            let id = segment.id().to_owned();
            let records = self.logs.checkpoints.batches(&id).await;
            tracing::info!("settling a segment that an earlier run left open");
            unconfirmed += self.seal(segment, &records, source).await?;
            self.logs.checkpoints.end_segment(&id).await;
        }
        if self.destination.is_some() {
            into::Unsettled::clear(&self.control(), self.log).await?;
        }
        Ok(unconfirmed)
    }

    /// Where several nodes take writes, our lock says nothing of a runner on another node.
    async fn refuse_another_node(&self, source: &mut dyn Source) -> Result<()> {
        let open = self.log.unsealed();
        let elsewhere = open.iter().find(|segment| segment.info().server != self.server.identity);
        let (Some(segment), Some(driver)) = (elsewhere, source.driver()) else { return Ok(()) };
        if !driver.is_multi_primary().await? {
            return Ok(());
        }
        let message = format!(
            "a segment of {} is open on another node of this cluster, {}",
            self.table,
            segment.info().server
        );
        Err(Error::refused(message).advise(
            "Nothing was changed. Point the policy at that node until a run has sealed it.",
        ))
    }

    fn control(&self) -> Control {
        self.logs.store.control(&self.logs.database, self.table)
    }

    async fn seal(
        &self,
        segment: Unsealed,
        records: &[BatchRecord],
        source: &mut dyn Source,
    ) -> Result<u64> {
        let info = segment.info().clone();
        let count =
            |fates: &[Fate]| fates.iter().filter(|fate| **fate == Fate::Unconfirmed).count() as u64;
        if info.action == Action::Purge {
            let mut totals = vec![0; info.family.members.len()];
            for record in records {
                totals.iter_mut().zip(&record.counts).for_each(|(total, rows)| *total += rows);
            }
            // The last batch may have committed with no record of it.
            segment.seal_counts(Counts { exact: false, ..counts(&info.family, &totals) }).await?;
            return Ok(0);
        }
        if info.into.is_some() {
            let stored = into::Unsettled::read(&self.control(), &segment, self.destination).await?;
            let mut fates = self.judge(&info, stored.roster(), records, source).await?;
            let unreached = self.unreached(segment.id(), &mut fates).await;
            if unreached.contains(&Fate::Unconfirmed) && !self.may_share_copies(&info).await {
                unreached.fill(Fate::Spared);
            }
            stored.seal(segment, &fates).await?;
            return Ok(count(&fates));
        }
        let mut fates = self.judge(&info, &segment.roster().await?, records, source).await?;
        self.unreached(segment.id(), &mut fates).await.fill(Fate::Spared);
        segment.seal(&fates).await?;
        Ok(count(&fates))
    }

    /// The fates of the rows that no batch can have had, if there is proof of that.
    ///
    /// A checkpoint that was put back from a backup stops short of the truth. Batches go in order,
    /// so the rows just past its reach are then gone from the source.
    async fn unreached<'f>(&self, segment: &str, fates: &'f mut [Fate]) -> &'f mut [Fate] {
        let reach = self.logs.checkpoints.reach(segment).await;
        let rest = reach.and_then(|reach| fates.get_mut(reach..)).unwrap_or_default();
        let sample = &rest[..rest.len().min(REACH_SAMPLE)];
        let present = sample.iter().filter(|fate| **fate == Fate::Spared).count();
        let is_borne_out = sample.first() == Some(&Fate::Spared)
            && 2 * present > sample.len()
            && !rest.contains(&Fate::Deleted);
        if is_borne_out { rest } else { &mut [] }
    }

    /// Whether another table's policy may have deleted a row on the strength of our copy of it.
    async fn may_share_copies(&self, info: &SegmentInfo) -> bool {
        let overlaps = |other: &SegmentInfo| {
            let is_ours = |table: &Table| info.family.tables().any(|own| own.name == table.name);
            other.into.is_some() && other.family.tables().any(is_ours)
        };
        let look = async {
            for (database, table) in self.logs.store.tables().await? {
                if database == self.logs.database && table != self.table {
                    let log = Log::open(&self.logs.store, &database, &table, None).await?;
                    if Inventory::read(&log).await?.segments().any(|other| overlaps(&other.info)) {
                        return Ok(true);
                    }
                }
            }
            Ok::<_, Error>(false)
        };
        // Behind a unique key, so may a policy with another archive.
        self.destination.is_none_or(Destination::has_unique_key) || look.await.unwrap_or(true)
    }

    /// A copy is dropped only if we know that we spared its row, or the identical row is there.
    async fn judge(
        &self,
        info: &SegmentInfo,
        roster: &Roster,
        records: &[BatchRecord],
        source: &mut dyn Source,
    ) -> Result<Vec<Fate>> {
        let mut fates = vec![Fate::Unconfirmed; roster.len()];
        if info.server != self.server.identity || self.server.is_replica {
            tracing::warn!("an open segment came from another server, so all its copies stay");
            return Ok(fates);
        }
        for record in records {
            // Since the crash, another policy may have found a spared row's copy in a shared table,
            // and deleted the row on the strength of it. There, only the source can say.
            let spared = if info.into.is_some() { &[][..] } else { &record.spared };
            for (runs, fate) in [(spared, Fate::Spared), (&record.deleted, Fate::Deleted)] {
                for run in runs {
                    fates
                        .get_mut(run.start as usize..run.end as usize)
                        .unwrap_or_default()
                        .fill(fate);
                }
            }
        }
        let unknown: Vec<usize> =
            (0..fates.len()).filter(|index| fates[*index] == Fate::Unconfirmed).collect();
        for group in unknown.chunks(PROBE_ROWS) {
            let keys: Rows = group.iter().map(|index| roster.keys.row(*index)).collect();
            let present = match source.present(&info.family, &keys).await {
                Ok(present) => present,
                Err(error)
                    if matches!(
                        error.kind,
                        Kind::SchemaChanged | Kind::Failed | Kind::Constraint
                    ) =>
                {
                    tracing::warn!(
                        "the table no longer fits an open segment, so its copies stay: {error}"
                    );
                    break;
                }
                Err(error) => return Err(error),
            };
            let digests: HashSet<Digest> = present.digests.iter().copied().collect();
            for &index in group {
                // A different row under the same key proves nothing: the key may have been reused.
                if digests.contains(&roster.digests[index])
                    || trusts_key(&present, roster.keys.row(index))
                {
                    fates[index] = Fate::Spared;
                }
            }
        }
        Ok(fates)
    }
}

/// False, unless the simulation is showing that it finds the loss.
fn trusts_key(present: &Roster, key: Row<'_>) -> bool {
    super::flaw::is(super::flaw::Flaw::TrustsReusedKey)
        && present.keys.iter().any(|other| other == key)
}

/// The counts of a segment with no files, from the rows deleted in each table of the family.
pub(super) fn counts(family: &Family, rows: &[u64]) -> Counts {
    let children =
        family.tables().zip(rows).skip(1).map(|(table, rows)| (table.label.clone(), *rows));
    let children: BTreeMap<String, u64> = children.collect();
    Counts {
        deleted: rows.first().copied().unwrap_or_default(),
        unconfirmed: 0,
        children,
        exact: true,
        receipt: None,
    }
}
