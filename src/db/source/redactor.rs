//! Redaction on a real connection: of a batch in place, and of rows as they are read for a copy.

use std::collections::HashSet;

use super::session::Session;
use crate::db::driver::TriggerEvent;
use crate::db::selection::{InPlace, Selection};
use crate::db::sql::{Redaction, Span};
use crate::model::error::{Error, Kind, Result};
use crate::model::privacy::{PrivacyKey, redact_row};
use crate::model::row::{Row, Rows};
use crate::model::schema::Family;

/// Every whole row passes through this before anything keeps it or takes its digest. So a row that
/// is deleted is compared with its copy as both are once redacted.
pub(super) struct Redactor<'a> {
    family: &'a Family,
    key: Option<&'a PrivacyKey>,
    buffer: Vec<u8>,
}

impl<'a> Redactor<'a> {
    /// `family` has the rules, which for an open segment need not be today's.
    pub fn new(family: &'a Family, selection: &'a Selection) -> Self {
        Self { family, key: selection.privacy_key.as_deref(), buffer: Vec::new() }
    }

    #[inline]
    pub fn apply<'r>(&'r mut self, member: usize, row: Row<'r>) -> Row<'r> {
        let columns = &self.family.members[member].redacted;
        if columns.is_empty() {
            return row;
        }
        self.buffer.clear();
        redact_row(columns, self.key, row, &mut self.buffer);
        Row(&self.buffer)
    }
}

impl Session {
    /// Redacts the span's removable rows in the open transaction, and returns how many they were.
    pub(super) async fn redact(&mut self, in_place: &InPlace, span: Span<'_>) -> Result<u64> {
        let rows = match self.sql.redaction(in_place, span)? {
            Redaction::Blind { lock, update } => {
                if let Some(lock) = lock {
                    self.driver.query(&lock).await?;
                }
                let rows = self.driver.execute(&update).await?;
                if !self.has_redacted
                    && self.driver.has_rows(&self.sql.left_to_redact(span)?).await?
                {
                    return Err(not_stored());
                }
                rows
            }
            Redaction::LockFirst(lock) => {
                if let Some(ahead) = self.sql.lock_ahead(span)? {
                    self.driver.query(&ahead).await?;
                }
                let locked = self.driver.fetch_all(&lock).await?;
                let rows: Vec<Row<'_>> = locked.iter().collect();
                for some in rows.chunks(self.sql.rows_per_update()) {
                    self.redact_locked(in_place, &some.iter().copied().collect()).await?;
                }
                rows.len() as u64
            }
        };
        // The fingerprint covers only delete triggers. The UPDATE's lock keeps new ones away.
        let root = self.sql.selection.family.root();
        if self.driver.triggers(&root.name, TriggerEvent::Update).await?.items != in_place.triggers
        {
            let message = format!("the update triggers of {} changed", root.label);
            return Err(Error::new(Kind::SchemaChanged, message));
        }
        self.has_redacted |= rows > 0;
        Ok(rows)
    }

    async fn redact_locked(&mut self, in_place: &InPlace, locked: &Rows) -> Result<()> {
        let (driver, sql) = (&mut *self.driver, &self.sql);
        if driver.execute(&sql.update_locked(in_place, locked)?).await? != locked.len() as u64 {
            return Err(not_stored());
        }
        if self.has_redacted && !in_place.may_fire_triggers {
            return Ok(());
        }
        let done = driver.fetch_all(&sql.redacted_among(&sql.keys_of_locked(locked))).await?;
        if done.len() != locked.len() {
            return Err(not_stored());
        }
        let done: HashSet<Row<'_>> = done.iter().collect();
        if locked.iter().all(|row| done.contains(&sql.key_and_age(row))) {
            return Ok(());
        }
        let label = &sql.selection.family.root().label;
        let message =
            format!("redacting a row of {label} reset its age, so the batch was rolled back");
        Err(Error::new(Kind::UnexpectedChanges, message)
            .advise("Make the update trigger leave the age alone, or choose another age_column."))
    }
}

fn not_stored() -> Error {
    Error::new(
        Kind::Constraint,
        "a trigger or the column's type kept the new value from being stored",
    )
}
