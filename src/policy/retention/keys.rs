//! Reads the keys of a policy that say when a row has expired.

use jiff::tz::TimeZone;

use super::counting::CountFrom;
use super::period::Retention;
use super::rules::Expiry;
use crate::model::error::Result;
use crate::model::selector::age_column::{Age, AgeFormat};
use crate::policy::date::{parse_date, whole_seconds};
use crate::policy::document::Section;
use crate::policy::units::parse_zone;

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
            "drop_partitions",
            "count_from",
        ];
        return section.forbid(&keys, "needs an `age_column`").map(|()| AgeKeys::default());
    };
    let has_own_expiry = column.key == "expires_column";
    if has_own_expiry {
        section.forbid(&["before"], "cannot be combined with `expires_column`")?;
    }
    let zone = section.read("age_zone", |field| field.parsed(parse_zone))?;
    let age = Age {
        column: column.text()?,
        format: section.read("age_format", |field| field.choice(&AgeFormat::NAMED))?,
        zone: zone.as_ref().and_then(TimeZone::iana_name).map(str::to_owned),
    };
    let zone = zone.unwrap_or(TimeZone::UTC);
    let expiry = match section.one_of(&["retain", "before"])? {
        Some(field) if field.key == "retain" => Expiry::Retain(field.parsed(Retention::parse)?),
        Some(field) => {
            Expiry::Before(whole_seconds(field.parsed(|text| parse_date(text, &zone))?.earliest))
        }
        None if has_own_expiry => Expiry::Past,
        None => {
            let error = column.refuse("`age_column` needs `retain` or `before`");
            return Err(error.advise("Say how long rows stay, as in: retain = \"7 years\""));
        }
    };
    let count_from = read_count_from(section, zone)?;
    Ok(AgeKeys { age: Some(age), expiry: Some(expiry), has_own_expiry, count_from })
}

fn read_count_from(section: &Section<'_>, zone: TimeZone) -> Result<Option<CountFrom>> {
    let Some(field) = section.get("count_from") else { return Ok(None) };
    if ["retain", "keep_archive"].iter().all(|key| section.get(key).is_none()) {
        return Err(field.refuse("`count_from` needs a period to count, such as `retain`"));
    }
    let count_from = field.parsed(|text| CountFrom::parse(text, zone))?;
    match section.get("year_ends") {
        Some(field) => field.parsed(|text| count_from.with_year_end(text)).map(Some),
        None => Ok(Some(count_from)),
    }
}
