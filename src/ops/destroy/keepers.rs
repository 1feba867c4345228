//! The legal holds and the minimums that keep archived rows.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;

use crate::archive::{Filter, Log, Retained, Why};
use crate::holds::HoldIndex;
use crate::holds::index::RelatedDatabases;
use crate::model::error::Result;
use crate::model::row::Row;
use crate::model::schema::{Family, Table};
use crate::model::selector::age_column::{Age, AgeFormat};
use crate::model::selector::{AgeReader, Hold, Selector};
use crate::ops::hold::shared_id;
use crate::policy::{Minimum, Retention};
use crate::preflight::Minimums;

/// For one kind of segment.
#[derive(Default)]
pub struct Keepers {
    all: Vec<Keeper>,
    /// For each table, its holds joined into few. Most rows need no further test.
    merged: Vec<Vec<Filter>>,
}

struct Keeper {
    member: usize,
    why: Why,
    test: KeeperTest,
}

enum KeeperTest {
    Hold {
        filter: Filter,
        until: Option<Timestamp>,
        age: Option<Age>,
    },
    /// The row has the age itself, unless that column had another name.
    Age {
        filter: Filter,
        reader: Option<AgeReader>,
        minimum: Minimum,
        length: i64,
    },
    /// The row was archived without the parent that has the age. That parent existed by then.
    ArchivedSince {
        cutoff: Timestamp,
        minimum: Minimum,
        length: i64,
    },
}

/// Why one row stays.
#[derive(Clone, Copy)]
pub struct Stay {
    /// About when it may go, in seconds. Only for choosing the later of two.
    pub ends: i64,
    pub keeper: usize,
    age: Option<i64>,
}

impl Stay {
    pub fn later(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        // Holds come first, and win a tie.
        other.into_iter().chain(one).max_by_key(|it| (it.ends, std::cmp::Reverse(it.keeper)))
    }
}

impl Keepers {
    /// `logs` has one for each table of the family.
    pub async fn read(
        family: &Family,
        logs: &[Arc<Log>],
        (index, kin): (&HoldIndex, &RelatedDatabases),
        minimums: &Minimums,
        now: Timestamp,
    ) -> Result<Self> {
        let (mut keepers, mut seen) = (Self::default(), HashSet::new());
        for (member, (table, log)) in family.tables().zip(logs).enumerate() {
            let mut holds = kin.holds(log.store(), log, now).await?;
            // Parents come first, and a hold that keeps a parent keeps its family.
            holds.retain(|hold| {
                seen.insert(shared_id(&hold.id).to_owned())
                    || hold.ancestors.is_empty()
                    || member == 0
            });
            keepers
                .merged
                .push(Hold::merged(&holds).iter().map(|it| filter_of(it, table)).collect());
            for hold in &holds {
                let id = shared_id(&hold.id).to_owned();
                let until = index.places.iter().find(|it| it.hold == id).and_then(|it| it.until);
                let test = KeeperTest::Hold {
                    filter: filter_of(hold, table),
                    until,
                    age: hold.age.clone(),
                };
                keepers.all.push(Keeper { member, why: Why::Hold { hold: id }, test });
            }
        }
        for (member, table) in family.tables().enumerate() {
            for binding in minimums.binding(member) {
                let minimum = binding.minimum.clone();
                let length = Retention::rough_length(&minimum.period);
                let test = if binding.is_direct() {
                    let filter = filter_of(&binding.hold(now)?, table);
                    let reader = AgeReader::new(table, &minimum.age)?;
                    KeeperTest::Age { filter, reader, minimum, length }
                } else {
                    KeeperTest::ArchivedSince { cutoff: minimum.cutoff(now)?, minimum, length }
                };
                keepers.all.push(Keeper { member, why: binding.why(), test });
            }
        }
        Ok(keepers)
    }

    pub fn are_on(&self, member: usize) -> bool {
        self.all.iter().any(|keeper| keeper.member == member)
    }

    /// Whether any row might be kept of families that cannot be read, whose roots have these ages.
    pub fn may_keep_any(
        &self,
        (by, ages): (&Age, (Timestamp, Timestamp)),
        archived: Timestamp,
    ) -> bool {
        // A policy may leave out the format that its segments record for dates in text.
        let reading = |age: &Age| {
            (age.column.to_lowercase(), age.format.unwrap_or(AgeFormat::Iso8601), age.zone.clone())
        };
        let may_keep = |member: usize, filter: &Filter, age: Option<&Age>| {
            member > 0
                || age.map(reading) != Some(reading(by))
                || filter.missing().is_some()
                || filter.may_take_ages(Some(ages))
        };
        self.all.iter().any(|keeper| match &keeper.test {
            KeeperTest::Hold { filter, age, .. } => may_keep(keeper.member, filter, age.as_ref()),
            KeeperTest::Age { filter, minimum, .. } => {
                may_keep(keeper.member, filter, Some(&minimum.age))
            }
            KeeperTest::ArchivedSince { cutoff, .. } => archived >= *cutoff,
        })
    }

    /// The reason that lasts longest, if any keeps the row.
    pub fn keep(&self, member: usize, row: Row<'_>, archived: Timestamp) -> Option<Stay> {
        let is_held = self.merged[member].iter().any(|filter| filter.may_take(row));
        let is_hold = |keeper: &Keeper| matches!(keeper.test, KeeperTest::Hold { .. });
        let first = if is_held { 0 } else { self.all.partition_point(is_hold) };
        let mut stay = None;
        for (keeper, one) in self.all.iter().enumerate().skip(first) {
            let after = |age: Option<i64>, length: i64| {
                let ends = age.map_or(i64::MAX, |age| (age / 1_000_000).saturating_add(length));
                Stay { ends, keeper, age }
            };
            let found = match &one.test {
                _ if one.member != member => None,
                KeeperTest::Hold { filter, until, .. } => filter.may_take(row).then(|| Stay {
                    ends: until.map_or(i64::MAX, Timestamp::as_second),
                    keeper,
                    age: None,
                }),
                KeeperTest::Age { filter, reader, length, .. } => filter
                    .may_take(row)
                    .then(|| after(reader.as_ref().and_then(|it| it.of_row(row)), *length)),
                KeeperTest::ArchivedSince { cutoff, length, .. } => {
                    (archived >= *cutoff).then(|| after(Some(archived.as_microsecond()), *length))
                }
            };
            stay = Stay::later(stay, found);
            if stay.is_some_and(|stay| stay.ends == i64::MAX) {
                break;
            }
        }
        stay
    }

    pub fn explain(&self, stay: Stay, rows: u64) -> Retained {
        let Keeper { why, test, .. } = &self.all[stay.keeper];
        let until = match test {
            KeeperTest::Hold { until, .. } => *until,
            KeeperTest::Age { minimum, .. } | KeeperTest::ArchivedSince { minimum, .. } => {
                stay.age.and_then(|age| minimum.until(age))
            }
        };
        Retained { why: why.clone(), until, rows }
    }
}

/// What cannot be decided from this table's rows alone is left out, which only keeps more.
pub fn filter_of(hold: &Hold, table: &Table) -> Filter {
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
