//! The checks around a deleting transaction: the schema is as preflight saw it, and the server
//! counted no more changes than the batch did.

use super::session::Session;
use crate::db::changes::{Excess, Reading};
use crate::error::{Error, Kind, Result};
use crate::schema::{Engine, TableName};
use crate::words::counted;

#[derive(Default)]
pub(super) struct Guard {
    /// What `lock_definitions` gave when the whole fingerprint last matched.
    definitions: Option<String>,
    /// Each counter at the start of the open transaction.
    before: Vec<Reading>,
    /// The changes that the open transaction meant to make in each table of the family.
    pub(super) accounted: Vec<u64>,
}

impl Session {
    /// Comes first in a transaction, before it locks or deletes any row.
    pub(super) async fn start_guard(&mut self) -> Result<()> {
        let selection = self.text.selection.clone();
        let tables: Vec<&TableName> = selection.family.tables().map(|table| &table.name).collect();

        let known = self.guard.definitions.take();
        let definitions = self.driver.lock_definitions(&tables).await?;
        // On MySQL the metadata lock also keeps new foreign keys away.
        let keys_are_due =
            selection.family.root().engine == Engine::Mysql && !selection.counts_cascades;
        if definitions.is_some() && (definitions != known || keys_are_due) {
            self.confirm_fingerprint().await?;
        }
        let mut before = Vec::new();
        for counter in &selection.counters {
            before.push(counter.before(&mut *self.driver, &selection.family).await?);
        }
        self.guard = Guard { definitions, before, accounted: vec![0; tables.len()] };
        Ok(())
    }

    /// A failed DELETE may have met a new foreign key, which only the whole fingerprint shows.
    pub(super) fn note_failure(&mut self, error: &Error) {
        if error.kind == Kind::Constraint {
            self.guard.definitions = None;
        }
    }

    /// Comes last in a transaction, before its COMMIT.
    pub(super) async fn finish_guard(&mut self) -> Result<()> {
        let excess = self.find_excess().await?;
        let selection = &self.text.selection;
        // Listing the foreign keys of MySQL or MariaDB reads those of every table on the server.
        let is_unconfirmed = match selection.family.root().engine {
            Engine::Postgres | Engine::Sqlite => true,
            Engine::Mariadb => !selection.counts_cascades,
            Engine::Mysql => false,
        };
        if is_unconfirmed || excess.is_some() {
            self.confirm_fingerprint().await?;
        }
        excess.map_or(Ok(()), |excess| Err(self.unexpected(excess)))
    }

    async fn find_excess(&mut self) -> Result<Option<Excess>> {
        let (selection, guard) = (&self.text.selection, &self.guard);
        // InnoDB may not list a transaction that changed nothing, and it has no trigger for one.
        if selection.family.root().engine.speaks_mysql()
            && guard.accounted.iter().all(|rows| *rows == 0)
        {
            return Ok(None);
        }
        for (counter, before) in selection.counters.iter().zip(&guard.before) {
            let after = counter.after(&mut *self.driver).await?;
            let excess = counter.excess((before, &after), &selection.family, &guard.accounted);
            if excess.is_some() {
                return Ok(excess);
            }
        }
        Ok(None)
    }

    async fn confirm_fingerprint(&mut self) -> Result<()> {
        let selection = &self.text.selection;
        let tables: Vec<&TableName> = selection.family.tables().map(|table| &table.name).collect();
        if self.driver.fingerprint(&tables).await? == selection.fingerprint {
            return Ok(());
        }
        let message = format!("the definition of {} changed", selection.family.root().label);
        Err(Error::new(Kind::SchemaChanged, message))
    }

    fn unexpected(&self, Excess { rows, tables }: Excess) -> Error {
        let place = match tables.as_slice() {
            [] => String::new(),
            tables => format!(" (it wrote to {})", tables.join(", ")),
        };
        let message = format!(
            "a batch of {} changed {} more than it accounted for{place}, and was rolled back",
            self.text.selection.family.root().label,
            counted(rows, "row"),
        );
        Error::new(Kind::UnexpectedChanges, message).advise(
            "Look, as an administrator, for a foreign key or a delete trigger that `plan` does \
             not show. Then add its table to children, or its name to allow_triggers.",
        )
    }
}
