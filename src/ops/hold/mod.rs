//! Placing a legal hold.

mod logs;
mod register;
mod site;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
pub use register::{Listed, list, release, shared_id};
use serde::Serialize;
pub use site::{HoldPart, on_root};
use tokio::time::Instant;

use self::logs::HoldLogs;
use self::site::{Site, last_segment};
use super::checked_reason;
use crate::archive::{HoldRecord, Log, random_hex};
use crate::holds::HoldPlace;
use crate::model::error::{Error, Result};
use crate::model::schema::Family;
use crate::model::selector::{Dates, Rounding, Selector};
use crate::ops::choice::RowChoice;
use crate::policy::{Config, Policy, fits_name};

pub const PATIENCE: Duration = Duration::from_secs(600);

pub struct HoldOrder {
    pub selector: Selector,
    pub reason: String,
    pub until: Option<Timestamp>,
}

#[derive(Debug, Serialize)]
pub struct Added {
    pub id: String,
    pub policy: String,
    pub until: Option<Timestamp>,
    /// As `DATABASE/TABLE`.
    pub tables: Vec<String>,
    /// Rows that the hold takes in the source now, counted up to a million for each database.
    pub live_rows: u64,
    pub dates: Option<Dates>,
    #[serde(flatten)]
    pub heads: Heads,
}

/// The newest entries of the logs that a command wrote to.
#[derive(Debug, Default, Serialize)]
pub struct Heads {
    /// The first log's.
    pub head: Option<String>,
    /// By `DATABASE/TABLE`.
    pub heads: BTreeMap<String, String>,
}

impl Heads {
    fn note(&mut self, log: &Log) {
        let Some(head) = log.head() else { return };
        self.head.get_or_insert_with(|| head.hash.clone());
        self.heads.insert(format!("{}/{}", log.database(), log.table()), head.hash);
    }
}

/// Holds rows on this policy's own database only.
pub async fn place(config: &Config, policy: &Arc<Policy>, order: &HoldOrder) -> Result<Added> {
    add(config, std::slice::from_ref(policy), order, false, PATIENCE).await
}

/// Takes one policy, once for each of its shards. Succeeds only when no runner can delete the rows.
pub async fn add(
    config: &Config,
    shards: &[Arc<Policy>],
    order: &HoldOrder,
    all_shards: bool,
    patience: Duration,
) -> Result<Added> {
    let reason = without_values(&checked_reason(&order.reason)?, &order.selector);
    let part = |policy: &Arc<Policy>| HoldPart {
        policy: policy.clone(),
        selector: order.selector.clone(),
        number: None,
        family: None,
        is_gone: false,
        every_table_of: None,
    };
    add_parts(
        config,
        &Vec::from_iter(shards.iter().map(part)),
        (&reason, order.until),
        all_shards,
        patience,
    )
    .await
}

/// One hold on every table of the policies that `typed` means.
pub async fn add_by_name(
    config: &Config,
    typed: &str,
    choice: &RowChoice,
    (reason, until): (&str, Option<Timestamp>),
    patience: Duration,
) -> Result<Added> {
    let policies = config.select(&[typed.to_owned()])?;
    let mut names: Vec<_> = policies.iter().map(|policy| &policy.name).collect();
    names.sort();
    names.dedup();
    let (mut reason, mut parts) = (checked_reason(reason)?, Vec::new());
    for policy in &policies {
        let selector = choice.for_policy(policy, Rounding::Outward)?;
        reason = without_values(&reason, &selector);
        let mut family = None;
        if policy.is_gone() {
            // With no segment, neither the database nor the archive has a row of it.
            let Some(last) = last_segment(&HoldLogs::new(config).await?, policy).await else {
                continue;
            };
            family = Some(Family::clone(&last.family));
        }
        let set = policy.matched.as_ref().map(|matched| &matched.set.name);
        parts.push(HoldPart {
            policy: policy.clone(),
            selector,
            number: names.binary_search(&&policy.name).ok().filter(|_| names.len() > 1),
            family,
            is_gone: policy.is_gone(),
            every_table_of: set.filter(|set| fits_name(typed.trim_end_matches("/*"), set)).cloned(),
        });
    }
    if parts.is_empty() {
        return Err(Error::refused(format!("{typed} has no table, and no archived row")));
    }
    let added = add_parts(config, &parts, (&reason, until), true, patience).await?;
    let whole = parts.iter().filter(|part| part.every_table_of.is_some());
    let mut remarks: Vec<_> =
        whole.flat_map(|it| &it.policy.matched).map(|it| &it.remarks).collect();
    remarks.dedup_by(|one, other| Arc::ptr_eq(one, other));
    let is_bound = |table: &str| added.tables.iter().any(|it| it.ends_with(&format!("/{table}")));
    for left in remarks.iter().flat_map(|it| &it.left_out).filter(|it| !is_bound(&it.table)) {
        tracing::warn!("the hold is not on {}, since {}", left.table, left.why);
    }
    Ok(Added { policy: typed.to_owned(), ..added })
}

/// Places one hold with all these parts. The reason has no value of a row.
pub async fn add_parts(
    config: &Config,
    parts: &[HoldPart],
    (reason, until): (&str, Option<Timestamp>),
    all_shards: bool,
    patience: Duration,
) -> Result<Added> {
    let (id, now) = (random_hex::<6>()?, Timestamp::now());
    if until.is_some_and(|until| until <= now) {
        return Err(Error::refused("--until is in the past, so the hold would keep nothing"));
    }
    let policy = parts.first().map(|part| part.policy.name.clone()).unwrap_or_default();
    let mut added = Added {
        id,
        policy,
        until,
        tables: Vec::new(),
        live_rows: 0,
        dates: None,
        heads: Heads::default(),
    };
    let logs = HoldLogs::new(config).await?;
    // A bad selector is refused before any shard has the hold.
    let mut sites = Vec::new();
    for part in parts {
        let id = part.number.map_or(added.id.clone(), |number| format!("{}.{number}", added.id));
        let mut site = Site::survey(&logs, part, &id).await?;
        // A hold on a thousand tables must not keep a thousand connections.
        site.disconnect().await;
        super::check_store(config, &part.policy).await?;
        added.dates = Dates::of(&site.hold);
        sites.push(site);
    }
    for (shard, (site, part)) in sites.iter_mut().zip(parts).enumerate() {
        let place = HoldPlace {
            hold: site.hold.id.clone(),
            policy: site.policy.name.clone(),
            database: site.policy.database.name.clone(),
            server: site.server.clone(),
            tables: site.tables.clone(),
            until,
            pending: true,
            every_table_of: part.every_table_of.clone(),
            archive_only: part.is_gone,
        };
        let record = HoldRecord {
            hold: site.hold.id.clone(),
            policy: site.policy.name.clone(),
            rule: site.policy.record(),
            reason: reason.to_owned(),
            placed: now,
            until,
            subject: site.family.root().label.clone(),
            columns: site
                .hold
                .selector
                .matches
                .iter()
                .map(|(column, _)| column)
                .chain(site.hold.selector.within.iter().map(|it| &it.column))
                .cloned()
                .collect(),
            all_shards,
            sha256: String::new(),
        };
        if let Err(error) = site.record(&logs, shard, place, &record).await {
            let is_recorded = shard > 0 || !site.placed.is_empty();
            return Err(if is_recorded { unconfirmed(error, &added.id) } else { unplaced(error) });
        }
        site.logs.iter().for_each(|log| added.heads.note(log));
        let database = &site.policy.database.name;
        added
            .tables
            .extend(site.family.tables().map(|table| format!("{database}/{}", table.label)));
    }
    let mut seen = std::collections::HashSet::new();
    added.tables.retain(|table| seen.insert(table.clone()));
    let deadline = Instant::now() + patience;
    for site in sites {
        added.live_rows +=
            site.confirm(deadline).await.map_err(|error| unconfirmed(error, &added.id))?;
    }
    Ok(added)
}

fn unplaced(error: Error) -> Error {
    error.during("the hold is not placed").advise("Runs can still delete these rows. Add it again.")
}

fn unconfirmed(error: Error, id: &str) -> Error {
    error.during(format!("hold {id} is not confirmed")).advise(
        "A run that is under way may still delete these rows. `ebbtide hold list` shows where the \
         hold is recorded, and every later run obeys it there. Add it again to be sure.",
    )
}

pub fn without_values(reason: &str, selector: &Selector) -> String {
    let mut reason = reason.to_owned();
    for value in selector.matches.iter().flat_map(|(_, values)| values) {
        let value = value.trim().to_ascii_lowercase();
        if value.chars().count() >= SHORTEST_REDACTED {
            let lower = reason.to_ascii_lowercase();
            for (start, _) in lower.rmatch_indices(&value) {
                reason.replace_range(start..start + value.len(), "[…]");
            }
        }
    }
    reason
}

/// A shorter value is more likely a part of a case number than the subject's name.
pub const SHORTEST_REDACTED: usize = 4;
