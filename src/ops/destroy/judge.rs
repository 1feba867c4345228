//! What becomes of each row of some archived families, wherever they are stored.
//!
//! A match and the rows below it are one unit, which goes whole or stays whole. The judge is first
//! shown the matches, then their relatives with parents before children, and only then asked.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::keepers::{Keepers, Stay};
use super::order::{Erasure, Sighting, ancestors};
use super::outcome::Place;
use crate::archive::{Filter, Revision, SegmentInfo};
use crate::db::history::locator;
use crate::model::error::{Error, Result};
use crate::model::row::{Digest, FamilyId, Row};
use crate::model::schema::{Family, Table};
use crate::ops::archived::ValueHasher;

pub struct Judge<'a> {
    erasure: &'a Erasure<'a>,
    family: &'a Family,
    keepers: &'a Keepers,
    /// The position of the chosen table.
    pub member: usize,
    pub filter: Filter,
    units: Vec<Unit>,
    by_match: HashMap<(FamilyId, Digest), usize>,
    /// By a child's position, its family and the hash of its join. Unused where the root is chosen.
    by_join: HashMap<(usize, FamilyId, u64), Vec<usize>>,
    /// What keeps a row above the matches, for each family that has one. Unused for the root too.
    above: HashMap<FamilyId, Option<Stay>>,
    /// The table and the unit of each row below a match that would go or change.
    below: Vec<(u32, u32)>,
}

#[derive(Default)]
struct Unit {
    family: FamilyId,
    /// Identical rows of one family share a unit.
    copies: u32,
    /// Whether any of its rows would go or change.
    is_touched: bool,
    stay: Option<Stay>,
}

impl<'a> Judge<'a> {
    pub fn new(
        erasure: &'a Erasure<'a>,
        info: &'a SegmentInfo,
        member: usize,
        keepers: &'a Keepers,
    ) -> Result<Self> {
        let (units, by_match, by_join, above, below) = Default::default();
        let (family, filter) = (&*info.family, filter_for(erasure, info, member)?);
        Ok(Self {
            erasure,
            family,
            keepers,
            member,
            filter,
            units,
            by_match,
            by_join,
            above,
            below,
        })
    }

    pub fn matches(&self) -> usize {
        self.units.len()
    }

    /// The other tables whose rows it must be shown, in order.
    pub fn relatives(&self) -> Vec<usize> {
        let is_needed = |other: &usize| match self.is_below(*other) {
            true => true,
            false => self.keepers.are_on(*other) && self.is_above(*other),
        };
        (0..self.family.members.len()).filter(is_needed).collect()
    }

    pub fn is_below(&self, member: usize) -> bool {
        ancestors(self.family, member).any(|above| above == self.member)
    }

    fn is_above(&self, member: usize) -> bool {
        ancestors(self.family, self.member).any(|above| above == member)
    }

    pub fn takes(&self, row: Row<'_>) -> bool {
        let (table, row) = self.own(self.member, row);
        self.filter.takes(row) && self.erasure.narrow.is_none_or(|narrow| narrow(table, row))
    }

    /// For a row that it [takes](Self::takes).
    pub fn note_match(
        &mut self,
        family: FamilyId,
        row: Row<'_>,
        archived: Timestamp,
    ) -> Result<()> {
        let (key, next) = (self.key(family, row), self.units.len());
        let unit = *self.by_match.entry(key).or_insert(next);
        if unit == next {
            let stay = self.keepers.keep(self.member, row, archived);
            let is_touched = self.revision(self.member, row)? != Revision::Stays;
            self.units.push(Unit { family, copies: 0, is_touched, stay });
            if self.member > 0 {
                self.above.insert(family, None);
                self.link(self.member, family, row, &[unit]);
            }
        }
        self.units[unit].copies += 1;
        Ok(())
    }

    /// Returns whether the row is below a match.
    pub fn note_relative(
        &mut self,
        (member, family): (usize, FamilyId),
        row: Row<'_>,
        archived: Timestamp,
    ) -> Result<bool> {
        if self.is_above(member) {
            if let Some(stay) = self.above.get_mut(&family) {
                *stay = Stay::later(*stay, self.keepers.keep(member, row, archived));
            }
            return Ok(false);
        }
        let units = self.units_of(member, family, row);
        let Some(first) = units.first() else { return Ok(false) };
        if self.revision(member, row)? != Revision::Stays {
            self.below.push((member as u32, *first as u32));
            let stay = self.keepers.keep(member, row, archived);
            for unit in &units {
                let unit = &mut self.units[*unit];
                (unit.is_touched, unit.stay) = (true, Stay::later(unit.stay, stay));
            }
        }
        if self.member > 0 {
            self.link(member, family, row, &units);
        }
        Ok(true)
    }

    /// `None` for a row that is neither a match nor below one, and otherwise why it must stay.
    pub fn stay_of(&self, member: usize, family: FamilyId, row: Row<'_>) -> Option<Option<Stay>> {
        let stays = self.units_of(member, family, row).into_iter().map(|unit| self.stay(unit));
        stays.reduce(Stay::later)
    }

    pub fn fate(&self, member: usize, family: FamilyId, row: Row<'_>) -> Result<Revision> {
        match self.stay_of(member, family, row) {
            Some(None) => self.revision(member, row),
            _ => Ok(Revision::Stays),
        }
    }

    /// Shows a row to the erasure's observer, if it is a match or below one.
    pub fn show(&self, place: &Place, member: usize, family: FamilyId, row: Row<'_>) {
        let Some(observe) = self.erasure.observe else { return };
        let Some(stay) = self.stay_of(member, family, row) else { return };
        let ((table, row), is_match) = (self.own(member, row), member == self.member);
        let retained = stay.map(|stay| self.keepers.explain(stay, 1));
        let retained = retained.as_ref();
        observe(Sighting { place, table, row, is_match, retained, unlisted_in: None });
    }

    /// Fills in the counts.
    pub fn tally(&self, mut place: Place) -> Place {
        let mut kept: BTreeMap<usize, (Stay, u64)> = BTreeMap::new();
        for (position, unit) in self.units.iter().enumerate().filter(|(_, it)| it.is_touched) {
            let Some(stay) = self.stay(position) else {
                place.rows += u64::from(unit.copies);
                continue;
            };
            let (last, rows) = kept.entry(stay.keeper).or_insert((stay, 0));
            *last = if stay.ends > last.ends { stay } else { *last };
            *rows += u64::from(unit.copies);
        }
        let mut children = vec![0; self.family.members.len()];
        for (member, unit) in &self.below {
            children[*member as usize] += u64::from(self.stay(*unit as usize).is_none());
        }
        for (table, rows) in self.family.tables().zip(children).filter(|(_, rows)| *rows > 0) {
            *place.children.entry(table.label.clone()).or_default() += rows;
        }
        for (stay, rows) in kept.into_values() {
            self.keepers.explain(stay, rows).add_to(&mut place.kept);
        }
        place
    }

    fn stay(&self, unit: usize) -> Option<Stay> {
        let Unit { family, stay, .. } = &self.units[unit];
        Stay::later(*stay, self.above.get(family).copied().flatten())
    }

    pub fn own<'r>(&self, member: usize, row: Row<'r>) -> (&'a Table, Row<'r>) {
        let table = &self.family.members[member].table;
        (table, row.split(table.columns.len()).0)
    }

    /// A root with children is known by its family alone, so that they find it too.
    fn key(&self, family: FamilyId, row: Row<'_>) -> (FamilyId, Digest) {
        let is_family = self.member == 0 && self.family.has_children();
        (family, if is_family { 0 } else { row.digest() })
    }

    fn units_of(&self, member: usize, family: FamilyId, row: Row<'_>) -> Vec<usize> {
        if member == self.member || self.member == 0 {
            return Vec::from_iter(self.by_match.get(&self.key(family, row)).copied());
        }
        if !self.above.contains_key(&family) {
            return Vec::new();
        }
        let own = &self.family.members[member];
        let hash = join_hash(&own.table, own.join.iter().map(|(own, _)| own), row);
        self.by_join.get(&(member, family, hash)).cloned().unwrap_or_default()
    }

    fn link(&mut self, parent: usize, family: FamilyId, row: Row<'_>, units: &[usize]) {
        let members = &self.family.members;
        for (child, own) in members.iter().enumerate().filter(|(_, it)| it.parent == Some(parent)) {
            let hash = join_hash(&members[parent].table, own.join.iter().map(|(_, it)| it), row);
            self.by_join.entry((child, family, hash)).or_default().extend(units);
        }
    }

    /// What would become of a row of a unit that nothing keeps.
    fn revision(&self, member: usize, row: Row<'_>) -> Result<Revision> {
        let Some(edit) = self.erasure.edit else { return Ok(Revision::Goes) };
        let (table, row) = self.own(member, row);
        let Some(new) = edit(table, row)?.filter(|new| new != row.0) else {
            return Ok(Revision::Stays);
        };
        let mut key = locator(&self.family.members[member]).into_iter().map(|part| part.column);
        match key.find(|at| Row(&new).cells().nth(*at) != row.cells().nth(*at)) {
            Some(at) => Err(Error::refused(format!(
                "archived rows of {} are found by {}, so that column cannot be redacted",
                table.label, table.columns[at].name
            ))),
            None => Ok(Revision::Becomes(new)),
        }
    }
}

/// A child has no age of its own in its parent's log.
pub fn filter_for(erasure: &Erasure<'_>, info: &SegmentInfo, member: usize) -> Result<Filter> {
    let age = info.age.as_ref().filter(|_| member == 0);
    Filter::new(&info.family.members[member].table, age, erasure.selector)
}

fn join_hash<'a>(table: &Table, columns: impl Iterator<Item = &'a String>, row: Row<'_>) -> u64 {
    ValueHasher::named(table, columns).folding_text().hash(row, &mut Vec::new())
}
