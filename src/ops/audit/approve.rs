//! Ending a recorded `keep_at_least` that the policy file shortens or leaves out.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::archive::{Archive, Event, MinimumRecord, Store};
use crate::checkpoint::{open_log, remember_log};
use crate::db::{self, Role};
use crate::model::error::{Error, Result};
use crate::model::failpoint;
use crate::ops::checked_reason;
use crate::policy::{Config, Policy, fits_name};
use crate::preflight::minimums::{self, records};

#[derive(Serialize)]
pub struct Shortened {
    pub policy: String,
    pub database: String,
    /// The table with the age, and then its children.
    pub tables: Vec<String>,
    pub recorded: String,
    /// What the policy file says now.
    pub in_file: Option<String>,
    /// False if it was only listed.
    pub approved: bool,
    /// By `DATABASE/TABLE`.
    pub heads: BTreeMap<String, String>,
}

/// Every minimum that is in force in an archive, with the name of its database.
pub async fn recorded(store: &Store) -> Result<Vec<(String, MinimumRecord)>> {
    let mut all = BTreeMap::new();
    for file in records::indexed(store).await? {
        all.insert((file.database, file.minimum.id.clone()), file.minimum);
    }
    for (database, table) in store.tables().await? {
        let minimums = store.log(&database, &table).await?.minimums();
        all.extend(minimums.into_iter().map(|it| ((database.clone(), it.id.clone()), it)));
    }
    Ok(all.into_iter().map(|((database, _), minimum)| (database, minimum)).collect())
}

/// Takes the names of policies as they were recorded. Without a reason, it only lists.
pub async fn approve(
    config: &Config,
    names: &[String],
    reason: Option<&str>,
) -> Result<Vec<Shortened>> {
    let reason = reason.map(checked_reason).transpose()?;
    let store = Archive::for_reading(config)?.store;
    let mut all = recorded(&store).await?;
    let is_meant = |name: &String, minimum: &MinimumRecord| fits_name(name, &minimum.rule.policy);
    if let Some(name) = names.iter().find(|name| !all.iter().any(|(_, it)| is_meant(name, it))) {
        return Err(Error::refused(format!(
            "the archive records no keep_at_least of policy {name}"
        ))
        .advise("`ebbtide approve` lists what waits for an approval."));
    }
    all.retain(|(_, it)| names.is_empty() || names.iter().any(|name| is_meant(name, it)));
    let mut waiting = Vec::new();
    for (database, minimum) in all {
        let here = config.policies.iter().filter(|policy| policy.database.name == database);
        let (mut is_covered, mut successors) = (false, Vec::new());
        for policy in here.filter(|it| it.keep_at_least.is_some() && is_about(it, &minimum)) {
            let mut driver = db::connect(&policy.database.url, Role::Read).await?;
            let resolved = minimums::resolve(&mut *driver, policy).await;
            driver.close().await;
            match resolved? {
                Some(declared) => {
                    is_covered |= records::covers(&declared, &minimum);
                    successors.push(declared);
                }
                None => is_covered |= names_cover(policy, &minimum),
            }
        }
        if !is_covered {
            waiting.push((database, minimum, successors));
        }
    }
    let (lifted, mut listed) = (Vec::from_iter(waiting.iter().map(|it| it.1.id.clone())), vec![]);
    for (database, minimum, successors) in &waiting {
        let mut one = Shortened {
            policy: minimum.rule.policy.clone(),
            database: database.clone(),
            tables: minimum.family.tables().map(|table| table.label.clone()).collect(),
            recorded: minimum.rule.describe(),
            in_file: successors.first().map(|successor| successor.rule.describe()),
            approved: reason.is_some(),
            heads: BTreeMap::new(),
        };
        if let Some(reason) = &reason {
            // The shorter period comes first, so that a crash leaves no table without one.
            for successor in successors {
                records::record(config, database, successor, &lifted).await?;
            }
            one.heads = lift(config, database, minimum, reason).await?;
            store.minimum_index().remove(&records::file_name(database, &minimum.id)).await?;
        }
        listed.push(one);
    }
    Ok(listed)
}

fn is_about(policy: &Policy, minimum: &MinimumRecord) -> bool {
    policy.name == minimum.rule.policy || minimum.family.root().may_be_called(&policy.table)
}

/// For tables that are gone, of which only the archive is left.
fn names_cover(policy: &Policy, minimum: &MinimumRecord) -> bool {
    policy.minimum().is_some_and(|own| own.covers(&minimum.rule))
        && minimum.family.root().may_be_called(&policy.table)
        && minimum.family.tables().all(|table| policy.tables().any(|it| table.may_be_called(it)))
}

/// The root's log records the approval even where only the index had the minimum.
async fn lift(
    config: &Config,
    database: &str,
    minimum: &MinimumRecord,
    reason: &str,
) -> Result<BTreeMap<String, String>> {
    let mut heads = BTreeMap::new();
    for (position, table) in minimum.family.tables().enumerate() {
        let log = open_log(config, database, &table.label).await?;
        if position == 0 || log.minimums().iter().any(|known| known.id == minimum.id) {
            log.store().check_create_if_absent(database, &table.label).await?;
            let event = Event::Lift {
                minimum: minimum.id.clone(),
                policy: minimum.rule.policy.clone(),
                keep_at_least: minimum.rule.describe(),
                reason: reason.to_owned(),
            };
            heads.insert(format!("{database}/{}", table.label), log.append(event).await?.hash);
            remember_log(config, None, &log).await?;
            failpoint::reach("minimum-lifted").await;
        }
    }
    Ok(heads)
}
