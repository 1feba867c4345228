//! Searching one place: a live or restored table, the archive, or a history table.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use super::{Quest, Search};
use crate::archive::SubjectStore;
use crate::holds::erasures::Mark;
use crate::model::error::Result;
use crate::model::row::{Row, Rows, family_id, family_of_child};
use crate::ops::subject::archived::{self, ArchivedRow};
use crate::ops::subject::keeps::Keeps;
use crate::ops::subject::live::{self, LiveTable};
use crate::ops::subject::sight::{RowFate, SearchSite, Sight, Survey};

const NOT_LISTED: &str =
    "no run wrote them, and the table's columns are not those of its source. Delete them by hand";

impl Search<'_> {
    pub(super) async fn in_table(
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

    pub(super) async fn in_archive(&self, survey: &mut Survey, site: SearchSite) -> Result<()> {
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
}
