//! Signs that a table's rows need more than one period for all.

use super::id_column::id_column;
use crate::db::driver::{Driver, Index};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Column, Table, TableName};

/// How many tables are looked into for each column that may name an owner.
const MOST_OWNERS: usize = 4;

/// A guess at `retain_from`.
pub struct PeriodSetting {
    pub table: String,
    /// Our column, and that table's.
    pub on: (String, String),
    pub days: String,
}

/// Follows a column such as `tenant_id` to a table such as `tenants` that has `retention_days`.
pub(super) async fn period_setting(
    driver: &mut dyn Driver,
    table: &Table,
    all: &[TableName],
) -> Result<Option<PeriodSetting>> {
    for column in &table.columns {
        let name = column.name.to_lowercase();
        let Some(stem) =
            name.strip_suffix("_id").map(|it| it.trim_end_matches('y')).filter(|it| it.len() > 2)
        else {
            continue;
        };
        let is_likely = |other: &&TableName| {
            **other != table.name
                && other.schema == table.name.schema
                && other.name.to_lowercase().starts_with(stem)
        };
        let mut likely: Vec<_> = all.iter().filter(is_likely).collect();
        likely.sort_by_key(|other| {
            (!other.name.to_lowercase().contains("setting"), other.name.len())
        });
        for other in likely.into_iter().take(MOST_OWNERS) {
            let owner = match driver.describe(other).await {
                Err(error) if error.kind == Kind::Denied => None,
                owner => owner?,
            };
            let Some(owner) = owner else { continue };
            let key = id_column(driver, &owner).await?;
            if let Some(setting) = key.and_then(|key| setting_in(&owner, key, column)) {
                return Ok(Some(setting));
            }
        }
    }
    Ok(None)
}

fn setting_in(owner: &Table, key: usize, ours: &Column) -> Option<PeriodSetting> {
    let is_period = |column: &&Column| {
        let name = column.name.to_lowercase();
        name.contains("day")
            && ["reten", "retain", "keep", "ttl"].iter().any(|word| name.contains(word))
    };
    let days = owner.columns.iter().find(is_period)?.name.clone();

    // A table with a column of our name belongs to the same owner, and is joined by that.
    let theirs = owner.find(&ours.name).unwrap_or(key);
    let on = (ours.name.clone(), owner.columns[theirs].name.clone());
    (theirs == key).then(|| PeriodSetting { table: owner.label.clone(), on, days })
}

/// The columns that come before the age in an index. The application reads such groups in order.
pub(super) async fn ordered_group(
    driver: &mut dyn Driver,
    table: &Table,
    age: &str,
) -> Result<Option<Vec<String>>> {
    let group = |index: Index| {
        let at = index
            .columns
            .iter()
            .position(|(name, _)| name == age)
            .filter(|at| *at > 0 && !index.primary)?;
        Some(index.columns.into_iter().take(at).map(|(name, _)| name).collect())
    };
    Ok(driver.indexes(&table.name).await?.into_iter().find_map(group))
}
