//! The statements that delete. Each runs inside the caller's transaction and checks expiry again.

use super::builder::SqlBuilder;
use super::newest::JudgedRows;
use super::range::{Order, Span};
use super::terms::all_columns;
use crate::db::dialect::{Query, RowLock};
use crate::db::driver::OidColumn;
use crate::db::selection::{LargeObjects, Reference};
use crate::model::error::Result;
use crate::model::row::Rows;
use crate::model::schema::Engine;

/// With a lock timeout of zero, MariaDB fails a statement in which SKIP LOCKED skips a row.
const WITH_TIMEOUT: &str = "SET STATEMENT innodb_lock_wait_timeout = 1 FOR ";

/// How a batch is deleted, with the statements that depend on no result.
pub enum Deletion<'a> {
    /// One DELETE, which returns its rows.
    Returning(Query<'a>),
    /// A SELECT that locks and returns the rows, and then [`SqlBuilder::delete_locked`].
    LockFirst(Query<'a>),
    /// A DELETE that returns nothing, perhaps after a statement that locks its rows.
    Blind { lock: Option<String>, delete: String },
    /// Other tables decide a row's fate, so it is locked before it is judged. This locks the roots.
    Families(Query<'a>),
    /// For InnoDB with no key. A SELECT that locks and returns all rows under the index's values
    /// runs before the DELETE and after it, and the difference is what was deleted.
    Difference { read: Query<'a>, delete: String },
}

impl SqlBuilder {
    /// `needs_rows` is false for a purge.
    pub fn deletion(&self, span: Span<'_>, needs_rows: bool) -> Result<Deletion<'_>> {
        let (selection, syntax, keys) =
            (&self.selection, self.dialect.syntax(), self.keys(Order::Key));
        let (indexed, order, lock) =
            (self.indexed(Order::Key), keys.order_by(false), self.for_update(&self.root));
        if selection.family.has_children()
            || selection.large_objects.is_some()
            || !selection.references.is_empty()
        {
            let rest = format!("{indexed} WHERE {} ORDER BY {order}{lock}", self.covering(span));
            return Ok(Deletion::Families(keys.select(&rest)));
        }

        let (from, test) = (&self.from, self.removable_among(span)?);
        if selection.family.is_walked_by_index() {
            // Only this form takes an index. It has no LIMIT, which could part a row from its twin.
            let delete = format!("DELETE {from} FROM {indexed} WHERE {test}");
            let rest = format!("{indexed} WHERE {}{lock}", self.covering(span));
            let named = all_columns(&*self.dialect, None, selection.family.root());
            return Ok(match needs_rows {
                true => Deletion::Difference { read: self.dialect.select(&named, &rest), delete },
                false => {
                    Deletion::Blind { lock: Some(format!("SELECT count(*) FROM {rest}")), delete }
                }
            });
        }
        // InnoDB then locks in key order, and stops before it locks the row past the span's end.
        let stop = match syntax.locks_scanned_rows {
            true => format!(" ORDER BY {order} LIMIT {}", span.rows()),
            false => String::new(),
        };
        let has_subquery = selection
            .clause
            .as_ref()
            .is_some_and(|clause| clause.to_lowercase().contains("select"));
        // InnoDB's DELETE would wait for, and lock, each row that its subqueries read.
        let locks_first = syntax.locks_scanned_rows && selection.looks_at_other_rows();
        if !needs_rows && !locks_first && (syntax.delete_may_read_itself || !has_subquery) {
            // It locks the rows that it skips, and stops short of the next worker's first.
            let lock = (syntax.row_lock == RowLock::NoWait).then(|| {
            let skipped = span.rows().saturating_sub(1);
            format!(
                "SELECT 1 FROM {indexed} WHERE {test} ORDER BY {order} LIMIT 1 OFFSET {skipped}{lock}"
            )
        });
            return Ok(Deletion::Blind {
                lock,
                delete: format!("DELETE FROM {from} WHERE {test}{stop}"),
            });
        }

        let named = all_columns(&*self.dialect, None, selection.family.root());
        if locks_first || !syntax.has_returning {
            let rest = format!("{indexed} WHERE {test}{stop}{lock}");
            return Ok(Deletion::LockFirst(self.judging(self.dialect.select(&named, &rest))));
        }
        let list = self.dialect.select_list(&named);
        let sql = format!("DELETE FROM {from} WHERE {test}{stop} RETURNING {list}");
        Ok(Deletion::Returning(Query::new(sql, &named)))
    }

    /// An equal count proves equal rows only if the statement is sure to take every locked row. So it
    /// has no LIMIT, and no condition that can change under a lock.
    pub fn delete_locked(&self, span: Span<'_>, locked: &Rows) -> Result<String> {
        let is_whole_range = matches!(span, Span::Range(_, rows) if rows == locked.len());
        let keys = || self.covering(Span::Keys(locked));
        let test = match (span, self.selection.looks_at_other_rows()) {
            _ if is_whole_range && self.predicate()?.is_stable => self.removable_among(span)?,
            (_, true) if is_whole_range => self.covering(span),
            (Span::Range(..), true) => format!("{} AND {}", self.covering(span), keys()),
            _ => keys(),
        };
        let order = self.keys(Order::Key).order_by(false);
        Ok(format!("DELETE FROM {} WHERE {test} ORDER BY {order}", self.from))
    }

    pub fn lock_children(&self, member: usize, roots: &Rows) -> Query<'_> {
        let lock = self.for_update(&format!("_m{member}"));
        self.read_children(&self.selection.family, member, roots, &lock)
    }

    /// The locked roots that are removable. A statement of its own sees every reference that was
    /// committed before we had the locks.
    pub fn judge_roots(&self, locked: &Rows) -> Result<Query<'_>> {
        let named = all_columns(&*self.dialect, None, self.selection.family.root());
        let test = self.removable_among(Span::Keys(locked))?;
        let rest = format!("{} WHERE {test}", self.indexed(Order::Key));
        Ok(self.judging(self.dialect.select(&named, &rest)))
    }

    /// Where [`Deletion::LockFirst`] would wait for a row, this takes its locks first, without waiting.
    pub fn lock_ahead(&self, span: Span<'_>) -> Result<Option<String>> {
        if !self.skips_with_timeout() {
            return Ok(None);
        }
        Ok(Some(format!(
            "SELECT 1 FROM {} WHERE {} AND CASE WHEN {} THEN 1 ELSE 0 END = 1 ORDER BY {} LIMIT 1 OFFSET {}{}",
            self.indexed(Order::Key),
            self.covering(span),
            self.predicate()?.old(),
            self.keys(Order::Key).order_by(false),
            span.rows().saturating_sub(1),
            self.for_update(&self.root)
        )))
    }

    fn skips_with_timeout(&self) -> bool {
        self.selection.newest.is_some() && self.dialect.engine() == Engine::Mariadb
    }

    pub(super) fn judging<'a>(&self, mut query: Query<'a>) -> Query<'a> {
        if self.skips_with_timeout() {
            query.sql.insert_str(0, WITH_TIMEOUT);
        }
        query
    }

    pub fn delete_roots(&self, roots: &Rows) -> String {
        format!("DELETE FROM {} WHERE {}", self.from, self.covering(Span::Keys(roots)))
    }

    /// Counts the rows that a batch is about to delete by their [period](super::period_name).
    pub fn count_batch_by_period(&self, span: Span<'_>) -> Result<Option<String>> {
        match self.selection.periods {
            Some(_) => self.by_period(&self.judged_among(span)?),
            None => Ok(None),
        }
    }

    /// Unlinks those of the large objects that no row names any more.
    pub fn unlink_objects(&self, objects: &LargeObjects, oids: &[String]) -> String {
        let listed =
            format!("ANY ({}::oid[])", self.dialect.text(&format!("{{{}}}", oids.join(","))));
        let mut test = format!("_o.oid = {listed}");
        for OidColumn { table, name, is_array } in &objects.sharers {
            let (table, name) = (self.dialect.table(table), self.dialect.name(name));
            let (from, oid) = match is_array {
                true => {
                    (format!("{table} AS _t, unnest(_t.{name}) AS _e (oid)"), "_e.oid".to_owned())
                }
                false => (format!("{table} AS _t"), format!("_t.{name}")),
            };
            test +=
                &format!(" AND _o.oid NOT IN (SELECT {oid} FROM {from} WHERE {oid} = {listed})");
        }
        format!("SELECT count(lo_unlink(_o.oid)) FROM pg_largeobject_metadata _o WHERE {test}")
    }

    /// Those of the keys whose rows nobody has locked.
    pub fn unlocked_keys(&self, among: &Rows) -> Query<'_> {
        let (keys, from) = (self.keys(Order::Key), self.indexed(Order::Key));
        let mut query =
            keys.select(&format!("{from} WHERE {} FOR UPDATE SKIP LOCKED", keys.among(among)));
        if self.dialect.engine() == Engine::Mariadb {
            query.sql.insert_str(0, WITH_TIMEOUT);
        }
        query
    }

    /// The statements that delete a batch, in short, for `plan`.
    pub fn describe_delete(&self) -> Result<Vec<String>> {
        if let Some(in_place) = &self.selection.in_place {
            return Ok(vec![self.describe_update(in_place)?]);
        }
        let children = self.selection.family.members.iter().skip(1).rev();
        let clear = |it: &Reference| Some(self.describe_clear(&it.from, it.clearing.as_ref()?));
        let mut statements: Vec<String> =
            self.selection.references.iter().filter_map(clear).collect();
        statements.extend(children.map(|child| {
            let table = self.dialect.table(&child.table.name);
            format!("DELETE FROM {table} WHERE <its parent is in the batch>")
        }));
        let (keys, removable) = (self.keys(Order::Key).names(), self.predicate()?.removable());
        statements
            .push(format!("DELETE FROM {} WHERE <batch of {keys}> AND {removable}", self.from));
        Ok(statements)
    }

    pub(super) fn covering(&self, span: Span<'_>) -> String {
        match span {
            Span::Range(range, _) => self.keys(range.order).within(range),
            Span::Keys(keys) => self.keys(Order::Key).among(keys),
        }
    }

    pub(super) fn removable_among(&self, span: Span<'_>) -> Result<String> {
        let removable = match self.selection.newest {
            Some(_) => self.predicate_on(&self.judged_among(span)?, true)?.removable(),
            None => self.predicate()?.removable(),
        };
        Ok(format!("{} AND {removable}", self.covering(span)))
    }

    fn judged_among(&self, span: Span<'_>) -> Result<JudgedRows> {
        if let Span::Range(range, _) = span {
            return self.judged_in(range);
        }
        let from = format!("{} WHERE {}", self.indexed(Order::Key), self.covering(span));
        Ok(JudgedRows { from, first: None, last_first: None })
    }
}
