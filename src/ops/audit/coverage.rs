//! The tables for which no policy limits how long rows stay.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use crate::db::survey::personal::{self, PersonalColumn};
use crate::db::{self, Driver, Role};

use crate::model::error::{Kind, Result};
use crate::model::schema::{Table, TableName};
use crate::policy::{Config, Database, Policy};

pub const CAVEAT: &str = "Which columns look personal is a guess, from their names, their types \
    and a few rows. Other columns may be personal too.";

#[derive(Serialize)]
pub struct Coverage {
    pub database: String,
    /// How many tables the account can see.
    pub tables: usize,
    pub covered: usize,
    /// Those with columns that look personal first, and then the largest.
    pub uncovered: Vec<UncoveredTable>,
    pub note: &'static str,
}

#[derive(Serialize)]
pub struct UncoveredTable {
    pub table: String,
    /// The server's estimate.
    pub rows: u64,
    pub bytes: Option<u64>,
    pub personal: Vec<PersonalColumn>,
    /// What the policy file does say of it, and what could not be looked at.
    pub remarks: Vec<String>,
}

pub async fn coverage(config: &Config, database: &Database) -> Result<Coverage> {
    let mut driver = db::connect(&database.url, Role::Read).await?;
    let coverage = look(config, database, &mut *driver).await;
    driver.close().await;
    coverage
}

async fn look(config: &Config, database: &Database, driver: &mut dyn Driver) -> Result<Coverage> {
    let place = db::place(&database.url);
    let is_here = |other: &Database| {
        other.name == database.name || place.is_some() && db::place(&other.url) == place
    };
    let (mut covered, mut remarks) = (HashSet::new(), HashMap::<TableName, Vec<String>>::new());
    for policy in config.policies.iter().filter(|policy| is_here(&policy.database)) {
        for table in find_all(driver, policy.tables()).await? {
            if policy.action.changes_source() {
                covered.insert(table.name);
            } else {
                remarks
                    .entry(table.name)
                    .or_default()
                    .push(format!("only exported, by policy {}", policy.name));
            }
        }
    }
    for policy in &config.policies {
        let Some(into) = policy.into.as_ref().filter(|into| is_here(&into.database)) else {
            continue;
        };
        for root in find_all(driver, [&into.table].into_iter()).await? {
            covered.extend(history_tables(policy, &root));
        }
    }

    let (sizes, mut uncovered) = (driver.table_sizes().await?, Vec::new());
    for size in sizes.iter().filter(|size| !covered.contains(&size.name)) {
        let mut remarks = remarks.remove(&size.name).unwrap_or_default();
        let described = match driver.describe(&size.name).await {
            Err(error) if matches!(error.kind, Kind::Denied | Kind::Refused) => None,
            described => described?,
        };
        let (personal, is_read) = match &described {
            Some(table) => personal::columns(driver, table).await?,
            None => (Vec::new(), false),
        };
        remarks.extend((!is_read).then(|| "its rows could not be read".to_owned()));
        let table = described.map_or_else(|| size.name.name.clone(), |table| table.label);
        uncovered.push(UncoveredTable {
            table,
            rows: size.rows,
            bytes: size.bytes,
            personal,
            remarks,
        });
    }
    uncovered.sort_by_key(|it| {
        (it.personal.is_empty(), std::cmp::Reverse((it.bytes, it.rows)), it.table.clone())
    });
    let (tables, database) = (sizes.len(), database.name.clone());
    Ok(Coverage { database, tables, covered: tables - uncovered.len(), uncovered, note: CAVEAT })
}

/// A name that means no table covers none. `plan` says what is wrong with it.
async fn find_all(
    driver: &mut dyn Driver,
    spellings: impl Iterator<Item = &String>,
) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for spelling in spellings {
        match driver.find_table(spelling).await {
            Err(error) if matches!(error.kind, Kind::Denied | Kind::Refused) => {}
            found => tables.extend(found?),
        }
    }
    Ok(tables)
}

/// The tables that a policy's `into` fills. Their names follow from those of its own.
fn history_tables(policy: &Policy, root: &Table) -> Vec<TableName> {
    let bare =
        |spelling: &str| spelling.rsplit('.').next().unwrap_or(spelling).replace(['"', '`'], "");
    let child = |child: &String| TableName {
        name: Policy::history_name(&bare(&policy.table), &root.name.name, &bare(child)),
        ..root.name.clone()
    };
    policy.tables().skip(1).map(child).chain([root.name.clone()]).collect()
}
