//! What an erasure or an expiry did, and what it left.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::archive::{Log, Retained, Segment, Why};
use crate::destination::table::name_of;

#[derive(Debug, Default, Serialize)]
pub struct Swept {
    /// Rows of the chosen table that were taken and not kept.
    pub rows: u64,
    /// The same of the tables below it.
    pub children: BTreeMap<String, u64>,
    /// Those of `kept` that are under a legal hold.
    pub held: u64,
    pub kept: Vec<Retained>,
    /// Where matching rows may be left, and no hold or minimum says that they must be.
    pub not_covered: Vec<String>,
    pub places: Vec<Place>,
    /// Files in cold storage that had to be read, and could not be. `not_covered` names them too.
    pub cold: Vec<String>,
    /// Old versions of files that were deleted from a versioned bucket.
    pub versions_removed: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub kind: PlaceKind,
    pub name: String,
    pub rows: u64,
    pub children: BTreeMap<String, u64>,
    pub kept: Vec<Retained>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PlaceKind {
    Archive,
    Export,
    History,
}

impl Place {
    /// Where a segment has the rows of one of its tables.
    pub fn of(log: &Log, segment: &Segment, member: usize) -> Self {
        let (database, family) = (log.database(), &segment.info.family);
        let table = &family.members[member].table.label;
        let (kind, name) = match (&segment.info.into, &segment.export) {
            (Some(into), _) => {
                let table = name_of(family, &into.table, member).name;
                (PlaceKind::History, format!("the table {table} in {}", into.database))
            }
            (_, Some((run, _))) => {
                (PlaceKind::Export, format!("the export {database}/{table}/copies/{run}"))
            }
            _ => (PlaceKind::Archive, format!("the archive of {database}/{table}")),
        };
        Self { kind, name, rows: 0, children: BTreeMap::new(), kept: Vec::new() }
    }

    fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        add_counts(&mut self.children, &other.children);
        other.kept.iter().for_each(|kept| kept.clone().add_to(&mut self.kept));
    }
}

impl Swept {
    pub fn add(&mut self, place: Place) {
        if place.rows == 0 && place.children.is_empty() && place.kept.is_empty() {
            return;
        }
        self.rows += place.rows;
        add_counts(&mut self.children, &place.children);
        for kept in &place.kept {
            self.held += if matches!(kept.why, Why::Hold { .. }) { kept.rows } else { 0 };
            kept.clone().add_to(&mut self.kept);
        }
        match self.places.iter_mut().find(|known| known.name == place.name) {
            Some(known) => known.add(&place),
            None => self.places.push(place),
        }
    }

    pub fn leave(&mut self, gap: String) {
        if !self.not_covered.contains(&gap) {
            self.not_covered.push(gap);
        }
    }
}

fn add_counts(totals: &mut BTreeMap<String, u64>, more: &BTreeMap<String, u64>) {
    more.iter().for_each(|(table, rows)| *totals.entry(table.clone()).or_default() += rows);
}
