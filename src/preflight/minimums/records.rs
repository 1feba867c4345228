//! Minimums in the archive. The log of each bound table has them, and `.minimums/` leads to them
//! from another name of the database or the table.

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::archive::{Archive, Event, MinimumRecord, Store, escape};
use crate::checkpoint::{open_log, remember_log};
use crate::model::error::{Error, Result};
use crate::model::failpoint;
use crate::model::schema::Member;
use crate::policy::Config;

const VERSION: u32 = 1;
const READS_IN_FLIGHT: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexedMinimum {
    version: u32,
    pub database: String,
    pub minimum: MinimumRecord,
}

impl IndexedMinimum {
    pub fn new(database: &str, minimum: MinimumRecord) -> Self {
        Self { version: VERSION, database: database.to_owned(), minimum }
    }
}

pub fn file_name(database: &str, id: &str) -> String {
    format!("{}-{}.json", escape(database), escape(id))
}

pub async fn indexed(store: &Store) -> Result<Vec<IndexedMinimum>> {
    let mut names = store.minimum_index().list("").await?;
    names.retain(|name| name.ends_with(".json") && !name.starts_with('.'));
    let read = |name: String| async move {
        let file: Option<IndexedMinimum> = store.minimum_index().get_json(&name).await?;
        let is_sound = |file: &IndexedMinimum| {
            let members = &file.minimum.family.members;
            let follows = |(at, it): (usize, &Member)| it.parent.is_none_or(|parent| parent < at);
            file.version == VERSION
                && !members.is_empty()
                && members.iter().enumerate().all(follows)
        };
        match file {
            Some(file) if !is_sound(&file) => {
                Err(Error::refused(format!(".minimums/{name} is damaged, or from a later release")))
            }
            file => Ok(file),
        }
    };
    let files = stream::iter(names).map(read).buffered(READS_IN_FLIGHT).boxed();
    Ok(files.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

/// Whether the first keeps all that the second does.
pub fn covers(one: &MinimumRecord, other: &MinimumRecord) -> bool {
    let links = |record: &MinimumRecord| -> Vec<_> {
        let members = &record.family.members;
        let parent = |member: &Member| member.parent.map(|at| members[at].table.label.clone());
        let link = |it: &Member| {
            (it.table.label.clone(), parent(it), it.join.clone(), it.condition.clone())
        };
        members.iter().map(link).collect()
    };
    let own = links(one);
    one.rule.covers(&other.rule) && links(other).iter().all(|link| own.contains(link))
}

/// Writes what the archive lacks of a minimum. One that it shortens stays in force, and is then
/// enough unless it is among those that are about to be `lifted`.
pub async fn record(
    config: &Config,
    database: &str,
    minimum: &MinimumRecord,
    lifted: &[String],
) -> Result<()> {
    let (store, mut replaced, mut is_in_force) =
        (Archive::for_reading(config)?.store, vec![], false);
    for table in minimum.family.tables() {
        let log = open_log(config, database, &table.label).await?;
        let mut known = log.minimums();
        known.retain(|it| it.rule.policy == minimum.rule.policy && !lifted.contains(&it.id));
        if known.iter().any(|it| it.id == minimum.id) {
            is_in_force = true;
        } else if !known.iter().any(|it| covers(it, minimum)) {
            let replaces: Vec<_> =
                known.iter().filter(|it| covers(minimum, it)).map(|it| it.id.clone()).collect();
            replaced.extend(replaces.clone());
            store.check_create_if_absent(database, &table.label).await?;
            log.append(Event::Minimum { minimum: minimum.clone(), replaces }).await?;
            remember_log(config, Some(&minimum.server), &log).await?;
            failpoint::reach("minimum-logged").await;
            is_in_force = true;
        }
    }
    let (index, name) = (store.minimum_index(), file_name(database, &minimum.id));
    if is_in_force && index.get(&name).await?.is_none() {
        index.put_json(&name, &IndexedMinimum::new(database, minimum.clone())).await?;
    }
    for id in replaced {
        index.remove(&file_name(database, &id)).await?;
    }
    Ok(())
}
