//! What became of a person's rows in each place.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::Serialize;

use super::search::row_id;
use super::sight::{RowFate, Sight, Survey};
use crate::archive::{KeptRows, LeftRows, PlaceOutcome, SubjectPlace};
use crate::holds::erasures::{Mark, MarkedRows};
use crate::model::outcome::Outcome;

const STILL_THERE: &str = "they were locked or kept changing. Run the command again";
const UNDECIDED: &str =
    "nothing says whether they are the erased person's, so a person must decide";

/// It holds no value of a row.
#[derive(Debug, Serialize)]
pub struct SubjectReport {
    pub id: String,
    /// Empty for a replay.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    pub reason: String,
    /// For a replay, the erasures that it found rows of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replayed: Option<Vec<String>>,
    /// The counts say what would happen, and nothing was changed.
    pub dry_run: bool,
    pub outcome: Outcome,
    pub at: Timestamp,
    /// Totals over the places.
    pub erased: u64,
    pub redacted: u64,
    pub kept: u64,
    pub left: u64,
    pub places: Vec<PlaceOutcome>,
    pub notes: Vec<String>,
    /// The newest entry of each log that records this, by `DATABASE/TABLE`.
    pub heads: BTreeMap<String, String>,
}

/// For the person who must decide. Its key may be personal, so it is printed and never stored.
#[derive(Debug, Serialize)]
pub struct UndecidedRow {
    pub id: String,
    #[serde(flatten)]
    pub place: SubjectPlace,
    pub key: BTreeMap<String, String>,
}

/// Each row once, though several blocks may have seen it, with how many equal rows there are.
pub fn distinct(survey: &Survey) -> Vec<(&Sight, u64)> {
    let mut by_site: BTreeMap<(&SubjectPlace, Mark, usize), (&Sight, u64)> = BTreeMap::new();
    for sight in &survey.sights {
        by_site.entry((&sight.place, sight.mark, sight.site)).or_insert((sight, 0)).1 += 1;
    }
    let mut rows: BTreeMap<(&SubjectPlace, Mark), (&Sight, u64)> = BTreeMap::new();
    for ((place, mark, _), (sight, copies)) in by_site {
        let known = rows.entry((place, mark)).or_insert((sight, copies));
        *known = (
            if sight.fate.strength() > known.0.fate.strength() { sight } else { known.0 },
            known.1.max(copies),
        );
    }
    let mut rows = Vec::from_iter(rows.into_values());
    rows.sort_by_key(|(sight, _)| (&sight.place, std::ptr::from_ref(*sight)));
    rows
}

pub fn undecided(survey: &Survey) -> Vec<UndecidedRow> {
    let listed = distinct(survey)
        .into_iter()
        .filter(|(sight, _)| sight.fate == RowFate::Undecided && sight.is_match);
    let describe = |(Sight { place, table, row, mark, .. }, _): (&Sight, u64)| {
        let mut columns: Vec<_> =
            table.key_columns().filter(|at| !table.columns[*at].is_bookkeeping()).collect();
        columns.extend(columns.is_empty().then_some(0));
        let key = columns.into_iter().filter_map(|at| {
            Some((table.columns[at].name.clone(), row.row().get(at)?.to_string()))
        });
        UndecidedRow { id: row_id(mark), place: place.clone(), key: key.collect() }
    };
    listed.map(describe).collect()
}

fn entry<'a>(
    places: &'a mut BTreeMap<SubjectPlace, PlaceOutcome>,
    place: &SubjectPlace,
) -> &'a mut PlaceOutcome {
    let empty = || PlaceOutcome {
        place: place.clone(),
        erased: 0,
        redacted: 0,
        kept: Vec::new(),
        left: Vec::new(),
    };
    places.entry(place.clone()).or_insert_with(empty)
}

impl PlaceOutcome {
    fn count(&mut self, is_redacted: bool, rows: u64) {
        *if is_redacted { &mut self.redacted } else { &mut self.erased } += rows;
    }

    fn leave(&mut self, why: &str, rows: u64) {
        match self.left.iter_mut().find(|left| left.why == why) {
            Some(left) => left.rows = left.rows.map(|known| known + rows),
            None => self.left.push(LeftRows { rows: Some(rows), why: why.to_owned() }),
        }
    }

    fn keep(&mut self, kept: &KeptRows, rows: u64) {
        match self
            .kept
            .iter_mut()
            .find(|known| (&known.why, &known.hold) == (&kept.why, &kept.hold))
        {
            Some(known) => {
                (known.rows, known.until) = (
                    known.rows + rows,
                    known.until.zip(kept.until).map(|(one, other)| one.max(other)),
                )
            }
            None => self.kept.push(KeptRows { rows, ..kept.clone() }),
        }
    }
}

/// `planned` has the rows that were to go, and is `None` in a dry run. They count as gone only if
/// the last search did not find them. `failures` says why a step did not finish.
pub fn places(
    last: &Survey,
    planned: Option<&[MarkedRows]>,
    failures: &HashMap<SubjectPlace, String>,
) -> Vec<PlaceOutcome> {
    let (mut places, mut gone) = (BTreeMap::new(), HashMap::new());
    for site in last.sites.iter().filter(|site| site.table == 0 && site.live.is_some()) {
        entry(&mut places, &site.place);
    }
    for rows in planned.into_iter().flatten() {
        let mut copies = HashMap::new();
        rows.erased.iter().for_each(|mark| *copies.entry(*mark).or_insert(0) += 1);
        for (mark, copies) in copies {
            let known = gone.entry((&rows.place, mark)).or_insert((rows.is_redacted, 0));
            known.1 = known.1.max(copies);
        }
    }
    for (sight, copies) in
        distinct(last).into_iter().filter(|(sight, _)| sight.fate != RowFate::Unchanged)
    {
        gone.remove(&(&sight.place, sight.mark));
        let (site, place) = (&last.sites[sight.site], entry(&mut places, &sight.place));
        match &sight.fate {
            RowFate::Due if planned.is_none() => place.count(site.redacts, copies),
            RowFate::Due => {
                place.leave(failures.get(&site.place).map_or(STILL_THERE, String::as_str), copies)
            }
            RowFate::Left(why) => place.leave(why, copies),
            RowFate::Kept(kept) => place.keep(kept, copies),
            RowFate::Undecided | RowFate::Unchanged => place.leave(UNDECIDED, copies),
        }
    }
    // A step that failed with no row due was to clear what a crash had left.
    let idle_failures = failures.iter().filter(|(place, _)| {
        !last
            .sights
            .iter()
            .any(|it| it.fate == RowFate::Due && last.sites[it.site].place == **place)
    });
    for (place, why) in last.troubles.iter().map(|(place, why)| (place, why)).chain(idle_failures) {
        let left = &mut entry(&mut places, place).left;
        if left.iter().all(|known| known.why != *why) {
            left.push(LeftRows { rows: None, why: why.clone() });
        }
    }
    for ((place, _), (is_redacted, copies)) in gone {
        if last.troubles.iter().all(|(unread, _)| unread.database != place.database) {
            entry(&mut places, place).count(is_redacted, copies);
        }
    }
    places.into_values().collect()
}

impl SubjectReport {
    pub(super) fn new(
        id: String,
        reason: String,
        places: Vec<PlaceOutcome>,
        dry_run: bool,
    ) -> Self {
        let sum = |of: &dyn Fn(&PlaceOutcome) -> u64| places.iter().map(of).sum();
        Self {
            id,
            kind: String::new(),
            reason,
            replayed: None,
            dry_run,
            outcome: if places.iter().any(|place| !place.left.is_empty()) {
                Outcome::Stuck
            } else {
                Outcome::Complete
            },
            at: Timestamp::now(),
            erased: sum(&|place| place.erased),
            redacted: sum(&|place| place.redacted),
            kept: sum(&|place| place.kept.iter().map(|it| it.rows).sum()),
            left: sum(&|place| place.left.iter().filter_map(|it| it.rows).sum()),
            places,
            notes: Vec::new(),
            heads: BTreeMap::new(),
        }
    }
}
