//! Expired rows that only other expired rows reference. A run frees them one generation at a time.

use std::collections::HashMap;

use super::key_lists;
use super::keys::{Keys, descriptors, joined};
use super::predicate::Predicate;
use super::read::fetch_keys;
use super::session::{Session, SqlBuilder};
use super::{Order, Range, children};
use crate::db::{Reference, Selection};
use crate::error::Result;
use crate::row::{Digest, Row, Rows};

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
        selection.references.iter().any(is_inside)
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
}

impl Session {
    /// Adds the range's roots and the references to them.
    pub async fn add_chains(&mut self, range: &Range, chains: &mut Chains) -> Result<()> {
        let (text, dialect) = (&self.text, &*self.text.dialect);
        let (family, predicate) = (&text.selection.family, text.predicate()?);
        let referenced = predicate.referenced_from_outside.clone();
        let free = Predicate { referenced, ..predicate.clone() }.removable();
        let rest = format!("{} AND {free}", text.walk(range)?);
        let roots = fetch_keys(&mut *self.driver, &text.keys(Order::Key), &rest).await?;

        for roots in key_lists(roots.iter()) {
            let positions: HashMap<Row<'_>, usize> =
                roots.iter().zip(chains.keys.len()..).collect();
            for reference in &text.selection.references {
                let Some(from) = family.tables().position(|table| table.name == reference.from)
                else {
                    continue;
                };
                // A referencing row that belongs to no root has NULL for its owner, and never goes.
                let root = family.root();
                let own = Keys::new(dialect, "_m0", root, &root.key);
                let named =
                    [own.named.clone(), Keys::new(dialect, "_u0", root, &root.key).named].concat();
                let sql = format!(
                    "SELECT {} FROM {} WHERE {} LIMIT {MAX_ENTRIES}",
                    dialect.select_list(&named),
                    text.owners(reference, from),
                    own.among(&roots)
                );
                let mut add = |row: Row<'_>| {
                    let (referenced, owner) = row.split(root.key.len());
                    let position = positions.get(&referenced).filter(|_| owner != referenced);
                    chains.links.extend(position.map(|position| (*position, owner.digest())));
                };
                self.driver.fetch(&sql, &descriptors(&named), &mut add).await?;
            }
            // Some of these roots' references may be missing, so none of them may count as free.
            if chains.keys.len() + chains.links.len() >= MAX_ENTRIES {
                chains.links.retain(|(referenced, _)| *referenced < chains.keys.len());
                chains.is_full = true;
                return Ok(());
            }
            chains.keys.extend(roots.iter());
        }
        Ok(())
    }
}

impl SqlBuilder {
    /// Joins each root `_m0` to the rows that reference its family, and those to their root `_u0`.
    fn owners(&self, reference: &Reference, from: usize) -> String {
        let (dialect, members) = (&*self.dialect, &self.selection.family.members);
        let referenced = (&*format!("_m{}", reference.member), &members[reference.member].table);
        let mut sql = format!(
            "{} JOIN {} AS _u{from} ON {}",
            children::path(dialect, &self.selection.family, reference.member),
            dialect.table(&reference.from),
            joined(dialect, &reference.join, &format!("_u{from}"), referenced)
        );
        let mut member = from;
        while let Some(parent) = members[member].parent {
            let above = (&*format!("_u{parent}"), &members[parent].table);
            let link = joined(dialect, &members[member].join, &format!("_u{member}"), above);
            sql += &format!(" LEFT JOIN {} AS _u{parent} ON {link}", dialect.table(&above.1.name));
            member = parent;
        }
        sql
    }
}
