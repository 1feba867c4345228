//! The `[[subjects.KIND]]` blocks: which tables know a person, and by which column.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::rule::redact;
use crate::model::error::Result;
use crate::model::privacy::RedactRules;
use crate::model::selector::age_column::{Age, AgeFormat};
use crate::policy::document::{Field, Section};
use crate::policy::units::parse_zone;
use crate::policy::{Action, Database, Policy, SubjectBlock, rule};

const KEYS: &[&str] = &[
    "database",
    "table",
    "tables",
    "exclude",
    "column",
    "children",
    "redact",
    "age_column",
    "age_format",
    "age_zone",
    "allow_triggers",
    "unlink",
    "large_objects",
    "waive",
    "throttle",
];

/// The keys that mean something else in a policy.
const OWN_KEYS: &[&str] = &["redact", "age_column", "age_format", "age_zone"];

/// The blocks under one `subjects.KIND`.
pub fn sections(kind: Field<'_>) -> Result<Vec<Section<'_>>> {
    let is_word = kind.key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    if !is_word || !(1..=40).contains(&kind.key.len()) {
        return Err(kind.refuse("a kind of subject is one short word, as in [[subjects.customer]]"));
    }
    kind.items().into_iter().map(|block| block.section(KEYS)).collect()
}

/// Returns the block with the default throttle, and the databases that it is about.
pub fn read(
    section: &Section<'_>,
    databases: &BTreeMap<String, Arc<Database>>,
) -> Result<(SubjectBlock, Vec<Arc<Database>>)> {
    let kind = section.header.key.to_lowercase();
    let (policy, shards) = rule::read_keys(&section.without(OWN_KEYS), databases, Action::Purge)?;
    let rules: RedactRules = section.read("redact", redact::read)?.unwrap_or_default();
    if !rules.is_empty() {
        section.forbid(
            &["unlink", "large_objects"],
            "is about deleting, and `redact` deletes nothing",
        )?;
    }
    let name = SubjectBlock::policy_name(&kind, &policy.table);
    let block = SubjectBlock {
        kind,
        column: section.need("column")?.text()?,
        age: read_age(section)?,
        rules,
        state: None,
        policy: Arc::new(Policy { name, ..policy }),
    };
    Ok((block, shards))
}

fn read_age(section: &Section<'_>) -> Result<Option<Age>> {
    let Some(column) = section.read("age_column", Field::text)? else {
        return section.forbid(&["age_format", "age_zone"], "needs an `age_column`").map(|()| None);
    };
    let zone = section.read("age_zone", |field| field.parsed(parse_zone))?;
    Ok(Some(Age {
        column,
        format: section.read("age_format", |field| field.choice(&AgeFormat::NAMED))?,
        zone: zone.as_ref().and_then(TimeZone::iana_name).map(str::to_owned),
    }))
}
