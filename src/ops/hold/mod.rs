//! Placing a legal hold.

mod logs;
mod register;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
pub use register::{Listed, list, release, shared_id};
use serde::Serialize;
use tokio::time::Instant;

use self::logs::HoldLogs;
use super::checked_reason;
use crate::archive::{Event, HoldRecord, Inventory, Log, Placed, SegmentInfo, random_hex};
use crate::db::{self, Driver, Role, ServerId};
use crate::holds::{HeldTable, HoldPlace, index_hold};
use crate::model::error::{Error, Kind, Result};
use crate::model::failpoint;
use crate::model::schema::{Family, Table};
use crate::model::selector::age_column::Age;
use crate::model::selector::{Dates, Hold, Rounding, Selector};
use crate::ops::choice::RowChoice;
use crate::policy::{Config, Policy, fits_name};
use crate::{preflight, run};

pub const PATIENCE: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(100);
/// In force on one table. Every run reads them all, and every summary in the log lists them.
const MOST_HOLDS: usize = 2_000;

pub struct HoldOrder {
    pub selector: Selector,
    pub reason: String,
    pub until: Option<Timestamp>,
}

/// What a hold takes on one table of one database.
pub struct HoldPart {
    pub policy: Arc<Policy>,
    pub selector: Selector,
    /// Set where a hold has several selectors. The part's id is then `ID.NUMBER`.
    pub number: Option<usize>,
    /// As the archive knows it, if the table is gone.
    pub family: Option<Family>,
    /// A pattern gave the table, and only its archive is left.
    pub is_gone: bool,
    /// The policy with `tables` or the `subject:KIND`, if the hold is meant for all its tables.
    pub every_table_of: Option<String>,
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
        if let Ok(driver) = &mut site.driver {
            driver.close().await;
        }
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

/// A selector as a hold on a policy's own table, in the catalog's spelling.
pub(super) fn on_root(
    id: &str,
    policy: &Policy,
    root: &Table,
    selector: &Selector,
) -> Result<Hold> {
    let spelt = |name: &str| {
        root.find(name).map(|at| root.columns[at].name.clone()).ok_or_else(|| {
            let names: Vec<_> = root.columns.iter().map(|column| column.name.as_str()).collect();
            Error::refused(format!("{} has no column {name}", root.label))
                .advise(format!("Its columns are: {}", names.join(", ")))
        })
    };
    let mut selector = selector.clone();
    for (column, _) in &mut selector.matches {
        *column = spelt(column)?;
    }
    let age = match &policy.age {
        _ if !selector.is_dated() => None,
        Some(age) => Some(Age { column: spelt(&age.column)?, ..age.clone() }),
        None => {
            let message =
                format!("policy {} has no age_column for --since or --before", policy.name);
            return Err(Error::refused(message));
        }
    };
    Ok(Hold { id: id.to_owned(), selector, age, ..Hold::default() })
}

/// One shard's part in a hold.
struct Site {
    policy: Arc<Policy>,
    family: Arc<Family>,
    tables: Vec<HeldTable>,
    is_gone: bool,
    hold: Hold,
    live_rows: u64,
    server: Option<ServerId>,
    /// An error if the database is out of reach, and so cannot say that no runner is at work.
    driver: Result<Box<dyn Driver>>,
    /// One for each of the family's tables.
    logs: Vec<Arc<Log>>,
    placed: Vec<Placed>,
}

impl Site {
    async fn survey(logs: &HoldLogs<'_>, part: &HoldPart, id: &str) -> Result<Self> {
        let (policy, selector) = (&part.policy, &part.selector.clone().rounded(Rounding::Outward));
        let mut driver = db::connect(&policy.database.url, Role::Read).await;
        let (family, mut server) = match &mut driver {
            _ if let Some(family) = &part.family => (Arc::new(family.clone()), None),
            Ok(driver) => {
                let widest = with_all_children(logs.config, policy);
                (Arc::new(preflight::family(&mut **driver, &widest).await?), None)
            }
            Err(error) => {
                let last = last_segment(logs, policy).await.ok_or_else(|| error.clone())?;
                (last.family, Some(last.server))
            }
        };
        let mut hold = on_root(id, policy, family.root(), selector)?;
        let mut live_rows = 0;
        if let Ok(connection) = &mut driver {
            if part.family.is_none() {
                live_rows = count(&mut **connection, family.root(), &hold).await?;
            }
            db::source::add_stored_spellings(&mut **connection, family.root(), &mut hold.selector)
                .await?;
            let reached = connection.server().await?;
            server = Some(reached.identity);
            if reached.is_replica {
                let name = &policy.database.name;
                driver = Err(Error::failed(format!(
                    "{name} is a replica, and cannot say who is deleting"
                )));
            }
        }
        let (mut open, mut tables) = (Vec::new(), Vec::new());
        for table in family.tables() {
            let number = match &mut driver {
                Ok(driver) => driver.table_number(&table.name).await?,
                Err(_) => None,
            };
            tables.push(HeldTable::of(table, number));
            let log = logs.open(&policy.database.name, &table.label).await?;
            log.check_signer().map_err(|error| error.during("the hold is not placed"))?;
            open.push(with_room(log)?);
        }
        Ok(Self {
            policy: policy.clone(),
            logs: open,
            family,
            tables,
            is_gone: part.is_gone,
            hold,
            live_rows,
            server,
            driver,
            placed: Vec::new(),
        })
    }

    async fn record(
        &mut self,
        logs: &HoldLogs<'_>,
        shard: usize,
        place: HoldPlace,
        record: &HoldRecord,
    ) -> Result<()> {
        // The index comes first, so that no hold is ever in a log without it.
        index_hold(&logs.archive.store, shard, place.clone()).await?;
        failpoint::reach("hold-indexed").await;
        let members = &self.family.members;
        for (position, (member, log)) in members.iter().zip(&self.logs).enumerate() {
            let mut hold = Hold { id: place.record_id(position), ..self.hold.clone() };
            let mut link = member;
            while let Some(parent) = link.parent.map(|parent| &members[parent]) {
                hold.conditions.extend(link.condition.clone().map(|it| (hold.ancestors.len(), it)));
                hold.ancestors.push((link.join.clone(), parent.table.clone()));
                link = parent;
            }
            let record = HoldRecord { hold: hold.id.clone(), ..record.clone() };
            self.placed.push(log.place_hold(record, hold).await?);
            logs.remember(self.server.as_deref(), log).await?;
        }
        index_hold(&logs.archive.store, shard, HoldPlace { pending: false, ..place }).await
    }

    /// Returns how many live rows the hold keeps.
    async fn confirm(self, deadline: Instant) -> Result<u64> {
        drop(self.driver?);
        let mut driver = db::connect(&self.policy.database.url, Role::Read).await?;
        if Some(driver.server().await?.identity) != self.server {
            return Err(Error::failed("the database's address now leads to another server"));
        }
        let mut met_a_runner = false;
        for (table, (log, placed)) in self.family.tables().zip(self.logs.iter().zip(&self.placed)) {
            while log.acknowledged_holds().await? < placed.revision
                && !run::table_is_free(&mut *driver, &table.name).await?
            {
                wait_for_runner(&table.label, deadline).await?;
                met_a_runner = true;
            }
            log.confirm_hold(placed).await?;
        }
        // A runner on a partition or its parent stops once it sees the hold.
        let relatives = match self.is_gone {
            true => Vec::new(),
            false => driver.relatives(&self.family).await?,
        };
        for relative in relatives {
            while !run::table_is_free(&mut *driver, &relative).await? {
                wait_for_runner(&relative.name, deadline).await?;
                met_a_runner = true;
            }
        }
        let live_rows = match met_a_runner {
            true => count(&mut *driver, self.family.root(), &self.hold).await?,
            false => self.live_rows,
        };
        driver.close().await;
        Ok(live_rows)
    }
}

fn with_room(log: Arc<Log>) -> Result<Arc<Log>> {
    let now = Timestamp::now();
    if log.hold_records().iter().filter(|record| record.in_force(now)).count() < MOST_HOLDS {
        return Ok(log);
    }
    let message = format!(
        "{}/{} has {MOST_HOLDS} holds in force, which is the limit",
        log.database(),
        log.table()
    );
    Err(Error::refused(message).advise(
        "The hold is not placed. Release one first. One hold can take many values: repeat --match.",
    ))
}

async fn wait_for_runner(table: &str, deadline: Instant) -> Result<()> {
    if Instant::now() >= deadline {
        let message = format!("whoever holds {table} has not acknowledged it");
        return Err(Error::new(Kind::Busy, message));
    }
    tokio::time::sleep(POLL).await;
    Ok(())
}

async fn count(driver: &mut dyn Driver, table: &Table, hold: &Hold) -> Result<u64> {
    match db::source::count_matching(driver, table, hold).await {
        // The statement is sound, and only slow on this table.
        Err(error) if error.kind == Kind::Interrupted => Ok(0),
        Err(error) if error.kind == Kind::Failed => Err(error.with_kind(Kind::Refused)),
        rows => rows,
    }
}

/// A family is every child that any policy gives the table.
fn with_all_children(config: &Config, policy: &Policy) -> Policy {
    let mut widest = policy.clone();
    let is_twin = |other: &&Arc<Policy>| {
        other.database.name == policy.database.name
            && other.table.eq_ignore_ascii_case(&policy.table)
    };
    for child in config.policies.iter().filter(is_twin).flat_map(|other| &other.children) {
        let mut known = widest.children.iter_mut();
        match known.find(|known| known.table.eq_ignore_ascii_case(&child.table)) {
            Some(known) if known.clause != child.clause => known.clause = None,
            Some(_) => {}
            None => widest.children.push(child.clone()),
        }
    }
    widest
}

async fn last_segment(logs: &HoldLogs<'_>, policy: &Policy) -> Option<SegmentInfo> {
    let table = run::locate(logs.config, policy).await.ok()?;
    let log = logs.open(&policy.database.name, &table).await.ok()?;
    let mut last = None;
    let note = |entry: &crate::archive::Entry| {
        if let Event::Open { info, .. } = &entry.event {
            last = Some(SegmentInfo::clone(info));
        }
    };
    Inventory::read_with(&log, note).await.ok()?;
    last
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
