//! Listing past runs.

use std::cmp::Reverse;

use crate::archive::{Archive, Log};
use crate::model::error::{Error, Result};
use crate::ops::archived::runs::{PastRun, RunList};
use crate::policy::Config;
use crate::run::{self, job::unlogged};

/// Newest first. With no names, of every policy.
pub async fn of_policies(
    config: &Config,
    names: &[String],
    database: Option<&str>,
) -> Result<Vec<PastRun>> {
    let (archive, mut runs) = (Archive::for_reading(config)?, Vec::new());
    for policy in config
        .select(names)?
        .iter()
        .filter(|policy| database.is_none_or(|name| name == policy.database.name))
    {
        let database = &policy.database.name;
        let table = run::locate_in(&archive.store, policy).await?;
        let log = archive.log(database, &table).await?;
        let mut own = logged(&log).await?;
        own.retain(|run| run.policy == policy.name);
        for summary in unlogged::read(&log.control, &policy.name).await? {
            let Some(id) = summary["run"].as_str() else { continue };
            let position = own.iter().position(|run| run.run == id).unwrap_or_else(|| {
                own.push(PastRun::new(id, &policy.name, database, &table, Default::default()));
                own.len() - 1
            });
            own[position].ended(&summary);
        }
        runs.extend(own);
    }
    runs.sort_by_key(|run| Reverse(run.started));
    Ok(runs)
}

/// The same with no policy file. Each name is `DATABASE/TABLE`.
pub async fn of_tables(archive: &Archive, names: &[String]) -> Result<Vec<PastRun>> {
    let (mut tables, mut runs) = (Vec::new(), Vec::new());
    for name in names {
        tables.push(archive.table_named(name).await?);
    }
    if names.is_empty() {
        tables = archive.store.tables().await?;
    }
    if tables.is_empty() {
        return Err(Error::refused(format!("{} holds no archive", archive.location)));
    }
    for (database, table) in tables {
        runs.extend(logged(&*archive.log(&database, &table).await?).await?);
    }
    runs.sort_by_key(|run| Reverse(run.started));
    Ok(runs)
}

async fn logged(log: &Log) -> Result<Vec<PastRun>> {
    Ok(RunList::read(log).await?.runs)
}
