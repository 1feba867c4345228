//! `[defaults]`: keys for the policies that leave them out.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;

use crate::model::error::Result;
use crate::model::selector::age_column::AgeFormat;
use crate::policy::document::{Field, Section};
use crate::policy::lookup::find_database;
use crate::policy::retention::keys::{read_keep_newest, read_retain_from};
use crate::policy::units::{parse_share, parse_zone};
use crate::policy::{Action, CountFrom, Database, Format, Retention, Schedule, parse_date, rule};

/// A key also overrides the default of one that it cannot stand beside.
const RIVALS: [(&str, &str); 5] = [
    ("table", "tables"),
    ("age_column", "expires_column"),
    ("retain", "before"),
    ("expires_column", "before"),
    ("retain_from", "before"),
];
/// Their text may well be `none` or `off`.
const FREE_TEXT: [&str; 9] = [
    "database",
    "table",
    "tables",
    "age_column",
    "expires_column",
    "where",
    "description",
    "owner",
    "legal_basis",
];
const FLAGS: [&str; 3] = ["guard_formulas", "keep_highest_id", "drop_partitions"];
const LISTS: [&str; 7] = [
    "tables",
    "exclude",
    "allow_triggers",
    "keep_referenced_by",
    "unlink",
    "large_objects",
    "waive",
];

/// Checks the values, so that a mistake shows even where no policy takes the key.
pub fn read<'a>(
    field: Field<'a>,
    databases: &BTreeMap<String, Arc<Database>>,
) -> Result<Section<'a>> {
    let section = field.section(rule::KEYS)?;
    for (one, other) in RIVALS {
        section.one_of(&[one, other])?;
    }
    for field in section.fields().filter(|field| !cancels(*field)) {
        match field.key {
            "database" => field
                .items()
                .into_iter()
                .try_for_each(|it| find_database(it, databases).map(drop))?,
            "action" => _ = field.choice(&rule::ACTIONS)?,
            "format" => _ = field.choice(&rule::FORMATS)?,
            "age_format" => _ = field.choice(&AgeFormat::NAMED)?,
            "retain" | "keep_archive" | "keep_at_least" => _ = field.parsed(Retention::parse)?,
            "age_zone" | "schedule_zone" => _ = field.parsed(parse_zone)?,
            "schedule" => _ = field.parsed(|it| Schedule::parse(it, TimeZone::UTC))?,
            "retain_from" => _ = read_retain_from(field)?,
            "keep_newest" => _ = read_keep_newest(field)?,
            "max_rows" => _ = field.whole(1, u64::MAX)?,
            "max_share" => _ = field.parsed(parse_share)?,
            "before" => _ = field.parsed(|it| parse_date(it, &TimeZone::UTC))?,
            "count_from" => _ = field.parsed(|it| CountFrom::parse(it, TimeZone::UTC))?,
            "year_ends" => {
                field.parsed(|it| {
                    CountFrom::parse("end of year", TimeZone::UTC)?.with_year_end(it)
                })?;
            }
            "children" => _ = rule::read_children(field, "", &[])?,
            "into" => _ = rule::read_into(field, databases)?,
            "redact" => _ = rule::redact::read(field)?,
            "description" | "owner" | "legal_basis" => _ = rule::read_note(field)?,
            "table" | "age_column" | "expires_column" | "where" => _ = field.text()?,
            key if FLAGS.contains(&key) => _ = field.flag()?,
            key if LISTS.contains(&key) => _ = field.names::<Vec<_>>()?,
            _ => {}
        }
    }
    Ok(section)
}

fn cancels(field: Field<'_>) -> bool {
    match field.key {
        key if FLAGS.contains(&key) => false,
        key if FREE_TEXT.contains(&key) => field.is_false(),
        _ => field.is_off(),
    }
}

fn overrides(own: Field<'_>, default: &str) -> bool {
    // Lists of exclusions add up, so that a new entry never exposes a table.
    if own.key == "exclude" && !cancels(own) {
        return false;
    }
    let own = own.key;
    own == default || RIVALS.contains(&(own, default)) || RIVALS.contains(&(default, own))
}

/// A policy's section with the defaults that it takes. The last layer is the most particular.
/// The throttle is left alone, since it is merged key by key.
pub fn apply<'a>(own: &Section<'a>, layers: &[&Section<'a>]) -> Result<Section<'a>> {
    let mut offered: Vec<Field<'a>> = Vec::new();
    for layer in layers {
        offered.retain(|old| layer.fields().all(|new| !overrides(new, old.key)));
        offered.extend(layer.fields().filter(|it| it.key != "throttle" && !cancels(*it)));
    }
    let is_offered = |key: &str| offered.iter().any(|field| field.key == key);
    let cancelled = own.fields().filter(|field| cancels(*field) && is_offered(field.key));
    let cancelled: Vec<&str> = cancelled.map(|field| field.key).collect();
    offered.retain(|default| own.fields().all(|field| !overrides(field, default.key)));
    offered.retain(|default| default.key != "exclude" || own.get("table").is_none());
    let own = own.without(&cancelled);

    let all = own.with(offered.iter().map(|field| field.as_default_of(own.header.key)));
    let Some(action) = all.read("action", |field| field.choice(&rule::ACTIONS))? else {
        return Ok(all);
    };
    let has = |keys: &[&str]| keys.iter().any(|key| all.get(key).is_some());
    let has_age = has(&["age_column", "expires_column"]);
    let wants_no_age = cancelled.contains(&"age_column") || cancelled.contains(&"expires_column");
    let counts = has_age
        && has(&["count_from"])
        && (has(&["retain", "retain_from", "keep_at_least"])
            || action.archives() && has(&["keep_archive"]));
    let is_csv = all.read("format", |field| field.choice(&rule::FORMATS))? == Some(Format::Csv);
    let takes = |key: &str| match key {
        // Without these, a policy that forgot its age column would take young rows. It is refused.
        "retain" | "before" | "retain_from" => has_age || !wants_no_age && action != Action::Copy,
        "keep_at_least" => has_age || !wants_no_age,
        "age_format" | "age_zone" => has_age,
        "count_from" | "year_ends" => counts,
        "schedule_zone" => has(&["schedule"]),
        "exclude" => has(&["tables"]),
        "into" => action.archives(),
        "keep_archive" => action.archives() && has_age,
        "format" => action == Action::Copy,
        "guard_formulas" => action == Action::Copy && is_csv,
        "redact" => action != Action::Purge,
        "children" => action != Action::Redact,
        "large_objects" => action != Action::Redact,
        "allow_triggers" | "max_rows" | "max_share" => action.changes_source(),
        "keep_referenced_by" | "unlink" | "keep_highest_id" => action.removes_rows(),
        "drop_partitions" => {
            let obstacles = ["children", "retain_from", "keep_newest", "unlink", "large_objects"];
            action.removes_rows()
                && has_age
                && !has(&obstacles)
                && !(action.archives() && has(&["into"]))
        }
        _ => true,
    };
    let unfit: Vec<&str> = offered.iter().map(|it| it.key).filter(|key| !takes(key)).collect();
    Ok(all.without(&unfit))
}
