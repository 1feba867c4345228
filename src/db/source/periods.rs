//! What `retain_from` reads: the periods in use, and how many rows have each.

use std::collections::BTreeMap;

use crate::db::driver::{Driver, cell, parse_count};
use crate::db::selection::PeriodRule;
use crate::db::sql::{DaysInUse, period_name};
use crate::model::error::{Context, Kind, Result};

/// Rows by the name of their period.
pub type PeriodCounts = BTreeMap<String, u64>;

pub async fn days_in_use(driver: &mut dyn Driver, rule: &PeriodRule) -> Result<DaysInUse> {
    let sql = DaysInUse::statement(&*driver.dialect(), rule);
    DaysInUse::new(rule, &counted_numbers(driver, &sql).await?)
}

/// Runs one of the statements that count by period. There is none without a rule.
pub(super) async fn count_by_period(
    driver: &mut dyn Driver,
    rule: Option<&PeriodRule>,
    sql: Option<String>,
) -> Result<PeriodCounts> {
    let mut counts = PeriodCounts::new();
    let Some((rule, sql)) = rule.zip(sql) else { return Ok(counts) };
    let mut states = BTreeMap::new();
    for (state, rows) in counted_numbers(driver, &sql).await? {
        *states.entry(state).or_insert(0) += rows;
    }
    for (state, rows) in states {
        if let Ok(state @ 1..) = u32::try_from(state) {
            *counts.entry(period_name(rule, state)).or_default() += rows;
        }
    }
    Ok(counts)
}

async fn counted_numbers(driver: &mut dyn Driver, sql: &str) -> Result<Vec<(i64, u64)>> {
    let pair = |row: &Vec<_>| {
        let number = cell(row, 0).parse().or_kind(Kind::Failed, "reading a period")?;
        Ok((number, parse_count(cell(row, 1))?))
    };
    driver.query(sql).await?.iter().map(pair).collect()
}
