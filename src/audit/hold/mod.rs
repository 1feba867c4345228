//! Placing a legal hold.

mod register;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tokio::time::Instant;

pub use register::{Listed, list, release, shared_id};

use super::checked_reason;
use super::erase::without_values;
use crate::archive::{Event, HoldRecord, Inventory, Log, Placed, SegmentInfo, Store, random_hex};
use crate::db::{self, Driver, Role};
use crate::error::{Error, Kind, Result};
use crate::policy::{Config, Policy};
use crate::schema::{Family, Table};
use crate::selector::{Age, Hold, Selector};
use crate::{preflight, run};

pub const PATIENCE: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(100);

pub struct Order {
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
}

/// Holds rows on this policy's own database only, and returns the hold's id.
pub async fn place(config: &Arc<Config>, policy: &Arc<Policy>, order: Order) -> Result<String> {
    Ok(add(config, std::slice::from_ref(policy), &order, false, PATIENCE).await?.id)
}

/// Takes one policy, once for each of its shards. Succeeds only when no runner can delete the rows.
pub async fn add(
    config: &Config,
    shards: &[Arc<Policy>],
    order: &Order,
    all_shards: bool,
    patience: Duration,
) -> Result<Added> {
    let (id, now) = (random_hex::<6>()?, Timestamp::now());
    let reason = without_values(&checked_reason(&order.reason)?, &order.selector);
    if order.until.is_some_and(|until| until <= now) {
        return Err(Error::refused("--until is in the past, so the hold would keep nothing"));
    }
    let policy = shards.first().map(|policy| policy.name.clone()).unwrap_or_default();
    let mut added = Added { id, policy, until: order.until, tables: Vec::new(), live_rows: 0 };
    // A bad selector is refused before any shard has the hold.
    let mut sites = Vec::new();
    for policy in shards {
        let site = Site::survey(config, policy, &added.id, &order.selector).await?;
        super::check_store(config, policy).await?;
        sites.push(site);
    }
    for (shard, site) in sites.iter_mut().enumerate() {
        let place = run::HoldPlace {
            hold: added.id.clone(),
            policy: site.policy.name.clone(),
            database: site.policy.database.name.clone(),
            server: site.server.clone(),
            tables: site.family.tables().map(run::HeldTable::of).collect(),
            until: order.until,
        };
        let record = HoldRecord {
            hold: added.id.clone(),
            policy: site.policy.name.clone(),
            rule: site.policy.record(),
            reason: reason.clone(),
            placed: now,
            until: order.until,
            subject: site.family.root().label.clone(),
            columns: site.hold.selector.matches.iter().map(|(column, _)| column.clone()).collect(),
            all_shards,
            sha256: String::new(),
        };
        // The index comes first, so that no hold is ever in a log without it.
        let indexed = run::index_hold(&Store::open(&config.archive)?, shard, place).await;
        indexed.map_err(|error| unconfirmed(error, &added.id))?;
        site.record(config, &record).await.map_err(|error| unconfirmed(error, &added.id))?;
        let database = &site.policy.database.name;
        added
            .tables
            .extend(site.family.tables().map(|table| format!("{database}/{}", table.label)));
    }
    let deadline = Instant::now() + patience;
    for site in sites {
        added.live_rows +=
            site.confirm(deadline).await.map_err(|error| unconfirmed(error, &added.id))?;
    }
    Ok(added)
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
        _ if selector.since.is_none() && selector.before.is_none() => None,
        Some(age) => Some(Age { column: spelt(&age.column)?, ..age.clone() }),
        None => {
            let message =
                format!("policy {} has no age_column for --since or --before", policy.name);
            return Err(Error::refused(message));
        }
    };
    Ok(Hold { id: id.to_owned(), selector, age, ancestors: Vec::new() })
}

/// One shard's part in a hold.
struct Site {
    policy: Arc<Policy>,
    family: Arc<Family>,
    hold: Hold,
    live_rows: u64,
    server: Option<String>,
    /// An error if the database is out of reach, and so cannot say that no runner is at work.
    driver: Result<Box<dyn Driver>>,
    placed: Vec<(Arc<Log>, Placed)>,
}

impl Site {
    async fn survey(
        config: &Config,
        policy: &Arc<Policy>,
        id: &str,
        selector: &Selector,
    ) -> Result<Self> {
        let mut driver = db::connect(&policy.database.url, Role::Read).await;
        let (family, mut server) = match &mut driver {
            Ok(driver) => {
                let widest = with_all_children(config, policy);
                (Arc::new(preflight::family(&mut **driver, &widest).await?), None)
            }
            Err(error) => {
                let last = last_segment(config, policy).await.ok_or_else(|| error.clone())?;
                (last.family, Some(last.server))
            }
        };
        let mut hold = on_root(id, policy, family.root(), selector)?;
        let mut live_rows = 0;
        if let Ok(connection) = &mut driver {
            live_rows = count(&mut **connection, family.root(), &hold).await?;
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
        Ok(Self {
            policy: policy.clone(),
            family,
            hold,
            live_rows,
            server,
            driver,
            placed: Vec::new(),
        })
    }

    async fn record(&mut self, config: &Config, record: &HoldRecord) -> Result<()> {
        let (members, database) = (&self.family.members, &self.policy.database.name);
        for (position, member) in members.iter().enumerate() {
            let mut hold = self.hold.clone();
            let mut link = member;
            while let Some(parent) = link.parent.map(|parent| &members[parent]) {
                hold.ancestors.push((link.join.clone(), parent.table.clone()));
                link = parent;
            }
            // A table that hangs from two parents has the hold once for each way up.
            if members[..position].iter().any(|earlier| earlier.table.label == member.table.label) {
                hold.id = format!("{}-{position}", hold.id);
            }
            let log = run::open_log(config, database, &member.table.label).await?;
            let placed = log
                .place_hold(HoldRecord { hold: hold.id.clone(), ..record.clone() }, hold)
                .await?;
            run::remember_log(config, self.server.as_deref(), &log).await?;
            self.placed.push((log, placed));
        }
        Ok(())
    }

    /// Returns how many live rows the hold keeps.
    async fn confirm(self, deadline: Instant) -> Result<u64> {
        let (mut driver, mut met_a_runner) = (self.driver?, false);
        for (table, (log, placed)) in self.family.tables().zip(&self.placed) {
            while log.acknowledged_holds().await? < placed.revision
                && !run::table_is_free(&mut *driver, &table.name).await?
            {
                wait_for_runner(&table.label, deadline).await?;
                met_a_runner = true;
            }
            log.confirm_hold(placed).await?;
        }
        // A runner on a partition or its parent stops once it sees the hold.
        for relative in db::catalog::relatives(&mut *driver, &self.family).await? {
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
        Err(error) if error.kind == Kind::Failed => Err(Error::refused(error.message)),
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
        if widest.children.iter().all(|known| !known.table.eq_ignore_ascii_case(&child.table)) {
            widest.children.push(child.clone());
        }
    }
    widest
}

async fn last_segment(config: &Config, policy: &Policy) -> Option<SegmentInfo> {
    let table = run::locate(config, policy).await.ok()?;
    let log = run::open_log(config, &policy.database.name, &table).await.ok()?;
    let mut last = None;
    let note = |entry: &crate::archive::Entry| {
        if let Event::Open { info, .. } = &entry.event {
            last = Some(SegmentInfo::clone(info));
        }
    };
    Inventory::read_with(&log, note).await.ok()?;
    last
}
