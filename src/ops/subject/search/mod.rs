//! Finding the rows of one person, or those that remembered erasures know, in every place.
//!
//! A child row is normally found with its parent. Each child table is also searched by its join,
//! since its rows may have been archived or restored apart from their parents.

mod ownership;
mod places;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Mutex;

pub use ownership::{MAY_BE_A_STRANGERS, row_id};

use super::live::{LiveTable, selector_for};
use super::map::BlockMap;
use super::person::Person;
use super::references::{self, ReferenceCheck};
use super::sight::{RowFate, SearchSite, Sight, Survey};
use crate::archive::{SubjectPlace, SubjectStore};
use crate::holds::erasures::{Erasures, Mark, Marker, is_telling, marked_columns};
use crate::model::error::{Error, Result};
use crate::model::row::{Row, Value};
use crate::model::schema::Table;
use crate::model::selector::{Filter, Selector};
use crate::policy::Config;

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
