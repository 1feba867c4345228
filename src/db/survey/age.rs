//! Guesses which columns tell a row's age, from their types, names, indexes and a few values.

use super::age_sample::count_ids;
use crate::db::dialect::age::holds_numbers;
use crate::db::driver::{Driver, Index};
use crate::model::error::{Kind, Result};
use crate::model::schema::{Column, Table, Type};
use crate::model::selector::age_column::AgeFormat;

const OF_BEGINNINGS: [&str; 7] =
    ["creat", "insert", "occur", "logged", "record", "receiv", "placed"];
const OF_CHANGES: [&str; 3] = ["updat", "modif", "chang"];
/// Dates that say nothing of how old the row is.
const OF_OTHER_THINGS: [&str; 4] = ["birth", "dob", "due", "next"];
const OF_TIMES: [&str; 7] = ["time", "date", "stamp", "epoch", "ticks", "clock", "day"];
/// Large numbers that are no times.
const OF_NUMBERS: [&str; 10] =
    ["phone", "number", "amount", "total", "count", "size", "bytes", "hash", "price", "balance"];

pub struct AgeColumn {
    pub name: String,
    pub format: Option<AgeFormat>,
    /// It leads an index.
    pub indexed: bool,
    /// Its values have no zone.
    pub is_local: bool,
    /// It says when the row expires, and not when it was made.
    pub is_expiry: bool,
    /// Only its values suggest a time, and its name does not.
    pub is_unnamed: bool,
}

pub(super) async fn likely_columns(
    driver: &mut dyn Driver,
    table: &Table,
) -> Result<Vec<AgeColumn>> {
    let is_typed = driver.dialect().syntax().has_typed_columns;
    let indexes = driver.indexes(&table.name).await?;
    let mut found = Vec::new();
    for (position, column) in table.columns.iter().enumerate() {
        let name = column.name.to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let is_expiry = ["expir", "valid_until"].iter().any(|start| name.starts_with(start));
        let is_dated = matches!(column.kind, Type::Date | Type::Timestamp | Type::TimestampUtc);
        let mut is_unnamed = false;
        let format = if is_dated && is_typed {
            None
        } else if let Some(format) = id_format(driver, table, position).await? {
            Some(format)
        } else {
            let is_hinted = is_expiry
                || [&OF_BEGINNINGS[..], &OF_CHANGES, &OF_TIMES].into_iter().any(has)
                || ["_at", "_on", "_ts"].iter().any(|end| name.ends_with(end) || name == end[1..])
                || column.declared_type().mentions(&OF_TIMES);
            let can_be_age = column.kind.is_number()
                || matches!(column.kind, Type::Text | Type::Bytes)
                || !is_typed;
            is_unnamed = !is_hinted;
            let may_be_unix = column.kind.is_integer()
                && !name.ends_with("id")
                && !has(&OF_NUMBERS)
                && table.key_columns().ne([position]);
            if !(if is_hinted { can_be_age } else { may_be_unix }) {
                continue;
            }
            let values = sample(driver, table, column).await?;
            if is_unnamed && !are_unix_times(&values) {
                continue;
            }
            let fits = |format: &AgeFormat| {
                let is_text = column.kind == Type::Text && *format == AgeFormat::Iso8601;
                !is_typed || is_text || format.digits().is_some() || holds_numbers(column)
            };
            match values.iter().find_map(|value| format_of(value)).filter(fits) {
                None if values.is_empty() && !is_typed && !column.kind.is_number() => None,
                None => continue,
                format => format,
            }
        };
        let leads = |index: &Index| index.columns.first().is_some_and(|it| it.0 == column.name);
        let indexed = indexes.iter().any(leads);
        let is_id = format.is_some_and(AgeFormat::is_id);
        let score = 4 * i32::from(has(&OF_BEGINNINGS)) + 2 * i32::from(indexed)
            - i32::from(column.nullable)
            + 8 * i32::from(is_expiry)
            - i32::from(is_id)
            - 4 * i32::from(is_unnamed)
            - i32::from(has(&OF_CHANGES))
            - 8 * i32::from(has(&OF_OTHER_THINGS));
        let is_local = match format {
            None => column.kind != Type::TimestampUtc,
            Some(AgeFormat::Iso8601) => is_typed,
            Some(format) => format.is_local(),
        };
        found.push((
            score,
            AgeColumn {
                name: column.name.clone(),
                format,
                indexed,
                is_local,
                is_expiry,
                is_unnamed,
            },
        ));
    }
    found.sort_by_key(|(score, _)| -score);
    Ok(found.into_iter().map(|(_, column)| column).collect())
}

/// Whether every value but 0 is a moment from 2001 until tomorrow, in one unit of Unix time.
fn are_unix_times(values: &[String]) -> bool {
    let latest = jiff::Timestamp::now().as_second() + 86_400;
    let set: Vec<_> = values.iter().filter(|value| *value != "0").collect();
    let is_past = |value: &&String| {
        let seconds = value.get(..10).and_then(|seconds| seconds.parse::<i64>().ok());
        value.len() == set[0].len()
            && [10, 13, 16, 19].contains(&value.len())
            && seconds.is_some_and(|seconds| (0..=latest).contains(&seconds))
    };
    !set.is_empty() && set.iter().all(is_past)
}

/// Only a row's own id tells its age. Any other is that of a row that it references.
async fn id_format(
    driver: &mut dyn Driver,
    table: &Table,
    position: usize,
) -> Result<Option<AgeFormat>> {
    let column = &table.columns[position];
    let is_own = table.key_columns().last() == Some(position)
        || ["id", "uuid", "ulid", "guid"].contains(&&*column.name.to_lowercase());
    for format in [AgeFormat::Uuid7, AgeFormat::Ulid].into_iter().filter(|_| is_own) {
        match count_ids(driver, table, column, format).await {
            Ok(counts) if counts.believable * 4 > counts.set => return Ok(Some(format)),
            Err(error) if !matches!(error.kind, Kind::Denied | Kind::Refused) => return Err(error),
            _ => {}
        }
    }
    Ok(None)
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
    let is_iso = || {
        value
            .get(..10)
            .is_some_and(|day| day.contains('-') && day.parse::<jiff::civil::Date>().is_ok())
    };
    AgeFormat::guess(value).or_else(|| is_iso().then_some(AgeFormat::Iso8601))
}
