//! Where an archive's holds are, so that none is escaped by a new name for a database or a table.
//!
//! A log has the holds that were placed under its own name. Only this index leads to the others.

mod lost;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::archive::{Log, Store};
use crate::db::{self, Server, ServerId};
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::{Family, Table, TableName};
use crate::model::selector::Hold;
use crate::policy::{Config, MatchState, Policy};

const VERSION: u32 = 1;
const READS_IN_FLIGHT: usize = 16;

/// One hold on one database.
#[derive(Clone, Serialize, Deserialize)]
pub struct HoldPlace {
    pub hold: String,
    pub policy: String,
    pub database: String,
    /// The server's identity. If it was out of reach, the last that the log has.
    pub server: Option<ServerId>,
    /// The table that it was placed on, and then that table's children.
    pub tables: Vec<HeldTable>,
    pub until: Option<Timestamp>,
    /// The logs may not have it yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pending: bool,
    /// The policy with `tables` or the `subject:KIND`, if the hold was meant for all its tables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub every_table_of: Option<String>,
    /// The table was gone when the hold was placed, so no new name can hide its rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub archive_only: bool,
}

impl HoldPlace {
    pub fn may_be_on(&self, naming: &DatabaseNames, server: &ServerId) -> bool {
        naming.names.contains(&self.database)
            || self.server.as_ref().is_some_and(|own| own.may_be_copy_of(server))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HeldTable {
    pub label: String,
    pub name: TableName,
    pub columns: Vec<String>,
    /// The server's number for it, which shows whether another table has taken its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<String>,
}

impl HeldTable {
    pub fn of(table: &Table, number: Option<String>) -> Self {
        let columns = table.columns.iter().map(|column| column.name.clone()).collect();
        Self { label: table.label.clone(), name: table.name.clone(), columns, number }
    }

    pub fn may_be_called(&self, spelling: &str) -> bool {
        let spelling = spelling.replace(['"', '`'], "").to_lowercase();
        let qualified = format!("{}.{}", self.name.schema, self.name.name);
        [&self.label, &qualified].iter().any(|name| name.to_lowercase() == spelling)
    }

    pub fn is_in(&self, family: &Family) -> bool {
        family.tables().any(|table| table.label == self.label)
    }
}

#[derive(Serialize, Deserialize)]
struct IndexFile {
    version: u32,
    #[serde(flatten)]
    place: HoldPlace,
}

pub async fn index_hold(store: &Store, shard: usize, place: HoldPlace) -> Result<()> {
    let name = format!("{}-{shard}.json", place.hold);
    store.hold_index().put_json(&name, &IndexFile { version: VERSION, place }).await
}

pub async fn unindex_hold(store: &Store, hold: &str) -> Result<()> {
    let names = store.hold_index().list(hold).await?.into_iter();
    for name in names.filter(|name| name[hold.len()..].starts_with(['-', '.'])) {
        store.hold_index().remove(&name).await?;
    }
    Ok(())
}

/// The index's files, without those that a file manager or an editor may have left.
pub async fn file_names(store: &Store) -> Result<Vec<String>> {
    let mut names = store.hold_index().list("").await?;
    names.retain(|name| name.ends_with(".json") && !name.starts_with('.'));
    Ok(names)
}

/// What the policy file says of one database.
#[derive(Default)]
pub struct DatabaseNames {
    policies: Vec<String>,
    /// Its own, and those with its address. These outlast a server's ids, as in a failover.
    names: Vec<String>,
    /// The policies whose `into` is here.
    pub(super) movers: Vec<Arc<Policy>>,
    /// The tables here that `tables` gives, each with what a hold on all of them calls them.
    pub(super) members: Vec<(String, Arc<Policy>)>,
}

impl DatabaseNames {
    pub fn includes(&self, database: &str) -> bool {
        self.names.iter().any(|name| name == database)
    }
    pub fn of(config: &Config, database: &str) -> Self {
        let here = config.policies.iter().filter(|policy| policy.database.name == database);
        let place = config.databases.get(database).and_then(|own| db::place(&own.url));
        let alike = config.databases.values().filter(|other| {
            other.name == database || place.is_some() && db::place(&other.url) == place
        });
        let names: Vec<_> = alike.map(|other| other.name.clone()).collect();
        let movers = config.policies.iter().filter(|policy| {
            policy.into.as_ref().is_some_and(|into| names.contains(&into.database.name))
        });
        let of_policies =
            config.policies.iter().map(|it| (it.section_name().to_owned(), it.state(), it));
        let of_subjects =
            config.subjects.iter().map(|it| (it.group_name(), it.state.as_ref(), &it.policy));
        let members = of_policies.chain(of_subjects).filter(|(_, state, policy)| {
            matches!(state, Some(MatchState::Named | MatchState::Live { .. }))
                && names.contains(&policy.database.name)
        });
        Self {
            members: members.map(|(set, _, policy)| (set, policy.clone())).collect(),
            policies: here.map(|policy| policy.name.clone()).collect(),
            movers: movers.cloned().collect(),
            names,
        }
    }
}

/// The holds in force.
pub struct HoldIndex {
    store: Store,
    pub file_names: Vec<String>,
    pub places: Vec<HoldPlace>,
}

impl HoldIndex {
    /// The time by which holds end. One clock that runs ahead must not end any early.
    pub fn clock(server: &Server) -> Timestamp {
        server.now.min(Timestamp::now())
    }

    pub async fn read(store: &Store, now: Timestamp) -> Result<Self> {
        let file_names = file_names(store).await?;
        let mut index = Self { store: store.clone(), file_names, places: Vec::new() };
        let read = |name: String| async move {
            store.hold_index().get_json(&name).await.map_err(|error| match error.kind {
                Kind::Damage => error.advise(
                    "Nothing is deleted until the file is put back, or its hold is released.",
                ),
                _ => error,
            })
        };
        let mut files =
            stream::iter(index.file_names.clone()).map(read).buffered(READS_IN_FLIGHT).boxed();
        while let Some(read) = files.try_next().await? {
            let Some(IndexFile { version, place }) = read else { continue };
            if version != VERSION {
                return Err(Error::refused(format!("hold {} is from a later release", place.hold)));
            }
            if place.until.is_none_or(|until| now < until) {
                index.places.push(place);
            }
        }
        Ok(index)
    }

    /// Whether no hold was added or released since it was read.
    pub async fn is_current(&self) -> Result<bool> {
        Ok(file_names(&self.store).await? == self.file_names)
    }

    pub fn holds(&self) -> HashSet<String> {
        self.places.iter().map(|place| place.hold.clone()).collect()
    }

    /// `servers` are identities that the database has had.
    pub fn kin(
        &self,
        naming: &DatabaseNames,
        policy: &Policy,
        family: &Family,
        servers: &[&ServerId],
    ) -> RelatedDatabases {
        self.kin_of(naming, (&policy.database.name, &policy.shards), family, servers)
    }

    /// For tables that need not have a policy.
    pub fn kin_of(
        &self,
        naming: &DatabaseNames,
        (database, shards): (&str, &[String]),
        family: &Family,
        servers: &[&ServerId],
    ) -> RelatedDatabases {
        let mut kin = RelatedDatabases {
            shards: shards.iter().cloned().collect(),
            ..RelatedDatabases::default()
        };
        for place in &self.places {
            if !place.tables.iter().any(|held| held.is_in(family)) {
                continue;
            }
            if place.server.as_ref().is_some_and(|server| servers.contains(&server)) {
                kin.aliases.insert(place.database.clone());
            } else if servers.iter().any(|server| place.may_be_on(naming, server)) {
                kin.twins.insert(place.database.clone());
            } else if naming.policies.contains(&place.policy) {
                kin.shards.insert(place.database.clone());
            }
        }
        for names in [&mut kin.shards, &mut kin.twins, &mut kin.aliases] {
            names.remove(database);
        }
        kin.twins = &kin.twins - &kin.aliases;
        kin.shards = &(&kin.shards - &kin.aliases) - &kin.twins;
        kin
    }
}

/// The other databases whose holds may bind a policy's tables.
#[derive(Clone, Default, PartialEq)]
pub struct RelatedDatabases {
    shards: BTreeSet<String>,
    /// The same database by another address, or else a clone of it.
    twins: BTreeSet<String>,
    /// Other names for the same database, and so for the same table locks.
    aliases: BTreeSet<String>,
}

pub struct RelatedLog {
    pub log: Arc<Log>,
    /// It may be of this very database.
    pub is_alias: bool,
    pub shares_locks: bool,
}

impl RelatedDatabases {
    pub async fn logs(&self, store: &Store, table: &str) -> Result<Vec<RelatedLog>> {
        let mut logs = Vec::new();
        for database in self.shards.iter().chain(&self.twins).chain(&self.aliases) {
            let log = store.log(database, table).await;
            let log =
                log.map_err(|error| error.during(format!("cannot read the holds of {database}")))?;
            let (is_alias, shares_locks) =
                (!self.shards.contains(database), self.aliases.contains(database));
            logs.push(RelatedLog { log, is_alias, shares_locks });
        }
        Ok(logs)
    }

    /// The holds in force on a log's table, with those that it has not adopted. Writes nothing.
    pub async fn holds(&self, store: &Store, own: &Log, now: Timestamp) -> Result<Vec<Hold>> {
        let mut holds = own.holds(now).await?;
        for RelatedLog { log, is_alias, .. } in self.logs(store, own.table()).await? {
            for record in log.hold_records().iter().filter(|it| own.lacks(it, is_alias, now)) {
                holds.push(log.read_hold(record).await?);
            }
        }
        Ok(holds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens_whole() {
        let fixture = include_str!("../../../tests/fixtures/hold-index-v1.json");
        let read: IndexFile = serde_json::from_str(fixture).unwrap();
        assert_eq!(read.place.tables[1].label, "items");
        assert_eq!(serde_json::to_string(&read).unwrap(), fixture.trim_end());
    }
}
