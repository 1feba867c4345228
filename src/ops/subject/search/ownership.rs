//! Whose a row is, judged by its own values and by those of its parents.

use std::collections::{HashMap, HashSet};
use std::sync::PoisonError;

use super::{Quest, Search};
use crate::archive::SubjectStore;
use crate::holds::erasures::{Mark, Recognition, is_dated};
use crate::model::error::Result;
use crate::model::row::{Row, Value};
use crate::model::schema::Table;
use crate::ops::subject::archived;
use crate::ops::subject::live::{self, LiveTable, selector_for};
use crate::ops::subject::sight::{RowFate, SearchSite, Survey};

const KEY_WAS_REUSED: &str =
    "their parent's key was somebody else's too, so a person must decide whose they are";
const HAS_CONDITION: &str = "they were archived without their parent, and only the database could apply the child's `where`";

pub const MAY_BE_A_STRANGERS: [&str; 2] = [KEY_WAS_REUSED, HAS_CONDITION];

/// The hashes of a row's values on one side of a join.
type Tuple = Vec<u64>;

/// What is known of the parents of one child table.
#[derive(Default)]
pub(super) struct Parents {
    pub ours: HashMap<Tuple, RowFate>,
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
    pub(super) fn tuple<'n>(
        &self,
        table: &Table,
        row: Row<'_>,
        columns: impl Iterator<Item = &'n String>,
    ) -> Tuple {
        let value =
            |name: &String| table.find(name).and_then(|at| row.get(at)).unwrap_or(Value::Null);
        columns.map(|name| self.marker.value(value(name), &mut Vec::new())).collect()
    }

    /// Looks up the parents of these child rows, whoever they belong to.
    pub(super) async fn parents<'r>(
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
    pub(super) fn judge(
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
}
