//! A hold's part on one table of one database: surveyed, recorded, and then confirmed.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::logs::HoldLogs;
use crate::archive::{Event, HoldRecord, Inventory, Log, Placed, SegmentInfo};
use crate::db::{self, Driver, Role, ServerId};
use crate::holds::{HeldTable, HoldPlace, index_hold};
use crate::model::error::{Error, Kind, Result};
use crate::model::failpoint;
use crate::model::schema::{Family, Table};
use crate::model::selector::age_column::Age;
use crate::model::selector::{Hold, Rounding, Selector};
use crate::policy::{Config, Policy};
use crate::{preflight, run};

const POLL: Duration = Duration::from_millis(100);
/// In force on one table. Every run reads them all, and every summary in the log lists them.
const MOST_HOLDS: usize = 2_000;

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

/// One shard's part in a hold.
pub struct Site {
    pub policy: Arc<Policy>,
    pub family: Arc<Family>,
    pub tables: Vec<HeldTable>,
    is_gone: bool,
    pub hold: Hold,
    live_rows: u64,
    pub server: Option<ServerId>,
    /// An error if the database is out of reach, and so cannot say that no runner is at work.
    driver: Result<Box<dyn Driver>>,
    /// One for each of the family's tables.
    pub logs: Vec<Arc<Log>>,
    pub placed: Vec<Placed>,
}

impl Site {
    pub async fn survey(logs: &HoldLogs<'_>, part: &HoldPart, id: &str) -> Result<Self> {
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

    pub async fn disconnect(&mut self) {
        if let Ok(driver) = &mut self.driver {
            driver.close().await;
        }
    }

    pub async fn record(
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
    pub async fn confirm(self, deadline: Instant) -> Result<u64> {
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

pub async fn last_segment(logs: &HoldLogs<'_>, policy: &Policy) -> Option<SegmentInfo> {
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

/// A selector as a hold on a policy's own table, in the catalog's spelling.
pub fn on_root(id: &str, policy: &Policy, root: &Table, selector: &Selector) -> Result<Hold> {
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
