//! `keep_newest`: the columns of a group, and the index that finds its newest rows.

use super::periods::position;
use crate::db::NewestRule;
use crate::db::driver::Index;
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::{Engine, Table};
use crate::policy::KeepNewest;
use crate::preflight::checks::waivers::GROUP_INDEX;
use crate::preflight::context::Checks;
use crate::preflight::{Finding, Level};

/// With no index the table is read in full for each group, which is bearable up to this size.
const SMALL_TABLE_ROWS: u64 = 10_000;

/// Gives the rule, unless the policy has none or it is refused.
pub async fn resolve(
    checks: &mut Checks<'_>,
    root: &Table,
    readable: bool,
) -> Result<Option<NewestRule>> {
    let Some(wanted) = &checks.policy.keep_newest else { return Ok(None) };
    let rule = find(checks, root, wanted, readable).await;
    checks.unless_refused("keep_newest", rule)
}

async fn find(
    checks: &mut Checks<'_>,
    root: &Table,
    wanted: &KeepNewest,
    readable: bool,
) -> Result<NewestRule> {
    let label = &root.label;
    let mut per: Vec<_> =
        wanted.per.iter().map(|name| position(root, name)).collect::<Result<_>>()?;
    if root.key.is_empty() {
        return Err(Error::refused(format!(
            "{label} has no key, so keep_newest cannot tell rows of one age apart"
        ))
        .advise("Add a primary key, or remove keep_newest."));
    }
    let Some(first_of_key) = root.key_columns().find(|column| !per.contains(column)) else {
        return Err(Error::refused(format!(
            "per has the whole key of {label}, so each row is a group of its own"
        ))
        .advise("Leave out the column that tells the rows of a group apart."));
    };
    let name = |column: &usize| root.columns[*column].name.as_str();
    let age = checks.policy.age.as_ref().and_then(|age| root.find(&age.column));
    let order = name(&age.unwrap_or(first_of_key));
    if age.is_none() && !root.columns[first_of_key].kind.is_number() {
        let message = format!("the newest rows are taken to be those with the highest {order}");
        let remedy = "Unless that rises with time, name an age_column.";
        checks.add(Finding::warning("keep_newest", message).remedy(remedy));
    }
    let mut columns: Vec<_> = per.iter().map(name).collect();
    if readable && !per.is_empty() {
        check_comparable(checks, root, &columns).await?;
    }

    let indexes = checks.indexes(&root.name).await?;
    let usable = indexes.iter().filter(|index| index.ordered && !index.prefixed);
    let best =
        usable.map(|index| (fit(root, index, &columns, order), index)).max_by_key(|(fit, _)| *fit);
    let best = best.filter(|(fit, _)| *fit > 0);
    let is_whole = best.is_some_and(|(fit, _)| fit > per.len());
    let is_unordered = best.is_some_and(|(fit, _)| fit == per.len());
    let next_column =
        best.and_then(|(_, index)| next_column(root, index, &columns)).map(str::to_owned);
    columns.push(order);
    if !is_whole {
        let remedy = checks.driver.how_to_index(&root.name, &columns).await?;
        let finding = match best {
            Some(_) => {
                let message =
                    format!("no index of {label} has each group in order, so runs are slower");
                Finding::note(GROUP_INDEX, message).remedy(remedy)
            }
            None => unindexed(checks, root, remedy, readable).await?,
        };
        checks.add(finding);
    }
    // Statements sort by the group in this order, which must be the index's.
    if let Some((_, index)) = best {
        per.sort_by_key(|column| index.columns.iter().position(|(own, _)| own == name(column)));
    }
    let index = best.map(|(_, index)| index.name.clone()).filter(|name| !name.is_empty());
    Ok(NewestRule { rows: wanted.rows, per, index, is_unordered, next_column })
}

/// How many of the group's columns lead the index, and one more if all do and `order` follows.
fn fit(root: &Table, index: &Index, group: &[&str], order: &str) -> usize {
    let leading = index.columns.iter().take_while(|(name, _)| group.contains(&&**name)).count();
    leading + usize::from(leading == group.len() && next_column(root, index, group) == Some(order))
}

fn next_column<'a>(root: &'a Table, index: &'a Index, group: &[&str]) -> Option<&'a str> {
    // InnoDB and SQLite end each index with the table's key.
    let key = root.key_columns().map(|column| root.columns[column].name.as_str());
    let key = key.filter(|_| root.engine != Engine::Postgres);
    index
        .columns
        .iter()
        .map(|(name, _)| name.as_str())
        .chain(key)
        .find(|name| !group.contains(name))
}

async fn check_comparable(checks: &mut Checks<'_>, root: &Table, columns: &[&str]) -> Result<()> {
    let dialect = checks.driver.dialect();
    let list = columns.iter().map(|name| dialect.name(name)).collect::<Vec<_>>().join(", ");
    let sql = format!("SELECT DISTINCT {list} FROM {} ORDER BY {list}", dialect.table(&root.name));
    match checks.driver.rehearse(&sql).await {
        Err(error) if matches!(error.kind, Kind::Failed | Kind::SchemaChanged) => {
            Err(Error::refused(format!("the columns of per cannot be compared: {}", error.message)))
        }
        result => result,
    }
}

async fn unindexed(
    checks: &mut Checks<'_>,
    root: &Table,
    remedy: String,
    readable: bool,
) -> Result<Finding> {
    let message =
        format!("{} has no index that finds a group's rows, so each batch scans it", root.label);
    let from = checks.driver.dialect().table(&root.name);
    let beyond = format!("SELECT 1 FROM {from} LIMIT 1 OFFSET {SMALL_TABLE_ROWS}");
    Ok(if readable && checks.driver.query(&beyond).await?.is_empty() {
        Finding::warning(GROUP_INDEX, message).remedy(remedy)
    } else if checks.policy.waive.iter().any(|name| name == GROUP_INDEX) {
        Finding::new(GROUP_INDEX, Level::Waived, message)
    } else {
        Finding::refusal(GROUP_INDEX, message)
            .remedy(format!("{remedy} Or accept the scans, and add: waive = [{GROUP_INDEX:?}]"))
    })
}
