//! Going through one log's segments, and destroying or changing what no hold or minimum keeps.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use jiff::Timestamp;

use super::cold;
use super::history::{self, HistorySweep};
use super::judge::{Judge, filter_for};
use super::keepers::Keepers;
use super::order::Erasure;
use super::outcome::{Place, Swept};
use crate::archive::{Cause, Event, Inventory, Log, Revision, Segment, SegmentInfo, is_cold};
use crate::checkpoint::open_log;
use crate::db::{Server, ServerId};
use crate::holds::HoldIndex;
use crate::holds::index::DatabaseNames;
use crate::model::error::Result;
use crate::model::row::{FamilyId, Row, family_of_child, family_of_root};
use crate::model::schema::Family;
use crate::model::selector::AgeReader;
use crate::policy::Config;
use crate::preflight::Minimums;

pub struct Sweep<'a> {
    config: &'a Config,
    /// The databases whose holds on the same table bind this one.
    shards: &'a [String],
    log: Arc<Log>,
    /// With none, rows are only counted and nothing is written.
    cause: Option<Cause>,
    /// The database's identity now, if it was asked.
    server: Option<ServerId>,
    /// Holds and minimums that end after this are in force.
    pub now: Timestamp,
    last_read: Option<ReadKeepers>,
    /// By table, the root's too.
    logs: HashMap<String, Arc<Log>>,
    pub swept: Swept,
}

/// What keeps rows of one kind of segment, and what would show that it has changed.
struct ReadKeepers {
    info: Arc<SegmentInfo>,
    index: HoldIndex,
    revisions: Vec<u64>,
    keepers: Arc<Keepers>,
}

impl<'a> Sweep<'a> {
    pub fn new(
        config: &'a Config,
        shards: &'a [String],
        log: &Arc<Log>,
        cause: Option<Cause>,
    ) -> Self {
        Self {
            config,
            shards,
            log: log.clone(),
            cause,
            server: None,
            now: Timestamp::now(),
            last_read: None,
            logs: HashMap::new(),
            swept: Swept::default(),
        }
    }

    pub fn on_server(self, server: Option<&Server>) -> Self {
        let Some(server) = server else { return self };
        Self { server: Some(server.identity.clone()), now: HoldIndex::clock(server), ..self }
    }

    /// Takes some of the inventory's segments. With a cause, the caller holds the table's lock.
    pub async fn run(
        &mut self,
        inventory: &Inventory,
        segments: &[&Segment],
        erasure: &Erasure<'_>,
    ) -> Result<()> {
        let has_history = inventory.segments().any(|segment| segment.receipt.is_some());
        if self.cause.is_some() && has_history {
            history::finish_earlier(self.config, &self.log, inventory).await?;
        }
        let mut in_tables = Vec::new();
        for segment in segments {
            let Some(member) = erasure.member_in(&segment.info.family) else { continue };
            let filter = filter_for(erasure, &segment.info, member)?;
            match (filter.missing(), &segment.info.into) {
                (Some(what), _) => {
                    self.swept
                        .leave(format!("the rows that were archived when there was no {what}"));
                }
                (None, Some(_)) => in_tables.push(*segment),
                (None, None) => match self.files(segment, member, erasure).await {
                    Err(error) if is_cold(&error) => self.cold_files(segment, erasure).await?,
                    outcome => outcome?,
                },
            }
        }
        let (config, log, cause) = (self.config, self.log.clone(), self.cause.clone());
        let mut tables = HistorySweep::new(config, &log, cause, inventory, erasure);
        for group in history::groups(&in_tables) {
            let Some(mut walk) = tables.start(group, &mut self.swept).await? else { continue };
            while !walk.is_done() {
                let keepers = self.keepers(&walk.info()).await?;
                self.swept.add(tables.lot(&mut walk, &keepers).await?);
            }
            walk.close().await;
        }
        tables.finish(&mut self.swept).await
    }

    /// The entry that says that an erasure or an expiry is finished.
    pub fn closing_entry(&self, rule: serde_json::Value) -> Option<Event> {
        let Swept { held, kept, not_covered, .. } = &self.swept;
        let (held, kept, not_covered) = (*held, kept.clone(), not_covered.clone());
        let (cause, versions_removed) = (self.cause.clone()?, self.swept.versions_removed);
        Some(Event::Sweep { cause, rule, held, kept, not_covered, versions_removed })
    }

    /// Destroys the segment unread if all of it must go, and otherwise names its files.
    async fn cold_files(&mut self, segment: &Segment, erasure: &Erasure<'_>) -> Result<()> {
        let keepers = self.keepers(&segment.info).await?;
        if !cold::goes_whole(segment, erasure, &keepers, self.archived(segment)) {
            for file in segment.places() {
                self.swept.cold.push(file.clone());
                self.swept
                    .not_covered
                    .push(format!("{file}, until it is thawed from cold storage"));
            }
            return Ok(());
        }
        let (rows, mut children) = (segment.rows(0), segment.rows_by_table(&segment.files, 1));
        if let Some(cause) = self.cause.clone() {
            segment.destroy(&self.log, &vec![true; rows as usize], &[], cause).await?;
        }
        children.retain(|_, rows| *rows > 0);
        self.swept.add(Place { rows, children, ..Place::of(&self.log, segment, 0) });
        Ok(())
    }

    /// When the last of its rows was archived.
    fn archived(&self, segment: &Segment) -> Timestamp {
        let origins = segment.spans.iter().flat_map(|span| &span.origins);
        origins.map(|origin| origin.at).max().unwrap_or(self.now)
    }

    async fn files(
        &mut self,
        segment: &Segment,
        member: usize,
        erasure: &Erasure<'_>,
    ) -> Result<()> {
        let (family, filter) = (&*segment.info.family, filter_for(erasure, &segment.info, member)?);
        let mut blocks = segment.read_where(member, Ok(Some(filter)));
        let Some(first) = blocks.try_next().await? else { return Ok(()) };
        let keepers = self.keepers(&segment.info).await?;
        let mut judge = Judge::new(erasure, &segment.info, member, &keepers)?;
        let archived = self.archived(segment);
        let mut next = Some(first);
        while let Some(rows) = next {
            for row in rows.iter() {
                if judge.takes(row) {
                    judge.note_match(family_of(family, member, row), row, archived)?;
                }
            }
            next = blocks.try_next().await?;
        }
        if judge.matches() == 0 {
            return Ok(());
        }
        for other in judge.relatives() {
            each_row(segment, other, |id, row| {
                judge.note_relative((other, id), row, archived).map(drop)
            })
            .await?;
        }
        let place = Place::of(&self.log, segment, member);
        for other in (member..family.members.len()).filter(|_| erasure.observe.is_some()) {
            let place = &Place::of(&self.log, segment, other);
            let show = |id, row: Row<'_>| {
                judge.show(place, other, id, row);
                Ok(())
            };
            each_row(segment, other, show).await?;
        }
        let place = judge.tally(place);
        match self.cause.clone().filter(|_| place.rows > 0) {
            Some(cause) if member == 0 && erasure.edit.is_none() => {
                self.destroy_families(segment, &judge, cause).await?;
            }
            Some(cause) => {
                let fate =
                    |member, row: Row<'_>| judge.fate(member, family_of(family, member, row), row);
                segment.revise(&self.log, cause, &fate).await?;
            }
            None => {}
        }
        self.swept.add(place);
        Ok(())
    }

    async fn destroy_families(
        &self,
        segment: &Segment,
        judge: &Judge<'_>,
        cause: Cause,
    ) -> Result<()> {
        // Expiry comes back for the next oldest rows, so it sorts the rest by age.
        let age = segment.info.age.as_ref().filter(|_| matches!(cause, Cause::Expire { .. }));
        let reader = age.map(|age| AgeReader::new(segment.info.family.root(), age));
        let (reader, mut marked, mut ages) = (reader.transpose()?.flatten(), vec![], vec![]);
        let mark = |id, row: Row<'_>| {
            let is_kept = judge.stay_of(0, id, row).flatten().is_some();
            marked.push(judge.fate(0, id, row)? == Revision::Goes);
            ages.extend(reader.as_ref().map(|reader| reader.of_row(row).filter(|_| !is_kept)));
            Ok(())
        };
        each_row(segment, 0, mark).await?;
        segment.destroy(&self.log, &marked, &ages, cause).await.map(drop)
    }

    pub async fn log_of(&mut self, table: &str) -> Result<Arc<Log>> {
        if let Some(log) = self.logs.get(table) {
            return Ok(log.clone());
        }
        let (config, database) = (self.config, self.log.database());
        let log = match self.cause {
            _ if table == self.log.table() => self.log.clone(),
            Some(_) => open_log(config, database, table).await?,
            None => self.log.store().log(database, table).await?,
        };
        self.logs.insert(table.to_owned(), log.clone());
        Ok(log)
    }

    /// The holds and the minimums on a segment's tables, as they stand now.
    async fn keepers(&mut self, info: &Arc<SegmentInfo>) -> Result<Arc<Keepers>> {
        let (family, mut logs) = (&*info.family, Vec::new());
        for table in family.tables() {
            let log = self.log_of(&table.label).await?;
            log.refresh().await?;
            logs.push(log);
        }
        let revisions: Vec<_> = logs.iter().map(|log| log.hold_revision()).collect();
        if let Some(last) = &self.last_read
            && Arc::ptr_eq(&last.info, info)
            && last.revisions == revisions
            && last.index.is_current().await?
        {
            return Ok(last.keepers.clone());
        }
        let (database, index) =
            (self.log.database(), HoldIndex::read(self.log.store(), self.now).await?);
        let servers: Vec<&ServerId> = self.server.iter().chain([&info.server]).collect();
        let naming = DatabaseNames::of(self.config, database);
        let kin = index.kin_of(&naming, (database, self.shards), family, &servers);
        if self.cause.is_some() {
            index.refuse_lost(database, &kin, family).await?;
        }
        let minimums = Minimums::for_archive(self.config, database, family, &servers).await?;
        let keepers =
            Arc::new(Keepers::read(family, &logs, (&index, &kin), &minimums, self.now).await?);
        self.last_read =
            Some(ReadKeepers { info: info.clone(), index, revisions, keepers: keepers.clone() });
        Ok(keepers)
    }
}

/// A table that is alone needs no id, and may have no key to make one of.
fn family_of(family: &Family, member: usize, row: Row<'_>) -> FamilyId {
    match member {
        0 if family.has_children() => family_of_root(family.root(), row, &mut Vec::new()),
        0 => FamilyId::default(),
        _ => family_of_child(row).unwrap_or_default(),
    }
}

async fn each_row(
    segment: &Segment,
    member: usize,
    mut visit: impl FnMut(FamilyId, Row<'_>) -> Result<()>,
) -> Result<()> {
    let mut blocks = segment.read(member, None);
    while let Some(rows) = blocks.try_next().await? {
        rows.iter().try_for_each(|row| visit(family_of(&segment.info.family, member, row), row))?;
    }
    Ok(())
}
