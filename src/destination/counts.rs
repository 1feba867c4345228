//! The counts of a segment that has no files.

use std::collections::BTreeMap;

use crate::archive::Counts;
use crate::model::schema::Family;

/// The counts of a segment with no files, from the rows deleted in each table of the family.
pub fn counts(family: &Family, rows: &[u64]) -> Counts {
    let children =
        family.tables().zip(rows).skip(1).map(|(table, rows)| (table.label.clone(), *rows));
    let children: BTreeMap<String, u64> = children.collect();
    Counts {
        deleted: rows.first().copied().unwrap_or_default(),
        unconfirmed: 0,
        children,
        unlinked: family.unlinked_in(rows),
        exact: true,
        receipt: None,
    }
}
