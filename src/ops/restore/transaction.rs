//! One group of rows: which of them the table lacks, and inserting those or imagining that.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::shape::Mapping;
use crate::db::history::{
    ExistingRows, Foresight, HistoryConnection, HistoryWriter, Misfit, Obstacle,
};
use crate::model::error::Result;
use crate::model::row::Rows;

pub(super) struct Inserter {
    pub(super) writer: HistoryConnection,
    is_dry: bool,
    /// By table.
    foresights: BTreeMap<String, Foresight>,
    /// By table, a hash of each row that a dry run would have inserted.
    imagined: HashMap<String, HashSet<u64>>,
}

/// What became of a group. The rows that it does not mention were there already.
#[derive(Default)]
pub(super) struct GroupResult {
    pub(super) restored: usize,
    /// By position in the group. A row with no misfit has lost its key to another.
    pub(super) left_out: BTreeMap<usize, Option<Misfit>>,
    /// The rows that are in the table with NULL in place of their pointers.
    pub(super) unfinished: Vec<usize>,
}

impl Inserter {
    pub(super) fn new(writer: HistoryConnection, is_dry: bool) -> Self {
        Self { writer, is_dry, foresights: BTreeMap::new(), imagined: HashMap::new() }
    }

    /// The tables that have rules which reading cannot test.
    pub(super) fn partly_foreseen(&self) -> impl Iterator<Item = &str> {
        self.foresights.iter().filter(|(_, it)| it.is_partial).map(|(table, _)| table.as_str())
    }

    /// `copies` says for each row how many equal ones the table should have with it.
    /// `is_careful` first leaves out the rows that the table would turn down.
    pub(super) async fn insert(
        &mut self,
        mapping: &Mapping,
        rows: &Rows,
        copies: &[u32],
        is_careful: bool,
    ) -> Result<GroupResult> {
        let (target, whole) = (&mapping.target, rows);
        let rows = &*mapping.extras.without_pointers(whole);
        let held = match mapping.is_readable {
            true => target.existing_for(self.writer.driver(), rows).await?,
            false => ExistingRows::default(),
        };
        let imagined = self.imagined.entry(target.table.label.clone()).or_default();
        let hash = |position: usize| {
            (target.digest(rows.row(position)) as u64).wrapping_add(copies[position].into())
        };
        let (mut result, mut lacking) = (GroupResult::default(), Vec::new());
        let mut seen = HashSet::with_capacity(rows.len());
        for (position, (row, copy)) in rows.iter().zip(copies).enumerate() {
            if !mapping.extras.pointers.is_empty() && row != whole.row(position) {
                if held.copies.contains_key(&target.digest(whole.row(position))) {
                    continue;
                }
                result.unfinished.push(position);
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
        result
            .unfinished
            .retain(|position| !self.is_dry && !result.left_out.contains_key(position));
        result.restored = lacking.len();
        if self.is_dry {
            let imagined = self.imagined.entry(target.table.label.clone()).or_default();
            imagined.extend(lacking.into_iter().map(hash));
        } else if !lacking.is_empty() {
            let some = (lacking.len() < rows.len()).then(|| picked(&lacking));
            self.writer.begin().await?;
            self.writer.insert(target, some.as_ref().unwrap_or(rows), &held).await?;
            self.writer.commit().await?;
        }
        Ok(result)
    }

    async fn foresee(&mut self, mapping: &Mapping, rows: &Rows) -> Result<BTreeMap<usize, Misfit>> {
        let (table, driver) = (&mapping.target.table, self.writer.driver());
        let foresight = match self.foresights.entry(table.label.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(Foresight::read(driver, &table.name, &mapping.all_tables).await?)
            }
        };
        if !self.is_dry {
            foresight.forget_rows();
        }
        foresight.judge(driver, &mapping.target, rows).await
    }
}
