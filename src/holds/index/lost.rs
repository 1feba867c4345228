//! Holds that the index lists and their log lacks. The end of that log was lost.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::{HoldIndex, HoldPlace, RelatedDatabases};
use crate::archive::{Entry, Event, Inventory, Log, Store};
use crate::model::error::{Error, Result};
use crate::model::schema::Family;

pub struct LostHold {
    pub hold: String,
    /// The id that its record had in that log.
    pub record: String,
    pub policy: String,
    pub database: String,
    pub table: String,
    pub until: Option<Timestamp>,
}

impl HoldIndex {
    /// Looks in the logs that `is_wanted` takes, by database and table.
    pub async fn lost(&self, is_wanted: impl Fn(&str, &str) -> bool) -> Result<Vec<LostHold>> {
        let (mut logs, mut lost) =
            (OpenedLogs { store: &self.store, open: HashMap::new() }, Vec::new());
        for place in self.places.iter().filter(|place| !place.pending) {
            for (position, held) in place.tables.iter().enumerate() {
                let (table, record) = (&held.label, place.record_id(position));
                if !is_wanted(&place.database, table) {
                    continue;
                }
                let log = logs.get(&place.database, table).await?;
                if log.knows_hold(&record)
                    || self.has_moved(place, table, &record, &mut logs).await?
                    || was_released(&log, &record).await?
                {
                    continue;
                }
                let HoldPlace { hold, policy, database, until, .. } = place.clone();
                lost.push(LostHold { hold, record, policy, database, table: table.clone(), until });
            }
        }
        Ok(lost)
    }

    /// Nobody knows which rows a lost hold kept, so none may go.
    pub async fn refuse_lost(
        &self,
        database: &str,
        kin: &RelatedDatabases,
        family: &Family,
    ) -> Result<()> {
        let is_wanted = |place: &str, table: &str| {
            let others = [&kin.shards, &kin.twins, &kin.aliases];
            (place == database || others.iter().any(|names| names.contains(place)))
                && family.tables().any(|own| own.label == table)
        };
        let lost = self.lost(is_wanted).await?;
        let Some(LostHold { hold, database, table, .. }) = lost.first() else { return Ok(()) };
        let message =
            format!("the log of {database}/{table} has lost hold {hold}, which .holds/ lists");
        Err(Error::refused(message).advise(format!(
            "Nothing was changed. Put the log's newest entries back. Or add the hold again, and \
             then: ebbtide hold release {hold} --reason TEXT"
        )))
    }

    /// A database's folder follows it to a new name, which the index does not know.
    async fn has_moved(
        &self,
        place: &HoldPlace,
        table: &str,
        record: &str,
        logs: &mut OpenedLogs<'_>,
    ) -> Result<bool> {
        for (database, label) in self.store.tables().await? {
            let is_listed =
                |other: &HoldPlace| other.hold == place.hold && other.database == database;
            if label == table
                && !self.places.iter().any(is_listed)
                && logs.get(&database, table).await?.knows_hold(record)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl HoldPlace {
    /// A table that hangs from two parents has the hold once for each way up.
    pub fn record_id(&self, position: usize) -> String {
        let (earlier, own) = (&self.tables[..position], &self.tables[position]);
        match earlier.iter().any(|earlier| earlier.label == own.label) {
            true => format!("{}-{position}", self.hold),
            false => self.hold.clone(),
        }
    }
}

/// A release that was cut short leaves the index behind, and a log remembers only its last ones.
async fn was_released(log: &Log, id: &str) -> Result<bool> {
    let mut found = false;
    let note =
        |entry: &Entry| found |= matches!(&entry.event, Event::Release { hold, .. } if hold == id);
    Inventory::read_with(log, note).await?;
    Ok(found)
}

struct OpenedLogs<'a> {
    store: &'a Store,
    open: HashMap<(String, String), Arc<Log>>,
}

impl OpenedLogs<'_> {
    async fn get(&mut self, database: &str, table: &str) -> Result<Arc<Log>> {
        let name = (database.to_owned(), table.to_owned());
        if let Some(log) = self.open.get(&name) {
            return Ok(log.clone());
        }
        let log = self.store.log(database, table).await?;
        self.open.insert(name, log.clone());
        Ok(log)
    }
}
