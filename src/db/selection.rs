//! Which rows a policy takes, resolved against the catalog.

use std::sync::Arc;

use jiff::Timestamp;

use super::driver::{Counter, OidColumn};
use crate::model::privacy::PrivacyKey;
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
    pub large_objects: Option<LargeObjects>,
    /// Set where batches redact the root's rows instead of deleting them.
    pub in_place: Option<InPlace>,
    pub privacy_key: Option<Arc<PrivacyKey>>,
    pub positions: PositionUse,
}

/// When a PostgreSQL table that has a key is walked by its rows' physical positions instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PositionUse {
    Never,
    /// Where the age index shows that the expired rows lie closer together there.
    WhereDense,
    /// There is no age index, and the key's order is not that of the pages.
    Always,
}

/// What the UPDATE of `action = "redact"` has to know beside its rules.
#[derive(Clone, Debug, Default)]
pub struct InPlace {
    /// The columns that MySQL sets to the current time in any UPDATE that does not name them.
    pub self_updating: Vec<String>,
    /// The update triggers that preflight saw, and that the policy allows.
    pub triggers: Vec<String>,
    /// Whether any trigger may fire, even one that the account cannot see.
    pub may_fire_triggers: bool,
    /// Set where the age index has only the rows that are left to do: the condition that lets a
    /// statement use it.
    pub index_condition: Option<String>,
}

/// The large objects that a batch unlinks.
#[derive(Clone, Debug)]
pub struct LargeObjects {
    /// The members, and the positions of their columns, that name those objects.
    pub columns: Vec<(usize, usize)>,
    /// Every column of the database in which a row that stays may name one too.
    pub sharers: Vec<OidColumn>,
}

impl LargeObjects {
    /// Unlinking an object takes one of the server's locks, of which all sessions together have
    /// only some thousands. This bounds a batch's rows, and `MAX_OBJECTS` one family's objects.
    pub const MAX_BATCH: usize = 250;
    pub const MAX_OBJECTS: usize = 1_000;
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
    /// Set where a batch sets the key to NULL before it deletes the rows that it references.
    pub clearing: Option<Clearing>,
}

#[derive(Clone, Debug)]
pub struct Clearing {
    pub columns: Vec<String>,
    /// The columns that MySQL sets to the current time in any UPDATE that does not name them.
    pub self_updating: Vec<String>,
    /// A PostgreSQL foreign key covers a table's partitions, but not its heirs.
    pub spares_heirs: bool,
    /// Under `unlink`, rows that stay are cleared too, and so keep nothing in place. Otherwise the
    /// key is a pointer within a family, and is cleared only in rows that are about to go.
    pub is_unlinked: bool,
}

impl Reference {
    pub fn is_unlinked(&self) -> bool {
        self.clearing.as_ref().is_some_and(|clearing| clearing.is_unlinked)
    }
}

impl Selection {
    /// The keys from a member's table to itself whose ON DELETE rule changes rows.
    pub fn self_references_with_action(&self, member: usize) -> Vec<&Join> {
        let table = &self.family.members[member].table.name;
        let own = self.references.iter().filter(|it| it.member == member && it.from == *table);
        own.filter(|it| it.has_action && it.clearing.is_none()).map(|it| &it.join).collect()
    }

    /// The keys of `unlink` that start in the family, each with the member that it starts in.
    pub fn inner_unlinks(&self) -> impl Iterator<Item = (&Reference, usize)> {
        let unlinked = self.references.iter().filter(|it| it.is_unlinked());
        unlinked.filter_map(|it| Some((it, self.family.position_of(&it.from)?)))
    }

    /// The family's tables, and then the others that `unlink` changes.
    pub fn changed_tables(&self) -> Vec<TableName> {
        let mut tables: Vec<_> = self.family.tables().map(|table| table.name.clone()).collect();
        for reference in self.references.iter().filter(|it| it.is_unlinked()) {
            if !tables.contains(&reference.from) {
                tables.push(reference.from.clone());
            }
        }
        tables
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
            large_objects: None,
            in_place: None,
            privacy_key: None,
            positions: PositionUse::Never,
        }
    }

    /// Whether a row's expiry depends on rows other than itself.
    pub fn looks_at_other_rows(&self) -> bool {
        self.periods.is_some() || self.newest.is_some()
    }

    /// Whether a statement may take whatever is removable in a range, with no list of keys.
    /// A reference must be checked under row locks, and a first match is known only by its keys.
    pub fn allows_ranges(&self) -> bool {
        self.references.is_empty()
            && self.large_objects.is_none()
            && !self.family.is_walked_by_index()
            && !self.reads_itself
    }
}
