//! Listing and releasing the holds of a whole archive.

use jiff::Timestamp;
use serde::Serialize;

use super::logs::HoldLogs;
use super::{Heads, without_values};
use crate::archive::{Event, HoldRecord, Store};
use crate::holds::{HoldIndex, unindex_hold};
use crate::model::error::{Error, Kind, Result};
use crate::model::selector::Hold;
use crate::model::selector::{Dates, Selector};
use crate::ops::checked_reason;
use crate::policy::Config;

#[derive(Debug, Serialize)]
pub struct Listed {
    /// The policy of each of its parts.
    #[serde(skip)]
    pub policies: Vec<String>,
    pub id: String,
    pub policy: String,
    pub reason: String,
    /// `None` if its log entry is lost.
    pub placed: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub in_force: bool,
    /// `None` if its side file cannot be read, which stops all deleting.
    pub selector: Option<Selector>,
    pub dates: Option<Dates>,
    pub tables: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Released {
    pub id: String,
    pub tables: Vec<String>,
    #[serde(flatten)]
    pub heads: Heads,
}

/// The part of an id that all of a hold's records share.
pub fn shared_id(id: &str) -> &str {
    id.split('-').next().unwrap_or(id)
}

/// Every hold in the archive that was not released, oldest first.
pub async fn list(store: &Store) -> Result<Vec<Listed>> {
    let mut holds: Vec<Listed> = Vec::new();
    for (database, table) in store.tables().await? {
        let log = store.log(&database, &table).await?;
        for record in log.hold_records() {
            let (id, place) =
                (Hold::group_id(&record.hold).to_owned(), format!("{database}/{table}"));
            let hold = match log.read_hold(&record).await {
                Err(error) if error.kind == Kind::Damage => None,
                hold => Some(hold?),
            };
            let (dates, selector) =
                (hold.as_ref().and_then(Dates::of), hold.map(|hold| hold.selector));
            if let Some(known) = holds.iter_mut().find(|known| known.id == id) {
                known.selector = known.selector.take().and(selector);
                known.policies.push(record.policy);
                known.tables.push(place);
                known.tables.dedup();
                continue;
            }
            let in_force = record.in_force(Timestamp::now());
            let HoldRecord { policy, reason, placed, until, .. } = record;
            holds.push(Listed {
                id,
                policies: vec![policy.clone()],
                policy,
                reason,
                placed: Some(placed),
                until,
                in_force,
                selector,
                dates,
                tables: vec![place],
            });
        }
    }
    let lost = match readable_index(store).await? {
        Some(index) => index.lost(|_, _| true).await?,
        None => Vec::new(),
    };
    for lost in lost {
        match holds.iter_mut().find(|known| known.id == Hold::group_id(&lost.hold)) {
            Some(known) => known.selector = None,
            None => holds.push(Listed {
                id: Hold::group_id(&lost.hold).to_owned(),
                policies: vec![lost.policy.clone()],
                policy: lost.policy,
                reason: "its log entry is lost".to_owned(),
                placed: None,
                until: lost.until,
                in_force: true,
                selector: None,
                dates: None,
                tables: vec![format!("{}/{}", lost.database, lost.table)],
            }),
        }
    }
    holds.sort_by_key(|hold| hold.placed);
    Ok(holds)
}

/// A damaged index must not keep its own hold from being listed or released.
async fn readable_index(store: &Store) -> Result<Option<HoldIndex>> {
    match HoldIndex::read(store, Timestamp::now()).await {
        Err(error) if matches!(error.kind, Kind::Damage | Kind::Refused) => Ok(None),
        index => index.map(Some),
    }
}

/// Releases a hold in every log that has it, or has lost it.
pub async fn release(config: &Config, id: &str, reason: &str) -> Result<Released> {
    let (id, reason) = (id.trim().to_lowercase(), checked_reason(reason)?);
    // A message about one part of a subject's hold names it as `ID.NUMBER`.
    let is_named = |own: &str| Hold::group_id(own) == Hold::group_id(&id) && !id.contains('-');
    let (mut released, mut heads) = (Vec::new(), Heads::default());
    let logs = HoldLogs::new(config).await?;
    let store = &logs.archive.store;
    // Without the key, the held values could not be taken out of the reason.
    store.check_keys().await?;
    let lost = match readable_index(store).await? {
        Some(index) => index.lost(|_, _| true).await?,
        None => Vec::new(),
    };
    for lost in lost.into_iter().filter(|lost| is_named(&lost.hold)) {
        let log = logs.open(&lost.database, &lost.table).await?;
        log.append(Event::Release { hold: lost.record, reason: reason.clone() }).await?;
        released.push(format!("{}/{}", lost.database, lost.table));
        heads.note(&log);
    }
    for (database, table) in store.tables().await? {
        let log = logs.open(&database, &table).await?;
        for record in log.hold_records().into_iter().filter(|record| is_named(&record.hold)) {
            let selector =
                log.read_hold(&record).await.map(|hold| hold.selector).unwrap_or_default();
            let reason = without_values(&reason, &selector);
            log.append(Event::Release { hold: record.hold.clone(), reason }).await?;
            // Its side file names a person.
            if record.hold.contains('.') {
                log.forget_hold(&record).await?;
            }
            released.push(format!("{database}/{table}"));
            heads.note(&log);
        }
    }
    if Hold::group_id(&id).chars().all(|digit| digit.is_ascii_hexdigit()) && !id.contains('-') {
        unindex_hold(store, Hold::group_id(&id)).await?;
    }
    released.dedup();
    match released.is_empty() {
        true => Err(Error::refused(format!("there is no hold {id}, or it was released"))
            .advise("`ebbtide hold list` shows the holds.")),
        false => Ok(Released { id, tables: released, heads }),
    }
}
