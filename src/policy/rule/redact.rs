//! The `redact` key: a rule for each of some columns.

use crate::model::error::Result;
use crate::model::privacy::{RedactRule, RedactRules};
use crate::policy::document::Field;

const RULE_KEYS: [&str; 2] = ["value", "keep_first"];
const RULES: &str = "\"null\", \"hash\", { value = \"…\" } or { keep_first = N }";
const MAX_COLUMNS: usize = 200;

pub fn read(field: Field<'_>) -> Result<RedactRules> {
    let mut rules = RedactRules::new();
    if field.is_table() {
        read_columns(field, "", &mut rules)?;
    }
    match rules.len() {
        1..=MAX_COLUMNS => Ok(rules),
        _ => Err(field.must_be(format!("1 to {MAX_COLUMNS} columns, as in: {{ ip = \"null\" }}"))),
    }
}

/// TOML reads `items.note = "null"` as a table in a table.
fn read_columns(field: Field<'_>, prefix: &str, rules: &mut RedactRules) -> Result<()> {
    for entry in field.entries()? {
        let name = format!("{prefix}{}", entry.key.trim());
        let inner = if entry.is_table() { entry.entries()? } else { Vec::new() };
        let is_column = |it: &Field<'_>| {
            !RULE_KEYS.contains(&it.key) && (it.is_table() || read_rule(*it).is_ok())
        };
        match inner.first().is_some_and(is_column) {
            true => read_columns(entry, &format!("{name}."), rules)?,
            false => rules.push((name, read_rule(entry)?)),
        }
    }
    Ok(())
}

fn read_rule(field: Field<'_>) -> Result<RedactRule> {
    if !field.is_table() {
        return match field.text().map(|word| word.to_lowercase()).as_deref() {
            Ok("null") => Ok(RedactRule::Null),
            Ok("hash") => Ok(RedactRule::Hash),
            _ => Err(field.must_be(RULES)),
        };
    }
    match field.section(&RULE_KEYS)?.one_of(&RULE_KEYS)? {
        Some(value) if value.key == "value" => Ok(RedactRule::Value(value.verbatim()?)),
        Some(length) => Ok(RedactRule::KeepFirst(length.whole(0, 1_000_000)? as u32)),
        None => Err(field.must_be(RULES)),
    }
}
