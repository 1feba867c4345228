//! Where an archive's holds are, so that none is escaped by a new name for a database or a table.
//!
//! The logs are the record. This index only saves each run from opening all of them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::logs::Logs;
use crate::archive::Store;
use crate::db::Server;
use crate::error::{Error, Result};
use crate::policy::Policy;
use crate::schema::Family;

/// One hold on one database.
#[derive(Serialize, Deserialize)]
pub struct HoldPlace {
    pub hold: String,
    pub policy: String,
    pub database: String,
    /// The server's identity, if it could be reached.
    pub server: Option<String>,
    /// The table that it was placed on, and then that table's children.
    pub tables: Vec<String>,
    pub until: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct Versioned {
    version: u32,
    #[serde(flatten)]
    place: HoldPlace,
}

pub async fn index_hold(store: &Store, shard: usize, place: HoldPlace) -> Result<()> {
    let name = format!("{}-{shard}.json", place.hold);
    store.hold_index().put_json(&name, &Versioned { version: 1, place }).await
}

pub async fn unindex_hold(store: &Store, hold: &str) -> Result<()> {
    for name in store.hold_index().list(&format!("{hold}-")).await? {
        store.hold_index().remove(&name).await?;
    }
    Ok(())
}

/// The databases whose logs may have holds that bind this policy's tables.
pub(super) async fn databases_to_heed(
    logs: &Logs,
    policy: &Policy,
    family: &Family,
    server: &Server,
) -> Result<Vec<String>> {
    let (index, mut databases) = (logs.store.hold_index(), policy.shards.clone());
    for name in index.list("").await? {
        let Some(Versioned { place, .. }) = index.get_json(&name).await? else { continue };
        let shares_a_rule = logs
            .fleets
            .iter()
            .any(|(policy, database)| (policy, database) == (&place.policy, &logs.database));
        let is_ours = shares_a_rule || place.server.as_ref() == Some(&server.identity);
        if !is_ours || place.until.is_some_and(|until| until <= server.now) {
            continue;
        }
        let subject = place.tables.first().cloned().unwrap_or_default();
        if place.policy == policy.name && family.tables().all(|table| table.label != subject) {
            let message = format!(
                "hold {} of policy {} is on {}/{subject}, which the policy no longer names",
                place.hold, policy.name, place.database
            );
            return Err(Error::refused(message).advise("Nothing was changed. Add the hold again, for the table's new name, and then release the old one."));
        }
        if family.tables().any(|table| place.tables.contains(&table.label))
            && !databases.contains(&place.database)
        {
            databases.push(place.database);
        }
    }
    Ok(databases)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens_whole() {
        let fixture = include_str!("../../tests/fixtures/hold-index-v1.json");
        let read: Versioned = serde_json::from_str(fixture).unwrap();
        assert_eq!(read.place.tables, ["orders", "items"]);
        assert_eq!(serde_json::to_string(&read).unwrap(), fixture.trim_end());
    }
}
