//! `retain_from`: whether a row's own period is over.
//!
//! Cutoffs depend on the calendar and the zone, so they are worked out here, once for each number of
//! days in use. Which of them a row has is read by the statement that judges the row.

use super::terms::{column_of, joined, qualify};
use crate::db::dialect::Dialect;
use crate::db::dialect::age::{holds_numbers, plain_text};
use crate::db::selection::{PeriodRule, Selection};
use crate::model::error::{Error, Result};
use crate::model::schema::{Engine, Table};
use crate::policy::{Expiry, Retention};

/// A longer setting is taken for a mistake, or for another unit.
const MAX_DAYS: u32 = 365_000;
/// Each period in use makes every statement longer.
const MAX_PERIODS: usize = 4_000;
/// Up to these, a statement hashes the settings once instead of looking one up for each row.
const MAX_HASHED_PERIODS: usize = 12;
const MAX_HASHED_READS: u64 = 30_000;

/// What [`state`] gives for a row that has no usable period.
pub const NO_PERIOD: i64 = -1;
/// What it gives once the period of `otherwise` is over.
const OTHERWISE: u32 = MAX_DAYS + 1;

/// The valid settings that the table has now.
#[derive(Clone, Debug, Default)]
pub struct DaysInUse {
    /// Rising.
    days: Vec<u32>,
    /// The rows of the settings, valid or not.
    rows: u64,
}

impl DaysInUse {
    /// Selects each number of days, and how many rows have it.
    pub fn statement(dialect: &dyn Dialect, rule: &PeriodRule) -> String {
        let (days, from) = (days(dialect, rule), dialect.table(&rule.settings.name));
        format!(
            "SELECT _days, COUNT(*) FROM (SELECT {days} AS _days FROM {from} AS _s) AS _all \
             GROUP BY _days ORDER BY _days LIMIT {}",
            MAX_PERIODS + 2
        )
    }

    pub fn new(rule: &PeriodRule, counts: &[(i64, u64)]) -> Result<Self> {
        let days = counts.iter().filter_map(|(days, _)| u32::try_from(*days).ok());
        let days: Vec<_> = days.filter(|days| *days > 0).collect();
        if days.len() > MAX_PERIODS {
            let Table { label, columns, .. } = &rule.settings;
            let name = &columns[rule.days].name;
            let message = format!("{label}.{name} has more than {MAX_PERIODS} different periods");
            return Err(Error::refused(message).advise("Check that it holds numbers of days."));
        }
        Ok(Self { days, rows: counts.iter().map(|(_, rows)| rows).sum() })
    }

    pub fn is_empty(&self) -> bool {
        self.days.is_empty()
    }
}

/// The name of the period that a positive [`state`] stands for. No row stays for less than `retain`.
pub fn period_name(rule: &PeriodRule, state: u32) -> String {
    let own = rule.otherwise.filter(|_| state == OTHERWISE).unwrap_or(Retention::days(state));
    match rule.policy.expiry {
        Some(Expiry::Retain(least)) if least.cutoff(rule.now).ok() < own.cutoff(rule.now).ok() => {
            least
        }
        _ => own,
    }
    .to_string()
}

/// For a row with a readable age: above 0 if its period is over, 0 if it is not, or [`NO_PERIOD`].
///
/// A setting that is new since `in_use` was read counts as the next longer one that is known.
pub fn state(
    dialect: &dyn Dialect,
    selection: &Selection,
    rule: &PeriodRule,
    in_use: &DaysInUse,
) -> Result<String> {
    let table = selection.family.root();
    let root = dialect.name(&table.name.name);
    let age =
        selection.age.as_ref().ok_or_else(|| Error::failed("retain_from has no age column"))?;
    let column = column_of(table, &age.column)?;
    let tests = |period| {
        let cutoff = rule.policy.cutoff_of(period, rule.now)?;
        dialect.age(&qualify(dialect, &root, &column.name), column, age, cutoff)
    };
    let measure = tests(Retention::days(1))?.measure;
    let if_over =
        |bound: &str, state: &str| format!("CASE WHEN {measure} < {bound} THEN {state} ELSE 0 END");
    let bound = |days: &u32| Ok((*days, tests(Retention::days(*days))?.bound));
    let bounds: Vec<_> = in_use.days.iter().map(bound).collect::<Result<_>>()?;

    let (days, from) = (days(dialect, rule), dialect.table(&rule.settings.name));
    let own = match bounds.last() {
        Some((longest, _)) => format!(
            "CASE WHEN {days} BETWEEN 1 AND {longest} THEN {} ELSE {NO_PERIOD} END",
            if_over(&search(&days, &bounds), &days)
        ),
        None => NO_PERIOD.to_string(),
    };
    let otherwise = match rule.otherwise {
        Some(period) => if_over(&tests(period)?.bound, &OTHERWISE.to_string()),
        None => NO_PERIOD.to_string(),
    };
    let link = joined(dialect, &rule.join, &root, ("_s", &rule.settings));
    let setting = qualify(dialect, "_s", &rule.settings.columns[rule.days].name);
    let looked_up = format!(
        "COALESCE((SELECT {own} FROM {from} AS _s WHERE {link} AND {setting} IS NOT NULL), {otherwise})"
    );

    let Some((ours, theirs)) = hashable_join(table, rule, in_use) else { return Ok(looked_up) };
    let (ours, theirs) = (qualify(dialect, &root, ours), qualify(dialect, "_s", theirs));
    let arm = |(known, bound): &(u32, String)| {
        let owners = format!("SELECT {theirs} FROM {from} AS _s WHERE {days} = {known}");
        format!("WHEN {ours} IN ({owners}) THEN {} ", if_over(bound, &known.to_string()))
    };
    Ok(format!("CASE {}ELSE {looked_up} END", bounds.iter().map(arm).collect::<String>()))
}

/// The two columns of the join, if the settings are few and `IN` is sure to compare as `=` does.
fn hashable_join<'a>(
    root: &Table,
    rule: &'a PeriodRule,
    in_use: &DaysInUse,
) -> Option<(&'a str, &'a str)> {
    let [(ours, theirs)] = rule.join.as_slice() else { return None };
    let (one, other) = (column_of(root, ours).ok()?, column_of(&rule.settings, theirs).ok()?);
    let are_alike = one.kind.is_integer() && other.kind.is_integer()
        || (&one.declared, &one.collation, &one.operator_schema)
            == (&other.declared, &other.collation, &None);
    let periods = in_use.days.len();
    let is_small = (1..=MAX_HASHED_PERIODS).contains(&periods)
        && in_use.rows * periods as u64 <= MAX_HASHED_READS;
    // SQLite looks a row up as fast as it would hash it.
    (are_alike && is_small && root.engine != Engine::Sqlite).then_some((ours, theirs))
}

/// A binary search for the bound of the shortest period that is at least `days` long.
fn search(days: &str, bounds: &[(u32, String)]) -> String {
    match bounds.split_at(bounds.len() / 2) {
        (shorter @ [.., (middle, _)], longer) => format!(
            "CASE WHEN {days} <= {middle} THEN {} ELSE {} END",
            search(days, shorter),
            search(days, longer)
        ),
        (_, only) => only.first().map_or("NULL", |(_, bound)| bound).to_owned(),
    }
}

/// The setting of the row `_s` as a whole number of days. It is 0 where it is NULL or absurd.
fn days(dialect: &dyn Dialect, rule: &PeriodRule) -> String {
    let (engine, column) = (dialect.engine(), &rule.settings.columns[rule.days]);
    let d = qualify(dialect, "_s", &column.name);
    let whole = |value: &str| {
        format!("CAST({value} AS {})", if engine.speaks_mysql() { "SIGNED" } else { "INTEGER" })
    };
    let within = |number: &str, test: &str, value: &str| {
        format!("CASE WHEN {number} BETWEEN 1 AND {MAX_DAYS}{test} THEN {value} ELSE 0 END")
    };
    match engine {
        // The comparison reads text as a number only if all of it is one.
        Engine::Sqlite => within(&whole(&d), &format!(" AND {d} = {}", whole(&d)), &whole(&d)),
        _ if column.kind.is_integer() => within(&d, "", &d),
        _ if holds_numbers(column) => within(&d, &format!(" AND {d} = FLOOR({d})"), &whole(&d)),
        _ => {
            let text = format!("TRIM({})", plain_text(engine, &d, column));
            let matches = if engine == Engine::Postgres { "~" } else { "REGEXP" };
            let number = within(&whole(&text), "", &whole(&text));
            format!("CASE WHEN {text} {matches} '^[0-9]{{1,6}}$' THEN {number} ELSE 0 END")
        }
    }
}
