//! Finding the rows of one person, or those that remembered erasures know, in every place.
//!
//! A child row is normally found with its parent. Each child table is also searched by its join,
//! since its rows may have been archived or restored apart from their parents.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use super::archived::{self, ArchivedRow};
use super::keeps::Keeps;
use super::live::{self, LiveTable, selector_for};
use super::map::BlockMap;
use super::person::Person;
use super::references::{self, ReferenceCheck};
use super::sight::{RowFate, SearchSite, Sight, Survey};
use crate::archive::{SubjectPlace, SubjectStore};
use crate::holds::erasures::{
    Erasures, Mark, Marker, Recognition, is_dated, is_telling, marked_columns,
};
use crate::model::error::{Error, Result};
use crate::model::row::{Row, Rows, Value, family_id, family_of_child};
use crate::model::schema::Table;
use crate::model::selector::{Filter, Selector};
use crate::policy::Config;

const KEY_WAS_REUSED: &str =
    "their parent's key was somebody else's too, so a person must decide whose they are";
const HAS_CONDITION: &str = "they were archived without their parent, and only the database could apply the child's `where`";

const NOT_LISTED: &str =
    "no run wrote them, and the table's columns are not those of its source. Delete them by hand";

pub const MAY_BE_A_STRANGERS: [&str; 2] = [KEY_WAS_REUSED, HAS_CONDITION];

pub enum Quest<'a> {
    Person(&'a Person),
    Replay(&'a Recurrence<'a>),
}

/// What a replay looks for.
pub struct Recurrence<'a> {
    pub erasures: &'a Erasures,
    /// By block and table, the values in the link's column that have remembered hashes.
    pub values: HashMap<(usize, usize), BTreeSet<String>>,
    /// The erasures whose rows have surely come back.
    pub returned: HashSet<usize>,
    /// The erasures whose value somebody else may have now. Each search adds to them.
    pub reused: Mutex<HashSet<usize>>,
    /// The ids of the rows that a person has decided to erase.
    pub decided: &'a [String],
}

pub struct Search<'a> {
    pub config: &'a Config,
    pub maps: &'a [BlockMap],
    pub marker: &'a Marker,
    pub quest: Quest<'a>,
    /// Otherwise rows are only read, and no fate is worked out.
    pub judges: bool,
}

/// The hashes of a row's values on one side of a join.
type Tuple = Vec<u64>;

/// What is known of the parents of one child table.
#[derive(Default)]
struct Parents {
    ours: HashMap<Tuple, RowFate>,
    ours_live: HashSet<Tuple>,
    /// The marks of the child rows that were found with a parent.
    children: HashSet<Mark>,
    others_live: HashSet<Tuple>,
    others: HashSet<Tuple>,
}

pub fn row_id(mark: &Mark) -> String {
    hex::encode(&mark[..6])
}

impl Search<'_> {
    pub async fn run(&self) -> Result<Survey> {
        let mut survey = Survey::default();
        for (position, map) in self.maps.iter().enumerate() {
            if let Some(error) = &map.trouble {
                let label = map.tables.first().map_or(&map.block.policy.table, |it| &it.link.table);
                self.note_trouble(
                    &mut survey,
                    map.place(label, SubjectStore::Live, String::new()),
                    error,
                );
            }
            for table in 0..map.tables.len() {
                self.table(&mut survey, position, table).await?;
            }
        }
        if self.judges {
            let words = |error: &Error| self.words(error);
            let check = ReferenceCheck { config: self.config, marker: self.marker, words: &words };
            references::judge(&check, &mut survey).await;
        }
        Ok(survey)
    }

    pub fn words(&self, error: &Error) -> String {
        let text = error.to_string().replace("\n  ", ". ").replace('\n', ". ");
        match self.quest {
            Quest::Person(person) => person.scrub(&text),
            Quest::Replay(_) => text,
        }
    }

    fn note_trouble(&self, survey: &mut Survey, place: SubjectPlace, error: &Error) {
        survey.troubles.push((place, self.words(error)));
    }

    pub fn mark(&self, label: &str, table: &Table, row: Row<'_>) -> Mark {
        self.marker.row(label, table, &marked_columns(table), row).unwrap_or_default()
    }

    fn tuple<'n>(
        &self,
        table: &Table,
        row: Row<'_>,
        columns: impl Iterator<Item = &'n String>,
    ) -> Tuple {
        let value =
            |name: &String| table.find(name).and_then(|at| row.get(at)).unwrap_or(Value::Null);
        columns.map(|name| self.marker.value(value(name), &mut Vec::new())).collect()
    }

    /// Where rows are changed and not deleted, no table goes with its parent.
    fn is_flat(&self, map: &BlockMap) -> bool {
        self.judges && map.redacts()
    }

    async fn table(&self, survey: &mut Survey, position: usize, table: usize) -> Result<()> {
        let map = &self.maps[position];
        let (own, is_flat) = (&map.tables[table], self.is_flat(map));
        let Some(selector) = self.selector(survey, position, table, false)? else { return Ok(()) };
        let site = |place, name, selector: &Selector| SearchSite {
            map: position,
            table,
            place: map.place(&own.link.table, place, name),
            selector: selector.clone(),
            live: None,
            skip_under: if is_flat { Vec::new() } else { map.ancestors(table) },
            redacts: map.redacts(),
        };

        let unparented = self.selector(survey, position, table, !is_flat)?.filter(|_| own.is_live);
        let live = unparented.map(|it| {
            (site(SubjectStore::Live, String::new(), &it), map.database(), &own.member.table.name)
        });
        let restored = own.restored.iter().map(|(database, name)| {
            (
                site(SubjectStore::Restored, format!("{}/{}", database.name, name.name), &selector),
                database,
                name,
            )
        });
        for (site, database, name) in live.into_iter().chain(restored).collect::<Vec<_>>() {
            let place = site.place.clone();
            let search = async {
                let opened = match map
                    .policy
                    .clone()
                    .filter(|_| table == 0 && !is_flat && place.place == SubjectStore::Live)
                {
                    Some(policy) => Some(LiveTable::open(policy).await?),
                    None => LiveTable::alone(map, table, database, name).await?,
                };
                let Some(mut opened) = opened else { return Ok(()) };
                let found = self.in_table(survey, site, &mut opened, &|_| true).await;
                opened.close().await;
                found
            };
            if let Err(error) = search.await {
                self.note_trouble(survey, place, &error);
            }
        }

        let site = site(SubjectStore::Archive, String::new(), &selector);
        let place = site.place.clone();
        if let Err(error) = self.in_archive(survey, site).await {
            self.note_trouble(survey, place, &error);
        }
        Ok(())
    }

    /// A restored backup or another tool may have put rows in a history table that no receipt
    /// lists. They are erased as those of a restored table are.
    async fn in_history(
        &self,
        survey: &mut Survey,
        archive: &SearchSite,
        unlisted: Vec<ArchivedRow>,
    ) -> Result<()> {
        let map = &self.maps[archive.map];
        let mut tables: HashMap<_, HashSet<Mark>> = HashMap::new();
        for ArchivedRow { place, table, row, unlisted_in, .. } in unlisted {
            let Some(name) = unlisted_in else { continue };
            let mark = self.mark(&place.table, &table, row.row());
            tables.entry((place, name)).or_default().insert(mark);
        }
        for ((place, (database, name)), marks) in tables {
            let opened = match self.config.databases.get(&database) {
                Some(database) => LiveTable::alone(map, archive.table, database, &name).await?,
                None => None,
            };
            let unmet = Mutex::new(marks.clone());
            if let Some(mut opened) = opened {
                let is_unlisted = |mark: &Mark| {
                    unmet.lock().unwrap_or_else(PoisonError::into_inner).remove(mark);
                    marks.contains(mark)
                };
                let site = SearchSite { place: place.clone(), ..archive.clone() };
                let found = self.in_table(survey, site, &mut opened, &is_unlisted).await;
                opened.close().await;
                found?;
            }
            if !unmet.into_inner().unwrap_or_else(PoisonError::into_inner).is_empty() {
                survey.troubles.push((place, NOT_LISTED.to_owned()));
            }
        }
        Ok(())
    }

    fn parents_in<'s>(
        &self,
        survey: &'s Survey,
        position: usize,
        parent: usize,
    ) -> impl Iterator<Item = &'s Sight> + Clone + use<'s> {
        let label = self.maps[position].tables[parent].link.table.clone();
        survey.sights.iter().filter(move |it| {
            survey.sites[it.site].map == position
                && it.place.table == label
                && it.fate != RowFate::Undecided
        })
    }

    /// With `unparented`, it leaves out the children that were found with their live parents.
    fn selector(
        &self,
        survey: &Survey,
        position: usize,
        table: usize,
        unparented: bool,
    ) -> Result<Option<Selector>> {
        let map = &self.maps[position];
        let own = &map.tables[table];
        let of = |values| {
            Some(Selector {
                matches: vec![(own.link.column.clone(), values)],
                ..Selector::default()
            })
        };
        Ok(match (&self.quest, own.member.parent) {
            (Quest::Replay(replay), parent) => {
                let mut values = replay.values.get(&(position, table)).cloned().unwrap_or_default();
                // Where no child goes with its parent, it must be looked for under each that is back.
                if let Some((parent, (_, column))) =
                    parent.zip(own.member.join.last()).filter(|_| self.is_flat(map))
                {
                    let back = self.parents_in(survey, position, parent);
                    let back = back.filter(|it| it.fate != RowFate::Unchanged);
                    let keys = back.filter_map(|it| it.row.row().get(it.table.find(column)?));
                    values.extend(keys.filter(|it| *it != Value::Null).map(|it| it.to_string()));
                }
                of(Vec::from_iter(values)).filter(|it| !it.matches[0].1.is_empty())
            }
            (Quest::Person(person), None) => {
                let selector = of(vec![person.value.clone()]);
                if selector
                    .as_ref()
                    .is_some_and(|it| Filter::new(&own.member.table, None, it).is_err())
                {
                    let message = format!(
                        "the value cannot be one of {}.{}",
                        own.link.table, own.link.column
                    );
                    return Err(Error::refused(message).advise("Nothing was changed."));
                }
                of(map.values_for(&person.value, Some(&self.marker.key)))
            }
            (Quest::Person(_), Some(parent)) => {
                let pairs: Vec<_> =
                    own.member.join.iter().map(|(own, theirs)| (own, theirs)).collect();
                let is_covered = |it: &Sight| {
                    unparented
                        && it.place.place == SubjectStore::Live
                        && map.policy.is_some()
                        && (parent == 0 || !it.is_match)
                };
                let parents =
                    self.parents_in(survey, position, parent).filter(|it| !is_covered(it));
                selector_for(&pairs, parents.map(|it| (&*it.table, it.row.row())))
            }
        })
    }

    /// Looks up the parents of these child rows, whoever they belong to.
    async fn parents<'r>(
        &self,
        survey: &Survey,
        site: &SearchSite,
        rows: impl Iterator<Item = (&'r Table, Row<'r>)> + Clone,
    ) -> Result<Parents> {
        let (map, mut parents) = (&self.maps[site.map], Parents::default());
        let own = &map.tables[site.table];
        let pairs: Vec<_> = own.member.join.iter().map(|(own, theirs)| (theirs, own)).collect();
        let Some((parent, selector)) = own.member.parent.zip(selector_for(&pairs, rows)) else {
            return Ok(parents);
        };
        let (above, mut marks) = (&map.tables[parent], HashSet::new());
        let tuple = |table: &Table, row: Row<'_>| {
            self.tuple(table, row, pairs.iter().map(|(theirs, _)| *theirs))
        };
        for sight in self.parents_in(survey, site.map, parent) {
            let tuple = tuple(&sight.table, sight.row.row());
            marks.insert(sight.mark);
            parents.ours_live.extend(
                (sight.place.place == SubjectStore::Live && (parent == 0 || !sight.is_match))
                    .then(|| tuple.clone()),
            );
            let fate = parents.ours.entry(tuple).or_insert(RowFate::Due);
            if sight.fate.strength() > fate.strength() {
                fate.clone_from(&sight.fate);
            }
        }
        parents.children = survey
            .sights
            .iter()
            .filter(|it| !it.is_match && it.place.table == own.link.table)
            .map(|it| it.mark)
            .collect();

        let is_other = |table: &Table, row: Row<'_>| {
            !marks.contains(&self.mark(&above.link.table, table, row))
        };
        if above.is_live
            && let Some(mut opened) =
                LiveTable::alone(map, parent, map.database(), &above.member.table.name).await?
        {
            let (rows, table) =
                (live::read(&mut opened.session, &selector, None).await?, opened.family.root());
            parents.others_live = rows
                .iter()
                .filter(|row| is_other(table, *row))
                .map(|row| tuple(table, row))
                .collect();
            opened.close().await;
        }
        parents.others.clone_from(&parents.others_live);
        if matches!(self.quest, Quest::Person(_)) && site.place.place != SubjectStore::Live
            || !parents.ours.is_empty() && parents.ours_live.len() < parents.ours.len()
        {
            let (found, _) =
                archived::look(self.config, map, &above.link.table, &selector, &[], None).await?;
            let others = found.iter().filter(|it| it.is_match && is_other(&it.table, it.row.row()));
            parents.others.extend(others.map(|it| tuple(&it.table, it.row.row())));
        }
        Ok(parents)
    }

    /// `None` for a row that is somebody else's, or that another site has.
    fn judge(
        &self,
        site: &SearchSite,
        parents: &Parents,
        table: &Table,
        row: Row<'_>,
    ) -> Result<Option<(RowFate, Option<usize>)>> {
        let map = &self.maps[site.map];
        let (own, is_live) = (&map.tables[site.table], site.place.place == SubjectStore::Live);
        let (tuple, mark) = (
            self.tuple(table, row, own.member.join.iter().map(|(own, _)| own)),
            self.mark(&own.link.table, table, row),
        );
        if is_live
            && (parents.others_live.contains(&tuple)
                && !(self.is_flat(map) && matches!(self.quest, Quest::Replay(_)))
                || !self.is_flat(map) && parents.ours_live.contains(&tuple))
        {
            return Ok(None);
        }
        let inherited = parents.ours.get(&tuple).cloned();
        let (fate, erasure) = match &self.quest {
            Quest::Person(_) if site.table == 0 => (RowFate::Due, None),
            Quest::Person(_) => {
                let Some(inherited) = inherited else { return Ok(None) };
                let is_sure = parents.children.contains(&mark)
                    || is_live && parents.ours_live.contains(&tuple);
                let fate = match () {
                    _ if is_sure => inherited,
                    _ if parents.others.contains(&tuple) => {
                        RowFate::Left(KEY_WAS_REUSED.to_owned())
                    }
                    _ if site.place.place == SubjectStore::Archive
                        && own.member.condition.is_some() =>
                    {
                        RowFate::Left(HAS_CONDITION.to_owned())
                    }
                    _ => inherited,
                };
                // A row that may be a stranger's is never shown or exported.
                if !self.judges && matches!(fate, RowFate::Left(_)) {
                    return Ok(None);
                }
                (fate, None)
            }
            Quest::Replay(replay) => {
                let is_decided = replay.decided.contains(&row_id(&mark));
                let is_open = |erasure: usize| {
                    replay.erasures.recall().is_ok_and(|it| !it.erasures[erasure].is_finished)
                };
                let undecided = |due, erasure| {
                    (if is_decided { due } else { RowFate::Undecided }, Some(erasure))
                };
                let is_with_parent = self.is_flat(map)
                    && matches!(inherited, Some(RowFate::Due | RowFate::Kept(_)))
                    && !parents.others.contains(&tuple);
                let due = inherited.unwrap_or(RowFate::Due);
                let mut reused = replay.reused.lock().unwrap_or_else(PoisonError::into_inner);
                if is_live {
                    reused.extend(replay.erasures.reused_by(&own.link, table, row)?);
                }
                let may_be_anothers = |erasure: usize| {
                    is_live && parents.others_live.contains(&tuple)
                        || reused.contains(&erasure) && !is_dated(&own.link, table, row)
                };
                match replay.erasures.recognize(&own.link, table, row)? {
                    Recognition::Other if is_with_parent => (due, None),
                    Recognition::Other => return Ok(None),
                    Recognition::Erased(erasure)
                    | Recognition::Delayed(erasure)
                    | Recognition::Alike(erasure)
                        if may_be_anothers(erasure) =>
                    {
                        undecided(due, erasure)
                    }
                    Recognition::Erased(erasure) | Recognition::Delayed(erasure) => {
                        (due, Some(erasure))
                    }
                    Recognition::Alike(erasure)
                        if replay.returned.contains(&erasure) || is_open(erasure) =>
                    {
                        (due, Some(erasure))
                    }
                    Recognition::Alike(erasure) | Recognition::Doubtful(erasure) => {
                        undecided(due, erasure)
                    }
                }
            }
        };
        if self.is_flat(map)
            && archived::redacted(&own.rules, Some(self.marker), table, row)?.is_none()
        {
            return Ok(Some((RowFate::Unchanged, erasure)));
        }
        Ok(Some((fate, erasure)))
    }

    async fn in_table(
        &self,
        survey: &mut Survey,
        site: SearchSite,
        opened: &mut LiveTable,
        is_wanted: &(dyn Fn(&Mark) -> bool + Sync),
    ) -> Result<()> {
        let (map, family) = (&self.maps[site.map], opened.family.clone());
        let (own, table) = (&map.tables[site.table], Arc::new(family.root().clone()));
        let rows =
            live::read(&mut opened.session, &site.selector, own.member.condition.as_ref()).await?;
        let parents = self.parents(survey, &site, rows.iter().map(|row| (&*table, row))).await?;
        let (position, first) = (survey.sites.len(), survey.sights.len());
        let mut sights = Vec::new();
        for row in rows.iter() {
            let mark = self.mark(&own.link.table, &table, row);
            if !is_wanted(&mark) {
                continue;
            }
            let Some((fate, erasure)) = self.judge(&site, &parents, &table, row)? else { continue };
            let (place, table) = (site.place.clone(), table.clone());
            sights.push(Sight {
                site: position,
                place,
                table,
                row: row.to_key(),
                mark,
                root: None,
                is_match: true,
                fate,
                erasure,
            });
        }

        let keys =
            Rows::from_iter(sights.iter().map(|it| it.row.row())).project(family.key_columns());
        let roots: HashMap<_, _> = keys.iter().map(family_id).zip(0..).collect();
        for (member, table) in family.tables().enumerate().skip(1) {
            let (table, place) = (
                Arc::new(table.clone()),
                map.place(&table.label, SubjectStore::Live, String::new()),
            );
            for row in opened.session.all_children(member, &keys).await?.iter() {
                let Some(root) = family_of_child(row).and_then(|id| roots.get(&id).copied()) else {
                    continue;
                };
                let row = row.split(table.columns.len()).0;
                let (mark, Sight { fate, erasure, .. }) =
                    (self.mark(&table.label, &table, row), &sights[root]);
                sights.push(Sight {
                    site: position,
                    place: place.clone(),
                    table: table.clone(),
                    row: row.to_key(),
                    mark,
                    root: Some(first + root),
                    is_match: false,
                    fate: fate.clone(),
                    erasure: *erasure,
                });
            }
        }

        if self.judges && sights.iter().any(|it| it.fate == RowFate::Due) {
            let keeps = Keeps::load(self.config, map, &site, opened).await?;
            let kept = match site.place.place {
                SubjectStore::Live => keeps.in_live(opened, &keys, &sights, first).await?,
                _ => keeps.in_copy(
                    &sights,
                    |it| {
                        parents.ours.contains_key(&self.tuple(
                            &it.table,
                            it.row.row(),
                            own.member.join.iter().map(|(own, _)| own),
                        ))
                    },
                    &map.ancestors(site.table),
                )?,
            };
            // No statement can part two rows that share what stands in for a key.
            let all_keys = rows.project(family.key_columns());
            let mut unwanted: HashMap<Row<'_>, usize> = HashMap::new();
            all_keys
                .iter()
                .filter(|_| family.keyless().is_some())
                .for_each(|key| *unwanted.entry(key).or_default() += 1);
            for (at, key) in keys.iter().enumerate() {
                if sights[at].fate == RowFate::Due && kept[at].is_none()
                    || sights[at].fate == RowFate::Unchanged
                {
                    unwanted.entry(key).and_modify(|rows| *rows -= 1);
                }
            }
            for (at, sight) in
                sights.iter_mut().enumerate().filter(|(_, it)| it.fate == RowFate::Due)
            {
                let root = sight.root.map_or(at, |root| root - first);
                if let Some(kept) = &kept[root] {
                    sight.fate = RowFate::Kept(kept.clone());
                } else if unwanted.get(&keys.row(root)).is_some_and(|rows| *rows > 0) {
                    sight.fate = RowFate::Left(
                        "the table has no key that tells them from a row that stays".to_owned(),
                    );
                }
            }
        }
        survey.sights.extend(sights);
        survey.sites.push(SearchSite { live: Some((opened.policy.clone(), family)), ..site });
        Ok(())
    }

    async fn in_archive(&self, survey: &mut Survey, site: SearchSite) -> Result<()> {
        let map = &self.maps[site.map];
        let label = &map.tables[site.table].link.table;
        let look = async |test: Option<&crate::ops::destroy::RowTest<'_>>| {
            archived::look(self.config, map, label, &site.selector, &site.skip_under, test).await
        };
        let (mut found, gaps) = look(None).await?;
        let mut unlisted = Vec::from_iter(found.extract_if(.., |it| it.unlisted_in.is_some()));
        // No receipt says whose child such a row is, so only its join finds it.
        let is_unlisted_parent = |it: &SearchSite| {
            it.map == site.map
                && Some(it.table) == map.tables[site.table].member.parent
                && it.place.place == SubjectStore::History
        };
        if !site.skip_under.is_empty() && survey.sites.iter().any(is_unlisted_parent) {
            unlisted = archived::look(self.config, map, label, &site.selector, &[], None).await?.0;
        }
        self.in_history(survey, &site, unlisted).await?;
        let matches = found.iter().filter(|it| it.is_match).map(|it| (&*it.table, it.row.row()));
        let parents = self.parents(survey, &site, matches.clone()).await?;
        let mut verdicts = HashMap::new();
        for (table, row) in matches {
            verdicts.insert(self.mark(label, table, row), self.judge(&site, &parents, table, row)?);
        }

        // Only the archive knows which children are whose, so it is asked again without the others.
        let is_due = |mark: &Mark| matches!(verdicts.get(mark), Some(Some((RowFate::Due, _))));
        if self.is_flat(map) {
            found.retain(|it| it.is_match);
        } else if found.iter().any(|it| !it.is_match) && !verdicts.keys().all(is_due) {
            found.retain(|it| it.is_match);
            let narrowed = look(Some(&|table, row| is_due(&self.mark(label, table, row)))).await?.0;
            found.extend(narrowed.into_iter().filter(|it| !it.is_match));
        }

        // A family goes whole, and would take rows with it that another block wants kept and redacted.
        let redacting =
            self.maps.iter().filter(|it| it.redacts() && it.database().name == map.database().name);
        let redacted: Vec<_> = redacting
            .filter_map(|it| Some(&it.tables.first()?.link.table))
            .filter(|it| map.tables.iter().all(|own| own.link.table != **it))
            .collect();
        let carried = found.iter().find(|it| !it.is_match && redacted.contains(&&it.table.label));
        let carried = carried.map(|it| RowFate::Left(format!("they were archived together with rows of {}, which a block only redacts. Give this block `redact` too", it.table.label)));
        found.retain(|it| carried.is_none() || it.is_match || !redacted.contains(&&it.table.label));

        let any_erasure = verdicts.values().flatten().find_map(|(_, erasure)| *erasure);
        for ArchivedRow { place, table, row, is_match, kept, .. } in found {
            let mark = self.mark(&table.label, &table, row.row());
            let verdict = match (is_match, &self.quest) {
                (true, _) => verdicts.get(&mark).cloned().flatten(),
                (false, Quest::Person(_)) => Some((RowFate::Due, None)),
                (false, Quest::Replay(replay)) => Some((
                    RowFate::Due,
                    replay
                        .erasures
                        .mark_of(&table.label, &table, row.row())?
                        .map(|it| it.1)
                        .or(any_erasure),
                )),
            };
            let Some((fate, erasure)) = verdict else { continue };
            let fate = kept.filter(|_| fate == RowFate::Due).map_or(fate, RowFate::Kept);
            let fate =
                carried.clone().filter(|_| fate == RowFate::Due && self.judges).unwrap_or(fate);
            survey.sights.push(Sight {
                site: survey.sites.len(),
                place,
                table,
                row,
                mark,
                root: None,
                is_match,
                fate,
                erasure,
            });
        }
        survey.troubles.extend(gaps.into_iter().map(|gap| (site.place.clone(), gap)));
        survey.sites.push(site);
        Ok(())
    }
}

impl Recurrence<'_> {
    /// The erasures of which a live table has a row that no new row would equal.
    pub fn evidence_in(&self, survey: &Survey, maps: &[BlockMap]) -> Result<HashSet<usize>> {
        let mut returned = HashSet::new();
        for sight in survey.sights.iter().filter(|it| it.place.place == SubjectStore::Live) {
            let (row, tables) = (sight.row.row(), &maps[survey.sites[sight.site].map].tables);
            let link = tables
                .iter()
                .find(|it| it.link.table == sight.place.table)
                .map_or("", |it| &it.link.column);
            if let Some((_, erasure, false)) =
                self.erasures.mark_of(&sight.place.table, &sight.table, row)?
                && is_telling(&sight.table, link, row)
            {
                returned.insert(erasure);
            }
        }
        Ok(returned)
    }
}
