//! Erasing a table's archived rows in every log that has some, with or without a policy.

use std::sync::Arc;

use serde::Serialize;

use super::gaps::{remove_old_versions, tables_in};
use super::order::Erasure;
use super::outcome::Swept;
use super::sweep::Sweep;
use crate::archive::{Archive, Cause, Entry, Event, Inventory, Log};
use crate::model::error::{Error, Result};
use crate::model::failpoint;
use crate::model::schema::Family;
use crate::policy::{Config, Policy};
use crate::run::{self, TableLock};

/// What became of the rows that one log names.
#[derive(Debug, Serialize)]
pub struct Reached {
    /// The table whose log it is.
    pub log: String,
    #[serde(flatten)]
    pub swept: Swept,
    pub warnings: Vec<String>,
    pub head: Option<String>,
}

/// Without a cause it only counts, and takes no lock. After a crash, call it again.
pub async fn erase_archived(
    config: &Config,
    database: &str,
    erasure: &Erasure<'_>,
    cause: Option<Cause>,
) -> Result<Vec<Reached>> {
    let (store, mut reached) = (Archive::for_reading(config)?.store, Vec::new());
    for table in store.table_folders(database).await? {
        let log = store.log(database, &table).await?;
        let (inventory, families) = read_families(&log).await?;
        if families.iter().all(|family| erasure.member_in(family).is_none()) {
            continue;
        }
        let policy = policy_of(config, &log).await?;
        let shards = policy.map_or(&[][..], |policy| &policy.shards);
        if cause.is_none() {
            let mut sweep = Sweep::new(config, shards, &log, None);
            sweep.run(&inventory, &Vec::from_iter(inventory.all()), erasure).await?;
            reached.push(Reached { log: table, swept: sweep.swept, warnings: vec![], head: None });
            continue;
        }
        let mut table_lock = lock(config, &log, policy, families.last().cloned()).await?;
        let outcome = destroy(config, shards, &mut table_lock, erasure, cause.clone()).await;
        table_lock.release().await;
        reached.push(outcome?);
    }
    Ok(reached)
}

async fn destroy(
    config: &Config,
    shards: &[String],
    table_lock: &mut TableLock,
    erasure: &Erasure<'_>,
    cause: Option<Cause>,
) -> Result<Reached> {
    let (server, log) = (table_lock.driver().server().await?, table_lock.log.clone());
    let inventory = Inventory::read(&log).await?;
    let mut sweep = Sweep::new(config, shards, &log, cause).on_server(Some(&server));
    sweep.run(&inventory, &Vec::from_iter(inventory.all()), erasure).await?;
    forget(&mut sweep, table_lock, &inventory).await?;
    let searched = sweep.swept.not_covered.len();
    let mut warnings = remove_old_versions(&mut sweep, &log, &inventory).await?;
    warnings.extend_from_slice(&sweep.swept.not_covered[searched..]);
    let has_matches = !sweep.swept.places.is_empty() || sweep.swept.versions_removed > 0;
    match sweep.closing_entry(serde_json::Value::Null).filter(|_| has_matches) {
        Some(event) => drop(log.append(event).await?),
        None => warnings = sweep.swept.not_covered[searched..].to_vec(),
    }
    let head = log.head().map(|head| head.hash);
    Ok(Reached { log: log.table().to_owned(), swept: sweep.swept, warnings, head })
}

/// Wipes the keys in checkpoints, and the values of holds that have ended.
pub(super) async fn forget(
    sweep: &mut Sweep<'_>,
    table_lock: &TableLock,
    inventory: &Inventory,
) -> Result<()> {
    for table in tables_in(&table_lock.log, inventory) {
        sweep.log_of(&table).await?.forget_ended_holds(sweep.now).await?;
    }
    table_lock.forget_positions().await?;
    failpoint::reach("erase-swept").await;
    Ok(())
}

/// Takes the lock of a log's table, which may have no policy or be gone.
pub async fn lock_log(config: &Config, database: &str, table: &str) -> Result<TableLock> {
    let log = Archive::for_reading(config)?.log(database, table).await?;
    let archived = read_families(&log).await?.1.pop();
    lock(config, &log, policy_of(config, &log).await?, archived).await
}

/// The same for a policy's own log.
pub(super) async fn lock_policy(config: &Config, policy: &Policy) -> Result<TableLock> {
    crate::ops::check_store(config, policy).await?;
    let table = run::locate(config, policy).await?;
    let log = Archive::for_reading(config)?.log(&policy.database.name, &table).await?;
    let archived = read_families(&log).await?.1.pop();
    TableLock::take_archive(config, &policy.database, Some(policy), archived).await
}

async fn lock(
    config: &Config,
    log: &Log,
    policy: Option<&Policy>,
    archived: Option<Arc<Family>>,
) -> Result<TableLock> {
    let (name, table) = (log.database(), log.table());
    let database = config.databases.get(name).ok_or_else(|| {
        Error::refused(format!(
            "the policy file has no database {name}, which has the lock of {table}"
        ))
        .advise(format!("Add [databases.{name}] again. If its server is gone for good, give it the url of an empty SQLite file."))
    })?;
    log.store().check_create_if_absent(name, table).await?;
    TableLock::take_archive(config, database, policy, archived).await
}

/// Of several, the one that can settle what is open in a history table.
async fn policy_of<'a>(config: &'a Config, log: &Arc<Log>) -> Result<Option<&'a Policy>> {
    let mut own = Vec::new();
    for policy in config.policies.iter().filter(|it| it.database.name == log.database()) {
        let is_likely = policy.table.to_lowercase().contains(&log.table().to_lowercase());
        if is_likely && run::locate_in(log.store(), policy).await.is_ok_and(|it| it == log.table())
        {
            own.push(&**policy);
        }
    }
    let open = log.unsealed();
    let left_it = |policy: &&&Policy| open.iter().any(|it| it.info().policy == policy.name);
    Ok(own.iter().find(left_it).or(own.first()).copied())
}

/// Also gives each definition that the log's tables have had, oldest first.
async fn read_families(log: &Log) -> Result<(Inventory, Vec<Arc<Family>>)> {
    let mut families: Vec<Arc<Family>> = Vec::new();
    let note = |entry: &Entry| {
        if let Event::Open { info, .. } | Event::Copy { info, .. } = &entry.event {
            families.retain(|known| *known != info.family);
            families.push(info.family.clone());
        }
    };
    let inventory = Inventory::read_with(log, note).await?;
    Ok((inventory, families))
}
