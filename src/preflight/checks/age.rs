//! The age column: that it exists, what its values mean, and the index on it.

use jiff::Timestamp;
use jiff::civil::Date;

use super::keys;
use crate::db::age_sample::{self, AgeSample};
use crate::db::{AgeTests, driver};
use crate::model::error::Result;
use crate::model::schema::{Column, Engine, Table, Type};
use crate::model::selector::age_column::{Age, AgeFormat};
use crate::policy::Expiry;
use crate::preflight::Finding;
use crate::preflight::context::Checks;

/// The seconds from 1990 to 2100, in which a row's age is believable.
const BELIEVABLE: std::ops::Range<f64> = 631_152_000.0..4_102_444_800.0;

const NUMBER_FORMATS: [(AgeFormat, &str); 4] = [
    (AgeFormat::UnixSeconds, "unix_seconds"),
    (AgeFormat::UnixMillis, "unix_millis"),
    (AgeFormat::UnixMicros, "unix_micros"),
    (AgeFormat::Julian, "julian"),
];

/// Gives the age as the catalog spells it and its index, or nothing if the column cannot be used.
pub async fn check(
    checks: &mut Checks<'_>,
    root: &Table,
    now: Timestamp,
    readable: bool,
) -> Result<Option<(Option<Age>, Option<String>)>> {
    let Some(wanted) = &checks.policy.age else { return Ok(Some((None, None))) };
    let Some(column) = root.find(&wanted.column).map(|found| &root.columns[found]) else {
        let names: Vec<_> = root.columns.iter().map(|column| column.name.as_str()).collect();
        let message = format!("{} has no column {}", root.label, wanted.column);
        let remedy = format!("Set age_column to one of: {}", names.join(", "));
        checks.add(Finding::refusal("age_column", message).remedy(remedy));
        return Ok(None);
    };
    let mut age = Age { column: column.name.clone(), ..wanted.clone() };
    let dialect = checks.driver.dialect();
    let tests = dialect.age(&dialect.name(&column.name), column, &age, now);
    let Some(tests) = checks.unless_refused("age_column", tests)? else { return Ok(None) };
    if root.engine == Engine::Sqlite {
        age.format = age.format.or(Some(AgeFormat::Iso8601));
    }
    if checks.deletes()
        && matches!(checks.policy.expiry, Some(Expiry::Before(before)) if before > now)
    {
        let message = "`before` is in the future, so rows written today are expired too";
        checks.add(Finding::warning("age_column", message).remedy("Check the year."));
    }
    zone(checks, column, &age).await?;
    let index = index(checks, root, column, &age).await?;
    if let (Some(format), true) = (age.format, readable && !root.key.is_empty()) {
        let values = age_sample::ages(checks.driver, root, column, &tests, index.is_some()).await?;
        if !is_misread(checks, column, format, &values) && values.iter().all(|value| value.ageless)
        {
            unreadable(checks, root, column, &tests, (values, index.is_some())).await?;
        }
    }
    Ok(Some((Some(age), index)))
}

async fn zone(checks: &mut Checks<'_>, column: &Column, age: &Age) -> Result<()> {
    let name = &column.name;
    let is_instant = column.kind == Type::TimestampUtc
        || age.format.is_some_and(|format| format != AgeFormat::Iso8601);
    // A `before` with no offset is read in the zone too.
    let is_retained = matches!(checks.policy.expiry, Some(Expiry::Retain(_)));
    if is_instant && age.zone.is_some() && is_retained {
        let message = format!("{name} holds instants, so age_zone changes nothing in a run");
        checks.add(Finding::warning("age_zone", message));
    } else if !is_instant && age.zone.is_none() {
        let zone = checks.driver.zone().await?;
        if !zone.is_utc {
            let message =
                format!("{name} stores no zone, and the server's is {}, not UTC", zone.name);
            let remedy = "Say which zone the application writes it in, \
                          such as age_zone = \"Europe/Berlin\" or age_zone = \"UTC\".";
            checks.add(Finding::refusal("age_zone", message).remedy(remedy));
        }
    }
    Ok(())
}

async fn index(
    checks: &mut Checks<'_>,
    root: &Table,
    column: &Column,
    age: &Age,
) -> Result<Option<String>> {
    let whole_table = format!("each run reads all of {}", root.label);
    let unusable = if age.format == Some(AgeFormat::Iso8601) && root.engine != Engine::Sqlite {
        Some("is text")
    } else if column.kind == Type::Float32 {
        Some("is a 32-bit float")
    } else if column.kind == Type::TimestampUtc && keys::repeats_hours(checks, root).await? {
        Some("is compared in the server's zone, which `where` needs")
    } else {
        None
    };
    if let Some(reason) = unusable {
        checks
            .add(Finding::note("age_index", format!("{} {reason}, so {whole_table}", column.name)));
        return Ok(None);
    }
    let indexes = checks.driver.indexes(&root.name).await?;
    let leads = |index: &&driver::Index| {
        let first = index.columns.first().is_some_and(|(name, _)| *name == column.name);
        first && index.ordered && !index.prefixed
    };
    let Some(best) = indexes.iter().filter(leads).min_by_key(|index| index.columns.len()) else {
        let remedy = checks.driver.how_to_index(&root.name, &[&column.name]).await?;
        let message = format!("{} has no index, so {whole_table}", column.name);
        checks.add(Finding::note("age_index", message).remedy(remedy));
        return Ok(None);
    };
    Ok(Some(best.name.clone()).filter(|name| !name.is_empty()))
}

/// Refuses numbers that are in another unit, and says whether it did.
fn is_misread(
    checks: &mut Checks<'_>,
    column: &Column,
    format: AgeFormat,
    values: &[AgeSample],
) -> bool {
    let name = &column.name;
    let numbers = values.iter().filter_map(|value| value.text.parse::<f64>().ok());
    let believable = |format, number: f64| {
        BELIEVABLE.contains(&match format {
            AgeFormat::UnixMillis => number / 1e3,
            AgeFormat::UnixMicros => number / 1e6,
            AgeFormat::Julian => (number - 2_440_587.5) * 86_400.0,
            AgeFormat::UnixSeconds | AgeFormat::Iso8601 => number,
        })
    };
    let is_nanos =
        |number: f64| format != AgeFormat::Iso8601 && BELIEVABLE.contains(&(number / 1e9));
    let has_nanos = numbers.clone().any(is_nanos);
    let other = numbers
        .filter(|number| format != AgeFormat::Iso8601 && !believable(format, *number))
        .find_map(|number| NUMBER_FORMATS.iter().find(|(other, _)| believable(*other, number)));
    // As a count, 20261225 is a day in 1970.
    let is_spelt_date = |value: &AgeSample| {
        let day = value.text.get(..8).filter(|_| matches!(value.text.len(), 8 | 14));
        let day = day.and_then(|day| Date::strptime("%Y%m%d", day).ok());
        day.is_some_and(|day| (1990..2100).contains(&day.year()))
    };
    let mut aged = values.iter().filter(|value| !value.ageless).peekable();
    if format != AgeFormat::Iso8601 && aged.peek().is_some() && aged.all(is_spelt_date) {
        let message = format!(
            "{name} holds dates spelt as digits, such as 20261225, which no age_format reads"
        );
        let remedy = "Compare it in `where`, with no age_column.";
        checks.add(Finding::refusal("age_format", message).remedy(remedy));
    } else if let Some((_, other)) = other {
        let message =
            format!("{name} holds numbers that are dates only as {other}, against its age_format");
        let remedy = format!("Set age_format = {other:?}, or mend the rows if it holds both.");
        checks.add(Finding::refusal("age_format", message).remedy(remedy));
    } else if has_nanos {
        let message = format!(
            "{name} holds numbers that are dates only as nanoseconds, which no age_format reads"
        );
        let remedy = "Compare it in `where`, with no age_column. Or add a generated column in microseconds, and name that.";
        checks.add(Finding::refusal("age_format", message).remedy(remedy));
    } else {
        return false;
    }
    true
}

/// Refuses a column in which values are set and none is an age, since no run could take a row.
async fn unreadable(
    checks: &mut Checks<'_>,
    root: &Table,
    column: &Column,
    tests: &AgeTests,
    (mut values, indexed): (Vec<AgeSample>, bool),
) -> Result<()> {
    // Zeros and empty text mean "not set", as NULL does.
    let is_set = |value: &AgeSample| {
        value.text.chars().any(|letter| letter.is_alphanumeric() && !"0TZ".contains(letter))
            && !value.text.parse::<f64>().is_ok_and(|number| number <= 0.0)
    };
    if values.is_empty() {
        values = age_sample::first_ages(checks.driver, root, column, tests, indexed).await?;
    }
    if values.is_empty() || values.iter().any(|value| !value.ageless) {
        return Ok(());
    }
    let name = &column.name;
    let has_any = match values.iter().any(is_set) {
        true => age_sample::has_any_age(checks.driver, root, tests).await?,
        false => None,
    };
    checks.add(match has_any {
        Some(false) => {
            let message = format!("no value of {name} can be read as an age, so no row would ever expire");
            Finding::refusal("age_format", message).remedy(
                "Set age_format to what it holds. Text must be ISO 8601, such as 2026-01-31 18:00:00. \
                 For any other spelling, compare it in `where`, with no age_column.",
            )
        }
        _ => {
            let message = format!("no sampled value of {name} can be read as an age, and such rows are kept");
            Finding::warning("age_format", message).remedy("Check age_format.")
        }
    });
    Ok(())
}
