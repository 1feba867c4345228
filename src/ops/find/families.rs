//! Rows that a search found, each with the rows below it in its family.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::TryStreamExt;

use crate::archive::Origin;
use crate::model::error::Result;
use crate::model::row::{FamilyId, Rows, Value};
use crate::model::schema::{Family, Table};
use crate::model::selector::{IntegerRanges, Selector};
use crate::ops::archived::{Found, Part, ValueHasher, Versions};

/// Ranges only let a search skip other families' rows, so a few are enough.
const MOST_RANGES: usize = 200;

#[derive(Clone, Copy)]
pub enum Location {
    Live,
    Files,
    HistoryTable,
}

pub struct Hits {
    pub location: Location,
    pub family: Arc<Family>,
    /// The searched table's position in the family.
    pub member: usize,
    /// One for each table of the family. `None` for those that were not read.
    pub tables: Vec<Option<TableHits>>,
    /// These three have one item for each of the searched table's rows, or none.
    pub(super) origins: Vec<Origin>,
    pub runs: Vec<Option<String>>,
    pub superseded: Vec<bool>,
}

pub struct TableHits {
    pub rows: Rows,
    families: Vec<FamilyId>,
    /// For each row of the parent table, the positions of its rows here.
    pub by_parent: Vec<Vec<usize>>,
}

impl Hits {
    pub(super) fn new(
        location: Location,
        family: &Arc<Family>,
        member: usize,
        found: Found,
    ) -> Self {
        let mut tables: Vec<_> = family.members.iter().map(|_| None).collect();
        tables[member] =
            Some(TableHits { rows: found.rows, families: found.families, by_parent: Vec::new() });
        Self {
            location,
            family: family.clone(),
            member,
            tables,
            origins: found.origins,
            runs: Vec::new(),
            superseded: Vec::new(),
        }
    }

    /// Of the families in `superseded`, it takes only the children that were left behind.
    pub(super) async fn archived(
        part: &Part,
        found: Found,
        with_children: bool,
        superseded: &HashSet<FamilyId>,
        versions: &mut Versions,
    ) -> Result<Self> {
        let location =
            if part.info.into.is_some() { Location::HistoryTable } else { Location::Files };
        let wanted: HashSet<FamilyId> =
            found.families.iter().copied().filter(|_| with_children).collect();
        let mut hits = Self::new(location, &part.info.family, part.member, found);
        for (index, member) in
            part.info.family.members.iter().enumerate().filter(|_| !wanted.is_empty())
        {
            let Some((parent, parents)) = hits.parents_of(index) else { continue };
            let ranges = |(own, theirs): &(String, String)| {
                joined_ranges(&member.table, own, integers(parent, theirs, &parents.rows)?)
            };
            let selector =
                Selector { within: member.join.iter().find_map(ranges), ..Selector::default() };
            let (mut blocks, mut children) =
                (part.relative(index).read(&selector, None), Found::default());
            while let Some(found) = blocks.try_next().await? {
                let mut found = found.filtered(|found, at| wanted.contains(&found.families[at]));
                if !superseded.is_empty() {
                    let is_left_behind =
                        versions.left_behind(&part.relative(index), &found).await?;
                    found = found.filtered(|found, at| {
                        is_left_behind[at] || !superseded.contains(&found.families[at])
                    });
                }
                children.append(found);
            }
            hits.attach(index, children.rows, children.families);
        }
        Ok(hits)
    }

    /// The families that have any child row here.
    pub(super) fn families_with_children(&self) -> impl Iterator<Item = FamilyId> {
        let children = self.tables.iter().enumerate().filter(|(index, _)| *index != self.member);
        children.flat_map(|(_, table)| table).flat_map(|table| table.families.iter().copied())
    }

    /// The searched table's rows.
    pub fn rows(&self) -> &Rows {
        static NONE: std::sync::LazyLock<Rows> = std::sync::LazyLock::new(Rows::default);
        self.tables[self.member].as_ref().map_or(&NONE, |table| &table.rows)
    }

    /// The tables that hang from this one and were read.
    pub fn below(&self, member: usize) -> impl Iterator<Item = (usize, &TableHits)> {
        let is_child = move |index: &usize| self.family.members[*index].parent == Some(member);
        (0..self.tables.len())
            .filter(is_child)
            .filter_map(|index| Some((index, self.tables[index].as_ref()?)))
    }

    pub(super) fn parents_of(&self, member: usize) -> Option<(&Table, &TableHits)> {
        let parent = self.family.members[member].parent?;
        Some((&self.family.members[parent].table, self.tables[parent].as_ref()?))
    }

    /// Live rows have no family ids, and go by their join alone.
    pub(super) fn attach(&mut self, index: usize, rows: Rows, families: Vec<FamilyId>) {
        let Some((parent, parents)) = self.parents_of(index) else { return };
        let (member, mut scratch) = (&self.family.members[index], Vec::new());
        let own = ValueHasher::named(&member.table, member.join.iter().map(|(own, _)| own));
        let theirs = ValueHasher::named(parent, member.join.iter().map(|(_, theirs)| theirs));
        // Only the server knows which texts its collation joins, so try ever looser comparisons.
        let mut ways =
            vec![(own.clone(), theirs.clone()), (own.folding_text(), theirs.folding_text())];
        if self.member == 0 && !families.is_empty() {
            ways.push((ValueHasher::new(&member.table, []), ValueHasher::new(parent, [])));
        }
        let (mut by_parent, mut left) =
            (vec![Vec::new(); parents.rows.len()], Vec::from_iter(0..rows.len()));
        for (own, theirs) in ways {
            let mut positions = HashMap::new();
            for (at, row) in parents.rows.iter().enumerate().take_while(|_| !left.is_empty()) {
                positions
                    .entry((parents.families.get(at), theirs.hash(row, &mut scratch)))
                    .or_insert(at);
            }
            left.retain(|at| {
                let parent =
                    positions.get(&(families.get(*at), own.hash(rows.row(*at), &mut scratch)));
                parent.map(|parent| by_parent[*parent].push(*at)).is_none()
            });
        }
        self.tables[index] = Some(TableHits { rows, families, by_parent });
    }
}

/// `None` unless the column has nothing but integers.
pub(super) fn integers(table: &Table, column: &str, rows: &Rows) -> Option<Vec<i64>> {
    let column = table.find(column)?;
    let integer = |value| match value? {
        Value::Int(number) => Some(number),
        Value::UInt(number) => number.try_into().ok(),
        _ => None,
    };
    rows.iter().map(|row| integer(row.get(column))).collect()
}

/// Takes at least the rows whose column has one of these values.
pub(super) fn joined_ranges(
    table: &Table,
    column: &str,
    values: Vec<i64>,
) -> Option<IntegerRanges> {
    let is_integer = table.columns[table.find(column)?].kind.is_integer();
    is_integer.then(|| IntegerRanges::covering(column, values, MOST_RANGES))
}
