//! Whether a sample of the age column's values agrees with `age_format`.

use crate::db::AgeTests;
use crate::db::age_sample::{self, AgeSample};

use crate::model::error::Result;
use crate::model::schema::{Column, Table};
use crate::model::selector::age_column::AgeFormat;
use crate::preflight::Finding;
use crate::preflight::context::Checks;

pub async fn check(
    checks: &mut Checks<'_>,
    root: &Table,
    column: &Column,
    format: AgeFormat,
    tests: &AgeTests,
    indexed: bool,
) -> Result<()> {
    let name = &column.name;
    let values = age_sample::ages(checks.driver, root, column, tests, indexed).await?;
    if let Some(other) = other_format(format, &values) {
        let meaning = match other {
            AgeFormat::UnixNanos => " (nanoseconds)",
            AgeFormat::Yyyymmdd | AgeFormat::Yyyymmddhhmmss => {
                " (spelt in digits, such as 20261225)"
            }
            _ => "",
        };
        let other = other.name();
        let message = format!(
            "{name} holds numbers that are dates only as {other}{meaning}, against its age_format"
        );
        let remedy = format!("Set age_format = {other:?}, or mend the rows if it holds both.");
        checks.add(Finding::refusal("age_format", message).remedy(remedy));
    } else if values.iter().all(|value| value.ageless) {
        unreadable(checks, root, column, tests, (values, indexed)).await?;
    } else if checks.policy.has_own_expiry && are_durations(format, &values) {
        let message =
            format!("{name} holds small numbers, which look like durations and not like times");
        let remedy = "Name a column that holds the time at which the row expires.";
        checks.add(Finding::refusal("age_format", message).remedy(remedy));
    } else if format.is_id() && age_sample::may_hold_bytes(root, column) {
        // Any 16 bytes are a ULID, and some random ones would be old.
        let counts = age_sample::count_ids(checks.driver, root, column, format).await?;
        if counts.believable * 2 < counts.readable {
            let message = format!(
                "most sampled values of {name} are no date from 2000 to 2099 as {}, so they may be random",
                format.name()
            );
            let remedy = "Name a column that holds the row's time.";
            checks.add(Finding::refusal("age_format", message).remedy(remedy));
        }
    }
    Ok(())
}

/// As a time, a lifetime of 3600 seconds ended in 1970. Applications write 1 to expire a row at once.
fn are_durations(format: AgeFormat, values: &[AgeSample]) -> bool {
    const TEN_YEARS: f64 = 315_360_000.0;
    let mut numbers = values.iter().filter_map(|value| value.text.parse::<f64>().ok());
    format == AgeFormat::UnixSeconds
        && numbers.clone().any(|number| number > 1.0)
        && numbers.all(|number| number <= TEN_YEARS)
}

/// The format in which numbers are dates, where in this one they are not.
fn other_format(format: AgeFormat, values: &[AgeSample]) -> Option<AgeFormat> {
    let other = |value: &AgeSample| AgeFormat::guess(&value.text).filter(|it| *it != format);
    let aged: Vec<_> = values.iter().filter(|value| !value.ageless).collect();
    if !format.is_count() {
        // These formats read no other's values, so a stray number only keeps its row.
        return values.iter().find_map(other).filter(|_| aged.is_empty());
    }
    // As a count, 20261225 is a day in 1970, so one such number proves nothing.
    let is_spelt = |format: &AgeFormat| format.digits().is_some();
    let are_spelt = aged.iter().all(|value| other(value).is_some_and(|it| is_spelt(&it)));
    values.iter().filter_map(other).find(|other| are_spelt || !is_spelt(other))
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
                "Set age_format to what it holds. Text must be ISO 8601, such as 2026-01-31 18:00:00, \
                 a date in digits, a UUIDv7 or a ULID. \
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
