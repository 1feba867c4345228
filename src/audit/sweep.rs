//! Destroying the archived families that a selector takes and no hold keeps.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use serde::Serialize;

use crate::archive::{Cause, Filter, Log, Segment};
use crate::error::Result;
use crate::policy::{Config, Policy};
use crate::row::{FamilyId, family_of_child, family_of_root};
use crate::run::{self, HoldIndex};
use crate::schema::Table;
use crate::selector::{Hold, Selector};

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
    server: Option<String>,
    /// By table, the root's too.
    logs: HashMap<String, Arc<Log>>,
    pub swept: Swept,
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
            logs: HashMap::new(),
            swept: Swept::default(),
        }
    }

    pub fn on_server(self, server: Option<&str>) -> Self {
        Self { server: server.map(str::to_owned), ..self }
    }

    pub async fn segment(&mut self, segment: &Segment, selector: &Selector) -> Result<()> {
        if !segment.is_parquet() || segment.read(0, Some(selector)).try_next().await?.is_none() {
            return Ok(());
        }
        let (filter, root) = (segment.filter(selector)?, segment.info.family.root());
        let holds = self.holds(segment).await?;
        let held_families = held_through_children(segment, &holds).await?;
        let (mut marked, mut scratch) = (Vec::new(), Vec::new());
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
            }
        }
        if let Some(cause) = self.cause.clone().filter(|_| marked.contains(&true)) {
            let lost = segment.destroy(&self.log, &marked, cause).await?;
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
            Some(_) => run::open_log(config, database, table).await?,
            None => Log::open(self.log.store(), database, table, None).await?,
        };
        self.logs.insert(table.to_owned(), log.clone());
        Ok(log)
    }

    /// For each table of the segment, the holds on it as they stand now.
    async fn holds(&mut self, segment: &Segment) -> Result<Vec<Vec<Filter>>> {
        let (mut filters, mut seen) = (Vec::new(), HashSet::new());
        let (store, family, now) =
            (self.log.store().clone(), &segment.info.family, Timestamp::now());
        let servers: Vec<&str> =
            self.server.iter().chain([&segment.info.server]).map(String::as_str).collect();
        let kin =
            HoldIndex::read(&store, now).await?.kin_in(self.config, self.policy, family, &servers);
        for table in family.tables() {
            let log = self.log_of(&table.label).await?;
            log.refresh().await?;
            let mut own = Vec::new();
            for hold in kin.holds(&store, &log, now).await? {
                // Parents come first, and a hold that keeps a parent keeps its family.
                let first_id = super::hold::shared_id(&hold.id).to_owned();
                if seen.insert(first_id) || hold.ancestors.is_empty() || filters.is_empty() {
                    own.push(filter_of(&hold, table));
                }
            }
            filters.push(own);
        }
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
    Filter::new(table, hold.age.as_ref(), &selector).unwrap_or_default()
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
