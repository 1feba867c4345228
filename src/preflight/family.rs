//! From the names in a policy to its tables, their joins, and an order to delete them in.

use super::condition;
use crate::db::Driver;
use crate::db::driver::{ForeignKey, OnDelete};
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::{Family, Join, Member, Table};
use crate::policy::{Child, Match, Policy};

pub struct Resolved {
    pub family: Family,
    /// The foreign keys into each member.
    pub inbound: Vec<Vec<ForeignKey>>,
    /// The tables and columns of `unlink`.
    pub unlinked: Vec<(Table, String)>,
    /// Whether the account can see every such key.
    pub sees_all_keys: bool,
    /// Taken before anything that it covers was last read, so that no change goes unnoticed.
    pub fingerprint: String,
}

pub async fn find(driver: &mut dyn Driver, policy: &Policy, spelling: &str) -> Result<Table> {
    let advice = driver.how_to_find_table();
    let found = match policy.matched.as_ref().filter(|_| spelling == policy.table) {
        // The spelling could mean another table, in another letter case or schema.
        Some(matched) if let Some(name) = matched.state.table() => driver.describe(name).await?,
        Some(Match { state, objection: Some(error), .. }) if state.is_stand_in() => {
            return Err(Error { kind: Kind::Refused, ..error.clone() });
        }
        Some(matched) if policy.is_gone() || matched.state.is_stand_in() => None,
        _ => driver.find_table(spelling).await?,
    };
    found.ok_or_else(|| {
        let database = &policy.database.name;
        Error::refused(format!("database {database} has no table {spelling}")).advise(advice)
    })
}

pub async fn resolve(driver: &mut dyn Driver, policy: &Policy, root: Table) -> Result<Resolved> {
    let mut tables = vec![root];
    for child in &policy.children {
        let table = find(driver, policy, &child.table).await?;
        match tables.iter().position(|other| other.name == table.name) {
            Some(0) => return Err(cycle(&[&table.label, &table.label])),
            Some(_) => return Err(Error::refused(format!("children names {} twice", table.label))),
            None => tables.push(table),
        }
    }
    let mut inbound = Vec::new();
    let mut sees_all_keys = true;
    for table in &tables {
        let mut seen = driver.inbound_keys(&table.name).await?;
        for (_, referenced) in seen.items.iter_mut().flat_map(|key| &mut key.join) {
            *referenced = spelt(table, referenced).unwrap_or_else(|_| referenced.clone());
        }
        sees_all_keys &= seen.complete;
        inbound.push(seen.items);
    }
    let mut links = vec![None];
    for (position, child) in policy.children.iter().enumerate() {
        links.push(Some(match child.on.is_empty() {
            true => by_foreign_key(&tables, &inbound, position + 1)?,
            false => by_named_join(driver, policy, &tables, position + 1, child).await?,
        }));
    }

    let mut conditions = vec![None];
    for (child, table) in policy.children.iter().zip(&tables[1..]) {
        conditions.push(match &child.clause {
            Some(clause) => Some(condition::read(clause, table, &driver.quoting().await?)?),
            None => None,
        });
    }

    let unlinked = unlinked(driver, policy).await?;
    let order = order(&tables, &inbound, &links)?;
    let member = |own: &usize| {
        let (parent, join) = links[*own].clone().unzip();
        let parent = parent.and_then(|parent| order.iter().position(|other| *other == parent));
        let table = tables[*own].clone();
        let is_referenced = |other: usize| inbound[other].iter().any(|key| key.from == table.name);
        let earlier = (0..).take_while(|position| order[*position] != *own);
        let also_references =
            earlier.filter(|it| Some(*it) != parent && is_referenced(order[*it])).collect();
        let condition = conditions[*own].clone();
        let later = order.iter().skip_while(|other| *other != own).skip(1);
        let downward =
            later.flat_map(|other| &inbound[*other]).filter(|key| key.from == table.name);
        let mut pointers: Vec<_> =
            downward.flat_map(|key| clearable(&tables, &links, *own, key)).collect();
        let named = unlinked.iter().filter(|(other, _)| other.name == table.name);
        pointers.extend(named.map(|(_, column)| column.clone()));
        pointers.sort();
        pointers.dedup();
        Member {
            table,
            parent,
            join: join.unwrap_or_default(),
            also_references,
            condition,
            pointers,
            keyless: None,
            redacted: Vec::new(),
        }
    };
    let family = Family { members: order.iter().map(member).collect() };
    let inbound: Vec<_> = order.iter().map(|own| inbound[*own].clone()).collect();
    let fingerprint = pin(driver, &family, &inbound).await?;
    Ok(Resolved { family, inbound, unlinked, sees_all_keys, fingerprint })
}

async fn unlinked(driver: &mut dyn Driver, policy: &Policy) -> Result<Vec<(Table, String)>> {
    let mut unlinked = Vec::new();
    for (table, column) in policy.unlink.iter().filter_map(|name| name.rsplit_once('.')) {
        let table = find(driver, policy, table.trim()).await?;
        let column = spelt(&table, column.trim().trim_matches(['"', '`']))?;
        let entry = (table, column);
        if !unlinked.contains(&entry) {
            unlinked.push(entry);
        }
    }
    Ok(unlinked)
}

/// The columns of a table's key that can be set to NULL, and that hold no family together.
/// Restoring them takes a key to find the row by.
fn clearable(
    tables: &[Table],
    links: &[Option<ParentJoin>],
    own: usize,
    key: &ForeignKey,
) -> Vec<String> {
    let table = &tables[own];
    let upward = links[own].iter().flat_map(|(_, join)| join).map(|(column, _)| column);
    let below = links.iter().flatten().filter(|(parent, _)| *parent == own);
    let joined: Vec<_> = upward.chain(below.flat_map(|(_, join)| join).map(|(_, it)| it)).collect();
    let columns = key.join.iter().filter_map(|(name, _)| Some(&table.columns[table.find(name)?]));
    columns
        .filter(|it| {
            it.nullable && !it.generated && !joined.contains(&&it.name) && !table.key.is_empty()
        })
        .map(|column| column.name.clone())
        .collect()
}

/// Takes the fingerprint, and then makes sure that it is of the tables that were described.
async fn pin(
    driver: &mut dyn Driver,
    family: &Family,
    inbound: &[Vec<ForeignKey>],
) -> Result<String> {
    let names: Vec<_> = family.tables().map(|table| &table.name).collect();
    let fingerprint = match driver.fingerprint(&names).await {
        // The check of the grants will say which are missing.
        Err(error) if error.kind == Kind::Denied => return Ok(String::new()),
        fingerprint => fingerprint?,
    };
    for (table, keys) in family.tables().zip(inbound) {
        let now = driver.inbound_keys(&table.name).await?.items;
        let outline = |key: &ForeignKey| (key.name.clone(), key.from.clone(), key.action);
        if driver.describe(&table.name).await?.as_ref() != Some(table)
            || !now.iter().map(outline).eq(keys.iter().map(outline))
        {
            let message = format!("{} changed while it was being checked", table.label);
            return Err(Error::new(Kind::SchemaChanged, message));
        }
    }
    Ok(fingerprint)
}

fn spelt(table: &Table, column: &str) -> Result<String> {
    let missing = || Error::refused(format!("{} has no column {column}", table.label));
    table.find(column).map(|found| table.columns[found].name.clone()).ok_or_else(missing)
}

/// A child's parent, and the join to it.
type ParentJoin = (usize, Join);

/// Of several keys into the family, the one that every row must use is the one that owns it.
fn by_foreign_key(tables: &[Table], inbound: &[Vec<ForeignKey>], own: usize) -> Result<ParentJoin> {
    let table = &tables[own];
    let optional = |key: &ForeignKey| {
        key.join
            .iter()
            .any(|(name, _)| table.find(name).is_none_or(|it| table.columns[it].nullable))
    };
    let keys = inbound.iter().enumerate().filter(|(parent, _)| *parent != own);
    keys.flat_map(|(parent, keys)| keys.iter().map(move |key| (parent, key)))
        .filter(|(_, key)| key.from == table.name && !key.join.is_empty())
        .min_by_key(|(parent, key)| (optional(key), key.action != Some(OnDelete::Cascade), *parent))
        .map(|(parent, key)| (parent, key.join.clone()))
        .ok_or_else(|| {
            let (child, root) = (&table.label, &tables[0].label);
            Error::refused(format!("{child} has no foreign key to {root} or to another child"))
                .advise(format!(
                    "List the table between them too, or name the join: \
                     {{ table = {child:?}, on = {{ its_column = \"parent_column\" }} }}"
                ))
        })
}

async fn by_named_join(
    driver: &mut dyn Driver,
    policy: &Policy,
    tables: &[Table],
    own: usize,
    child: &Child,
) -> Result<ParentJoin> {
    let mut parent = 0;
    if let Some(spelling) = &child.parent {
        let name = find(driver, policy, spelling).await?.name;
        parent = tables.iter().position(|table| table.name == name).ok_or_else(|| {
            Error::refused(format!("{spelling}, the parent of {}, is not in children", child.table))
        })?;
    }
    let pair = |(from, to): &(String, String)| {
        Ok((spelt(&tables[own], from)?, spelt(&tables[parent], to)?))
    };
    Ok((parent, child.on.iter().map(pair).collect::<Result<_>>()?))
}

/// The tables' positions, each after all that it references. A circle is broken at a key that can
/// be set to NULL, such as a parent's pointer to its current child.
fn order(
    tables: &[Table],
    inbound: &[Vec<ForeignKey>],
    links: &[Option<ParentJoin>],
) -> Result<Vec<usize>> {
    let references = |own: usize, other: usize, clears: bool| {
        let binds = |key: &ForeignKey| {
            key.from == tables[own].name
                && (!clears || clearable(tables, links, own, key).is_empty())
        };
        links[own].as_ref().is_some_and(|(parent, _)| *parent == other)
            || (own != other && inbound[other].iter().any(binds))
    };
    let mut order = Vec::new();
    let mut waiting: Vec<usize> = (0..tables.len()).collect();
    while !waiting.is_empty() {
        let blocker = |own: usize, clears| {
            waiting.iter().copied().find(|other| references(own, *other, clears))
        };
        let first_free = |clears| waiting.iter().position(|own| blocker(*own, clears).is_none());
        let Some(free) = first_free(false).or_else(|| first_free(true)) else {
            let mut path = vec![waiting[0]];
            while let Some(next) = path.last().and_then(|last| blocker(*last, true)) {
                let seen = path.iter().position(|own| *own == next);
                path.push(next);
                if let Some(start) = seen {
                    path.drain(..start);
                    break;
                }
            }
            return Err(cycle(&path.iter().map(|own| &tables[*own].label).collect::<Vec<_>>()));
        };
        order.push(waiting.remove(free));
    }
    Ok(order)
}

fn cycle(labels: &[&String]) -> Error {
    let path: Vec<_> = labels.iter().map(|label| label.as_str()).collect();
    Error::refused(format!("the policy's tables form a cycle: {}", path.join(" -> "))).advise(
        "No table of the cycle can go first, since none of its keys can be set to NULL. \
             Move one from children to keep_referenced_by.",
    )
}
