//! A first look at a database, for `init`: its large tables, their ages and their children.

mod age;
pub mod age_sample;
mod id_column;
pub mod personal;
mod polymorphic;
mod rules;
mod unkeyed;

use std::collections::{HashMap, HashSet};

pub use age::AgeColumn;
pub use polymorphic::PolymorphicChild;
pub use rules::PeriodSetting;
pub use unkeyed::LikelyChild;

use self::id_column::id_column;
use super::connect::connect;
use super::driver::{Driver, OnDelete, Role, TableSize, TriggerEvent, choose_table};
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::{Column, Engine, Table, TableName};
use crate::model::words::nearest;
use crate::policy::{Endpoint, TablePattern};

/// How many of the largest tables are looked into.
const MOST_EXAMINED: usize = 20;
/// How many of those get a policy.
const MOST_POLICIES: usize = 10;
/// How many tables a person may ask for.
const MOST_WANTED: usize = 1000;
/// A policy takes no more children than this.
const MOST_CHILDREN: usize = 100;

pub struct Survey {
    pub engine: Engine,
    /// How many tables there are, examined or not.
    pub table_count: usize,
    /// Largest first.
    pub candidates: Vec<Candidate>,
}

pub struct Candidate {
    pub table: Table,
    /// The server's estimate.
    pub rows: u64,
    pub bytes: Option<u64>,
    /// The likeliest first.
    pub ages: Vec<AgeColumn>,
    pub dependants: Dependants,
    pub period_setting: Option<PeriodSetting>,
    /// A guess at the `per` of `keep_newest`.
    pub group: Option<Vec<String>>,
    /// Its delete triggers, and those of its children.
    pub triggers: Vec<String>,
    /// What it is partitioned by, as the server spells that.
    pub partition_key: Option<String>,
    /// The position of the pattern that asked for it.
    pub pattern: Option<usize>,
    /// Why it gets no policy.
    pub obstacle: Option<Obstacle>,
}

pub enum Obstacle {
    NoAge,
    /// An heir has more columns, which keeps it from being archived.
    WiderHeir,
    Smaller,
    ChildOf(String),
}

/// The tables that reference a table, at any depth.
#[derive(Default)]
pub struct Dependants {
    pub children: Vec<String>,
    /// Children whose rows can exist with no parent, and so may have a life of their own.
    pub doubtful: Vec<String>,
    /// Those whose rows outlive it by design: their key is set to NULL or to its default.
    pub survivors: Vec<String>,
    /// Those whose rows another policy of the draft removes.
    pub taken: Vec<String>,
    pub polymorphic: Vec<PolymorphicChild>,
    pub likely: Vec<LikelyChild>,
    names: Vec<TableName>,
    /// As `table.column`: the table's references to itself that can be NULL.
    pub chains: Vec<String>,
    /// The columns that name large objects. A child's are spelt `table.column`.
    pub large_objects: Vec<String>,
}

/// `wanted` has names and patterns. With none, it looks at the largest tables.
pub async fn survey(endpoint: &Endpoint, wanted: &[String]) -> Result<Survey> {
    let mut driver = connect(endpoint, Role::Read).await?;
    let survey = look(&mut *driver, wanted).await;
    driver.close().await;
    survey
}

async fn look(driver: &mut dyn Driver, wanted: &[String]) -> Result<Survey> {
    let mut sizes = driver.table_sizes().await?;
    if sizes.is_empty() && wanted.is_empty() {
        return Err(Error::refused("this account sees no table there")
            .advise("Check that the URL names the database, and that the account may read it."));
    }
    sizes.sort_by_key(|TableSize { name, rows, bytes }| {
        (std::cmp::Reverse((*bytes, *rows)), name.name.clone())
    });
    let (engine, table_count) = (driver.dialect().engine(), sizes.len());
    let names = sizes.iter().map(|size| size.name.clone());
    let names: Vec<_> = names.filter(|it| !it.name.ends_with(TableName::RESTORED_SUFFIX)).collect();
    let chosen = match wanted {
        [] => names.iter().take(MOST_EXAMINED).map(|name| (name.clone(), None)).collect(),
        wanted => choose(driver, wanted).await?,
    };
    let mut candidates = Vec::new();
    for (name, pattern) in chosen {
        let Some(table) = driver.describe(&name).await? else { continue };
        let size = sizes.iter().find(|size| size.name == name);
        let (rows, bytes) = size.map_or((0, None), |size| (size.rows, size.bytes));
        let ages = age::likely_columns(driver, &table).await?;
        let period_setting = rules::period_setting(driver, &table, &names).await?;
        let group = match ages.first() {
            Some(age) => rules::ordered_group(driver, &table, &age.name).await?,
            None => None,
        };
        let obstacle = match driver.properties(&name).await?.wider_heirs.is_empty() {
            _ if ages.is_empty() => Some(Obstacle::NoAge),
            is_plain => (!is_plain).then_some(Obstacle::WiderHeir),
        };
        let partition_key = unless_denied(driver.update_facts(&name).await)?
            .map(|facts| facts.partition_key)
            .filter(|key| !key.trim().is_empty());
        candidates.push(Candidate {
            table,
            rows,
            bytes,
            ages,
            dependants: Dependants::default(),
            period_setting,
            group,
            triggers: Vec::new(),
            partition_key,
            pattern,
            obstacle,
        });
    }
    let most = if wanted.is_empty() { MOST_POLICIES } else { MOST_WANTED };
    assign(driver, &mut candidates, most).await?;
    let mut others = unkeyed::LikelyChildren::among(&names);
    for Candidate { table, dependants, obstacle, .. } in &mut candidates {
        if let Some(key) = id_column(driver, table).await?.filter(|_| obstacle.is_none()) {
            let Dependants { children, survivors, taken, likely, .. } = dependants;
            let known: Vec<_> = children.iter().chain(&*survivors).chain(&*taken).collect();
            *likely = others.of(driver, table, key).await?;
            likely.retain(|child| !known.contains(&&child.table));
        }
    }
    Ok(Survey { engine, table_count, candidates })
}

/// Each table with the position of the pattern that gave it.
async fn choose(
    driver: &mut dyn Driver,
    wanted: &[String],
) -> Result<Vec<(TableName, Option<usize>)>> {
    let mut listed = driver.list_tables(wanted.iter().any(|text| text.contains('.'))).await?;
    listed.sort_by(|one, other| one.label.cmp(&other.label));
    let names: Vec<_> = listed.iter().map(|it| (it.name.clone(), it.is_visible)).collect();
    let (mut chosen, mut seen) = (Vec::new(), HashSet::new());
    for (position, text) in wanted.iter().map(|text| text.trim()).enumerate() {
        let found = match choose_table(text, &names)? {
            None if TablePattern::has_wildcard(text) => {
                let pattern = TablePattern::parse(text)?;
                let own = listed.iter().filter(|it| {
                    pattern.matches(&it.name.schema, &it.name.name, it.is_visible)
                        && it.parent.is_none()
                        && pattern.why_ours(&it.name.name).is_none()
                });
                own.map(|table| (table.name.clone(), Some(position))).collect()
            }
            name => Vec::from_iter(name.map(|name| (name, None))),
        };
        if found.is_empty() {
            let error = Error::refused(format!("--table: this account sees no table {text}"));
            return Err(match nearest(text, listed.iter().map(|table| &*table.label)) {
                Some(label) => error.advise(format!("The nearest is {label}.")),
                None => error,
            });
        }
        chosen.extend(found.into_iter().filter(|(name, _)| seen.insert(name.clone())));
    }
    match chosen.len() {
        ..=MOST_WANTED => Ok(chosen),
        _ => Err(Error::refused(format!("--table matches more than {MOST_WANTED} tables"))
            .advise("Draft a policy for some of them, and widen its pattern afterwards.")),
    }
}

/// Gives each table to one policy at most. A table that is named after its parent, as
/// `order_items` is after `orders`, goes with it. Otherwise the larger has the first choice.
async fn assign(driver: &mut dyn Driver, candidates: &mut [Candidate], most: usize) -> Result<()> {
    let mut order = Vec::new();
    for position in 0..candidates.len() {
        let own = &candidates[position].table.name;
        let mut parents = Vec::new();
        for (at, Candidate { table, .. }) in candidates.iter().enumerate() {
            if table.name != *own
                && own.name.to_lowercase().starts_with(&unkeyed::singular(&table.name.name))
                && table.name.name.len() < own.name.len()
                && driver.inbound_keys(&table.name).await?.items.iter().any(|it| it.from == *own)
            {
                parents.push(at);
            }
        }
        order.extend(parents.into_iter().chain([position]));
    }
    let tables: Vec<_> = candidates.iter().map(|candidate| &candidate.table).collect();
    let mut polymorphic = polymorphic::children(driver, &tables).await?;
    let is_polymorphic = |at: &usize| polymorphic.iter().any(|it| it.1.table == tables[*at].label);
    order.sort_by_key(is_polymorphic);

    // By table, the label of the root whose policy removes its rows.
    let (mut owners, mut seen) = (HashMap::<TableName, String>::new(), HashSet::new());
    let (mut shared, mut drafted) = (HashMap::<String, String>::new(), 0);
    for position in order.into_iter().filter(|position| seen.insert(*position)) {
        let candidate = &mut candidates[position];
        let Table { name, label, .. } = &candidate.table;
        if let Some(root) = owners.get(name).or(shared.get(label)) {
            candidate.obstacle = Some(Obstacle::ChildOf(root.clone()));
        } else if candidate.obstacle.is_none() && drafted == most {
            candidate.obstacle = Some(Obstacle::Smaller);
        }
        if candidate.obstacle.is_some() {
            continue;
        }
        drafted += 1;
        let mut found = dependants(driver, &candidate.table, &owners).await?;
        for (_, child) in polymorphic.extract_if(.., |(parent, _)| *parent == position) {
            let known = found.polymorphic.iter().map(|it| &it.table);
            let mut known =
                known.chain(&found.children).chain(&found.survivors).chain(&found.taken);
            if known.all(|table| *table != child.table) {
                shared.insert(child.table.clone(), label.clone());
                found.polymorphic.push(child);
            }
        }
        for table in [name].into_iter().chain(&found.names) {
            owners.insert(table.clone(), label.clone());
            let triggers = unless_denied(driver.triggers(table, TriggerEvent::Delete).await)?;
            candidate.triggers.extend(triggers.into_iter().flat_map(|seen| seen.items));
        }
        candidate.dependants = found;
    }
    Ok(())
}

fn unless_denied<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == Kind::Denied => Ok(None),
        result => result.map(Some),
    }
}

async fn dependants(
    driver: &mut dyn Driver,
    root: &Table,
    owners: &HashMap<TableName, String>,
) -> Result<Dependants> {
    let large_objects = object_columns(driver, &root.name).await?;
    let mut found = Dependants { large_objects, ..Dependants::default() };
    let mut seen = HashSet::from([root.name.clone()]);
    let mut parents = vec![root.name.clone()];
    while let Some(parent) = parents.pop().filter(|_| found.children.len() < MOST_CHILDREN) {
        for key in driver.inbound_keys(&parent).await?.items {
            if key.from == root.name && parent == root.name {
                let columns = key.join.iter().filter_map(|(name, _)| root.find(name));
                let last = columns.map(|column| &root.columns[column]).rfind(|it| it.nullable);
                found.chains.extend(last.map(|column| format!("{}.{}", root.label, column.name)));
            }
            if !seen.insert(key.from.clone()) {
                continue;
            }
            let table = match driver.describe(&key.from).await {
                Err(error) if error.kind == Kind::Denied => None,
                table => table?,
            };
            let TableName { schema, name } = &key.from;
            let label = table.as_ref().map_or(format!("{schema}.{name}"), |it| it.label.clone());
            let is_joined = |column: &Column| key.join.iter().any(|(name, _)| *name == column.name);
            let mut columns = table.iter().flat_map(|table| &table.columns);
            match key.action {
                Some(OnDelete::SetNull | OnDelete::SetDefault) => {
                    found.survivors.push(label);
                    continue;
                }
                _ if owners.contains_key(&key.from) => {
                    found.taken.push(label);
                    continue;
                }
                None if columns.any(|column| column.nullable && is_joined(column)) => {
                    found.doubtful.push(label.clone());
                }
                _ => {}
            }
            let columns = object_columns(driver, &key.from).await?;
            found.large_objects.extend(columns.iter().map(|column| format!("{label}.{column}")));
            found.children.push(label);
            found.names.push(key.from.clone());
            parents.push(key.from);
        }
    }
    Ok(found)
}

async fn object_columns(driver: &mut dyn Driver, table: &TableName) -> Result<Vec<String>> {
    match driver.large_object_columns(table).await {
        Err(error) if error.kind == Kind::Denied => Ok(Vec::new()),
        columns => columns,
    }
}
