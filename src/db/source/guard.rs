//! The checks around a deleting transaction: the schema is as preflight saw it, and the server
//! counted no more changes than the batch did.

use std::sync::Arc;

use crate::db::driver::{ChangeCounts, Driver, Excess, FingerprintCheck};
use crate::db::selection::Selection;
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::TableName;
use crate::model::words::counted;

pub(super) struct Guard {
    selection: Arc<Selection>,
    /// What `lock_definitions` gave when the whole fingerprint last matched.
    definitions: Option<String>,
    /// Each counter at the start of the open transaction.
    before: Vec<ChangeCounts>,
    /// The changes that the open transaction meant to make in each table of the family.
    pub accounted: Vec<u64>,
    /// The rows in which it set a reference to NULL.
    pub updated: u64,
}

impl Guard {
    pub fn new(selection: Arc<Selection>) -> Self {
        Self { selection, definitions: None, before: Vec::new(), accounted: Vec::new(), updated: 0 }
    }

    /// Comes first in a transaction, before it locks or deletes any row.
    pub async fn start(&mut self, driver: &mut dyn Driver) -> Result<()> {
        let known = self.definitions.take();
        let definitions = driver.lock_definitions(&self.tables()).await?;
        let is_due =
            driver.fingerprint_check(self.selection.counts_cascades) == FingerprintCheck::AtStart;
        if is_due || definitions.is_some() && definitions != known {
            self.confirm_fingerprint(driver).await?;
        }
        let mut before = Vec::new();
        for counter in &self.selection.counters {
            before.push(driver.count_before(counter, &self.selection.changed_tables()).await?);
        }
        (self.definitions, self.before, self.updated) = (definitions, before, 0);
        self.accounted = vec![0; self.selection.family.members.len()];
        Ok(())
    }

    /// A failed DELETE may have met a new foreign key, which only the whole fingerprint shows.
    pub fn note_failure(&mut self, error: &Error) {
        if error.kind == Kind::Constraint {
            self.definitions = None;
        }
    }

    /// Comes last in a transaction, before its COMMIT.
    pub async fn finish(&mut self, driver: &mut dyn Driver, deleted: &[u64]) -> Result<()> {
        self.accounted.iter_mut().zip(deleted).for_each(|(changes, rows)| *changes += rows);
        let excess = self.find_excess(driver).await?;
        let is_due =
            driver.fingerprint_check(self.selection.counts_cascades) == FingerprintCheck::AtEnd;
        if is_due || excess.is_some() {
            self.confirm_fingerprint(driver).await?;
        }
        excess.map_or(Ok(()), |excess| Err(self.unexpected(excess)))
    }

    async fn find_excess(&self, driver: &mut dyn Driver) -> Result<Option<Excess>> {
        if !driver.counts_empty_transactions() && self.accounted.iter().all(|rows| *rows == 0) {
            return Ok(None);
        }
        for (counter, before) in self.selection.counters.iter().zip(&self.before) {
            let after = driver.count_after(counter).await?;
            let meant = (&self.accounted[..], self.updated);
            let excess = counter.excess((before, &after), &self.selection.family, meant);
            if excess.is_some() {
                return Ok(excess);
            }
        }
        Ok(None)
    }

    async fn confirm_fingerprint(&self, driver: &mut dyn Driver) -> Result<()> {
        if driver.fingerprint(&self.tables()).await? == self.selection.fingerprint {
            return Ok(());
        }
        let message = format!("the definition of {} changed", self.selection.family.root().label);
        Err(Error::new(Kind::SchemaChanged, message))
    }

    fn tables(&self) -> Vec<&TableName> {
        self.selection.family.tables().map(|table| &table.name).collect()
    }

    fn unexpected(&self, Excess { rows, tables }: Excess) -> Error {
        let place = match tables.as_slice() {
            [] => String::new(),
            tables => format!(" (it wrote to {})", tables.join(", ")),
        };
        let message = format!(
            "a batch of {} changed {} more than it accounted for{place}, and was rolled back",
            self.selection.family.root().label,
            counted(rows, "row"),
        );
        Error::new(Kind::UnexpectedChanges, message).advise(
            "Look, as an administrator, for a foreign key or a delete trigger that `plan` does \
             not show. Then add its table to children, or its name to allow_triggers. \
             If the change is one that you intend, add: waive = [\"changes\"]",
        )
    }
}
