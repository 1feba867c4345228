//! Listing and releasing the holds of a whole archive.

use jiff::Timestamp;
use serde::Serialize;

use crate::archive::{Event, HoldRecord, Log, Store};
use crate::audit::checked_reason;
use crate::audit::erase::without_values;
use crate::error::{Error, Kind, Result};
use crate::policy::Config;
use crate::run;
use crate::selector::Selector;

#[derive(Debug, Serialize)]
pub struct Listed {
    pub id: String,
    pub policy: String,
    pub reason: String,
    pub placed: Timestamp,
    pub until: Option<Timestamp>,
    pub in_force: bool,
    /// `None` if its side file cannot be read, which stops all deleting.
    pub selector: Option<Selector>,
    pub tables: Vec<String>,
}

/// The part of an id that all of a hold's records share.
pub fn shared_id(id: &str) -> &str {
    id.split('-').next().unwrap_or(id)
}

/// Every hold in the archive that was not released, oldest first.
pub async fn list(store: &Store) -> Result<Vec<Listed>> {
    let mut holds: Vec<Listed> = Vec::new();
    for (database, table) in store.tables().await? {
        let log = Log::open(store, &database, &table, None).await?;
        for record in log.hold_records() {
            let (id, place) = (shared_id(&record.hold).to_owned(), format!("{database}/{table}"));
            let selector = match log.read_hold(&record).await {
                Err(error) if error.kind == Kind::Damage => None,
                hold => Some(hold?.selector),
            };
            if let Some(known) = holds.iter_mut().find(|known| known.id == id) {
                known.selector = known.selector.take().and(selector);
                known.tables.push(place);
                known.tables.dedup();
                continue;
            }
            let in_force = record.in_force(Timestamp::now());
            let HoldRecord { policy, reason, placed, until, .. } = record;
            holds.push(Listed {
                id,
                policy,
                reason,
                placed,
                until,
                in_force,
                selector,
                tables: vec![place],
            });
        }
    }
    holds.sort_by_key(|hold| hold.placed);
    Ok(holds)
}

/// Releases a hold in every log that has it, and returns their names.
pub async fn release(config: &Config, id: &str, reason: &str) -> Result<Vec<String>> {
    let (id, reason) = (id.trim().to_lowercase(), checked_reason(reason)?);
    let mut released = Vec::new();
    let store = Store::open(&config.archive)?;
    for (database, table) in store.tables().await? {
        let log = run::open_log(config, &database, &table).await?;
        for record in log.hold_records().into_iter().filter(|record| shared_id(&record.hold) == id)
        {
            let selector =
                log.read_hold(&record).await.map(|hold| hold.selector).unwrap_or_default();
            let reason = without_values(&reason, &selector);
            log.append(Event::Release { hold: record.hold, reason }).await?;
            released.push(format!("{database}/{table}"));
        }
    }
    if id.chars().all(|digit| digit.is_ascii_hexdigit()) {
        run::unindex_hold(&store, &id).await?;
    }
    released.dedup();
    match released.is_empty() {
        true => Err(Error::refused(format!("there is no hold {id}, or it was released"))
            .advise("`ebbtide hold list` shows the holds.")),
        false => Ok(released),
    }
}
