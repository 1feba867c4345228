//! A first look at a database, for `init`: its large tables, their ages and their children.

mod age;
pub mod age_sample;
mod id_column;
pub mod personal;
mod polymorphic;
mod rules;

use std::collections::HashSet;

pub use age::AgeColumn;
pub use polymorphic::PolymorphicChild;
pub use rules::PeriodSetting;

use super::connect::connect;
use super::driver::{Driver, OnDelete, Role, TableSize};
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::{Column, Engine, Table, TableName};
use crate::policy::Endpoint;

/// How many of the largest tables are looked into.
const MOST_EXAMINED: usize = 20;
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
    /// Its heirs with more columns, which keep it from being archived.
    pub wider_heirs: Vec<String>,
}

/// The tables that reference a table, at any depth.
#[derive(Default)]
pub struct Dependants {
    pub children: Vec<String>,
    /// Children whose rows can exist with no parent, and so may have a life of their own.
    pub doubtful: Vec<String>,
    /// Those whose rows outlive it by design: their key is set to NULL or to its default.
    pub survivors: Vec<String>,
    pub polymorphic: Vec<PolymorphicChild>,
    /// As `table.column`: the table's references to itself that can be NULL.
    pub chains: Vec<String>,
    /// The columns that name large objects. A child's are spelt `table.column`.
    pub large_objects: Vec<String>,
}

pub async fn survey(endpoint: &Endpoint) -> Result<Survey> {
    let mut driver = connect(endpoint, Role::Read).await?;
    let survey = look(&mut *driver).await;
    driver.close().await;
    survey
}

async fn look(driver: &mut dyn Driver) -> Result<Survey> {
    let mut sizes = driver.table_sizes().await?;
    if sizes.is_empty() {
        return Err(Error::refused("this account sees no table there")
            .advise("Check that the URL names the database, and that the account may read it."));
    }
    sizes.sort_by_key(|TableSize { name, rows, bytes }| {
        (std::cmp::Reverse((*bytes, *rows)), name.name.clone())
    });
    let (engine, table_count) = (driver.dialect().engine(), sizes.len());
    let names: Vec<_> = sizes.iter().map(|size| size.name.clone()).collect();
    let mut candidates = Vec::new();
    for TableSize { name, rows, bytes } in sizes.into_iter().take(MOST_EXAMINED) {
        let Some(table) = driver.describe(&name).await? else { continue };
        let ages = age::likely_columns(driver, &table).await?;
        let dependants = dependants(driver, &table).await?;
        let period_setting = rules::period_setting(driver, &table, &names).await?;
        let group = match ages.first() {
            Some(age) => rules::ordered_group(driver, &table, &age.name).await?,
            None => None,
        };
        let wider_heirs = match engine {
            Engine::Postgres => driver.properties(&name).await?.wider_heirs,
            _ => Vec::new(),
        };
        candidates.push(Candidate {
            table,
            rows,
            bytes,
            ages,
            dependants,
            period_setting,
            group,
            wider_heirs,
        });
    }
    let tables: Vec<_> = candidates.iter().map(|candidate| &candidate.table).collect();
    for (parent, child) in polymorphic::children(driver, &tables).await? {
        let Dependants { children, survivors, polymorphic, .. } =
            &mut candidates[parent].dependants;
        let known = polymorphic.iter().map(|it| &it.table).chain(&*children).chain(&*survivors);
        if known.into_iter().all(|table| *table != child.table) {
            polymorphic.push(child);
        }
    }
    Ok(Survey { engine, table_count, candidates })
}

async fn dependants(driver: &mut dyn Driver, root: &Table) -> Result<Dependants> {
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
                None if columns.any(|column| column.nullable && is_joined(column)) => {
                    found.doubtful.push(label.clone());
                }
                _ => {}
            }
            let columns = object_columns(driver, &key.from).await?;
            found.large_objects.extend(columns.iter().map(|column| format!("{label}.{column}")));
            found.children.push(label);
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
