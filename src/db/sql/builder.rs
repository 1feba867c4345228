//! What every statement on a selection starts from.

use std::sync::Arc;

use jiff::Timestamp;

use super::keys::KeyColumns;
use super::newest::{JudgedRows, Surplus};
use super::periods::DaysInUse;
use super::predicate::Predicate;
use super::range::Order;
use crate::db::dialect::{Dialect, RowLock};
use crate::db::driver::Partition;
use crate::db::selection::Selection;
use crate::model::error::{Error, Result};
use crate::model::row::Key;
use crate::model::schema::{Engine, KeyPart};
use crate::model::selector::Hold;

/// Which rows a session's statements see.
#[derive(Clone, Copy)]
pub enum PartitionView<'a> {
    Table,
    Attached(&'a Partition),
    Private(&'a Partition),
}

pub struct SqlBuilder {
    pub dialect: Arc<dyn Dialect>,
    pub selection: Arc<Selection>,
    /// What statements call the root table.
    pub(super) root: String,
    /// Where its rows are: the table itself, or one of its partitions.
    pub from: String,
    /// What the next [`Self::set_scope`] goes by, under `retain_from`.
    pub days_in_use: DaysInUse,
    pub(super) predicate: Option<Predicate>,
}

impl SqlBuilder {
    pub fn new(dialect: Arc<dyn Dialect>, selection: Arc<Selection>) -> Self {
        let name = &selection.family.root().name;
        let (root, from) = (dialect.name(&name.name), dialect.table(name));
        Self { dialect, selection, root, from, days_in_use: DaysInUse::default(), predicate: None }
    }

    /// Sets which rows are removable. `highest` is the result of [`Self::highest_id`].
    pub fn set_scope(
        &mut self,
        cutoff: Option<Timestamp>,
        holds: &[Vec<Hold>],
        highest: Option<&Key>,
    ) -> Result<()> {
        self.predicate = Some(Predicate::new(
            &*self.dialect,
            &self.selection,
            cutoff,
            holds,
            highest,
            &self.days_in_use,
        )?);
        Ok(())
    }

    /// Walks the shorter range of the age index, once [`Self::narrowing_probe`] has found no row.
    pub fn narrow(&mut self) {
        let age = self.predicate.as_mut().and_then(|predicate| predicate.age.as_mut());
        if let Some(age) = age.filter(|age| !age.narrowings.is_empty()) {
            age.before_range = age.narrowings.remove(0).range;
        }
    }

    pub fn look_at(&mut self, view: PartitionView<'_>, partitions_are_tables: bool) {
        let (dialect, root) = (&self.dialect, &self.root);
        let table = dialect.table(&self.selection.family.root().name);
        self.from = match view {
            PartitionView::Table => table,
            PartitionView::Attached(partition) if !partitions_are_tables => {
                format!("{table} PARTITION ({})", dialect.name(&partition.name.name))
            }
            PartitionView::Attached(Partition { name, .. })
            | PartitionView::Private(Partition { private: name, .. }) => {
                format!("{} AS {root}", dialect.table(name))
            }
        };
    }

    pub(super) fn predicate(&self) -> Result<&Predicate> {
        self.predicate
            .as_ref()
            .ok_or_else(|| Error::failed("a statement was built before its cutoff was set"))
    }

    /// The predicate for one statement, which knows the rows that it judges. If it `deletes`, it
    /// locks what its verdict rests on.
    pub(super) fn predicate_on(&self, rows: &JudgedRows, deletes: bool) -> Result<Predicate> {
        let (dialect, selection) = (&*self.dialect, &*self.selection);
        let surplus = |rule| Surplus { dialect, selection, rule, locks: deletes }.test(Some(rows));
        let surplus = selection.newest.as_ref().map(surplus).transpose()?;
        Ok(Predicate { surplus, ..self.predicate()?.clone() })
    }

    pub(super) fn for_update(&self, alias: &str) -> String {
        match self.dialect.syntax().row_lock {
            RowLock::OfTable => format!(" FOR UPDATE OF {alias}"),
            RowLock::NoWait => " FOR UPDATE NOWAIT".to_owned(),
            RowLock::Plain => " FOR UPDATE".to_owned(),
            RowLock::None => String::new(),
        }
    }

    pub fn keys(&self, order: Order) -> KeyColumns<'_> {
        if order == Order::Position {
            return KeyColumns::of_position(&*self.dialect, &self.root);
        }
        let table = self.selection.family.root();
        let mut parts = self.selection.family.key().to_vec();
        if let (Order::Age, Some(column)) =
            (order, self.selection.age.as_ref().and_then(|age| table.find(&age.column)))
        {
            parts.retain(|part| part.column != column);
            parts.insert(0, KeyPart { column, descending: false });
        }
        KeyColumns::new(&*self.dialect, &self.root, table, &parts)
            .loose(self.selection.family.is_walked_by_index())
    }

    /// The table with the index that a walk must use, on the engines that take a hint.
    pub(super) fn indexed(&self, order: Order) -> String {
        let index = match order {
            Order::Key => &self.selection.family.root().key_index,
            Order::Age => &self.selection.age_index,
            Order::Position => &None,
        };
        match index {
            Some(index) if self.dialect.syntax().has_index_hints => {
                format!("{} FORCE INDEX ({})", self.from, self.dialect.name(index))
            }
            Some(index)
                if order == Order::Age
                    && self.has_partial_index()
                    && self.dialect.engine() == Engine::Sqlite =>
            {
                format!("{} INDEXED BY {}", self.from, self.dialect.name(index))
            }
            _ => self.from.clone(),
        }
    }

    fn has_partial_index(&self) -> bool {
        self.selection.in_place.as_ref().is_some_and(|it| it.index_condition.is_some())
    }

    /// A condition on the age, among the rows that the age index has.
    pub(super) fn in_age_index(&self, test: &str) -> String {
        match self.selection.in_place.as_ref().and_then(|it| it.index_condition.as_ref()) {
            Some(condition) => format!("({test}) AND {condition}"),
            None => test.to_owned(),
        }
    }
}
