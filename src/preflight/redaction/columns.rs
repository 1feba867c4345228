//! From the names in `redact` to the family's columns, and whether each rule's result fits.

use std::sync::Arc;

use crate::db::dialect::{Query, redaction};
use crate::db::driver::{Driver, UpdateFacts};
use crate::model::error::{Kind, Result};
use crate::model::privacy::{
    HASH_DIGITS, HASH_PREFIX, PrivacyKey, RedactRule, RedactRules, RedactedColumn,
};
use crate::model::row::Value;
use crate::model::schema::{Column, Derived, Engine, Family, Table, Type};
use crate::policy::{Config, Policy};
use crate::preflight::Finding;
use crate::preflight::context::Checks;

pub const CHECK: &str = "redact";

/// Puts the rules in the family's members. Gives whether all of them fit, and the privacy key.
pub async fn resolve(
    checks: &mut Checks<'_>,
    config: &Config,
    family: &mut Family,
) -> Result<(bool, Option<Arc<PrivacyKey>>)> {
    let policy = checks.policy;
    let key = config.privacy_key("the rule \"hash\"");
    let key = match policy.redact.iter().any(|(_, rule)| *rule == RedactRule::Hash) {
        true => checks.unless_refused(CHECK, key)?,
        // Settling another policy's segment may need it.
        false => key.ok(),
    };
    let (before, mut by_member) =
        (checks.findings.len(), vec![RedactRules::new(); family.members.len()]);
    for (name, rule) in &policy.redact {
        let is_qualified =
            |table: &Table| table.find(name).is_none() && table.find_qualified(name).is_some();
        let child =
            family.tables().position(is_qualified).filter(|_| family.root().find(name).is_none());
        by_member[child.unwrap_or(0)].push((name.clone(), rule.clone()));
    }
    for (member, rules) in by_member.iter().enumerate().filter(|(_, rules)| !rules.is_empty()) {
        let table = &family.members[member].table;
        let Some(mut columns) = checks.unless_refused(CHECK, redaction::resolve(table, rules))?
        else {
            continue;
        };
        for redacted in &columns {
            if let Some(role) = role(policy, family, member, redacted.column) {
                let message = format!(
                    "{}.{} cannot be redacted, since it {role}",
                    table.label, table.columns[redacted.column].name
                );
                checks.add(Finding::refusal(CHECK, message).remedy("Take it out of redact."));
            }
        }
        if table.engine == Engine::Postgres {
            let facts = checks.driver.update_facts(&table.name).await?;
            for redacted in &mut columns {
                let fitted = fit_on_postgres(checks.driver, table, &facts, redacted).await;
                checks.unless_refused(CHECK, fitted)?;
            }
        }
        let own = &mut family.members[member];
        for redacted in columns.iter().filter(|_| policy.action.reads_rows()) {
            own.table.columns[redacted.column].is_redacted = true;
        }
        own.redacted = columns;
    }
    Ok((checks.findings.len() == before, key))
}

/// What a run needs a column's own values for. It completes "it …".
pub fn role(
    policy: &Policy,
    family: &Family,
    member: usize,
    column: usize,
) -> Option<&'static str> {
    let own = &family.members[member];
    let is = |name: &String| own.table.find(name) == Some(column);
    let mut children = family.members.iter().filter(|child| child.parent == Some(member));
    let stands_in = own.keyless.as_ref().is_some_and(|keyless| {
        let finds_copies =
            keyless.in_history.iter().chain(&keyless.in_restore).any(|it| *it == column);
        keyless.walk.iter().any(|part| part.column == column)
            || policy.action.archives() && finds_copies
    });
    let is_object =
        |other: &Column| matches!(&other.derived, Some(Derived::LargeObject(name)) if is(name));
    Some(if own.table.key_columns().any(|it| it == column) {
        "is part of the key"
    } else if stands_in {
        "stands in for the key"
    } else if member == 0 && policy.age.as_ref().is_some_and(|age| is(&age.column)) {
        "holds the row's age"
    } else if own.join.iter().any(|(name, _)| is(name))
        || children.any(|child| child.join.iter().any(|(_, name)| is(name)))
    {
        "joins a child to its parent"
    } else if own.pointers.iter().any(is) {
        "is a reference that a restore fills in"
    } else if own.table.columns[column].derived.is_some() || own.table.columns.iter().any(is_object)
    {
        "is one of large_objects"
    } else {
        return None;
    })
}

/// Has the server cast the result, since only it knows a domain's or an enum's values. A constant
/// takes the spelling in which the column would give it back.
async fn fit_on_postgres(
    driver: &mut dyn Driver,
    table: &Table,
    facts: &UpdateFacts,
    redacted: &mut RedactedColumn,
) -> Result<()> {
    let (column, dialect) = (&table.columns[redacted.column], driver.dialect());
    let is_string = !facts.not_strings.contains(&column.name);
    let misfit = redaction::misfit(table, column, &redacted.rule);
    let hash = format!("{HASH_PREFIX}{}", "f".repeat(HASH_DIGITS));
    let sample = match redacted.rule {
        RedactRule::Hash | RedactRule::KeepFirst(_) if !is_string => return Err(misfit),
        RedactRule::KeepFirst(_) => return Ok(()),
        RedactRule::Hash => Value::Text(&hash),
        RedactRule::Null | RedactRule::Value(_) => redacted.constant(),
    };
    let mut literal = String::new();
    dialect.literal(column, sample, &mut literal);
    let named = [(format!("CAST({literal} AS {})", column.declared), column)];
    let query = Query::new(format!("SELECT {}", dialect.select_list(&named)), &named);
    let stored = match driver.fetch_key(&query).await {
        Err(error) if matches!(error.kind, Kind::Failed | Kind::Constraint) => return Err(misfit),
        // The check of the grants says which is missing.
        Err(error) if error.kind == Kind::Denied => return Ok(()),
        stored => stored?,
    };
    // A cast silently cuts a text to the type's length.
    let trimmed = |value: Value<'_>| value.to_string().trim_end_matches(' ').to_owned();
    let value = stored.as_ref().and_then(|cell| cell.row().get(0));
    if is_string && column.kind == Type::Text && value.map(trimmed) != Some(trimmed(sample)) {
        return Err(misfit);
    }
    if let Some(stored) = stored.filter(|_| !redacted.constant.is_empty()) {
        redacted.constant = stored.0;
    }
    Ok(())
}
