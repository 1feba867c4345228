//! From a `[[subjects]]` block to its tables, which may be live, restored, or only in the archive.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::archive::{Archive, Inventory, Store, SubjectPlace, SubjectStore};
use crate::db::{self, Driver, Role};
use crate::holds::erasures::SubjectLink;
use crate::holds::index::DatabaseNames;
use crate::model::error::{Error, Result};
use crate::model::privacy::{PrivacyKey, RedactRule, RedactRules};
use crate::model::schema::{Family, Member, Table, TableName, Type};
use crate::model::selector::age_column::Age;
use crate::ops::archived::restored::RestoredTables;
use crate::policy::{Child, Config, Database, Policy, SubjectBlock};
use crate::preflight;

/// Where no rule names an age, a column with one of these names says when a row was made.
const CREATED: [&str; 8] = [
    "created_at",
    "createdat",
    "created",
    "created_on",
    "inserted_at",
    "date_created",
    "creation_date",
    "date_joined",
];

pub struct BlockMap {
    pub block: SubjectBlock,
    /// The block's own table is first, and each follows its parent.
    pub tables: Vec<MappedTable>,
    /// The policy with only the children that still exist. `None` if its table is gone.
    pub policy: Option<Arc<Policy>>,
    /// Why the database could not be asked.
    pub trouble: Option<Error>,
    /// The places to which a restore wrote, and that the policy file does not have.
    pub unreached: Vec<String>,
}

pub struct MappedTable {
    pub member: Member,
    pub is_live: bool,
    pub link: SubjectLink,
    pub rules: RedactRules,
    pub restored: Vec<(Arc<Database>, TableName)>,
}

impl BlockMap {
    pub fn database(&self) -> &Arc<Database> {
        &self.block.policy.database
    }

    pub fn redacts(&self) -> bool {
        !self.block.rules.is_empty()
    }

    pub fn place(&self, table: &str, place: SubjectStore, name: String) -> SubjectPlace {
        SubjectPlace {
            database: self.database().name.clone(),
            table: table.to_owned(),
            place,
            name,
        }
    }

    /// The values that name the person in the block's column. A policy may have put the value's
    /// hash in its place.
    pub fn values_for(&self, value: &str, key: Option<&PrivacyKey>) -> Vec<String> {
        let takes_hash = |root: &MappedTable| {
            let hashed = [(root.link.column.clone(), RedactRule::Hash)];
            db::dialect::redaction::resolve(&root.member.table, &hashed).is_ok()
        };
        let key = key.filter(|_| self.tables.first().is_some_and(takes_hash));
        [value.to_owned()].into_iter().chain(key.map(|it| it.pseudonym(value.as_bytes()))).collect()
    }

    /// Warns of the policies that redact the block's column, and so hide whose a row is.
    pub fn blind_spots(&self, config: &Config) -> Vec<String> {
        let Some(root) = self.tables.first() else { return Vec::new() };
        let (table, column) = (&root.member.table, &root.link.column);
        let policies = config.policies.iter().filter(|it| {
            it.database.name == self.database().name
                && it.tables().any(|it| table.may_be_called(it))
        });
        let spot = |policy: &Arc<Policy>| {
            let is_link = |name: &str| table.find_qualified(name) == table.find(column);
            let reach = match policy.redact.iter().find(|(name, _)| is_link(name))?.1 {
                RedactRule::Hash => "are found only if the value was spelt exactly as it is here",
                _ => "cannot be found",
            };
            let (name, table) = (&policy.name, &table.label);
            Some(format!(
                "policy {name} redacts {table}.{column}, so the rows that it has changed {reach}"
            ))
        };
        policies.filter_map(spot).collect()
    }

    /// The labels of a table's parent, grandparent and so on.
    pub fn ancestors(&self, table: usize) -> Vec<String> {
        let parent = |at: &usize| self.tables[*at].member.parent;
        std::iter::successors(parent(&table), parent)
            .map(|at| self.tables[at].link.table.clone())
            .collect()
    }
}

/// What the archive has of one database.
struct Archived {
    /// Newest first.
    families: Vec<Arc<Family>>,
    restores: Vec<RestoredTables>,
}

/// Refuses a block that fits neither its database nor the archive.
pub async fn resolve(config: &Config, blocks: &[&SubjectBlock]) -> Result<Vec<BlockMap>> {
    let store = Archive::for_reading(config)?.store;
    let (logs, mut archives, mut maps) = (store.tables().await?, BTreeMap::new(), Vec::new());
    for block in blocks {
        let database = &block.policy.database.name;
        if !archives.contains_key(database) {
            archives.insert(database, read_archive(&store, &logs, database).await?);
        }
        let mut driver = db::connect(&block.policy.database.url, Role::Read).await;
        let map = resolve_block(config, block, &mut driver, &archives[database]).await;
        if let Ok(driver) = &mut driver {
            driver.close().await;
        }
        maps.push(map.map_err(|error| error.during(format!("[[subjects.{}]]", block.kind)))?);
    }
    Ok(maps)
}

async fn read_archive(
    store: &Store,
    logs: &[(String, String)],
    database: &str,
) -> Result<Archived> {
    let mut archived = Archived { families: Vec::new(), restores: Vec::new() };
    for (_, table) in logs.iter().filter(|(name, _)| name == database) {
        let log = store.log(database, table).await?;
        // Not the inventory, which forgets a table once its last row is erased.
        Inventory::read_with(&log, |entry| {
            if let crate::archive::Event::Open { info, .. }
            | crate::archive::Event::Copy { info, .. } = &entry.event
                && !archived.families.contains(&info.family)
            {
                archived.families.insert(0, info.family.clone());
            }
        })
        .await?;
        archived.restores.extend(RestoredTables::read_all(&log).await?);
    }
    Ok(archived)
}

fn is_spelt(table: &Table, spelling: &str) -> bool {
    let spelling = spelling.replace(['"', '`'], "").to_lowercase();
    [table.label.clone(), format!("{}.{}", table.name.schema, table.name.name)]
        .iter()
        .any(|name| name.to_lowercase() == spelling)
}

async fn find(driver: &mut Result<Box<dyn Driver>>, spelling: &str) -> Result<Option<Table>> {
    match driver {
        Ok(driver) => driver.find_table(spelling).await,
        Err(_) => Ok(None),
    }
}

async fn resolve_block(
    config: &Config,
    block: &SubjectBlock,
    driver: &mut Result<Box<dyn Driver>>,
    archived: &Archived,
) -> Result<BlockMap> {
    let (policy, trouble) = (&block.policy, driver.as_ref().err().cloned());
    let mut map = BlockMap {
        block: block.clone(),
        tables: Vec::new(),
        policy: None,
        trouble,
        unreached: Vec::new(),
    };
    let members = match members(&mut map, driver, archived).await {
        Err(_) if map.trouble.is_some() => return Ok(map),
        members => members?,
    };

    refuse_history_tables(config, policy, &members)?;
    let root = members[0].0.table.clone();
    let column = root.find(&block.column).ok_or_else(|| {
        let names: Vec<_> = root.columns.iter().map(|column| column.name.as_str()).collect();
        Error::refused(format!("{} has no column {}", root.label, block.column))
            .advise(format!("Its columns are: {}", names.join(", ")))
    })?;
    if let Some(age) = block.age.as_ref().filter(|age| root.find(&age.column).is_none()) {
        return Err(Error::refused(format!("{} has no column {}", root.label, age.column)));
    }
    let owner = |name: &str| {
        members
            .iter()
            .position(|(it, _)| {
                it.table.find_qualified(name).is_some()
                    && (it.parent.is_none() || it.table.find(name).is_none())
            })
            .unwrap_or(0)
    };
    for (position, (member, is_live)) in members.iter().cloned().enumerate() {
        let rules: RedactRules =
            block.rules.iter().filter(|(name, _)| owner(name) == position).cloned().collect();
        let bare = |it: crate::model::privacy::RedactedColumn| {
            (member.table.columns[it.column].name.clone(), it.rule)
        };
        let rules =
            db::dialect::redaction::resolve(&member.table, &rules)?.into_iter().map(bare).collect();
        let link = SubjectLink {
            kind: block.kind.clone(),
            databases: policy.shards.to_vec(),
            table: member.table.label.clone(),
            column: member.join.last().map_or(&root.columns[column].name, |(own, _)| own).clone(),
            is_subject: position == 0,
            is_redacted: map.redacts(),
            age: age_of(config, block, &root).filter(|_| position == 0),
        };
        let restored = restored(config, &mut map, driver, &member.table, archived).await?;
        map.tables.push(MappedTable { member, is_live, link, rules, restored });
    }
    Ok(map)
}

/// Deleting from one directly would pass over its source's holds, and break its receipts.
fn refuse_history_tables(config: &Config, own: &Policy, members: &[(Member, bool)]) -> Result<()> {
    let names = DatabaseNames::of(config, &own.database.name);
    let is_here =
        |it: &&Arc<Policy>| it.into.as_ref().is_some_and(|it| names.includes(&it.database.name));
    for mover in config.policies.iter().filter(is_here) {
        for (member, _) in members {
            if let Some(source) = mover.source_of(&member.table) {
                let (table, policy) = (&member.table.label, &mover.name);
                return Err(Error::refused(format!(
                    "{table} is a history table of policy {policy}"
                ))
                .advise(format!(
                    "Name {source} of {} instead. An erasure reaches its history from there.",
                    mover.database.name
                )));
            }
        }
    }
    Ok(())
}

/// Each with whether its table exists.
async fn members(
    map: &mut BlockMap,
    driver: &mut Result<Box<dyn Driver>>,
    archived: &Archived,
) -> Result<Vec<(Member, bool)>> {
    let policy = map.block.policy.clone();
    let in_archive = |spelling: &str| {
        let found = archived
            .families
            .iter()
            .flat_map(|family| family.tables())
            .find(|it| is_spelt(it, spelling));
        found.cloned().ok_or_else(|| {
            Error::refused(format!(
                "database {} has no table {spelling}, and neither has its archive",
                policy.database.name
            ))
        })
    };
    let root = find(driver, &policy.table).await?.filter(|_| !map.block.is_gone());
    let mut children = Vec::new();
    for child in &policy.children {
        children.push((child, find(driver, &child.table).await?));
    }

    let mut members = match (root, driver) {
        (Some(_), Ok(driver)) => {
            let live = children
                .iter()
                .filter(|(_, table)| table.is_some())
                .map(|(child, _)| (*child).clone());
            let policy = Arc::new(Policy { children: live.collect(), ..(*policy).clone() });
            let family = preflight::family(&mut **driver, &policy).await?;
            children.retain(|(_, table)| table.is_none());
            map.policy = Some(policy);
            family.members.into_iter().map(|member| (member, true)).collect()
        }
        _ => vec![(Member::new(in_archive(&policy.table)?, None, Vec::new()), false)],
    };
    let mut waiting = Vec::new();
    for (child, table) in children {
        let is_live = table.is_some();
        waiting.push((child, table.map_or_else(|| in_archive(&child.table), Ok)?, is_live));
    }
    while !waiting.is_empty() {
        let joined = waiting.iter().enumerate().find_map(|(at, (child, table, _))| {
            Some((at, join(child, table, &members, archived)?))
        });
        let Some((at, member)) = joined else {
            let table = &waiting[0].1.label;
            return Err(Error::refused(format!(
                "a table is gone, and nothing says how {table} joined its parent"
            ))
            .advise(format!(
                "Name the join: {{ table = {table:?}, on = {{ its_column = \"parent_column\" }} }}"
            )));
        };
        members.push((member, waiting.remove(at).2));
    }
    Ok(members)
}

/// How a child hangs from a known table, where the catalog no longer says.
fn join(
    child: &Child,
    table: &Table,
    known: &[(Member, bool)],
    archived: &Archived,
) -> Option<Member> {
    let position = |spelling: &str| known.iter().position(|(it, _)| is_spelt(&it.table, spelling));
    let recorded = archived.families.iter().find_map(|family| {
        let own = family.members.iter().find(|it| it.table.label == table.label)?;
        let parent = position(&family.members[own.parent?].table.label)?;
        Some(Member {
            condition: own.condition.clone(),
            ..Member::new(table.clone(), Some(parent), own.join.clone())
        })
    });
    let named = || {
        let parent = child.parent.as_deref().map_or(Some(0), position)?;
        (!child.on.is_empty() && child.clause.is_none())
            .then(|| Member::new(table.clone(), Some(parent), child.on.clone()))
    };
    recorded.or_else(named)
}

fn age_of(config: &Config, block: &SubjectBlock, table: &Table) -> Option<Age> {
    let is_twin = |it: &&Arc<Policy>| {
        it.database.name == block.policy.database.name
            && is_spelt(table, &it.table)
            && !it.has_own_expiry
    };
    let of_policy = || config.policies.iter().filter(is_twin).find_map(|it| it.age.clone());
    let by_name = || {
        let is_moment =
            |kind| matches!(kind, Type::Timestamp | Type::TimestampUtc | Type::Date | Type::Text);
        let column = CREATED
            .iter()
            .filter_map(|name| table.find(name))
            .map(|at| &table.columns[at])
            .find(|it| is_moment(it.kind))?;
        Some(Age { column: column.name.clone(), format: None, zone: None })
    };
    block.age.clone().or_else(of_policy).or_else(by_name)
}

/// The tables to which a restore may have written this one's rows. Not all need exist.
async fn restored(
    config: &Config,
    map: &mut BlockMap,
    driver: &mut Result<Box<dyn Driver>>,
    table: &Table,
    archived: &Archived,
) -> Result<Vec<(Arc<Database>, TableName)>> {
    let mut found = Vec::new();
    // Earlier releases kept no record, and wrote here unless they were told otherwise.
    if let Ok(driver) = driver {
        let name = db::history::name_for_restore(&mut **driver, table, crate::ops::restore::SUFFIX)
            .await?;
        found.push((map.database().clone(), name));
    }
    for restore in &archived.restores {
        let Some(name) = restore.tables.get(&table.label) else { continue };
        match restore.database_in(config) {
            Some(database) if database.name == map.database().name && *name == table.name => {}
            Some(database)
                if found.iter().any(|(known, own)| known.name == database.name && own == name) => {}
            Some(database) => found.push((database.clone(), name.clone())),
            None => map.unreached.push(format!(
                "{} of {}, which a restore filled in a database that the policy file does not have",
                name.name,
                map.database().name
            )),
        }
    }
    Ok(found)
}
