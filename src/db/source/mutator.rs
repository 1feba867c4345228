//! Deleting a batch on a real connection.

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;

use super::periods::{PeriodCounts, count_by_period};
use super::reader::fetch_children;
use super::redactor::Redactor;
use super::referrers::Referrers;
use super::session::Session;
use super::traits::{Mutator, Taken};
use crate::db::dialect::RowLock;
use crate::db::driver::Driver;
use crate::db::selection::LargeObjects;
use crate::db::sql::{Deletion, Span, references_itself};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Digest, Roster, Rows, Value};

/// The most references through one key that a batch clears. A row with more stays.
const MAX_UNLINKED: usize = 250_000;

#[async_trait]
impl Mutator for Session {
    async fn begin(&mut self) -> Result<()> {
        self.driver.begin().await?;
        self.guard.start(&mut *self.driver).await
    }

    async fn removable_by_period(&mut self, span: Span<'_>) -> Result<Option<PeriodCounts>> {
        let Some(rule) = &self.sql.selection.periods else { return Ok(None) };
        let sql = self.sql.count_batch_by_period(span)?;
        count_by_period(&mut *self.driver, Some(rule), sql).await.map(Some)
    }

    async fn take(&mut self, span: Span<'_>) -> Result<Taken> {
        self.delete(span, true).await.inspect_err(|error| self.guard.note_failure(error))
    }

    async fn purge(&mut self, span: Span<'_>) -> Result<Vec<u64>> {
        if let Some(in_place) = &self.sql.selection.clone().in_place {
            let rows = self.redact(in_place, span).await;
            return Ok(vec![rows.inspect_err(|error| self.guard.note_failure(error))?]);
        }
        let taken = self.delete(span, false).await;
        Ok(taken.inspect_err(|error| self.guard.note_failure(error))?.counts)
    }

    async fn confirm(&mut self, deleted: &[u64]) -> Result<()> {
        self.guard.finish(&mut *self.driver, deleted).await
    }

    async fn commit(&mut self) -> Result<()> {
        self.driver.commit().await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.driver.rollback().await
    }

    async fn unlocked(&mut self, keys: &Rows) -> Result<Option<Rows>> {
        if self.sql.dialect.syntax().row_lock == RowLock::None {
            return Err(Error::new(
                Kind::LockTimeout,
                "another connection holds the database's lock",
            ));
        }

        self.driver.begin().await?;
        let free = self.driver.fetch_all(&self.sql.unlocked_keys(keys)).await;
        self.driver.rollback().await?;
        match free {
            Ok(free) => Ok(Some(free)),
            // PostgreSQL wants the UPDATE grant, and MariaDB before 10.6 has no SKIP LOCKED.
            Err(error) if matches!(error.kind, Kind::Denied | Kind::Failed) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Session {
    async fn delete(&mut self, span: Span<'_>, needs_rows: bool) -> Result<Taken> {
        let (driver, family) = (&mut *self.driver, &self.sql.selection.family);
        let mut roster = Roster::default();
        let mut redactor = Redactor::new(family, &self.sql.selection);
        match self.sql.deletion(span, needs_rows)? {
            Deletion::Returning(delete) => {
                driver
                    .fetch(&delete, &mut |row| roster.add(family, 0, redactor.apply(0, row)))
                    .await?
            }
            Deletion::LockFirst(lock) => {
                if let Some(ahead) = self.sql.lock_ahead(span)? {
                    driver.query(&ahead).await?;
                }
                driver
                    .fetch(&lock, &mut |row| roster.add(family, 0, redactor.apply(0, row)))
                    .await?;
                if !roster.is_empty() {
                    let delete = self.sql.delete_locked(span, &roster.keys)?;
                    delete_exactly(driver, &delete, roster.len() as u64).await?;
                }
            }
            Deletion::Blind { lock, delete } => {
                if let Some(lock) = lock {
                    driver.query(&lock).await?;
                }
                return Ok(Taken { roster, counts: vec![driver.execute(&delete).await?] });
            }
            Deletion::Difference { read, delete } => {
                let before = driver.fetch_all(&read).await?;
                let deleted = driver.execute(&delete).await?;
                let mut left: HashMap<Digest, u64> = HashMap::new();
                driver.fetch(&read, &mut |row| *left.entry(row.digest()).or_default() += 1).await?;
                for row in before.iter() {
                    match left.get_mut(&row.digest()) {
                        Some(copies @ 1..) => *copies -= 1,
                        _ => roster.add(family, 0, redactor.apply(0, row)),
                    }
                }
                if roster.len() as u64 != deleted {
                    return Err(Error::new(
                        Kind::Deadlock,
                        "a row arrived while its batch was locked",
                    ));
                }
            }
            Deletion::Families(lock) => {
                let locked = driver.fetch_all(&lock).await?;
                return self.delete_families(&locked).await;
            }
        }
        Ok(Taken { counts: vec![roster.len() as u64], roster })
    }

    /// Locks the children top down, judges the locked roots, and deletes bottom up.
    async fn delete_families(&mut self, locked: &Rows) -> Result<Taken> {
        self.lock_unlinked(locked).await?;
        let (driver, sql) = (&mut *self.driver, &self.sql);
        let family = &sql.selection.family;
        let mut members = vec![Rows::default(); family.members.len()];
        for (member, rows) in members.iter_mut().enumerate().skip(1) {
            let lock = sql.lock_children(member, locked);
            fetch_children(driver, family, &lock, &mut |row| rows.push(row)).await?;
        }

        let (roots, inner_links) = self.judge(locked).await?;
        let (driver, sql) = (&mut *self.driver, &self.sql);
        let family = &sql.selection.family;
        let (mut roster, mut redactor) = (Roster::default(), Redactor::new(family, &sql.selection));
        // The server may count a row that references itself twice: once for the ON DELETE rule.
        let (loops, mut looped) = (sql.selection.self_references_with_action(0), 0);
        for row in roots.iter() {
            looped +=
                loops.iter().filter(|join| references_itself(family.root(), row, join)).count();
            roster.add(family, 0, redactor.apply(0, row));
        }
        self.guard.accounted[0] += looped as u64;
        let mut counts = vec![roster.len() as u64; members.len()];
        for (member, rows) in members.iter().enumerate().skip(1) {
            counts[member] =
                rows.iter().filter(|row| roster.family_of(*row).is_some()).count() as u64;
            rows.iter().for_each(|row| roster.add(family, member, redactor.apply(member, row)));
        }

        let mut unlinked = None;
        for reference in &sql.selection.references {
            let Some(clearing) = &reference.clearing else { continue };
            let cleared = driver.execute(&sql.clear(reference, clearing, &roster.keys)).await?;
            self.guard.updated += cleared;
            if clearing.is_unlinked {
                *unlinked.get_or_insert(0_u64) += cleared;
            }
        }
        counts.extend(unlinked.map(|cleared| cleared.saturating_sub(inner_links)));

        for member in (1..members.len()).rev() {
            let mut left = counts[member];
            let taken =
                members[member].iter().filter(|row| roster.family_of(*row).is_some()).collect();
            for (delete, rows) in sql.delete_leaves(member, taken) {
                delete_exactly(driver, &delete, rows).await?;
                left -= rows;
            }
            delete_exactly(driver, &sql.delete_children(member, &roster.keys), left).await?;
            // The rows that are left reference each other in circles, and may count twice too.
            if sql.dialect.syntax().checks_keys_row_by_row {
                let loops = sql.selection.self_references_with_action(member).len();
                self.guard.accounted[member] += left * loops as u64;
            }
        }
        delete_exactly(driver, &sql.delete_roots(&roster.keys), counts[0]).await?;

        if let Some(objects) = &sql.selection.large_objects {
            let mut oids = BTreeSet::new();
            for (member, column) in objects.columns.iter().copied() {
                let rows = if member == 0 { &roots } else { &members[member] };
                let taken =
                    rows.iter().filter(|row| member == 0 || roster.family_of(*row).is_some());
                let named =
                    taken.filter_map(|row| row.get(column)).filter(|oid| *oid != Value::Null);
                oids.extend(named.map(|oid| oid.to_string()));
            }
            if oids.len() > LargeObjects::MAX_OBJECTS {
                let message =
                    format!("it has more than {} large objects", LargeObjects::MAX_OBJECTS);
                return Err(Error::new(Kind::Constraint, message));
            }
            if !oids.is_empty() {
                driver.query(&sql.unlink_objects(objects, &Vec::from_iter(oids))).await?;
            }
        }
        Ok(Taken { roster, counts })
    }

    /// Locks the rows that `unlink` would change, so that we never wait for one later.
    async fn lock_unlinked(&mut self, roots: &Rows) -> Result<()> {
        for reference in self.sql.selection.references.iter().filter(|it| it.is_unlinked()) {
            let lock = self.sql.lock_referencing(reference, roots, MAX_UNLINKED + 1);
            if self.driver.query(&lock).await?.len() > MAX_UNLINKED {
                let from = &reference.from.name;
                let message = format!("more than {MAX_UNLINKED} rows of {from} reference it");
                return Err(Error::new(Kind::Constraint, message));
            }
        }
        Ok(())
    }

    /// The locked roots that can go now, and how many references of `unlink` lie among them.
    async fn judge(&mut self, locked: &Rows) -> Result<(Rows, u64)> {
        let (driver, sql) = (&mut *self.driver, &self.sql);
        let roots = driver.fetch_all(&sql.judge_roots(locked)?).await?;
        if sql.selection.inner_unlinks().next().is_none() {
            return Ok((roots, 0));
        }
        let keys = roots.project(sql.selection.family.root().key_columns());
        let mut referrers = Referrers::default();
        referrers.add(driver, sql, &keys).await?;
        let graph = referrers.graph(driver, sql, self.first_match.as_deref()).await?;
        let waits = graph.waiting(|root| self.on_circles.has(keys.row(root)));
        let going = roots.iter().zip(&waits).filter(|(_, waits)| !**waits).map(|(row, _)| row);
        Ok((going.collect(), graph.links_within(&waits)))
    }
}

async fn delete_exactly(driver: &mut dyn Driver, sql: &str, locked: u64) -> Result<()> {
    match driver.execute(sql).await? {
        deleted if deleted == locked => Ok(()),
        deleted if deleted > locked => {
            Err(Error::new(Kind::Deadlock, "a row arrived while its batch was locked"))
        }
        _ => Err(Error::new(Kind::Constraint, "a trigger or a key kept a row from being deleted")),
    }
}
