//! Searching one table's rows: in files, in history tables, and on request in the table itself.

mod conditions;
mod families;
mod live;
mod printed;
pub mod runs;

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

pub use families::{Hits, Location};
use futures_util::TryStreamExt;
use jiff::Timestamp;

use self::conditions::Conditions;
use self::live::LiveHits;
use self::printed::Printed;
use super::archived::runs::{RunRows, no_such_run};
use super::archived::{ArchivedLogs, Found, LiveTables, Part, Versions};
use super::choice::RowChoice;
use crate::archive::{Archive, Log, Segment};
use crate::model::error::Result;
use crate::model::failpoint;
use crate::model::row::FamilyId;
use crate::model::schema::Table;
use crate::model::selector::age_column::Age;
use crate::model::words::counted;
use crate::policy::{Config, Policy};
use crate::run;

/// With `--children`, this many bytes of parents share one reading of the child tables.
const PARENT_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Query {
    pub choice: RowChoice,
    /// Only the rows that these runs took.
    pub runs: Vec<String>,
    pub with_children: bool,
    pub with_live: bool,
    pub all_versions: bool,
}

pub struct Search {
    /// The table's own log is the first.
    logs: Arc<ArchivedLogs>,
    table: String,
    /// The policy whose exports may be searched.
    policy: Option<String>,
    query: Query,
    conditions: Conditions,
    /// For rows that were archived as another table's children, and for live rows.
    age: Option<Age>,
    runs: Option<RunRows>,
    live: Option<Arc<LiveTables>>,
}

type Take<'a> = &'a mut dyn FnMut(&Hits) -> bool;

/// One search for each of the policy's databases.
pub async fn of_policy(config: &Config, name: &str, query: &Query) -> Result<Vec<Search>> {
    let (archive, mut searches) = (Archive::for_reading(config)?, Vec::new());
    for policy in config.select(&[name.to_owned()])? {
        let log = archive
            .log(&policy.database.name, &run::locate_in(&archive.store, &policy).await?)
            .await?;
        searches.push(Search::new(log, Some((config, &policy)), query).await?);
    }
    check_runs(&searches, name, query).map(|()| searches)
}

/// `name` is `DATABASE/TABLE`.
pub async fn of_table(archive: &Archive, name: &str, query: &Query) -> Result<Vec<Search>> {
    let (database, table) = archive.table_named(name).await?;
    let searches = vec![Search::new(archive.log(&database, &table).await?, None, query).await?];
    check_runs(&searches, name, query).map(|()| searches)
}

fn check_runs(searches: &[Search], name: &str, query: &Query) -> Result<()> {
    let is_known = |typed: &&String| {
        searches
            .iter()
            .any(|search| search.logs.logs[0].runs.find(typed, |it| search.is_ours(it)).is_some())
    };
    query
        .runs
        .iter()
        .find(|typed| !is_known(typed))
        .map_or(Ok(()), |typed| Err(no_such_run(typed, name)))
}

impl Search {
    async fn new(log: Arc<Log>, source: Option<(&Config, &Policy)>, query: &Query) -> Result<Self> {
        let (config, policy) = source.unzip();
        let selector = query.choice.for_log(policy, &log).await?;

        let logs = ArchivedLogs::of_table(log.clone(), config).await?;
        let live = match policy.filter(|policy| query.with_live && !policy.is_gone()) {
            Some(policy) => {
                Some(Arc::new(LiveTables::connect(policy, query.with_children, &selector).await?))
            }
            None => None,
        };
        let inventory = &logs.logs[0].inventory;
        let archived = inventory.all().map(|segment| &*segment.info.family);
        let conditions =
            Conditions::split(selector, archived.chain(live.iter().map(|live| &*live.family)))?;
        if live.as_ref().is_none_or(|live| !conditions.fits(live.family.root())) {
            inventory.check(&conditions.root)?;
        }
        let archived_age = || inventory.all().filter_map(|segment| segment.info.age.clone()).last();
        let mut search = Self {
            age: policy.and_then(|policy| policy.age.clone()).or_else(archived_age),
            table: log.table().to_owned(),
            policy: policy.map(|policy| policy.name.clone()),
            query: query.clone(),
            logs: logs.clone(),
            conditions,
            runs: None,
            live,
        };
        if !query.runs.is_empty() {
            let runs = query
                .runs
                .iter()
                .filter_map(|typed| logs.logs[0].runs.find(typed, |it| search.is_ours(it)));
            search.runs = Some(RunRows::new(&runs.collect::<Vec<_>>(), inventory)?);
        }
        Ok(search)
    }

    fn is_ours(&self, policy: &str) -> bool {
        self.policy.as_ref().is_none_or(|own| own == policy)
    }

    /// A policy's own exports are searched only if it has archived nothing.
    fn exports<'a>(&self, logs: &'a ArchivedLogs) -> Vec<&'a Segment> {
        let is_ours = |segment: &&Segment| self.policy.as_ref() == Some(&segment.info.policy);
        let inventory = &logs.logs[0].inventory;
        let has_archived = inventory.segments().any(|segment| is_ours(&segment));
        inventory.exports().filter(|segment| is_ours(segment) && !has_archived).collect()
    }

    /// Every archived row of the table is searched, whichever policy took it.
    fn parts(&self, logs: &ArchivedLogs) -> Vec<Part> {
        let exports = self.exports(logs);
        let mut parts: Vec<Part> = match exports.is_empty() {
            true => logs.parts_of(&self.table).cloned().collect(),
            false => {
                exports.into_iter().flat_map(|segment| Part::in_files(segment).take(1)).collect()
            }
        };
        parts.retain(|part| {
            self.runs.as_ref().is_none_or(|runs| part.member == 0 && runs.has_some_of(part.spans()))
        });
        parts
    }

    pub fn label(&self) -> &str {
        &self.table
    }

    /// Each definition that the table has had, the newest last.
    pub fn tables(&self) -> Vec<Table> {
        let mut parts = self.parts(&self.logs);
        parts.dedup_by(|one, other| one.table() == other.table());
        let live = self.live.iter().map(|live| live.family.root());
        parts.iter().map(Part::table).chain(live).cloned().collect()
    }

    /// Stops once `take` returns false, and returns whether it came to the end.
    pub async fn run(&mut self, take: Take<'_>) -> Result<bool> {
        let (mut live_hits, since) = (LiveHits::new(Timestamp::now()), Timestamp::now());
        if let Some(live) = &self.live {
            if !live_hits
                .search(live, &self.conditions, self.age.as_ref(), self.query.with_children, take)
                .await?
            {
                return Ok(false);
            }
            // A row that left the table during that search is in the log by now.
            self.logs = self.logs.reread().await?;
        }
        let live =
            self.live.clone().map(|live| Versions::new(&self.logs).with_lookups(live, since));
        let mut reading = PartReading {
            versions: Versions::new(&self.logs),
            trial: Versions::new(&self.logs),
            live,
            live_hits,
            printed: Printed::default(),
        };
        let mut left = VecDeque::from(self.parts(&self.logs));
        while let Some(part) = left.pop_front() {
            if self.why_skipped(&part)?.is_some() {
                continue;
            }
            reading.printed.begin(&part);
            failpoint::reach("find-segment").await;
            match self.read(&part, &mut reading, take).await {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) => {
                    self.logs = self.logs.reread_after(error.clone()).await?;
                    left = reading.printed.still_to_read(self.parts(&self.logs)).ok_or(error)?;
                }
            }
        }
        Ok(true)
    }

    async fn read(&self, part: &Part, reading: &mut PartReading, take: Take<'_>) -> Result<bool> {
        let (selector, families) = self.conditions.narrow(part).await?;
        if families.as_ref().is_some_and(HashSet::is_empty) {
            return Ok(true);
        }
        let is_export = part.segments()[0].export.is_some();
        let has_children = self.query.with_children && part.info.family.has_children();
        let (mut blocks, mut waiting) = (part.read(&selector, self.age.as_ref()), Found::default());
        loop {
            let block = blocks.try_next().await?;
            let is_last = block.is_none();
            waiting.append(block.unwrap_or_default().filtered(|found, at| {
                families.as_ref().is_none_or(|families| families.contains(&found.families[at]))
                    && self.runs.as_ref().is_none_or(|runs| runs.has(&found.origins[at]))
            }));
            if !waiting.rows.is_empty()
                && (is_last || !has_children || waiting.rows.bytes() >= PARENT_BYTES)
            {
                let mut found = reading.printed.unseen(std::mem::take(&mut waiting));
                let seen = Printed::digests(&found);
                let (mut superseded, mut outdated) = (Vec::new(), HashSet::new());
                if self.query.all_versions && !is_export {
                    superseded = reading
                        .live
                        .as_mut()
                        .unwrap_or(&mut reading.versions)
                        .superseded(part, &found)
                        .await?;
                } else if !is_export && self.runs.is_none() {
                    (found, outdated) = self.current(part, found, reading).await?;
                }
                let mut hits =
                    Hits::archived(part, found, has_children, &outdated, &mut reading.versions)
                        .await?;
                hits.superseded = superseded;
                hits.runs = hits
                    .origins
                    .iter()
                    .filter(|_| self.query.all_versions)
                    .map(|origin| self.logs.run_of(origin))
                    .collect();
                reading.printed.note(seen);
                if !hits.rows().is_empty() && !take(&hits) {
                    return Ok(false);
                }
            }
            if is_last {
                return Ok(true);
            }
        }
    }

    /// Leaves out superseded rows. Where children matter, it keeps and names those that have children
    /// which no newer version has, since nothing else would show them.
    async fn current(
        &self,
        part: &Part,
        found: Found,
        reading: &mut PartReading,
    ) -> Result<(Found, HashSet<FamilyId>)> {
        let found = reading.live_hits.leave_out(part.table(), found);
        let superseded = reading.versions.superseded(part, &found).await?;
        let (mut current, mut older) = (Found::default(), Found::default());
        for (at, row) in found.rows.iter().enumerate() {
            let to = if superseded[at] { &mut older } else { &mut current };
            to.push(row, found.origins[at], found.families[at]);
        }
        if let Some(live) = &mut reading.live {
            current = live.current(part, current).await?;
        }
        let mut outdated = HashSet::new();
        if !older.rows.is_empty()
            && part.member == 0
            && (self.query.with_children || !self.conditions.children.is_empty())
        {
            let families = older.families.iter().copied().collect();

            let hits =
                Hits::archived(part, older.clone(), true, &families, &mut reading.trial).await?;
            outdated.extend(hits.families_with_children());
            current.append(older.filtered(|older, at| outdated.contains(&older.families[at])));
        }
        Ok((current, outdated))
    }

    fn why_skipped(&self, part: &Part) -> Result<Option<String>> {
        let segment = &part.segments()[0];
        Ok(match (&part.info.into, &segment.export) {
            (Some(into), _) if part.is_out_of_reach() => Some(format!(
                "the rows in the table {} of {}, which only a policy file with that database can reach",
                into.table.name, into.database
            )),
            (_, Some((run, _))) if !segment.is_parquet() => {
                Some(format!("the export in copies/{run}, which is not Parquet"))
            }
            _ => self
                .conditions
                .lacking(part, self.age.as_ref())?
                .map(|what| format!("the rows that were archived when there was no {what}")),
        })
    }

    /// What the search could not look at.
    pub async fn skipped(&self) -> Result<Vec<String>> {
        let mut skipped = BTreeSet::new();
        for part in self.parts(&self.logs) {
            skipped.extend(self.why_skipped(&part)?);
        }
        skipped.extend(self.runs.iter().flat_map(|runs| runs.lacking.clone()));
        if let Some(live) = &self.live {
            let lacking = self.conditions.lacking_in(&live.family, 0, self.age.as_ref())?;
            skipped.extend(lacking.map(|what| format!("the live rows, which have no {what}")));
        }
        let strays = self.logs.stray_files(&self.table).await? as u64;
        skipped.extend(
            (strays > 0).then(|| {
                format!("{} of {} that no log names", counted(strays, "file"), self.table)
            }),
        );
        Ok(skipped.into_iter().collect())
    }

    /// Selected rows of a history table that no receipt lists. They were changed there, or are not ours.
    pub fn strangers(&self) -> Option<String> {
        // Each definition of the table is a part of its own, and reads the others' rows too.
        let (read, listed): (Vec<u64>, Vec<u64>) =
            self.parts(&self.logs).iter().map(Part::history_counts).unzip();
        let rows = read
            .into_iter()
            .max()?
            .checked_sub(listed.into_iter().sum())
            .filter(|rows| *rows > 0 && self.runs.is_none())?;
        Some(format!(
            "{} of the history table that the log does not know. `ebbtide verify` shows whether any was changed",
            counted(rows, "matching row")
        ))
    }

    /// Whether some of the rows may still be in the source too.
    pub fn meets_unfinished_run(&self) -> bool {
        let parts = self.parts(&self.logs);
        self.live.is_none() && parts.iter().flat_map(Part::segments).any(|segment| !segment.sealed)
    }
}

/// What one search remembers from part to part.
struct PartReading {
    versions: Versions,
    /// For a first look at children, which `versions` may be asked about only once.
    trial: Versions,
    /// Also compares with live rows.
    live: Option<Versions>,
    live_hits: LiveHits,
    printed: Printed,
}
