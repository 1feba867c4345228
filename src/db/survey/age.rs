//! Guesses which columns tell a row's age, from their types, names, indexes and a few values.

use crate::db::driver::{Driver, Index};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Column, Table, Type};
use crate::model::selector::age_column::AgeFormat;

const OF_BEGINNINGS: [&str; 7] =
    ["creat", "insert", "occur", "logged", "record", "receiv", "placed"];
const OF_CHANGES: [&str; 3] = ["updat", "modif", "chang"];
/// Dates that say nothing of how old the row is.
const OF_OTHER_THINGS: [&str; 4] = ["birth", "dob", "due", "next"];
const OF_TIMES: [&str; 4] = ["time", "date", "stamp", "epoch"];

pub struct AgeColumn {
    pub name: String,
    pub format: Option<AgeFormat>,
    /// It leads an index.
    pub indexed: bool,
    /// Its values have no zone.
    pub is_local: bool,
}

pub(super) async fn likely_columns(
    driver: &mut dyn Driver,
    table: &Table,
) -> Result<Vec<AgeColumn>> {
    let is_typed = driver.dialect().syntax().has_typed_columns;
    let indexes = driver.indexes(&table.name).await?;
    let mut found = Vec::new();
    for column in &table.columns {
        let name = column.name.to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let is_dated = matches!(column.kind, Type::Date | Type::Timestamp | Type::TimestampUtc);
        let format = if is_dated && is_typed {
            None
        } else {
            let is_hinted = [&OF_BEGINNINGS[..], &OF_CHANGES, &OF_TIMES].into_iter().any(has)
                || ["_at", "_on", "_ts"].iter().any(|end| name.ends_with(end) || name == end[1..])
                || column.declared_type().mentions(&OF_TIMES);
            let can_be_age = column.kind.is_number() || !is_typed;
            if !(is_hinted && can_be_age) {
                continue;
            }
            let values = sample(driver, table, column).await?;
            match values.iter().find_map(|value| format_of(value)) {
                None if values.is_empty() && !column.kind.is_number() => None,
                None => continue,
                format => format,
            }
        };
        let leads = |index: &Index| index.columns.first().is_some_and(|it| it.0 == column.name);
        let indexed = indexes.iter().any(leads);
        let score = 4 * i32::from(has(&OF_BEGINNINGS)) + 2 * i32::from(indexed)
            - i32::from(column.nullable)
            - i32::from(has(&OF_CHANGES))
            - 8 * i32::from(has(&OF_OTHER_THINGS));
        let is_local = format.is_none() && column.kind != Type::TimestampUtc;
        found.push((score, AgeColumn { name: column.name.clone(), format, indexed, is_local }));
    }
    found.sort_by_key(|(score, _)| -score);
    Ok(found.into_iter().map(|(_, column)| column).collect())
}

/// With no condition, so that a column of NULLs cannot make it read the whole table.
async fn sample(driver: &mut dyn Driver, table: &Table, column: &Column) -> Result<Vec<String>> {
    let dialect = driver.dialect();
    let (column, table) = (dialect.name(&column.name), dialect.table(&table.name));
    match driver.query(&format!("SELECT {column} FROM {table} LIMIT 100")).await {
        Err(error) if error.kind == Kind::Denied => Ok(Vec::new()),
        rows => Ok(rows?.into_iter().flatten().flatten().collect()),
    }
}

/// The format in which the value is a date from about 1990 to 2100.
fn format_of(value: &str) -> Option<AgeFormat> {
    match value.parse::<f64>() {
        Ok(2.44e6..2.49e6) => Some(AgeFormat::Julian),
        Ok(6e8..4e9) => Some(AgeFormat::UnixSeconds),
        Ok(6e11..4e12) => Some(AgeFormat::UnixMillis),
        Ok(6e14..4e15) => Some(AgeFormat::UnixMicros),
        Ok(_) => None,
        Err(_) => value.get(..10)?.parse::<jiff::civil::Date>().ok().map(|_| AgeFormat::Iso8601),
    }
}
