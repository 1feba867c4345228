//! Removing one subject's rows from the archive.

use std::sync::Arc;

use serde::Serialize;

use super::archived::{forget, lock_policy};
use super::gaps::{foreign_rows, remove_old_versions, tables_in};
use super::order::Erasure;
use super::outcome::Swept;
use super::sweep::Sweep;
use crate::archive::{Archive, Cause, Inventory, Log, random_hex};
use crate::checkpoint::open_log;
use crate::db::{self, Driver, Role, Server};
use crate::model::error::{Error, Result};

use crate::model::selector::Selector;
use crate::ops::checked_reason;
use crate::ops::hold::{self, without_values};
use crate::policy::{Config, Policy};
use crate::preflight;
use crate::run::{self, TableLock};

#[derive(Debug, Serialize)]
pub struct Erased {
    pub policy: String,
    pub database: String,
    /// False if the rows were only counted.
    pub erased: bool,
    #[serde(flatten)]
    pub swept: Swept,
    /// Rows in the source that match. `None` if that could not be found out.
    pub live_rows: Option<u64>,
    pub warnings: Vec<String>,
    pub head: Option<String>,
}

/// Without `confirmed` it only counts, and needs neither the lock nor the database.
pub async fn erase(
    config: &Config,
    policy: &Policy,
    selector: &Selector,
    reason: &str,
    confirmed: bool,
) -> Result<Erased> {
    if *selector == Selector::default() {
        return Err(Error::refused("erase needs --match, --since or --before to say which rows"));
    }
    let given = checked_reason(reason)?;
    let reason = without_values(&given, selector);
    let mut erased = Erased {
        policy: policy.name.clone(),
        database: policy.database.name.clone(),
        erased: confirmed,
        swept: Swept::default(),
        live_rows: None,
        warnings: Vec::new(),
        head: None,
    };
    if reason != given {
        erased.warnings.push(format!("the log may not hold the value, so its reason is: {reason}"));
    }
    let mut server = None;
    if let Ok(mut driver) = db::connect(&policy.database.url, Role::Read).await {
        erased.live_rows = live_rows(&mut *driver, policy, selector).await;
        server = driver.server().await.ok();
        driver.close().await;
    }
    if confirmed {
        let columns = selector.matches.iter().map(|(column, _)| column.clone()).collect();
        let cause =
            Cause::Erase { id: random_hex::<6>()?, policy: policy.name.clone(), reason, columns };
        let mut table_lock = lock_policy(config, policy).await?;
        let outcome = destroy(config, policy, &mut table_lock, selector, cause, &mut erased).await;
        table_lock.release().await;
        outcome?;
    } else {
        let log = open_log(config, &erased.database, &run::locate(config, policy).await?).await?;

        erased.swept = sweep(config, policy, &log, selector, server.as_ref(), None).await?.0.swept;
    }
    Ok(erased)
}

async fn destroy(
    config: &Config,
    policy: &Policy,
    table_lock: &mut TableLock,
    selector: &Selector,
    cause: Cause,
    erased: &mut Erased,
) -> Result<()> {
    let server = table_lock.driver().server().await?;
    let log = &table_lock.log;
    let (mut sweep, inventory) =
        sweep(config, policy, log, selector, Some(&server), Some(cause)).await?;
    forget(&mut sweep, table_lock, &inventory).await?;
    erased.warnings.extend(remove_old_versions(&mut sweep, log, &inventory).await?);
    if let Some(event) = sweep.closing_entry(policy.record()) {
        erased.head = Some(log.append(event).await?.hash);
    }
    erased.swept = sweep.swept;
    Ok(())
}

async fn sweep<'a>(
    config: &'a Config,
    policy: &'a Policy,
    log: &Arc<Log>,
    selector: &Selector,
    server: Option<&Server>,
    cause: Option<Cause>,
) -> Result<(Sweep<'a>, Inventory)> {
    let inventory = Inventory::read(log).await?;
    inventory.check(selector)?;

    let mut sweep = Sweep::new(config, &policy.shards, log, cause).on_server(server);
    sweep.swept.not_covered = under_former_names(config, policy, log).await?;
    // Before any rewrite, whose files the inventory would not know.
    for table in tables_in(log, &inventory) {
        sweep.swept.not_covered.extend(foreign_rows(&inventory, &table).await?);
    }
    let segments: Vec<_> = inventory.all().collect();
    sweep.run(&inventory, &segments, &Erasure::new(log.table(), selector)).await?;
    Ok((sweep, inventory))
}

async fn live_rows(driver: &mut dyn Driver, policy: &Policy, selector: &Selector) -> Option<u64> {
    let family = preflight::family(driver, policy).await.ok()?;
    let as_hold = hold::on_root("erase", policy, family.root(), selector).ok()?;
    db::source::count_matching(driver, family.root(), &as_hold).await.ok()
}

/// The logs in which this policy ran before its database or its table was renamed.
async fn under_former_names(config: &Config, policy: &Policy, own: &Log) -> Result<Vec<String>> {
    let (store, mut places) = (Archive::for_reading(config)?.store, Vec::new());
    for (database, table) in store.tables().await? {
        if table == own.table() && policy.shards.contains(&database) {
            continue;
        }
        if store.log(&database, &table).await?.has_run(&policy.name) {
            places.push(format!("what policy {} archived under {database}/{table}", policy.name));
        }
    }
    Ok(places)
}
