//! Which rows a policy takes, resolved against the catalog.

use std::sync::Arc;

use jiff::Timestamp;

use super::driver::Counter;
use crate::model::schema::{Family, Join, Table, TableName};
use crate::model::selector::age_column::Age;
use crate::policy::{Policy, Retention};

#[derive(Clone, Debug)]
pub struct Selection {
    pub family: Arc<Family>,
    /// Its column is spelt as the catalog spells it.
    pub age: Option<Age>,
    /// A whole, ordered index that leads with the age column.
    pub age_index: Option<String>,
    pub periods: Option<PeriodRule>,
    pub newest: Option<NewestRule>,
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

/// `retain_from`: where each row's period is set.
#[derive(Clone, Debug)]
pub struct PeriodRule {
    pub settings: Table,
    /// The root's columns first. At most one row of the settings meets it.
    pub join: Join,
    /// The position of the column of days in the settings.
    pub days: usize,
    pub otherwise: Option<Retention>,
    /// It says how a period is counted.
    pub policy: Arc<Policy>,
    /// What periods are counted back from, by the database's clock.
    pub now: Timestamp,
}

/// `keep_newest`: how many rows of each group stay.
#[derive(Clone, Debug)]
pub struct NewestRule {
    pub rows: u64,
    /// Positions in the root's columns.
    pub per: Vec<usize>,
    /// The index that finds a group's rows.
    pub index: Option<String>,
    /// That index has the whole group, but not its rows in the order of their ages.
    pub is_unordered: bool,
    /// The column by which it does order them.
    pub next_column: Option<String>,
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
            periods: None,
            newest: None,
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

    /// Whether a row's expiry depends on rows other than itself.
    pub fn looks_at_other_rows(&self) -> bool {
        self.periods.is_some() || self.newest.is_some()
    }

    /// Whether a statement may take whatever is removable in a range, with no list of keys.
    /// A reference must be checked under row locks, and a first match is known only by its keys.
    pub fn allows_ranges(&self) -> bool {
        self.references.is_empty() && !self.reads_itself
    }
}
