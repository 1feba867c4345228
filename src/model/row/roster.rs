//! What stays in memory of copied rows: one key, digest and weight for each family.

use std::collections::HashMap;

use super::rows::{Digest, Row, Rows};
use super::value::Value;
use crate::model::schema::{Family, Table};

/// Names a family after its root's key. Every archived child row ends with it, as `Value::Bytes`.
pub type FamilyId = [u8; 16];

pub fn family_id(root_key: Row<'_>) -> FamilyId {
    root_key.digest().to_be_bytes()
}

pub fn family_of_root(table: &Table, row: Row<'_>, scratch: &mut Vec<u8>) -> FamilyId {
    scratch.clear();
    row.project(table.key_columns(), scratch);
    family_id(Row(scratch))
}

pub fn family_of_child(row: Row<'_>) -> Option<FamilyId> {
    match Row(row.cells().last()?).get(0)? {
        Value::Bytes(id) => id.try_into().ok(),
        _ => None,
    }
}

/// Whole families on their way from the source: one block for each table, the root's first.
#[derive(Clone, Debug, Default)]
pub struct Chunk {
    pub tables: Vec<Rows>,
}

impl Chunk {
    pub fn bytes(&self) -> usize {
        self.tables.iter().map(Rows::bytes).sum()
    }
}

/// How much work a family is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub rows: u32,
    pub bytes: u32,
}

/// What became of a copied family, and so of its copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Our transaction deleted it. The copy stays.
    Deleted,
    /// We know that we did not delete it, or the identical row is still there. The copy is dropped.
    Spared,
    /// We may have deleted it. The copy stays.
    Unconfirmed,
}

/// Families in the order of their roots in the segment. A lone row is a family of one.
#[derive(Debug, Default)]
pub struct Roster {
    pub keys: Rows,
    /// Covers the root and all its children, in whatever order those were read.
    pub digests: Vec<Digest>,
    pub weights: Vec<Weight>,
    by_id: HashMap<FamilyId, u32>,
}

impl Roster {
    /// Lone rows of which only the keys were read, as for a purge.
    pub fn of_keys(keys: Rows) -> Self {
        let weights = vec![Weight { rows: 1, bytes: 0 }; keys.len()];
        Self {
            digests: keys.iter().map(Row::digest).collect(),
            weights,
            keys,
            by_id: HashMap::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.digests.len()
    }

    pub fn is_empty(&self) -> bool {
        self.digests.is_empty()
    }

    /// Whether two rows of a table with no key share what stands in for it. No statement can take
    /// one without the other, so they are always in the same batch.
    pub fn are_tied(&self, one: usize, other: usize) -> bool {
        self.keys.row(one) == self.keys.row(other)
    }

    pub fn add_chunk(&mut self, family: &Family, chunk: &Chunk) {
        for (member, rows) in chunk.tables.iter().enumerate() {
            rows.iter().for_each(|row| self.add(family, member, row));
        }
    }

    /// Adds a row of the family's `member`-th table. A root comes before its children.
    #[inline]
    pub fn add(&mut self, family: &Family, member: usize, row: Row<'_>) {
        let bytes = u32::try_from(row.0.len()).unwrap_or(u32::MAX);
        if member == 0 {
            self.keys.push_with(|out| row.project(family.key_columns(), out));
            if family.has_children() {
                let index = self.len();
                self.by_id.insert(family_id(self.keys.row(index)), index as u32);
            }
            self.digests.push(row.digest());
            self.weights.push(Weight { rows: 1, bytes });
        } else if let Some(index) = self.family_of(row) {
            let digest = xxhash_rust::xxh3::xxh3_128_with_seed(row.0, member as u64);
            self.digests[index] = self.digests[index].wrapping_add(digest);
            let weight = &mut self.weights[index];
            weight.rows = weight.rows.saturating_add(1);
            weight.bytes = weight.bytes.saturating_add(bytes);
        }
    }

    /// The position of the family that a child row belongs to.
    pub fn family_of(&self, child: Row<'_>) -> Option<usize> {
        self.by_id.get(&family_of_child(child)?).map(|index| *index as usize)
    }
}
