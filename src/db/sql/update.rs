//! The statements that redact rows in place. Each runs inside the caller's transaction.

use super::builder::SqlBuilder;
use super::keys::MAX_KEY_LIST;
use super::range::{Order, Span};
use super::terms::{Named, qualify};
use crate::db::dialect::{Query, RowLock, redaction};
use crate::db::selection::InPlace;
use crate::model::error::{Error, Result};
use crate::model::privacy::{RedactRule, RedactedColumn};
use crate::model::row::{Row, Rows, Value};

/// Each row looks for its hash among those of the whole statement.
const MAX_HASHED_ROWS: usize = 100;

/// How a batch is redacted.
pub enum Redaction<'a> {
    /// One UPDATE, perhaps after a statement that locks its rows.
    Blind { lock: Option<String>, update: String },
    /// A SELECT that locks the rows, and then [`SqlBuilder::update_locked`]. It gives each row's
    /// key, its age, and its values that are to be hashed.
    LockFirst(Query<'a>),
}

impl SqlBuilder {
    pub fn redaction(&self, in_place: &InPlace, span: Span<'_>) -> Result<Redaction<'_>> {
        let (selection, syntax) = (&self.selection, self.dialect.syntax());
        let (indexed, order) = (self.indexed(Order::Key), self.keys(Order::Key).order_by(false));
        let (test, lock) = (self.removable_among(span)?, self.for_update(&self.root));
        let update =
            format!("UPDATE {indexed} SET {} WHERE {test}", self.set(in_place, Vec::new()));
        if selection.family.is_walked_by_index() {
            let lock =
                format!("SELECT count(*) FROM {indexed} WHERE {}{lock}", self.covering(span));
            return Ok(Redaction::Blind { lock: Some(lock), update });
        }
        // InnoDB then locks in key order, and stops before it locks the row past the span's end.
        let stop = match syntax.locks_scanned_rows {
            true => format!(" ORDER BY {order} LIMIT {}", span.rows()),
            false => String::new(),
        };
        // InnoDB's UPDATE would wait for, and lock, each row that its subqueries read.
        let has_subquery = selection.looks_at_other_rows()
            || selection.clause.as_ref().is_some_and(|it| it.to_lowercase().contains("select"));
        if self.hashed().next().is_some()
            || in_place.may_fire_triggers
            || syntax.locks_scanned_rows && has_subquery
        {
            let mut named = self.keys_and_age();
            let columns = self.hashed().map(|it| &selection.family.root().columns[it.column]);
            named.extend(columns.map(|it| (qualify(&*self.dialect, &self.root, &it.name), it)));
            let rest = format!("{indexed} WHERE {test}{stop}{lock}");
            return Ok(Redaction::LockFirst(self.judging(self.dialect.select(&named, &rest))));
        }
        let lock = (syntax.row_lock == RowLock::NoWait).then(|| {
            let skipped = span.rows().saturating_sub(1);
            format!("SELECT 1 FROM {indexed} WHERE {test} ORDER BY {order} LIMIT 1 OFFSET {skipped}{lock}")
        });
        Ok(Redaction::Blind { lock, update: update + &stop })
    }

    /// The most rows for one call of [`Self::update_locked`].
    pub fn rows_per_update(&self) -> usize {
        if self.hashed().next().is_some() { MAX_HASHED_ROWS } else { MAX_KEY_LIST }
    }

    /// Redacts rows that [`Redaction::LockFirst`] gave. Only finished hashes reach the server.
    pub fn update_locked(&self, in_place: &InPlace, locked: &Rows) -> Result<String> {
        let (dialect, table) = (&*self.dialect, self.selection.family.root());
        let (own, keys) = (self.keys(Order::Key), self.keys_of_locked(locked));
        let mut hashes = Vec::new();
        for (position, redacted) in (self.keys_and_age().len()..).zip(self.hashed()) {
            let missing = || Error::failed("the rule \"hash\" was given no privacy_key");
            let secret = self.selection.privacy_key.as_ref().ok_or_else(missing)?;
            let column = &table.columns[redacted.column];
            let (name, pending) =
                (dialect.name(&column.name), redaction::pending_in(dialect, table, redacted));
            let mut set = format!("{name} = CASE WHEN NOT {pending} THEN {name}");
            for (key, row) in keys.iter().zip(locked.iter()) {
                if let Some(value) = row.get(position).filter(|value| *value != Value::Null) {
                    set += &format!(" WHEN {} THEN ", own.equals(key));
                    dialect.literal(column, Value::Text(&redacted.hash(value, secret)), &mut set);
                }
            }
            hashes.push(format!("{set} ELSE {name} END"));
        }
        let (indexed, set) = (self.indexed(Order::Key), self.set(in_place, hashes));
        Ok(format!("UPDATE {indexed} SET {set} WHERE {}", own.among(&keys)))
    }

    pub fn keys_of_locked(&self, locked: &Rows) -> Rows {
        locked.project(0..self.selection.family.key().len())
    }

    /// The part of a locked row that [`Self::redacted_among`] must give again.
    pub fn key_and_age<'a>(&self, locked: Row<'a>) -> Row<'a> {
        locked.split(self.keys_and_age().len()).0
    }

    /// The key and the age of those of the rows that no rule would change.
    pub fn redacted_among(&self, keys: &Rows) -> Query<'_> {
        let root = &self.selection.family.members[0];
        let pending = redaction::pending(&*self.dialect, &root.table, &root.redacted);
        let (indexed, among) = (self.indexed(Order::Key), self.covering(Span::Keys(keys)));
        self.dialect
            .select(&self.keys_and_age(), &format!("{indexed} WHERE {among} AND NOT {pending}"))
    }

    /// The FROM and WHERE of the span's rows that are still to be redacted.
    pub fn left_to_redact(&self, span: Span<'_>) -> Result<String> {
        Ok(format!("{} WHERE {}", self.indexed(Order::Key), self.removable_among(span)?))
    }

    pub(super) fn describe_update(&self, in_place: &InPlace) -> Result<String> {
        let columns = &self.selection.family.root().columns;
        let hashes =
            self.hashed().map(|it| self.dialect.name(&columns[it.column].name) + " = <its hash>");
        let (set, keys) = (self.set(in_place, hashes.collect()), self.keys(Order::Key).names());
        let removable = self.predicate()?.removable();
        Ok(format!("UPDATE {} SET {set} WHERE <batch of {keys}> AND {removable}", self.from))
    }

    fn set(&self, in_place: &InPlace, hashes: Vec<String>) -> String {
        let root = &self.selection.family.members[0];
        let mut set = redaction::assignments(&*self.dialect, &root.table, &root.redacted);
        set.extend(hashes);
        set.extend(
            in_place.self_updating.iter().map(|it| format!("{0} = {0}", self.dialect.name(it))),
        );
        set.join(", ")
    }

    fn hashed(&self) -> impl Iterator<Item = &RedactedColumn> {
        self.selection.family.members[0].redacted.iter().filter(|it| it.rule == RedactRule::Hash)
    }

    fn keys_and_age(&self) -> Named<'_> {
        let mut named = self.keys(Order::Key).named;
        named.extend(self.selection.age.as_ref().map(|_| self.keys(Order::Age).named.remove(0)));
        named
    }
}
