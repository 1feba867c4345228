//! Which rows a policy takes, resolved against the catalog.

use std::sync::Arc;

use super::driver::Counter;
use crate::model::schema::{Family, Join, TableName};
use crate::model::selector::age_column::Age;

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
    /// What each batch asks the server before it commits.
    pub counters: Vec<Counter>,
    /// Whether those would show the work of any foreign key, even one that is added later.
    pub counts_cascades: bool,
    /// Whether the `where` may match other rows once some have gone.
    pub reads_itself: bool,
    /// Two batches at once would meet each other's locks, or miss each other's changes.
    pub needs_one_worker: bool,
}

/// A foreign key into the family that is not one of its joins.
/// A row that uses it, and is not itself part of the same family, keeps the family in place.
#[derive(Clone, Debug)]
pub struct Reference {
    pub from: TableName,
    /// The position of the referenced table in the family.
    pub member: usize,
    pub join: Join,
    /// Its ON DELETE rule changes the rows that use it.
    pub has_action: bool,
}

impl Selection {
    /// The keys from a member's table to itself whose ON DELETE rule changes rows.
    pub fn self_references_with_action(&self, member: usize) -> Vec<&Join> {
        let table = &self.family.members[member].table.name;
        let own = self.references.iter().filter(|it| it.member == member && it.from == *table);
        own.filter(|it| it.has_action).map(|it| &it.join).collect()
    }
    /// Every row of a family, for work that locks or reads it and has no rule of its own.
    pub fn everything(family: Arc<Family>) -> Self {
        let (age, age_index, clause, references, highest_id, fingerprint) = Default::default();
        let (counters, counts_cascades, reads_itself) = Default::default();
        Self {
            family,
            age,
            age_index,
            clause,
            references,
            highest_id,
            fingerprint,
            counters,
            counts_cascades,
            reads_itself,
            needs_one_worker: false,
        }
    }

    /// Whether a statement may take whatever is removable in a range, with no list of keys.
    /// A reference must be checked under row locks, and a first match is known only by its keys.
    pub fn allows_ranges(&self) -> bool {
        self.references.is_empty() && !self.reads_itself
    }
}
