//! Which removable roots reference which, through the keys of `unlink`.
//!
//! Clearing a reference in a row that is itself about to go would lose it from that row's copy. So
//! a row waits for each removable row that references it, and a chain goes from its end.

use std::collections::{HashMap, HashSet};

use super::first_match::FirstMatch;
use crate::db::driver::Driver;
use crate::db::sql::{SqlBuilder, key_lists};
use crate::model::error::Result;
use crate::model::row::{Row, Rows};

/// About how much memory one ordering may take. A longer chain is ordered in stretches.
const MAX_BYTES: usize = 96 << 20;
/// The most references that are read for one list of keys. A batch finds any others.
const MAX_LINKS: usize = 1_000_000;

#[derive(Default)]
pub struct Referrers {
    keys: Rows,
    /// For each reference, the position in `keys` of the root that it leads to.
    referenced: Vec<u32>,
    /// For each reference, the key of the root whose family it starts in.
    owners: Rows,
}

/// Removable keys, each after those that reference it.
pub struct ChainOrder {
    pub keys: Rows,
    /// The rows that cannot wait, because they are on a circle of references.
    pub on_circles: CircleKeys,
}

/// Hashes of keys.
#[derive(Debug, Default)]
pub struct CircleKeys(Vec<u64>);

impl CircleKeys {
    pub(super) fn has(&self, key: Row<'_>) -> bool {
        self.0.binary_search(&FirstMatch::hash(key)).is_ok()
    }
}

/// The references among a set of roots, by their positions.
pub(super) struct LinkGraph {
    /// Each owner with a root that it references, in order.
    edges: Vec<(u32, u32)>,
    /// The roots that a removable root outside the set references.
    awaited: Vec<u32>,
    size: usize,
}

impl Referrers {
    pub fn is_full(&self) -> bool {
        let overhead = 20 * (self.keys.len() + self.owners.len());
        self.keys.bytes() + self.owners.bytes() + overhead >= MAX_BYTES
    }

    /// Adds removable roots, and the references to them.
    pub(super) async fn add(
        &mut self,
        driver: &mut dyn Driver,
        sql: &SqlBuilder,
        roots: &Rows,
    ) -> Result<()> {
        let width = sql.selection.family.root().key.len();
        for roots in key_lists(roots.iter()) {
            let positions: HashMap<Row<'_>, u32> =
                roots.iter().zip(self.keys.len() as u32..).collect();
            for (reference, from) in sql.selection.inner_unlinks() {
                let mut add = |row: Row<'_>| {
                    let (referenced, owner) = row.split(width);
                    if let Some(position) = positions.get(&referenced) {
                        self.referenced.push(*position);
                        self.owners.push(owner);
                    }
                };
                let query = sql.referencing_roots(reference, from, &roots, MAX_LINKS);
                driver.fetch(&query, &mut add).await?;
            }
            self.keys.extend(roots.iter());
        }
        Ok(())
    }

    pub(super) async fn graph(
        &self,
        driver: &mut dyn Driver,
        sql: &SqlBuilder,
        first_match: Option<&FirstMatch>,
    ) -> Result<LinkGraph> {
        let key = |position: &u32| self.keys.row(*position as usize).0;
        let mut sorted: Vec<u32> = (0..self.keys.len() as u32).collect();
        sorted.sort_unstable_by_key(key);
        let (mut edges, mut outside) = (Vec::new(), Vec::new());
        for (owner, referenced) in self.owners.iter().zip(&self.referenced) {
            match sorted.binary_search_by_key(&owner.0, key) {
                Ok(found) => edges.push((sorted[found], *referenced)),
                Err(_) => outside.push((owner, *referenced)),
            }
        }
        edges.sort_unstable();
        let mut going = Rows::default();
        for keys in key_lists(outside.iter().map(|(owner, _)| *owner)) {
            driver.fetch(&sql.removable_keys_among(&keys)?, &mut |key| going.push(key)).await?;
        }
        let going: HashSet<Row<'_>> = going
            .iter()
            .filter(|key| first_match.is_none_or(|matched| matched.has(*key)))
            .collect();
        let awaited = outside.iter().filter(|(owner, _)| going.contains(owner));
        let awaited = awaited.map(|(_, referenced)| *referenced).collect();
        Ok(LinkGraph { edges, awaited, size: self.keys.len() })
    }

    /// Leaves out the roots that wait for a root which is not among them.
    pub(super) fn order(&self, graph: &LinkGraph) -> ChainOrder {
        let (order, is_on_circle) = graph.sort();
        let waits = graph.waiting(|root| is_on_circle[root]);
        let keys = order.iter().map(|root| *root as usize).filter(|root| !waits[*root]);
        let on_circles = self.keys.iter().zip(&is_on_circle).filter(|(_, is_on)| **is_on);
        let mut on_circles: Vec<u64> = on_circles.map(|(key, _)| FirstMatch::hash(key)).collect();
        on_circles.sort_unstable();
        ChainOrder {
            keys: keys.map(|root| self.keys.row(root)).collect(),
            on_circles: CircleKeys(on_circles),
        }
    }
}

impl LinkGraph {
    fn first_edge(&self, owner: u32) -> usize {
        self.edges.partition_point(|(other, _)| *other < owner)
    }

    /// For each root, whether it must stay for now. `may_go_first` exempts a root.
    pub(super) fn waiting(&self, may_go_first: impl Fn(usize) -> bool) -> Vec<bool> {
        let (mut waits, mut next) = (vec![false; self.size], self.awaited.clone());
        while let Some(root) = next.pop() {
            if !may_go_first(root as usize) && !std::mem::replace(&mut waits[root as usize], true) {
                let own = self.edges[self.first_edge(root)..].iter().take_while(|it| it.0 == root);
                next.extend(own.map(|(_, referenced)| *referenced));
            }
        }
        waits
    }

    /// How many references both start and end in roots that go.
    pub(super) fn links_within(&self, waits: &[bool]) -> u64 {
        let goes = |root: u32| !waits[root as usize];
        self.edges.iter().filter(|(owner, referenced)| goes(*owner) && goes(*referenced)).count()
            as u64
    }

    /// A depth-first topological sort. Also marks the roots that come before one of their owners.
    fn sort(&self) -> (Vec<u32>, Vec<bool>) {
        let (mut is_seen, mut is_open) = (vec![false; self.size], vec![false; self.size]);
        let (mut order, mut is_on_circle) = (Vec::new(), vec![false; self.size]);
        for start in (0..self.size as u32).rev() {
            if std::mem::replace(&mut is_seen[start as usize], true) {
                continue;
            }
            let mut path = vec![(start, self.first_edge(start))];
            while let Some((root, edge)) = path.pop() {
                is_open[root as usize] = true;
                let Some(&(_, next)) = self.edges.get(edge).filter(|it| it.0 == root) else {
                    is_open[root as usize] = false;
                    order.push(root);
                    continue;
                };
                path.push((root, edge + 1));
                is_on_circle[next as usize] |= is_open[next as usize] && next != root;
                if !std::mem::replace(&mut is_seen[next as usize], true) {
                    path.push((next, self.first_edge(next)));
                }
            }
        }
        order.reverse();
        (order, is_on_circle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_root_follows_its_owners_unless_it_is_on_a_circle() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..500 {
            let mut edges: Vec<_> = (0..12).map(|_| (random.u32(..12), random.u32(..12))).collect();
            let has_circles = round % 2 == 0;
            edges.retain(|(owner, referenced)| {
                has_circles || (owner * 5) % 12 < (referenced * 5) % 12
            });
            edges.sort_unstable();
            let graph = LinkGraph { edges, awaited: Vec::new(), size: 12 };
            let (order, is_on_circle) = graph.sort();
            let place = |root| order.iter().position(|other| *other == root).unwrap();
            assert!(order.len() == 12 && (has_circles || !is_on_circle.contains(&true)));
            for (owner, referenced) in graph.edges {
                assert!(place(owner) <= place(referenced) || is_on_circle[referenced as usize]);
            }
        }
    }
}
