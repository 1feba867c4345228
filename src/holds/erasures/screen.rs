//! Keeping the rows of erased people out of what a run copies and a restore returns.

use std::collections::HashSet;
use std::sync::Arc;

use super::memory::{Erasures, Recognition};
use crate::model::error::Result;
use crate::model::flaw::{self, Flaw};
use crate::model::row::{Chunk, Row, family_of_child, family_of_root};
use crate::model::schema::{Family, Table};
use crate::policy::Config;

/// The remembered erasures that bear on one database.
pub struct ErasureScreen {
    erasures: Arc<Erasures>,
    /// Each link's position, with its values.
    links: Vec<(usize, HashSet<u64, Unhashed>)>,
}

/// The values are hashes already.
#[derive(Clone, Copy, Default)]
struct Unhashed(u64);

impl std::hash::Hasher for Unhashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.first_chunk().copied().map_or(0, u64::from_ne_bytes);
    }
}

impl std::hash::BuildHasher for Unhashed {
    type Hasher = Self;

    fn build_hasher(&self) -> Self {
        *self
    }
}

impl ErasureScreen {
    /// An erasure binds its database under any name with the same address. If the policy file has
    /// none of its names any more, it binds them all.
    pub fn for_database(erasures: Arc<Erasures>, config: &Config, database: &str) -> Self {
        let place =
            |name: &str| config.databases.get(name).and_then(|it| crate::db::place(&it.url));
        let own = place(database);
        Self::new(erasures, |names| {
            names.iter().any(|name| name == database)
                || names.iter().all(|name| !config.databases.contains_key(name))
                || own.is_some() && names.iter().any(|name| place(name) == own)
        })
    }

    pub fn new(erasures: Arc<Erasures>, binds: impl Fn(&[String]) -> bool) -> Self {
        let links = erasures.links.iter().enumerate().filter(|(_, it)| binds(&it.link.databases));
        let links = links
            .map(|(at, it)| (at, it.values.iter().copied().map(u64::from_be_bytes).collect()))
            .collect();
        Self { erasures, links }
    }

    /// The positions of the rows that have a remembered value in a column that links `label`.
    pub fn suspects<'a>(
        &self,
        label: &str,
        table: &Table,
        rows: impl Iterator<Item = Row<'a>> + Clone,
    ) -> Vec<(usize, Row<'a>, &super::SubjectLink)> {
        let (mut found, mut scratch) = (Vec::new(), Vec::new());
        for (position, values) in &self.links {
            let link = &self.erasures.links[*position].link;
            let Some(column) = table.find(&link.column).filter(|_| link.table == label) else {
                continue;
            };
            for (at, row) in rows.clone().enumerate() {
                if row.get(column).is_some_and(|it| {
                    values.contains(&self.erasures.marker.value(it, &mut scratch))
                }) {
                    found.push((at, row, link));
                }
            }
        }
        found
    }

    /// The positions of the archived rows that were to be erased.
    pub fn erased<'a>(
        &self,
        table: &Table,
        rows: impl Iterator<Item = Row<'a>> + Clone,
    ) -> Result<HashSet<usize>> {
        let mut erased = HashSet::new();
        for (at, row, link) in self.suspects(&table.label, table, rows) {
            if let Recognition::Erased(_) | Recognition::Alike(_) =
                self.erasures.recognize(link, table, row)?
            {
                erased.insert(at);
            }
        }
        Ok(erased)
    }

    fn has_subject_in(&self, family: &Family, kind: &str) -> bool {
        let mut links = self.links.iter().map(|(at, _)| &self.erasures.links[*at].link);
        links.any(|it| it.is_subject && it.kind == kind && it.table == family.root().label)
    }

    /// Takes out the families that have an erased person's row, or may. Returns where their roots were.
    pub fn withhold(&self, family: &Family, chunk: &mut Chunk) -> Result<HashSet<usize>> {
        let (mut families, mut scratch) = (HashSet::new(), Vec::new());
        // Rows that share what stands in for a key can only be deleted together.
        let mut id_of = |member: usize, row: Row<'_>| match member {
            0 if family.keyless().is_some() => {
                scratch.clear();
                row.project(family.key_columns(), &mut scratch);
                Some(crate::model::row::family_id(Row(&scratch)))
            }
            0 => Some(family_of_root(family.root(), row, &mut scratch)),
            _ => family_of_child(row),
        };
        for (member, (table, rows)) in family.tables().zip(&chunk.tables).enumerate() {
            for (_, row, link) in self.suspects(&table.label, table, rows.iter()) {
                // A child is whoever's its parent is, as in a replay.
                if !link.is_subject && self.has_subject_in(family, &link.kind) {
                    continue;
                }
                let stays = match self.erasures.recognize(link, table, row)? {
                    Recognition::Erased(_) | Recognition::Alike(_) => true,
                    // A redacted row keeps the person's value, and is free to go.
                    Recognition::Doubtful(_) => !link.is_redacted,
                    Recognition::Delayed(_) | Recognition::Other => false,
                };
                families.extend(id_of(member, row).filter(|_| stays));
            }
        }
        if families.is_empty() || flaw::is(Flaw::ForgetsErasures) {
            return Ok(HashSet::new());
        }
        let withheld = (chunk.tables[0].iter().enumerate())
            .filter(|(_, row)| id_of(0, *row).is_some_and(|id| families.contains(&id)))
            .map(|(at, _)| at)
            .collect();
        for (member, rows) in chunk.tables.iter_mut().enumerate() {
            *rows = rows
                .iter()
                .filter(|row| !id_of(member, *row).is_some_and(|id| families.contains(&id)))
                .collect();
        }
        Ok(withheld)
    }
}
