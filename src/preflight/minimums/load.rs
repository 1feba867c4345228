//! Finding the minimums that bind a family's tables.

use std::sync::Arc;

use jiff::Timestamp;

use super::binding::Binding;
use super::moved;
use super::records::{self, IndexedMinimum};
use crate::archive::{Archive, MinimumRecord, sha256};
use crate::db::{Driver, ServerId};
use crate::holds::index::DatabaseNames;
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::{Family, Table, TableName};
use crate::model::selector::Hold;
use crate::policy::{Config, Expiry, MatchState, Policy};
use crate::preflight::family;

#[derive(Clone, Debug, Default)]
pub struct Minimums {
    /// For each table of the family.
    bindings: Vec<Vec<Binding>>,
    /// The file's, with the names of their databases.
    declared: Vec<(String, MinimumRecord)>,
}

/// A policy's minimum with its tables. `None` if it has none, or the catalog lacks one of them.
pub async fn resolve(driver: &mut dyn Driver, policy: &Policy) -> Result<Option<MinimumRecord>> {
    let Some(rule) = policy.minimum() else { return Ok(None) };
    let resolved = async {
        let root = family::find(driver, policy, &policy.table).await?;
        family::resolve(driver, policy, root).await
    };
    let family = match resolved.await {
        Err(error) if error.kind == Kind::Refused => return Ok(None),
        resolved => Arc::new(resolved?.family),
    };
    // A misspelt column would keep every archived row, until somebody approved its removal.
    if family.root().find(&rule.age.column).is_none() {
        return Ok(None);
    }
    let links =
        family.members.iter().map(|it| (&it.table.label, it.parent, &it.join, &it.condition));
    let mut id = sha256(serde_json::json!([rule, Vec::from_iter(links)]).to_string().as_bytes());
    id.truncate(12);
    Ok(Some(MinimumRecord { id, rule, server: driver.server().await?.identity, family }))
}

impl Minimums {
    /// For live rows. Without a connection, a child's minimum is known only if it is recorded.
    pub async fn load(
        config: &Config,
        database: &str,
        family: &Family,
        mut driver: Option<&mut dyn Driver>,
    ) -> Result<Self> {
        let server = match &mut driver {
            Some(driver) => Some(driver.server().await?.identity),
            None => None,
        };
        Self::find(config, database, family, &Vec::from_iter(&server), driver).await
    }

    /// For archived rows. `servers` are identities that the database has had.
    pub async fn for_archive(
        config: &Config,
        database: &str,
        family: &Family,
        servers: &[&ServerId],
    ) -> Result<Self> {
        Self::find(config, database, family, servers, None).await
    }

    async fn find(
        config: &Config,
        database: &str,
        family: &Family,
        servers: &[&ServerId],
        mut driver: Option<&mut dyn Driver>,
    ) -> Result<Self> {
        let naming = DatabaseNames::of(config, database);
        let policies = config.policies.iter().filter(|it| naming.includes(&it.database.name));
        let policies: Vec<_> = policies.filter(|policy| policy.keep_at_least.is_some()).collect();
        let recorded = recorded(config, database, family, (&naming, servers)).await?;
        let bindings = moved::bindings(config, &naming, family).await?;
        let mut found = Self { bindings, declared: Vec::new() };
        if policies.is_empty() && recorded.is_empty() {
            found.drop_implied(family);
            return Ok(found);
        }
        // A partition and its parent are names for the same rows.
        let mut names: Vec<Vec<TableName>> = Vec::new();
        for table in family.tables() {
            names.push(vec![table.name.clone()]);
            if let (Some(driver), Some(names)) = (&mut driver, names.last_mut()) {
                names.extend(driver.relatives(&Family::lone(table.clone())).await?);
            }
        }
        for policy in policies {
            if policy.state() == Some(&MatchState::Unlisted) && driver.is_some() {
                let name = &policy.name;
                let cause = format!("the tables that keep_at_least of policy {name} binds");
                return Err(Error::failed(format!("{cause} could not be listed")));
            }
            if !names.iter().flatten().any(|name| policy.may_reach(name)) {
                continue;
            }
            // Only a likely name is worth a look in the catalog.
            let is_likely = |spelling: &String| {
                let spelling = spelling.to_lowercase().replace(['"', '`'], "");
                let bare = |name: &TableName| name.name.to_lowercase().replace(['"', '`'], "");
                names.iter().flatten().any(|name| spelling.ends_with(&bare(name)))
            };
            let record = match &mut driver {
                Some(driver) if policy.tables().any(is_likely) => resolve(*driver, policy).await?,
                _ => None,
            };
            let Some(record) = record else {
                found.bind_by_name(family, policy);
                continue;
            };
            found.bind(&record, true, |member, table| names[member].contains(&table.name));
            found.declared.push((policy.database.name.clone(), record));
        }
        for (record, is_here) in recorded {
            if found.declared.iter().any(|(_, declared)| records::covers(declared, &record)) {
                continue;
            }
            if found.is_of_a_sibling(config, &record, &names) {
                continue;
            }
            let mut gone = Vec::new();
            for table in record.family.tables().filter(|_| is_here) {
                if let Some(driver) = &mut driver
                    && driver.find_table(&table.label).await.is_ok_and(|found| found.is_none())
                    && driver.describe(&table.name).await?.is_none()
                {
                    gone.push(table.name.clone());
                }
            }
            found.bind(&record, false, |member, table| {
                let own = &family.members[member].table;
                names[member].contains(&table.name)
                    || is_here && own.label == table.label
                    || gone.contains(&table.name) && may_be_renamed(table, own)
            });
            for binding in found.bindings.iter_mut().flatten().filter(|it| !it.is_declared) {
                binding.ancestors.take_if(|up| up.iter().any(|(_, it)| gone.contains(&it.name)));
            }
        }
        found.drop_implied(family);
        Ok(found)
    }

    /// Whether it is about another table of the same `tables`, and this one is kept as long.
    /// The two have the same columns, so a dropped one would pass for renamed.
    fn is_of_a_sibling(
        &self,
        config: &Config,
        record: &MinimumRecord,
        names: &[Vec<TableName>],
    ) -> bool {
        let is_set = |set: &str| {
            config.declared.0.iter().any(|it| it.matched.is_some() && it.section_name() == set)
        };
        let covers = |(_, own): &(String, MinimumRecord)| {
            let [own_set, set] = [own, record].map(|it| it.rule.policy.split_once('/').unzip().0);
            own_set == set && set.is_some_and(is_set) && own.rule.covers(&record.rule)
        };
        self.declared.iter().any(covers)
            && !record.family.tables().any(|it| names.iter().flatten().any(|name| *name == it.name))
    }

    fn bind(
        &mut self,
        record: &MinimumRecord,
        is_declared: bool,
        is_member: impl Fn(usize, &Table) -> bool,
    ) {
        for (position, table) in record.family.tables().enumerate() {
            for (member, bindings) in self.bindings.iter_mut().enumerate() {
                if is_member(member, table) {
                    let mut binding = Binding::of(record, position, is_declared);
                    // The record has the joins that the file's names alone did not give.
                    let is_same = |it: &mut Binding| {
                        it.minimum == binding.minimum
                            && (it.ancestors.is_none() || it.is_direct() && position == 0)
                    };
                    binding.is_declared |=
                        bindings.extract_if(.., is_same).any(|it| it.is_declared);
                    bindings.push(binding);
                }
            }
        }
    }

    fn bind_by_name(&mut self, family: &Family, policy: &Policy) {
        let Some(minimum) = policy.minimum() else { return };
        for (table, bindings) in family.tables().zip(&mut self.bindings) {
            if let Some(position) = policy.tables().position(|name| table.may_be_called(name)) {
                bindings.push(Binding::by_name(minimum.clone(), &policy.table, position == 0));
            }
        }
    }

    /// A minimum that keeps a parent keeps its family, so the child needs no test of its own.
    fn drop_implied(&mut self, family: &Family) {
        for (position, member) in family.members.iter().enumerate().rev() {
            let Some(parent) = member.parent else { continue };
            let (above, own) = self.bindings.split_at_mut(position);
            own[0].retain(|binding| {
                let is_same_link = match binding.ancestors.as_deref() {
                    Some([]) => false,
                    Some([(join, table), ..]) => {
                        *join == member.join && table.label == family.members[parent].table.label
                    }
                    None => true,
                };
                !(is_same_link && above[parent].iter().any(|it| it.minimum == binding.minimum))
            });
        }
    }

    /// The minimums on one table of the family, apart from those that bind it through its parent
    /// in the family.
    pub fn binding(&self, member: usize) -> impl Iterator<Item = &Binding> {
        self.bindings.get(member).into_iter().flatten()
    }

    /// For each table of the family, the rows that must stay.
    pub fn holds(&self, now: Timestamp) -> Result<Vec<Vec<Hold>>> {
        let holds = |own: &Vec<Binding>| own.iter().map(|binding| binding.hold(now)).collect();
        self.bindings.iter().map(holds).collect()
    }

    /// The same for a run, which needs no test for a minimum that its own `retain` meets.
    pub fn holds_against(&self, policy: &Policy, now: Timestamp) -> Result<Vec<Vec<Hold>>> {
        let mut needed = self.clone();
        needed.bindings.iter_mut().for_each(|own| own.retain(|_| policy.destroys()));
        if let (Some(own), Some(Expiry::Retain(period))) =
            (needed.bindings.first_mut(), policy.expiry)
            && let Some(retained) = policy.counted(period)
        {
            own.retain(|binding| !(binding.is_direct() && retained.covers(&binding.minimum)));
        }
        needed.holds(now)
    }

    /// Makes the file's minimums bind every other policy file that uses this archive.
    pub async fn record(&self, config: &Config) -> Result<()> {
        for (database, minimum) in &self.declared {
            records::record(config, database, minimum, &[]).await?;
        }
        Ok(())
    }
}

/// Each with whether it is on this database, and not on another of the same MySQL server.
async fn recorded(
    config: &Config,
    database: &str,
    family: &Family,
    (naming, servers): (&DatabaseNames, &[&ServerId]),
) -> Result<Vec<(MinimumRecord, bool)>> {
    let (store, mut found) = (Archive::for_reading(config)?.store, Vec::new());
    for table in family.tables() {
        let log = store.log(database, &table.label).await?;
        found.extend(log.minimums().into_iter().map(|record| (record, true)));
    }
    for IndexedMinimum { database, minimum, .. } in records::indexed(&store).await? {
        let is_here = naming.includes(&database)
            || servers.iter().any(|server| minimum.server.may_be_copy_of(server));
        if is_here || servers.iter().any(|server| minimum.server.shares_tables_with(server)) {
            found.push((minimum, is_here));
        }
    }
    let mut seen = std::collections::HashSet::new();
    found.retain(|(it, is_here)| {
        seen.insert((it.id.clone(), (!is_here).then(|| it.server.to_string())))
    });
    Ok(found)
}

/// The migration that renames a table may add columns.
fn may_be_renamed(gone: &Table, table: &Table) -> bool {
    gone.columns.iter().all(|column| table.find(&column.name).is_some())
}
