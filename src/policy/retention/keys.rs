//! Reads the keys of a policy that say when a row has expired.

use jiff::tz::TimeZone;

use super::counting::CountFrom;
use super::period::Retention;
use super::rules::{Expiry, KeepNewest, RetainFrom};
use crate::model::error::Result;
use crate::model::selector::age_column::{Age, AgeFormat};
use crate::policy::date::{parse_date, whole_seconds};
use crate::policy::document::{Field, Section};
use crate::policy::units::parse_zone;

/// Each batch locks this many rows of each group that it deletes from.
const MAX_NEWEST_ROWS: u64 = 100_000;
/// On PostgreSQL, each column that may be NULL doubles the length of a statement.
const MAX_GROUP_COLUMNS: usize = 6;

#[derive(Default)]
pub struct AgeKeys {
    pub age: Option<Age>,
    pub expiry: Option<Expiry>,
    pub has_own_expiry: bool,
    pub count_from: Option<CountFrom>,
}

pub fn read(section: &Section<'_>) -> Result<AgeKeys> {
    if section.get("count_from").is_none() {
        section.forbid(&["year_ends"], "needs a `count_from`")?;
    }
    let Some(column) = section.one_of(&["age_column", "expires_column"])? else {
        let keys = [
            "retain",
            "before",
            "age_format",
            "age_zone",
            "keep_archive",
            "keep_at_least",
            "drop_partitions",
            "count_from",
            "retain_from",
        ];
        return section.forbid(&keys, "needs an `age_column`").map(|()| AgeKeys::default());
    };
    let has_own_expiry = column.key == "expires_column";
    if has_own_expiry {
        section.forbid(&["before"], "cannot be combined with `expires_column`")?;
    }
    let has_settings = section.get("retain_from").is_some();
    if has_settings {
        section.forbid(&["before"], "cannot be combined with `retain_from`")?;
    }
    let zone = section.read("age_zone", |field| field.parsed(parse_zone))?;
    let age = Age {
        column: column.text()?,
        format: section.read("age_format", |field| field.choice(&AgeFormat::NAMED))?,
        zone: zone.as_ref().and_then(TimeZone::iana_name).map(str::to_owned),
    };
    let zone = zone.unwrap_or(TimeZone::UTC);
    let expiry = match section.one_of(&["retain", "before"])? {
        Some(field) if field.key == "retain" => {
            Some(Expiry::Retain(field.parsed(Retention::parse)?))
        }
        Some(field) => Some(Expiry::Before(whole_seconds(
            field.parsed(|text| parse_date(text, &zone))?.earliest,
        ))),
        None if has_own_expiry || has_settings => Some(Expiry::Past),
        None if section.get("keep_newest").is_some() => None,
        None => {
            let error = column.refuse("`age_column` needs `retain` or `before`");
            return Err(error.advise("Say how long rows stay, as in: retain = \"7 years\""));
        }
    };
    let count_from = read_count_from(section, zone)?;
    Ok(AgeKeys { age: Some(age), expiry, has_own_expiry, count_from })
}

fn read_count_from(section: &Section<'_>, zone: TimeZone) -> Result<Option<CountFrom>> {
    let Some(field) = section.get("count_from") else { return Ok(None) };
    let periods = ["retain", "retain_from", "keep_archive", "keep_at_least"];
    if periods.iter().all(|key| section.get(key).is_none()) {
        return Err(field.refuse("`count_from` needs a period to count, such as `retain`"));
    }
    let count_from = field.parsed(|text| CountFrom::parse(text, zone))?;
    match section.get("year_ends") {
        Some(field) => field.parsed(|text| count_from.with_year_end(text)).map(Some),
        None => Ok(Some(count_from)),
    }
}

pub fn read_retain_from(field: Field<'_>) -> Result<RetainFrom> {
    let section = field.section(&["table", "on", "days", "otherwise"])?;
    let on = section.need("on")?;
    let pair = |pair: Field<'_>| Ok((pair.key.to_owned(), pair.text()?));
    let pairs: Vec<_> = on.entries()?.into_iter().map(pair).collect::<Result<_>>()?;
    if pairs.is_empty() {
        return Err(on.must_be("a join, as in: on = { tenant_id = \"id\" }"));
    }
    Ok(RetainFrom {
        table: section.need("table")?.text()?,
        on: pairs,
        days: section.need("days")?.text()?,
        otherwise: section.read("otherwise", |field| field.parsed(Retention::parse))?,
    })
}

pub fn read_keep_newest(field: Field<'_>) -> Result<KeepNewest> {
    if !field.is_table() {
        return Err(field.must_be("a table, as in: { rows = 5, per = [\"hook_id\"] }"));
    }
    let section = field.section(&["rows", "per"])?;
    let per: Vec<_> = section.read("per", Field::names)?.unwrap_or_default();
    if per.len() > MAX_GROUP_COLUMNS {
        return Err(section.need("per")?.must_be(format!("at most {MAX_GROUP_COLUMNS} columns")));
    }
    Ok(KeepNewest { rows: section.need("rows")?.whole(1, MAX_NEWEST_ROWS)?, per })
}
