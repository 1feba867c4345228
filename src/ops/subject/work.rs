//! The steps that an erasure and a replay share: remember, act, search again, and log.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::archived;
use super::map::BlockMap;
use super::outcome::{self, SubjectReport, distinct};
use super::search::{MAY_BE_A_STRANGERS, Search};
use super::sight::{RowFate, SearchSite, Survey};
use crate::archive::{Archive, Cause, Event, Store, SubjectPlace};
use crate::checkpoint::known_logs::Logs;
use crate::holds::erasures::{ErasureNote, Erasures, LinkValues, Mark, MarkedRows, marked_columns};
use crate::model::error::{Error, Kind, Result};
use crate::model::failpoint;
use crate::model::outcome::Outcome;
use crate::model::row::{Rows, Value};
use crate::policy::Config;
use crate::run::{self, ChosenRows, Job};

/// Rows that keep arriving end the erasure after this many searches.
const MOST_PASSES: usize = 4;

pub struct Work<'a> {
    pub config: &'a Arc<Config>,
    pub search: &'a Search<'a>,
    pub erasures: &'a Erasures,
    pub id: String,
    pub reason: String,
    /// For an erasure, its kind and the hashes of the value, as typed and as `"hash"` would leave it.
    pub person: Option<(String, Vec<u64>)>,
    pub stop: &'a CancellationToken,
    /// The rows that were to go, with those of an interrupted attempt.
    pub planned: Vec<MarkedRows>,
    pub notes: BTreeSet<String>,
    /// Why steps of the last pass did not finish.
    pub failures: Failures,
}

type Failures = HashMap<SubjectPlace, String>;

impl Work<'_> {
    /// Returns the last search too.
    pub async fn carry_out(&mut self, mut survey: Survey) -> Result<(SubjectReport, Survey)> {
        let store = Archive::for_writing(self.config)?.store;
        for map in self.search.maps {
            crate::ops::check_store(self.config, &map.block.policy).await?;
        }
        let (mut written, mut doubts) = (HashSet::new(), BTreeSet::new());
        for pass in 0..MOST_PASSES {
            // A search no longer reaches such a row once its possible parent is erased.
            doubts.extend(survey.sights.iter().filter_map(|sight| match &sight.fate {
                RowFate::Left(why) if MAY_BE_A_STRANGERS.contains(&why.as_str()) => {
                    Some((sight.place.clone(), why.clone()))
                }
                _ => None,
            }));
            self.remember(&store, &survey, &mut written).await?;
            failpoint::reach("subject-remembered").await;
            let due = survey.due();
            if pass > 0 && due == 0 || pass + 1 == MOST_PASSES || self.stop.is_cancelled() {
                break;
            }
            self.failures = self.act(&survey).await;
            survey = self.search.run().await?;
            if survey.due() >= due && !self.failures.is_empty() {
                self.remember(&store, &survey, &mut written).await?;
                break;
            }
        }

        survey.troubles.extend(doubts);
        let places = outcome::places(&survey, Some(&self.planned), &self.failures);
        let mut report = SubjectReport::new(self.id.clone(), self.reason.clone(), places, false);
        report.kind = self.person.as_ref().map(|(kind, _)| kind.clone()).unwrap_or_default();
        report.notes = self.notes.iter().cloned().collect();
        if self.stop.is_cancelled() && survey.due() > 0 {
            report.outcome = Outcome::Stopped;
        }
        self.log(&store, &mut report).await?;
        Ok((report, survey))
    }

    /// Comes before any row goes, so that none is erased and then forgotten.
    async fn remember(
        &mut self,
        store: &Store,
        survey: &Survey,
        written: &mut HashSet<(SubjectPlace, Mark, bool)>,
    ) -> Result<()> {
        let (recall, marker, is_first) =
            (self.erasures.recall()?, self.search.marker, written.is_empty());
        let mut rows: BTreeMap<_, MarkedRows> = BTreeMap::new();
        let mut values: HashMap<(usize, usize), BTreeSet<u64>> = HashMap::new();
        for (sight, copies) in distinct(survey) {
            let (site, is_kept) =
                (&survey.sites[sight.site], matches!(sight.fate, RowFate::Kept(_)));
            // A child that may be a stranger's must not be erased by a later replay either.
            let is_unsure = matches!(&sight.fate, RowFate::Left(why) if MAY_BE_A_STRANGERS.contains(&why.as_str()));
            let is_known =
                is_kept && self.person.is_none() && recall.is_kept(&sight.mark) == Some(true);
            if matches!(sight.fate, RowFate::Unchanged | RowFate::Undecided)
                || is_unsure
                || is_known
                || !written.insert((sight.place.clone(), sight.mark, is_kept))
            {
                continue;
            }
            let columns = marked_columns(&sight.table);
            let marked = rows
                .entry((sight.erasure, sight.place.clone(), columns.clone(), site.redacts))
                .or_insert_with(|| MarkedRows {
                    place: sight.place.clone(),
                    columns,
                    is_redacted: site.redacts,
                    erased: Vec::new(),
                    kept: Vec::new(),
                });
            (if is_kept { &mut marked.kept } else { &mut marked.erased })
                .extend(std::iter::repeat_n(sight.mark, copies as usize));
        }
        for sight in survey
            .sights
            .iter()
            .filter(|it| !matches!(it.fate, RowFate::Unchanged | RowFate::Undecided))
        {
            let map = survey.sites[sight.site].map;
            for (position, table) in self.search.maps[map]
                .tables
                .iter()
                .enumerate()
                .filter(|(_, it)| it.link.table == sight.place.table)
            {
                let value = sight
                    .table
                    .find(&table.link.column)
                    .and_then(|column| sight.row.row().get(column));
                let hash = value
                    .filter(|it| *it != Value::Null)
                    .map(|it| marker.value(it, &mut Vec::new()));
                values.entry((map, position)).or_default().extend(hash);
            }
        }
        if rows.is_empty() && !(is_first && self.person.is_some()) {
            return Ok(());
        }

        let mut subject: BTreeSet<u64> =
            self.person.iter().flat_map(|(_, typed)| typed).copied().collect();
        subject.extend(
            values
                .iter()
                .filter(|((_, table), _)| *table == 0 && self.person.is_some())
                .flat_map(|(_, it)| it),
        );
        let packed =
            |values: &BTreeSet<u64>| values.iter().map(|it| it.to_be_bytes()).collect::<Vec<_>>();
        let mut links = Vec::new();
        for (position, map) in self.search.maps.iter().enumerate() {
            for (at, table) in map.tables.iter().enumerate() {
                let mut own = values.remove(&(position, at)).unwrap_or_default();
                own.extend(subject.iter().filter(|_| at == 0));
                links.extend(
                    (!own.is_empty())
                        .then(|| LinkValues { link: table.link.clone(), values: packed(&own) }),
                );
            }
        }

        let mut notes: BTreeMap<Option<usize>, ErasureNote> = BTreeMap::new();
        if let Some((kind, _)) = &self.person {
            notes.insert(None, ErasureNote { subject: packed(&subject), ..note(&self.id, kind) });
        }
        for ((erasure, ..), marked) in rows {
            self.planned.push(marked.clone());
            let past = erasure.map(|it| &recall.erasures[it]);
            if let Some(past) = past {
                notes.entry(erasure).or_insert_with(|| note(&past.id, &past.kind));
            }
            notes.entry(erasure).and_modify(|note| note.rows.push(marked));
        }
        self.erasures.add(store, &links, &Vec::from_iter(notes.into_values())).await
    }

    /// Children go first, so that an interrupted erasure still finds them through their parents.
    async fn act(&mut self, survey: &Survey) -> Failures {
        let (mut failures, mut failed_at) = (Failures::new(), HashMap::new());
        let deepest = survey.sites.iter().map(|site| site.table).max().unwrap_or(0);
        for table in (0..=deepest).rev() {
            let sites = survey.sites.iter().enumerate().filter(|(_, site)| site.table == table);
            let (waiting, sites): (Vec<_>, Vec<_>) = sites.partition(|(_, site)| {
                let is_unread = |(place, _): &(SubjectPlace, String)| {
                    self.search.maps[site.map]
                        .tables
                        .iter()
                        .skip(table + 1)
                        .any(|it| it.link.table == place.table)
                        && place.database == site.place.database
                };
                failed_at.get(&site.map).is_some_and(|failed| *failed > table)
                    || survey.troubles.iter().any(is_unread)
            });
            let waiting = waiting
                .into_iter()
                .filter(|(at, _)| survey.at(*at).any(|it| it.fate == RowFate::Due));
            failures.extend(waiting.map(|(_, site)| {
                (
                    site.place.clone(),
                    "they wait for their child rows, which only they lead to".to_owned(),
                )
            }));

            let (live, archives): (Vec<_>, Vec<_>) =
                sites.into_iter().partition(|(_, site)| site.live.is_some());
            let mut errors = self.in_tables(survey, live).await;
            for (position, site) in archives {
                if !self.stop.is_cancelled()
                    && let Err(error) = self.in_archive(survey, position, site).await
                {
                    errors.push((site, error));
                }
            }
            for (site, error) in errors {
                failures.insert(site.place.clone(), self.search.words(&error));
                failed_at.entry(site.map).or_insert(table);
            }
        }
        failures
    }

    /// A row that another block's rows reference goes in a later round.
    async fn in_tables<'s>(
        &self,
        survey: &Survey,
        sites: Vec<(usize, &'s SearchSite)>,
    ) -> Vec<(&'s SearchSite, Error)> {
        let mut pending = Vec::new();
        for (position, site) in sites {
            let Some((policy, family)) = &site.live else { continue };
            let due = survey.at(position).filter(|it| it.is_match && it.fate == RowFate::Due);
            let keys = Rows::from_iter(due.map(|it| it.row.row())).project(family.key_columns());
            pending.extend((!keys.is_empty()).then_some((site, policy, keys.len() as u64, keys)));
        }
        let (mut errors, mut has_moved) = (Vec::new(), true);
        while std::mem::take(&mut has_moved) {
            for (site, policy, left, keys) in pending.iter_mut().filter(|(_, _, left, _)| *left > 0)
            {
                let job = Job {
                    config: self.config.clone(),
                    policy: (*policy).clone(),
                    stop: self.stop.clone(),
                    time_limit: None,
                    progress: Arc::default(),
                    wrap_gate: None,
                };
                let summary = run::run_on(
                    job,
                    Some(ChosenRows {
                        keys: keys.clone(),
                        selector: Arc::new(site.selector.clone()),
                    }),
                )
                .await;
                failpoint::reach("subject-table").await;
                let done = summary.deleted + summary.redacted;
                (*left, has_moved) = (left.saturating_sub(done), has_moved || done > 0);
                let refusal = (summary.kept.failed > 0).then(|| {
                    "the database turned the change down, and the warnings say why".to_owned()
                });
                let locked = (summary.kept.locked > 0)
                    .then(|| "another session has them locked. Run the command again".to_owned());
                if let Some(message) = summary.message.or(refusal).or(locked) {
                    errors.push((*site, Error::new(Kind::Failed, message)));
                    *left = 0;
                }
            }
        }
        errors
    }

    async fn in_archive(
        &mut self,
        survey: &Survey,
        position: usize,
        site: &SearchSite,
    ) -> Result<()> {
        let due: HashSet<Mark> = survey
            .at(position)
            .filter(|it| it.is_match && it.fate == RowFate::Due)
            .map(|it| it.mark)
            .collect();
        // With no row due, an erasure still has the archive clear what a crashed run left.
        if due.is_empty() && self.person.is_none() {
            return Ok(());
        }
        let map: &BlockMap = &self.search.maps[site.map];
        let link = &map.tables[site.table].link;
        let cause = Cause::Erase {
            id: self.id.clone(),
            policy: map.block.policy.name.clone(),
            reason: self.reason.clone(),
            columns: vec![link.column.clone()],
        };
        self.notes.extend(
            archived::erase(self.config, map, self.search.marker, site, &due, cause).await?,
        );
        failpoint::reach("subject-archive").await;
        Ok(())
    }

    /// Tells each table's log, and wipes the keys that this host and ended holds still have.
    async fn log(&self, store: &Store, report: &mut SubjectReport) -> Result<()> {
        let mapped = self.search.maps.iter().filter(|_| self.person.is_some());
        let mut tables: BTreeSet<(&String, &String)> = mapped
            .flat_map(|map| map.tables.iter().map(|it| (&map.database().name, &it.link.table)))
            .collect();
        let changed =
            report.places.iter().filter(|it| self.person.is_some() || it.erased + it.redacted > 0);
        tables.extend(changed.map(|it| (&it.place.database, &it.place.table)));
        for (database, table) in tables {
            let places: Vec<_> = report
                .places
                .iter()
                .filter(|it| (&it.place.database, &it.place.table) == (database, table))
                .cloned()
                .collect();
            let logs = Logs::new(self.config, database).await?;
            logs.checkpoints.forget_positions(&logs.place(table)).await?;
            if places.is_empty() && !store.has_log(database, table).await? {
                continue;
            }
            let log = logs.open(table, None).await?;
            log.forget_ended_holds(Timestamp::now() - jiff::SignedDuration::from_hours(24)).await?;
            let complete = places.iter().all(|place| place.left.is_empty());
            let event = Event::Subject {
                id: self.id.clone(),
                kind: report.kind.clone(),
                reason: self.reason.clone(),
                replay: self.person.is_none(),
                complete,
                places,
            };
            report.heads.insert(format!("{database}/{table}"), log.append(event).await?.hash);
            failpoint::reach("subject-logged").await;
        }
        Ok(())
    }
}

pub fn note(erasure: &str, kind: &str) -> ErasureNote {
    let (subject, rows, spared) = Default::default();
    ErasureNote {
        erasure: erasure.to_owned(),
        kind: kind.to_owned(),
        at: Timestamp::now(),
        subject,
        rows,
        spared,
        is_finished: false,
    }
}
