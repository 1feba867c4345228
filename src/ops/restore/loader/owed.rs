//! The restored rows that still lack their pointers.

use std::collections::HashSet;
use std::sync::Arc;

use crate::model::row::Rows;
use crate::ops::archived::ArchivedLogs;
use crate::ops::archived::returned::{Returned, RowMark};
use crate::ops::restore::shape::Mapping;
use crate::ops::restore::transaction::RowNote;

/// The rows whose pointers are still NULL.
pub(super) struct OwedPointers {
    pub logs: Arc<ArchivedLogs>,
    /// Set where the restore keeps a record.
    pub record: Option<Returned>,
    pub groups: Vec<OwedGroup>,
    pub marks: HashSet<RowMark>,
    /// Their digests. An equal row from another segment lacks its pointers for the same reason.
    pub digests: HashSet<u64>,
}

pub(super) struct OwedGroup {
    pub mapping: Mapping,
    /// Each is a key, and then the pointers.
    pub rows: Rows,
    /// For each row its mark, and whether it was there before the restore.
    pub notes: Vec<(Option<RowMark>, bool)>,
}

impl OwedPointers {
    pub(super) fn new(logs: Arc<ArchivedLogs>, record: Option<Returned>) -> Self {
        Self { logs, record, groups: Vec::new(), marks: HashSet::new(), digests: HashSet::new() }
    }

    pub(super) fn add(
        &mut self,
        mapping: &Mapping,
        (rows, notes): (&Rows, &[RowNote]),
        unfinished: &[(usize, bool)],
    ) {
        let (target, pointers) = (&mapping.target, &mapping.extras.pointers);
        let rows: Rows = unfinished.iter().map(|(position, _)| rows.row(*position)).collect();
        let notes: Vec<_> =
            unfinished.iter().map(|(at, was_there)| (notes[*at].mark, *was_there)).collect();
        self.marks.extend(notes.iter().filter_map(|(mark, _)| *mark));
        self.digests.extend(rows.iter().map(|row| target.digest(row) as u64));
        let rows = rows.project(target.table.key_columns().chain(pointers.iter().copied()));
        self.groups.push(OwedGroup { mapping: mapping.clone(), rows, notes });
    }
}
