//! Which rows a policy takes, resolved against the catalog.

use std::sync::Arc;

use crate::schema::{Family, Join, TableName};
use crate::selector::Age;

#[derive(Clone, Debug)]
pub struct Selection {
    pub family: Arc<Family>,
    /// Its column is spelt as the catalog spells it.
    pub age: Option<Age>,
    /// A whole, ordered index that leads with the age column.
    pub age_index: Option<String>,
    /// The user's `where`, checked to be one expression.
    pub clause: Option<String>,
    pub references: Vec<Reference>,
    /// The column whose highest value stays, under `keep_highest_id`.
    pub highest_id: Option<usize>,
    /// The family's tables as they were when checked.
    pub fingerprint: String,
}

/// A foreign key into the family that is not one of its joins.
/// A row that uses it, and is not itself part of the same family, keeps the family in place.
#[derive(Clone, Debug)]
pub struct Reference {
    pub from: TableName,
    /// The position of the referenced table in the family.
    pub member: usize,
    pub join: Join,
}

impl Selection {
    /// Every row of a family, for work that locks or reads it and has no rule of its own.
    pub fn everything(family: Arc<Family>) -> Self {
        let (age, age_index, clause, references, highest_id, fingerprint) = Default::default();
        Self { family, age, age_index, clause, references, highest_id, fingerprint }
    }
}
