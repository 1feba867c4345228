//! The statements that delete. Each runs inside the caller's transaction and checks expiry again.

use super::keys::{all_columns, descriptors};
use super::read::fetch_keys;
use super::session::{Session, SqlBuilder};
use super::{Order, Span, Taken, children};
use crate::error::{Error, Kind, Result};
use crate::row::{Roster, Row, Rows};
use crate::schema::Engine;

impl SqlBuilder {
    fn covering(&self, span: Span<'_>) -> String {
        match span {
            Span::Range(range, _) => self.keys(Order::Key).within(range),
            Span::Keys(keys) => self.keys(Order::Key).among(keys),
        }
    }

    fn removable_among(&self, span: Span<'_>) -> Result<String> {
        Ok(format!("{} AND {}", self.covering(span), self.predicate()?.removable()))
    }

    /// Makes InnoDB lock in key order, and stop before it locks the row past the span's end.
    fn stop_at_end(&self, span: Span<'_>) -> String {
        let rows = span.rows();
        match self.dialect.engine().speaks_mysql() {
            true => format!(" ORDER BY {} LIMIT {rows}", self.keys(Order::Key).order_by(false)),
            false => String::new(),
        }
    }

    /// If we never wait for a row, the application is never the victim of a deadlock with us.
    fn for_update(&self, alias: &str) -> String {
        match self.dialect.engine() {
            Engine::Postgres => format!(" FOR UPDATE OF {alias}"),
            Engine::Mysql => " FOR UPDATE NOWAIT".to_owned(),
            Engine::Mariadb => " FOR UPDATE".to_owned(),
            Engine::Sqlite => String::new(),
        }
    }

    /// Whether other tables decide a row's fate, so that it must be locked before it is judged.
    fn has_relations(&self) -> bool {
        self.selection.family.has_children() || !self.selection.references.is_empty()
    }
}

impl Session {
    pub(super) async fn take_span(&mut self, span: Span<'_>) -> Result<Taken> {
        if self.text.has_relations() {
            return self.take_families(span).await;
        }
        let text = &self.text;
        let family = &text.selection.family;
        let named = all_columns(&*text.dialect, None, family.root());
        let (list, test, stop) =
            (text.dialect.select_list(&named), text.removable_among(span)?, text.stop_at_end(span));
        let has_returning = text.dialect.engine() != Engine::Mysql;
        let sql = match has_returning {
            true => format!("DELETE FROM {} WHERE {test}{stop} RETURNING {list}", text.from),
            false => format!(
                "SELECT {list} FROM {} WHERE {test}{stop}{}",
                text.indexed(Order::Key),
                text.for_update(&text.root)
            ),
        };
        let mut roster = Roster::default();
        self.driver
            .fetch(&sql, &descriptors(&named), &mut |row| roster.add(family, 0, row))
            .await?;
        if !has_returning && !roster.is_empty() {
            // An equal count proves equal rows only if the statement is sure to take every locked
            // row. So it has no LIMIT, and no condition that can change under a lock.
            let range = matches!(span, Span::Range(_, rows) if rows == roster.len());
            let locked = if range && text.predicate()?.is_stable {
                test
            } else {
                text.covering(Span::Keys(&roster.keys))
            };
            let order = text.keys(Order::Key).order_by(false);
            self.delete_exactly(
                &format!("DELETE FROM {} WHERE {locked} ORDER BY {order}", text.from),
                roster.len() as u64,
            )
            .await?;
        }
        Ok(Taken { counts: vec![roster.len() as u64], roster })
    }

    pub(super) async fn purge_span(&mut self, span: Span<'_>) -> Result<Vec<u64>> {
        let text = &self.text;
        let is_mysql = text.dialect.engine() == Engine::Mysql;
        // MySQL's DELETE cannot read its own table in a subquery, as a user's clause may.
        let may_read_itself = text
            .selection
            .clause
            .as_ref()
            .is_some_and(|clause| clause.to_lowercase().contains("select"));
        if text.has_relations() || (is_mysql && may_read_itself) {
            return Ok(self.take_span(span).await?.counts);
        }
        let (test, stop) = (text.removable_among(span)?, text.stop_at_end(span));
        if is_mysql {
            // It locks the rows that it skips, and stops short of the next worker's first.
            let lock = format!(
                "SELECT 1 FROM {} WHERE {test} ORDER BY {} LIMIT 1 OFFSET {}{}",
                text.indexed(Order::Key),
                text.keys(Order::Key).order_by(false),
                span.rows().saturating_sub(1),
                text.for_update(&text.root)
            );
            self.driver.query(&lock).await?;
        }
        Ok(vec![
            self.driver.execute(&format!("DELETE FROM {} WHERE {test}{stop}", text.from)).await?,
        ])
    }

    /// Locks top down, judges what is locked, and deletes bottom up.
    async fn take_families(&mut self, span: Span<'_>) -> Result<Taken> {
        let text = &self.text;
        let family = text.selection.family.clone();
        let (keys, from) = (text.keys(Order::Key), text.indexed(Order::Key));
        let lock = format!(
            "{from} WHERE {} ORDER BY {}{}",
            text.covering(span),
            keys.order_by(false),
            text.for_update(&text.root)
        );
        let locked = fetch_keys(&mut *self.driver, &keys, &lock).await?;

        let mut members = vec![Rows::default(); family.members.len()];
        for (member, rows) in members.iter_mut().enumerate().skip(1) {
            let suffix = text.for_update(&format!("_m{member}"));
            children::fetch(&mut *self.driver, &family, member, &locked, &suffix, &mut |row| {
                rows.push(row)
            })
            .await?;
        }

        // A statement of its own sees every reference that was committed before we had the locks.
        let named = all_columns(&*text.dialect, None, family.root());
        let (list, test) =
            (text.dialect.select_list(&named), text.removable_among(Span::Keys(&locked))?);
        let mut roster = Roster::default();
        // ON DELETE SET NULL may update a row that references itself just before it goes.
        let (loops, mut looped) = (children::self_references(&text.selection, 0), 0);
        let mut add = |row: Row<'_>| {
            looped += loops
                .iter()
                .filter(|join| children::references_itself(family.root(), row, join))
                .count();
            roster.add(&family, 0, row);
        };
        self.driver
            .fetch(
                &format!("SELECT {list} FROM {from} WHERE {test}"),
                &descriptors(&named),
                &mut add,
            )
            .await?;

        self.guard.accounted[0] += looped as u64;
        let mut counts = vec![roster.len() as u64; members.len()];
        for (member, rows) in members.iter().enumerate().skip(1) {
            counts[member] =
                rows.iter().filter(|row| roster.family_of(*row).is_some()).count() as u64;
            rows.iter().for_each(|row| roster.add(&family, member, row));
        }
        let roots = format!("DELETE FROM {} WHERE {}", text.from, keys.among(&roster.keys));
        for member in (1..members.len()).rev() {
            let mut left = counts[member];
            let taken =
                members[member].iter().filter(|row| roster.family_of(*row).is_some()).collect();
            for (sql, rows) in
                children::delete_leaves(&*self.text.dialect, &self.text.selection, member, taken)
            {
                self.delete_exactly(&sql, rows).await?;
                left -= rows;
            }
            let sql = children::delete(&*self.text.dialect, &family, member, &roster.keys);
            self.delete_exactly(&sql, left).await?;
            // What is left of a table that references itself does so in circles, to the same effect.
            if family.root().engine != Engine::Postgres {
                let loops = children::self_references(&self.text.selection, member).len();
                self.guard.accounted[member] += left * loops as u64;
            }
        }
        self.delete_exactly(&roots, counts[0]).await?;
        Ok(Taken { roster, counts })
    }

    async fn delete_exactly(&mut self, sql: &str, locked: u64) -> Result<()> {
        match self.driver.execute(sql).await? {
            deleted if deleted == locked => Ok(()),
            deleted if deleted > locked => {
                Err(Error::new(Kind::Deadlock, "a row arrived while its batch was locked"))
            }
            _ => Err(Error::new(
                Kind::Constraint,
                "a trigger or a key kept a row from being deleted",
            )),
        }
    }

    pub(super) async fn free_keys(&mut self, among: &Rows) -> Result<Option<Rows>> {
        let text = &self.text;
        if text.dialect.engine() == Engine::Sqlite {
            return Err(Error::new(
                Kind::LockTimeout,
                "another connection holds the database's lock",
            ));
        }
        let keys = text.keys(Order::Key);
        let rest = format!(
            "{} WHERE {} FOR UPDATE SKIP LOCKED",
            text.indexed(Order::Key),
            keys.among(among)
        );
        self.driver.begin().await?;
        let free = fetch_keys(&mut *self.driver, &keys, &rest).await;
        self.driver.rollback().await?;
        match free {
            Ok(free) => Ok(Some(free)),
            // PostgreSQL wants the UPDATE grant, and MariaDB before 10.6 has no SKIP LOCKED.
            Err(error) if matches!(error.kind, Kind::Denied | Kind::Failed) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The statements that delete a batch, in short, for `plan`.
    pub fn describe_delete(&self) -> Result<Vec<String>> {
        let text = &self.text;
        let children = text.selection.family.members.iter().skip(1).rev();
        let mut statements: Vec<String> = children
            .map(|child| {
                format!(
                    "DELETE FROM {} WHERE <its parent is in the batch>",
                    text.dialect.table(&child.table.name)
                )
            })
            .collect();
        let (keys, removable) = (text.keys(Order::Key).names(), text.predicate()?.removable());
        statements
            .push(format!("DELETE FROM {} WHERE <batch of {keys}> AND {removable}", text.from));
        Ok(statements)
    }
}
