//! Destroying the archived families that a selector takes and no hold keeps.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use serde::Serialize;

use crate::archive::{Cause, Filter, Log, Segment, SegmentInfo};
use crate::checkpoint::open_log;
use crate::db::{Server, ServerId};
use crate::holds::HoldIndex;
use crate::model::error::Result;
use crate::model::row::{FamilyId, family_of_child, family_of_root};
use crate::model::schema::Table;
use crate::model::selector::{AgeReader, Hold, Selector};
use crate::policy::{Config, Policy};

#[derive(Debug, Default, Serialize)]
pub struct Swept {
    /// Rows of the policy's table that were taken and not held.
    pub rows: u64,
    /// What was destroyed of the other tables.
    pub children: BTreeMap<String, u64>,
    pub held: u64,
    pub not_covered: Vec<String>,
}

pub struct Sweep<'a> {
    config: &'a Config,
    policy: &'a Policy,
    log: Arc<Log>,
    /// With none, rows are only counted and nothing is written.
    cause: Option<Cause>,
    /// The database's identity now, if it was asked.
    server: Option<ServerId>,
    /// Holds that end after this are in force.
    pub now: Timestamp,
    last_read: Option<ReadHolds>,
    /// By table, the root's too.
    logs: HashMap<String, Arc<Log>>,
    pub swept: Swept,
}

/// The holds on one kind of segment, and what would show that they have changed.
struct ReadHolds {
    info: Arc<SegmentInfo>,
    index: HoldIndex,
    revisions: Vec<u64>,
    filters: Arc<Vec<Vec<Filter>>>,
}

impl<'a> Sweep<'a> {
    pub fn new(
        config: &'a Config,
        policy: &'a Policy,
        log: &Arc<Log>,
        cause: Option<Cause>,
    ) -> Self {
        Self {
            config,
            policy,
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

    pub async fn segment(&mut self, segment: &Segment, selector: &Selector) -> Result<()> {
        if !segment.is_parquet() || segment.read(0, Some(selector)).try_next().await?.is_none() {
            return Ok(());
        }
        let (filter, root) = (segment.filter(selector)?, segment.info.family.root());
        let holds = self.holds(segment).await?;
        let held_families = held_through_children(segment, &holds).await?;
        let (mut marked, mut scratch) = (Vec::new(), Vec::new());
        // Expiry comes back for the next oldest rows, so it sorts the rest by age.
        let age =
            segment.info.age.as_ref().filter(|_| matches!(self.cause, Some(Cause::Expire { .. })));
        let (reader, mut ages) =
            (age.map(|age| AgeReader::new(root, age)).transpose()?.flatten(), Vec::new());
        let mut blocks = segment.read(0, None);
        while let Some(rows) = blocks.try_next().await? {
            for row in rows.iter() {
                let taken = filter.takes(row);
                let held = taken
                    && (holds[0].iter().any(|hold| hold.may_take(row))
                        || held_families.contains(&family_of_root(root, row, &mut scratch)));
                self.swept.held += u64::from(held);
                self.swept.rows += u64::from(taken && !held);
                marked.push(taken && !held);
                ages.extend(reader.as_ref().map(|reader| reader.of_row(row).filter(|_| !held)));
            }
        }
        if let Some(cause) = self.cause.clone().filter(|_| marked.contains(&true)) {
            let lost = segment.destroy(&self.log, &marked, &ages, cause).await?;
            for (table, rows) in lost.into_iter().filter(|(table, _)| *table != root.label) {
                *self.swept.children.entry(table).or_default() += rows;
            }
        }
        Ok(())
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

    /// For each table of the segment, the holds on it as they stand now.
    async fn holds(&mut self, segment: &Segment) -> Result<Arc<Vec<Vec<Filter>>>> {
        let (info, mut logs) = (&segment.info, Vec::new());
        for table in info.family.tables() {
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
            return Ok(last.filters.clone());
        }
        let (store, mut filters, mut seen) = (self.log.store(), Vec::new(), HashSet::new());
        let servers: Vec<&ServerId> = self.server.iter().chain([&info.server]).collect();
        let index = HoldIndex::read(store, self.now).await?;
        let kin = index.kin_in(self.config, self.policy, &info.family, &servers);
        if self.cause.is_some() {
            index.refuse_lost(self.log.database(), &kin, &info.family).await?;
        }
        for (table, log) in info.family.tables().zip(logs) {
            let mut holds = kin.holds(store, &log, self.now).await?;
            // Parents come first, and a hold that keeps a parent keeps its family.
            holds.retain(|hold| {
                let first_id = crate::ops::hold::shared_id(&hold.id).to_owned();
                seen.insert(first_id) || hold.ancestors.is_empty() || filters.is_empty()
            });
            filters.push(Hold::merged(&holds).iter().map(|hold| filter_of(hold, table)).collect());
        }
        let filters = Arc::new(filters);
        self.last_read =
            Some(ReadHolds { info: info.clone(), index, revisions, filters: filters.clone() });
        Ok(filters)
    }
}

/// What cannot be decided from this table's rows alone is left out, which only keeps more.
fn filter_of(hold: &Hold, table: &Table) -> Filter {
    let mut selector = hold.selector.clone();
    for (join, _) in hold.ancestors.iter().rev() {
        let through_join = |(column, values): (String, Vec<String>)| {
            join.iter()
                .find(|(_, theirs)| *theirs == column)
                .map(|(ours, _)| (ours.clone(), values))
        };
        let matches = selector.matches.into_iter().filter_map(through_join).collect();
        selector = Selector { matches, ..Selector::default() };
    }
    Filter::for_hold(table, hold.age.as_ref(), &selector).unwrap_or_default()
}

async fn held_through_children(
    segment: &Segment,
    holds: &[Vec<Filter>],
) -> Result<HashSet<FamilyId>> {
    let mut held = HashSet::new();
    for (member, holds) in holds.iter().enumerate().skip(1) {
        if holds.is_empty() {
            continue;
        }
        let mut blocks = segment.read(member, None);
        while let Some(rows) = blocks.try_next().await? {
            let rows = rows.iter().filter(|row| holds.iter().any(|hold| hold.may_take(*row)));
            held.extend(rows.filter_map(family_of_child));
        }
    }
    Ok(held)
}
