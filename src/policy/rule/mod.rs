//! One `[policies.NAME]` section.

mod into;
pub mod redact;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::document::{Field, Section, shown};
use super::lookup::find_database;
use super::retention::keys::{self, AgeKeys};
use super::units::{parse_share, parse_zone};
use super::{
    Action, Child, Database, Expiry, Format, IntoTable, Policy, Retention, Schedule, clause,
};
use crate::model::error::{Error, Result};

const MAX_SHARDS: usize = 1024;
const MAX_CHILDREN: usize = 100;
const MAX_NOTE_CHARACTERS: usize = 1000;

pub const KEYS: &[&str] = &[
    "database",
    "table",
    "tables",
    "exclude",
    "action",
    "age_column",
    "age_format",
    "age_zone",
    "retain",
    "before",
    "expires_column",
    "count_from",
    "year_ends",
    "retain_from",
    "keep_newest",
    "where",
    "children",
    "schedule",
    "schedule_zone",
    "allow_triggers",
    "keep_referenced_by",
    "unlink",
    "large_objects",
    "redact",
    "waive",
    "max_rows",
    "max_share",
    "keep_highest_id",
    "into",
    "format",
    "guard_formulas",
    "drop_partitions",
    "keep_archive",
    "keep_at_least",
    "description",
    "owner",
    "legal_basis",
    "throttle",
];
pub const ACTIONS: [(&str, Action); 4] = [
    ("archive", Action::Archive),
    ("purge", Action::Purge),
    ("copy", Action::Copy),
    ("redact", Action::Redact),
];
pub const FORMATS: [(&str, Format); 3] =
    [("parquet", Format::Parquet), ("jsonl", Format::Jsonl), ("csv", Format::Csv)];
type Databases = BTreeMap<String, Arc<Database>>;

/// Returns the policy with the default throttle, and the databases that it runs on.
pub fn read(section: &Section<'_>, databases: &Databases) -> Result<(Policy, Vec<Arc<Database>>)> {
    section.need("database")?;
    read_table(section)?;
    let (policy, shards) =
        read_keys(section, databases, section.need("action")?.choice(&ACTIONS)?)?;
    check_redaction(section, &policy)?;
    check_keys_fit_action(section, &policy)?;
    check_keys_agree(section, &policy)?;
    Ok((policy, shards))
}

/// Empty for `tables`, each of which gets a policy of its own.
fn read_table(section: &Section<'_>) -> Result<String> {
    match section.one_of(&["table", "tables"])? {
        Some(field) if field.key == "tables" => Ok(String::new()),
        _ => section.need("table")?.text(),
    }
}

/// Reads each key alone, with no check that they make a rule together.
pub fn read_keys(
    section: &Section<'_>,
    databases: &Databases,
    action: Action,
) -> Result<(Policy, Vec<Arc<Database>>)> {
    let listed = section.need("database")?;
    let shards = listed.items().into_iter().map(|name| find_database(name, databases));
    let shards: Vec<Arc<Database>> = shards.collect::<Result<_>>()?;
    let Some(first) = shards.first().filter(|_| shards.len() <= MAX_SHARDS) else {
        return Err(listed.must_be(format!("a name, or a list of 1 to {MAX_SHARDS} names")));
    };
    let names = |key| section.read(key, Field::names).map(Option::unwrap_or_default);
    let flag = |key, default| section.read(key, Field::flag).map(|flag| flag.unwrap_or(default));
    let table = read_table(section)?;
    let AgeKeys { age, expiry, has_own_expiry, count_from } = keys::read(section)?;
    let policy = Policy {
        name: section.header.key.to_owned(),
        database: first.clone(),
        shards: listed.names()?,
        action,
        age,
        expiry,
        has_own_expiry,
        count_from,
        retain_from: section.read("retain_from", keys::read_retain_from)?,
        keep_newest: section.read("keep_newest", keys::read_keep_newest)?,
        clause: section.read("where", |field| field.parsed(|text| read_clause(text, &shards)))?,
        children: section
            .read("children", |field| read_children(field, &table, &shards))?
            .unwrap_or_default(),
        allow_triggers: names("allow_triggers")?,
        keep_referenced_by: names("keep_referenced_by")?,
        unlink: names("unlink")?,
        large_objects: names("large_objects")?,
        redact: section.read("redact", redact::read)?.unwrap_or_default(),
        privacy_key_file: None,
        waive: names("waive")?,
        max_rows: section.read("max_rows", |field| field.whole(1, u64::MAX))?,
        max_share: section.read("max_share", |field| field.parsed(parse_share))?,
        keep_highest_id: flag("keep_highest_id", false)?,
        into: section.read("into", |field| read_into(field, databases))?,
        format: section.read("format", |field| field.choice(&FORMATS))?.unwrap_or(Format::Parquet),
        guard_formulas: flag("guard_formulas", true)?,
        drop_partitions: flag("drop_partitions", false)?,
        keep_archive: section.read("keep_archive", |field| field.parsed(Retention::parse))?,
        keep_at_least: section.read("keep_at_least", |field| field.parsed(Retention::parse))?,
        description: section.read("description", read_note)?,
        owner: section.read("owner", read_note)?,
        legal_basis: section.read("legal_basis", read_note)?,
        schedule: read_schedule(section)?,
        throttle: Arc::default(),
        matched: None,
        table,
    };
    Ok((policy, shards))
}

fn read_clause(text: &str, shards: &[Arc<Database>]) -> Result<String> {
    if text.split_whitespace().next().is_some_and(|word| word.eq_ignore_ascii_case("where")) {
        return Err(Error::refused("give the condition alone, without the word WHERE"));
    }
    let mut checked = Vec::new();
    for engines in shards.iter().map(|shard| shard.url.engines()) {
        if !checked.contains(&engines) {
            clause::check_offline(text, engines)?;
            checked.push(engines);
        }
    }
    Ok(text.to_owned())
}

pub fn read_children(field: Field<'_>, root: &str, shards: &[Arc<Database>]) -> Result<Vec<Child>> {
    let items = field.items();
    if items.len() > MAX_CHILDREN {
        return Err(field.must_be(format!("at most {MAX_CHILDREN} tables")));
    }
    let mut children: Vec<Child> = Vec::new();
    for item in &items {
        let child = read_child(*item, shards)?;
        if child.table == root {
            let cycle = format!("{} cannot be its own child, since that is a cycle", shown(root));
            return Err(item.refuse(cycle));
        }
        if children.iter().any(|other| other.table == child.table) {
            return Err(item.refuse(format!("{} is listed twice", shown(&child.table))));
        }
        children.push(child);
    }
    Ok(children)
}

fn read_child(item: Field<'_>, shards: &[Arc<Database>]) -> Result<Child> {
    if !item.is_table() {
        return Ok(Child { table: item.text()?, on: Vec::new(), parent: None, clause: None });
    }
    let section = item.section(&["table", "on", "parent", "where"])?;
    let pairs = section.read("on", Field::entries)?.unwrap_or_default();
    if pairs.is_empty() {
        section.forbid(&["on", "parent"], "needs a join, as in: on = { order_id = \"id\" }")?;
    }
    let pair = |pair: Field<'_>| Ok((pair.key.to_owned(), pair.text()?));
    Ok(Child {
        table: section.need("table")?.text()?,
        on: pairs.into_iter().map(pair).collect::<Result<_>>()?,
        parent: section.read("parent", Field::text)?,
        clause: section.read("where", |field| field.parsed(|text| read_clause(text, shards)))?,
    })
}

/// Every entry of a run repeats it.
pub fn read_note(field: Field<'_>) -> Result<String> {
    match field.text()? {
        text if text.chars().count() > MAX_NOTE_CHARACTERS => {
            Err(field.must_be(format!("at most {MAX_NOTE_CHARACTERS} characters")))
        }
        text => Ok(text),
    }
}

pub fn read_into(field: Field<'_>, databases: &Databases) -> Result<IntoTable> {
    let section = field.section(&["database", "table"])?;
    let database = find_database(section.need("database")?, databases)?;
    Ok(IntoTable { database, table: section.need("table")?.text()? })
}

fn read_schedule(section: &Section<'_>) -> Result<Option<Schedule>> {
    let zone = section.read("schedule_zone", |field| field.parsed(parse_zone))?;
    let Some(field) = section.get("schedule") else {
        return section.forbid(&["schedule_zone"], "needs a `schedule`").map(|()| None);
    };
    field.parsed(|text| Schedule::parse(text, zone.unwrap_or(TimeZone::UTC))).map(Some)
}

fn check_redaction(section: &Section<'_>, policy: &Policy) -> Result<()> {
    match policy.action {
        Action::Archive | Action::Copy => Ok(()),
        Action::Purge => section.forbid(
            &["redact"],
            "has nothing to change, since action = \"purge\" deletes whole rows. \
             To keep the rows, use action = \"redact\"",
        ),
        Action::Redact => {
            section.need("redact")?;
            section.forbid(
                &["children"],
                "are rows that leave with their parent, and action = \"redact\" changes one table. \
                 Give each child its own policy",
            )?;
            section.forbid(
                &[
                    "keep_referenced_by",
                    "unlink",
                    "large_objects",
                    "keep_highest_id",
                    "drop_partitions",
                ],
                "is about deleting, and action = \"redact\" deletes nothing",
            )
        }
    }
}

fn check_keys_fit_action(section: &Section<'_>, policy: &Policy) -> Result<()> {
    if policy.action == Action::Copy {
        let keys = [
            "allow_triggers",
            "keep_referenced_by",
            "unlink",
            "keep_highest_id",
            "max_rows",
            "max_share",
            "drop_partitions",
        ];
        section.forbid(&keys, "is about deleting, and action = \"copy\" deletes nothing")?;
    } else if policy.age.is_none() && policy.clause.is_none() && policy.keep_newest.is_none() {
        let verb = if policy.action.updates_rows() { "redact" } else { "remove" };
        let error = section.header.refuse(format!("this policy would {verb} every row"));
        return Err(error.advise("Give `age_column` with `retain` or `before`, or give `where`."));
    }
    if policy.action != Action::Archive {
        section.forbid(&["into", "keep_archive"], "applies only to action = \"archive\"")?;
    }
    let writes_parquet = policy.action == Action::Archive && policy.into.is_none();
    if policy.action != Action::Copy && !(writes_parquet && policy.format == Format::Parquet) {
        section.forbid(&["format"], "applies only to action = \"copy\"")?;
    }
    match section.get("guard_formulas") {
        Some(field) if policy.format != Format::Csv => {
            Err(field.refuse("`guard_formulas` applies only to format = \"csv\""))
        }
        _ => Ok(()),
    }
}

fn check_keys_agree(section: &Section<'_>, policy: &Policy) -> Result<()> {
    if policy.drop_partitions {
        section.forbid(&["children", "into"], "cannot be combined with `drop_partitions`")?;
        section.forbid(
            &["retain_from", "keep_newest"],
            "cannot be combined with `drop_partitions`: a row's fate depends on other rows, which \
             can change while its partition is being dropped",
        )?;
    }
    if let Some(into) = &policy.into {
        if policy.shards.len() > 1 {
            section.forbid(
                &["into"],
                "would mix several databases in one table: give each its own policy",
            )?;
        }

        if policy.shards.contains(&into.database.name) && into.table == policy.table {
            section.forbid(&["into"], "names the source table itself")?;
        }
    }
    if let (Some(kept), Some(Expiry::Retain(retained))) = (policy.keep_archive, policy.expiry)
        && !kept.exceeds(retained)
    {
        section.forbid(
            &["keep_archive"],
            "must be longer than `retain`: both count from a row's age",
        )?;
    }
    if let Some(name) = policy.unlink.iter().find(|name| !name.contains('.')) {
        section.forbid(&["unlink"], &format!("names {}, and needs TABLE.COLUMN", shown(name)))?;
    }
    if policy.drop_partitions {
        section
            .forbid(&["unlink", "large_objects"], "cannot be combined with `drop_partitions`")?;
    }
    let is_child = |name: &&String| policy.children.iter().any(|child| child.table == **name);
    if let Some(name) = policy.keep_referenced_by.iter().find(is_child) {
        let why = format!("names {}, which `children` removes with its parent", shown(name));
        section.forbid(&["keep_referenced_by"], &why)?;
    }
    Ok(())
}
