//! Accepting, under a signature, the unsigned entries that got into a signed log.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::archive::{Entry, Event, Inventory};
use crate::checkpoint::{open_log, remember_log};
use crate::model::error::Result;
use crate::ops::checked_reason;
use crate::policy::Config;

#[derive(Serialize)]
pub struct Unsigned {
    pub sequence: u64,
    pub at: Timestamp,
    pub by: String,
    pub event: String,
}

#[derive(Serialize)]
pub struct Endorsement {
    pub database: String,
    pub table: String,
    /// False if the entries were only listed.
    pub endorsed: bool,
    pub entries: Vec<Unsigned>,
    pub head: Option<String>,
}

/// Without a reason, it only lists the entries.
pub async fn endorse(
    config: &Config,
    database: &str,
    table: &str,
    reason: Option<&str>,
) -> Result<Endorsement> {
    let reason = reason.map(checked_reason).transpose()?;
    let log = open_log(config, database, table).await?;
    let (mut unsigned, mut is_signed) = (BTreeMap::new(), false);
    let note = |entry: &Entry| match (&entry.key, &entry.event) {
        (Some(_), Event::Endorse { entries, .. }) => {
            entries.iter().for_each(|sequence| _ = unsigned.remove(sequence));
        }
        (Some(_), _) => is_signed = true,
        (None, _) if is_signed => _ = unsigned.insert(entry.sequence, describe(entry)),
        (None, _) => {}
    };
    Inventory::read_with(&log, note).await?;

    let reason = reason.filter(|_| !unsigned.is_empty());
    let endorsed = reason.is_some();
    if let Some(reason) = reason {
        log.append(Event::Endorse { entries: unsigned.keys().copied().collect(), reason }).await?;
        remember_log(config, None, &log).await?;
    }
    Ok(Endorsement {
        database: database.to_owned(),
        table: table.to_owned(),
        endorsed,
        entries: unsigned.into_values().collect(),
        head: log.head().map(|head| head.hash),
    })
}

fn describe(entry: &Entry) -> Unsigned {
    Unsigned {
        sequence: entry.sequence,
        at: entry.at,
        by: format!("{} on {}", entry.author.user, entry.author.host),
        event: serde_json::json!(entry.event)["event"].as_str().unwrap_or_default().to_owned(),
    }
}
