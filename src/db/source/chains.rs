//! Expired rows that only other expired rows reference. A run frees them one generation at a time.

use std::collections::HashMap;

use crate::db::driver::Driver;
use crate::db::selection::{Reference, Selection};
use crate::db::sql::{Range, SqlBuilder, key_lists};
use crate::model::error::Result;
use crate::model::row::{Digest, Row, Rows};

/// The most roots and references that are kept in memory.
const MAX_ENTRIES: usize = 2_000_000;

/// The roots that would be removable but for references inside the family, and who references whom.
#[derive(Default)]
pub struct Chains {
    keys: Rows,
    /// A referenced root's position in `keys`, and the key of a root that references it.
    links: Vec<(usize, Digest)>,
    /// Nothing more can be added, so what is freed is a lower bound.
    pub is_full: bool,
}

impl Chains {
    /// Whether a selection can have any.
    pub fn are_possible(selection: &Selection) -> bool {
        let is_inside =
            |it: &Reference| selection.family.tables().any(|table| table.name == it.from);
        selection.references.iter().filter(|it| !it.is_unlinked()).any(is_inside)
    }

    /// The roots that up to `generations` further passes would free, and whether that is all of them.
    pub fn freed(&self, generations: usize) -> (Rows, bool) {
        let mut blockers = vec![0_usize; self.keys.len()];
        let mut blocked_by: HashMap<Digest, Vec<usize>> = HashMap::new();
        for (referenced, referencing) in &self.links {
            blockers[*referenced] += 1;
            blocked_by.entry(*referencing).or_default().push(*referenced);
        }
        let mut going: Vec<usize> =
            (0..blockers.len()).filter(|root| blockers[*root] == 0).collect();
        let mut freed = Rows::default();
        for generation in 0.. {
            let released =
                going.iter().filter_map(|root| blocked_by.get(&self.keys.row(*root).digest()));
            let is_free = |root: &usize| {
                blockers[*root] -= 1;
                blockers[*root] == 0
            };
            going = released.flatten().copied().filter(is_free).collect();
            if going.is_empty() || generation == generations {
                break;
            }
            freed.extend(going.iter().map(|root| self.keys.row(*root)));
        }
        (freed, going.is_empty())
    }

    /// Adds the range's roots and the references to them.
    pub(super) async fn add(
        &mut self,
        driver: &mut dyn Driver,
        sql: &SqlBuilder,
        range: &Range,
    ) -> Result<()> {
        let family = &sql.selection.family;
        let roots = driver.fetch_all(&sql.keys_free_of_outsiders(range)?).await?;
        for roots in key_lists(roots.iter()) {
            let positions: HashMap<Row<'_>, usize> = roots.iter().zip(self.keys.len()..).collect();
            for reference in sql.selection.references.iter().filter(|it| !it.is_unlinked()) {
                let Some(from) = family.tables().position(|table| table.name == reference.from)
                else {
                    continue;
                };
                // A referencing row that belongs to no root has NULL for its owner, and never goes.
                let mut add = |row: Row<'_>| {
                    let (referenced, owner) = row.split(family.root().key.len());
                    let position = positions.get(&referenced).filter(|_| owner != referenced);
                    self.links.extend(position.map(|position| (*position, owner.digest())));
                };
                driver
                    .fetch(&sql.referencing_roots(reference, from, &roots, MAX_ENTRIES), &mut add)
                    .await?;
            }
            // Some of these roots' references may be missing, so none of them may count as free.
            if self.keys.len() + self.links.len() >= MAX_ENTRIES {
                self.links.retain(|(referenced, _)| *referenced < self.keys.len());
                self.is_full = true;
                return Ok(());
            }
            self.keys.extend(roots.iter());
        }
        Ok(())
    }
}
