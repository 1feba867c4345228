//! One group of rows: which of them the table lacks, and inserting those or imagining that.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::shape::Mapping;
use crate::db::history::{
    ExistingRows, Foresight, HistoryConnection, HistoryWriter, Misfit, Obstacle,
};
use crate::model::error::Result;
use crate::model::row::{Row, Rows, Value};
use crate::model::schema::TableName;
use crate::ops::archived::returned::RowMark;

pub(super) struct Inserter {
    pub(super) writer: HistoryConnection,
    is_dry: bool,
    /// Each with the label of its table, or of the table that it inherits from.
    foresights: HashMap<TableName, (String, Foresight)>,
    /// By table, a hash of each row that a dry run would have inserted.
    imagined: HashMap<TableName, HashSet<u64>>,
}

/// What a restore knows of a row besides its values.
#[derive(Clone, Copy, Default)]
pub(super) struct RowNote {
    /// How many equal rows the table should have with it.
    pub(super) copy: u32,
    pub(super) rowid: Option<i64>,
    /// Set where its table has pointers.
    pub(super) mark: Option<RowMark>,
    /// It was back with all its pointers, so a NULL in one of them is the application's.
    pub(super) was_whole: bool,
}

/// What became of a group. The rows that it does not mention were there already.
#[derive(Default)]
pub(super) struct GroupResult {
    pub(super) restored: usize,
    /// By position in the group. A row with no misfit has lost its key to another.
    pub(super) left_out: BTreeMap<usize, Option<Misfit>>,
    /// The rows that are in the table with NULL in place of a pointer, each with whether it was
    /// there already.
    pub(super) unfinished: Vec<(usize, bool)>,
}

impl Inserter {
    pub(super) fn new(writer: HistoryConnection, is_dry: bool) -> Self {
        Self { writer, is_dry, foresights: HashMap::new(), imagined: HashMap::new() }
    }

    /// The tables that have rules which reading cannot test.
    pub(super) fn partly_foreseen(&self) -> impl Iterator<Item = &str> {
        let partial = self.foresights.values().filter(|(_, it)| it.is_partial);
        partial.map(|(table, _)| table.as_str()).collect::<BTreeSet<_>>().into_iter()
    }

    /// `is_careful` first leaves out the rows that the table would turn down.
    pub(super) async fn insert(
        &mut self,
        mapping: &Mapping,
        rows: &Rows,
        notes: &[RowNote],
        is_careful: bool,
    ) -> Result<GroupResult> {
        let (target, whole) = (&mapping.target, rows);
        let rows = &*mapping.extras.without_pointers(whole);
        let held = match mapping.is_readable {
            true => target.existing_for(self.writer.driver(), rows).await?,
            false => ExistingRows::default(),
        };
        let live = match mapping.extras.pointers.is_empty() || held.copies.is_empty() {
            true => Rows::default(),
            false => {
                let keys = rows.project(target.table.key_columns());
                target.rows_under(self.writer.driver(), &keys).await?
            }
        };
        let blanked = mapping.extras.without_pointers(&live);
        let live: HashMap<_, _> =
            blanked.iter().map(|row| target.digest(row)).zip(live.iter()).collect();
        let imagined = self.imagined.entry(target.table.name.clone()).or_default();
        let hash = |position: usize| {
            (target.digest(rows.row(position)) as u64).wrapping_add(notes[position].copy.into())
        };
        let (mut result, mut lacking) = (GroupResult::default(), Vec::new());
        let mut seen = HashSet::with_capacity(rows.len());
        for (position, (row, RowNote { copy, was_whole, .. })) in rows.iter().zip(notes).enumerate()
        {
            if !live.is_empty()
                && *copy == 1
                && let Some(there) = live.get(&target.digest(row))
            {
                match lacks_pointers(mapping, whole.row(position), *there) {
                    Some(false) => {}
                    Some(true) if !was_whole => result.unfinished.push((position, true)),
                    _ => drop(result.left_out.insert(position, None)),
                }
                continue;
            }
            if !mapping.extras.pointers.is_empty() && row != whole.row(position) {
                result.unfinished.push((position, false));
            }
            let is_held = !held.copies.is_empty()
                && held.copies.get(&target.digest(row)).is_some_and(|there| there >= copy);
            let is_imagined = self.is_dry && imagined.contains(&hash(position));
            if is_held || is_imagined || !seen.insert(row.digest().wrapping_add((*copy).into())) {
                continue;
            }
            match !held.keys.is_empty() && held.keys.contains(&target.key_digest(row)) {
                true => drop(result.left_out.insert(position, None)),
                false => lacking.push(position),
            }
        }
        let picked =
            |positions: &[usize]| positions.iter().map(|at| rows.row(*at)).collect::<Rows>();
        if (is_careful || self.is_dry) && mapping.is_readable && !lacking.is_empty() {
            for (index, misfit) in self.foresee(mapping, &picked(&lacking)).await? {
                let is_taken =
                    misfit.reason == Obstacle::Duplicate && mapping.is_key(&misfit.column);
                result.left_out.insert(lacking[index], Some(misfit).filter(|_| !is_taken));
            }
            lacking.retain(|position| !result.left_out.contains_key(position));
        }
        result.unfinished.retain(|(position, _)| !result.left_out.contains_key(position));
        result.restored = lacking.len();
        if self.is_dry {
            let imagined = self.imagined.entry(target.table.name.clone()).or_default();
            imagined.extend(lacking.into_iter().map(hash));
        } else if !lacking.is_empty() {
            let some = (lacking.len() < rows.len()).then(|| picked(&lacking));
            self.writer.begin().await?;
            let rows = some.as_ref().unwrap_or(rows);
            match &mapping.extras.rowid {
                Some((_, column)) => {
                    let rowids: Vec<_> = lacking.iter().map(|at| notes[*at].rowid).collect();
                    target
                        .insert_under(self.writer.driver(), rows, (column, &rowids), &held)
                        .await?
                }
                None => self.writer.insert(target, rows, &held).await?,
            }
            self.writer.commit().await?;
        }
        Ok(result)
    }

    async fn foresee(&mut self, mapping: &Mapping, rows: &Rows) -> Result<BTreeMap<usize, Misfit>> {
        let (table, driver) = (&mapping.target.table, self.writer.driver());
        let (_, foresight) = match self.foresights.entry(table.name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let foresight = Foresight::read(driver, &table.name, &mapping.all_tables).await?;
                new.insert((table.label.clone(), foresight))
            }
        };
        if !self.is_dry {
            foresight.forget_rows();
        }
        foresight.judge(driver, &mapping.target, rows).await
    }
}

/// Whether a row that is otherwise equal has NULL where the archived one has a reference. `None` if
/// it has another reference.
fn lacks_pointers(mapping: &Mapping, archived: Row<'_>, live: Row<'_>) -> Option<bool> {
    let mut lacks = false;
    for (column, (own, theirs)) in archived.cells().map(Row).zip(live.cells().map(Row)).enumerate()
    {
        let is_null = |cell: Row<'_>| cell.get(0) == Some(Value::Null);
        if !mapping.extras.pointers.contains(&column) || is_null(own) {
            continue;
        }
        lacks |= is_null(theirs);
        if !is_null(theirs) && mapping.target.digest(own) != mapping.target.digest(theirs) {
            return None;
        }
    }
    Some(lacks)
}
