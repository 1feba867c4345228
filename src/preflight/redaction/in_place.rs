//! What would go wrong if `action = "redact"` updated these columns.

use super::columns::{CHECK, role};
use crate::db::InPlace;
use crate::db::dialect::redaction;
use crate::db::driver::{PendingIndex, Privilege, TriggerEvent, UniqueIndex, UpdateFacts};
use crate::model::error::Result;
use crate::model::privacy::{RedactRule, RedactedColumn};
use crate::model::schema::{Family, Table};
use crate::preflight::Finding;
use crate::preflight::checks::triggers::Accepted;
use crate::preflight::checks::waivers;
use crate::preflight::context::Checks;
use crate::preflight::family::Resolved;
use crate::preflight::mentions::{after_each, mentions, with_dependants};

pub async fn check(
    checks: &mut Checks<'_>,
    resolved: &Resolved,
    accepted: Accepted,
) -> Result<InPlace> {
    let (family, table) = (&resolved.family, resolved.family.root());
    let (redacted, label) = (&family.members[0].redacted, &table.label);
    let facts = checks.driver.update_facts(&table.name).await?;
    for own in redacted {
        column(checks, resolved, &facts, own).await?;
    }
    for rule in &facts.rules {
        let message = format!("rule {rule} rewrites every UPDATE of {label}");
        let remedy = "Drop the rule, or make it a trigger and name that in allow_triggers.";
        checks.add(Finding::refusal("rules", message).remedy(remedy));
    }
    for part in &facts.unidentified {
        let message = format!("{part} publishes its updates, and has no replica identity");
        let alter =
            checks.driver.without_queueing(&format!("ALTER TABLE {part} REPLICA IDENTITY FULL;"));
        checks.add(Finding::refusal("replica_identity", message).remedy(format!("Run: {alter}")));
    }
    let is_assigned =
        |name: &str| after_each(&facts.trigger_code, name).iter().any(|it| it == "=" || it == ":");
    if let Some(age) = checks.policy.age.as_ref().filter(|age| is_assigned(&age.column)) {
        let message = format!(
            "an update trigger of {label} sets {}, so redacting a row would reset its age",
            age.column
        );
        let remedy = "Choose an age_column that no trigger sets.";
        checks.add(Finding::refusal(CHECK, message).remedy(remedy));
    }
    let may_fire_triggers = accepted != Accepted::None;
    keyless(checks, family, may_fire_triggers);
    let mut self_updating = checks.driver.self_updating_columns(&table.name).await?;
    self_updating.retain(|name| redacted.iter().all(|it| table.columns[it.column].name != *name));
    let triggers = checks.driver.triggers(&table.name, TriggerEvent::Update).await?.items;
    Ok(InPlace { self_updating, triggers, may_fire_triggers, index_condition: None })
}

async fn column(
    checks: &mut Checks<'_>,
    resolved: &Resolved,
    facts: &UpdateFacts,
    redacted: &RedactedColumn,
) -> Result<()> {
    let (policy, family, table) = (checks.policy, &resolved.family, resolved.family.root());
    let (column, rule) = (&table.columns[redacted.column], &redacted.rule);
    let (name, changed) =
        (format!("{}.{}", table.label, column.name), with_dependants(facts, &column.name));
    let is_changed = |other: &String| changed.iter().any(|it| table.find(it) == table.find(other));
    let mut refuse = |cause: String, remedy: &str| {
        checks.add(Finding::refusal(CHECK, format!("{name} {cause}")).remedy(remedy));
    };
    let take_out = "Take it out of redact.";
    if column.generated {
        refuse(
            "is generated, so no UPDATE can set it".into(),
            "Redact the columns that it is made from.",
        );
    } else if *rule == RedactRule::Null && !column.nullable {
        refuse(
            "is NOT NULL, so it cannot be set to NULL".into(),
            "Use { value = … }, or let it be NULL.",
        );
    }
    for other in &changed[1..] {
        if let Some(role) = table.find(other).and_then(|at| role(policy, family, 0, at)) {
            refuse(
                format!("cannot be redacted, since {other} is generated from it and {role}"),
                take_out,
            );
        }
    }
    if changed.iter().any(|it| mentions(&facts.partition_key, it)) {
        refuse("chooses the row's partition, so redacting it would move the row".into(), take_out);
    }
    let groups = policy.keep_newest.iter().flat_map(|rule| &rule.per);
    let settings = policy.retain_from.iter().flat_map(|rule| &rule.on).map(|(own, _)| own);
    if groups.chain(settings).any(is_changed) {
        refuse("decides which rows expire, under keep_newest or retain_from".into(), take_out);
    }
    for key in
        resolved.inbound[0].iter().filter(|key| key.join.iter().any(|(_, it)| is_changed(it)))
    {
        refuse(format!("is referenced by {} ({})", key.from.name, key.name), take_out);
    }
    if matches!(rule, RedactRule::Hash | RedactRule::KeepFirst(_))
        && facts.referencing.iter().any(is_changed)
    {
        let remedy = "Use \"null\", or a { value = … } that the other table has.";
        refuse(format!("is a foreign key, and would reference nothing once {rule}"), remedy);
    }
    let has_changed = |index: &&UniqueIndex| {
        index.parts.iter().any(|part| changed.iter().any(|it| mentions(part, it)))
    };
    for index in
        facts.unique.iter().filter(has_changed).filter(|index| !has_whole_key(table, index))
    {
        checks.findings.extend(collision(&name, rule, index));
    }
    hidden_references(checks, resolved, &changed).await?;
    checks.add(Finding::note(CHECK, format!("{name} is {rule}")));
    Ok(())
}

fn has_whole_key(table: &Table, index: &UniqueIndex) -> bool {
    let has =
        |at: usize| index.parts.iter().any(|part| part.trim_matches('"') == table.columns[at].name);
    !table.key.is_empty() && table.key_columns().all(has)
}

fn collision(name: &str, rule: &RedactRule, index: &UniqueIndex) -> Option<Finding> {
    let fills_nulls =
        |part: &String| ["coalesce", "ifnull"].iter().any(|word| mentions(part, word));
    let index_name = &index.name;
    match rule {
        RedactRule::Null if !index.nulls_collide && !index.parts.iter().any(fills_nulls) => None,
        RedactRule::Value(text) if index.condition.contains(&format!("'{text}'")) => None,
        RedactRule::Hash => Some(Finding::note(
            CHECK,
            format!(
                "{name} is in the unique index {index_name}, so a value that returns after it was hashed cannot be hashed again, and its row is counted as failed"
            ),
        )),
        _ => {
            let message = format!(
                "{name} is in the unique index {index_name}, so rows would collide once it is {rule}"
            );
            let others =
                if *rule == RedactRule::Null { "\"hash\"" } else { "\"hash\" or \"null\"" };
            Some(Finding::refusal(CHECK, message).remedy(format!("Use {others}.")))
        }
    }
}

/// MySQL hides foreign keys from an account without grants. They reference only indexed columns.
async fn hidden_references(
    checks: &mut Checks<'_>,
    resolved: &Resolved,
    changed: &[&str],
) -> Result<()> {
    let (table, unseen) =
        (resolved.family.root(), resolved.inbound[0].iter().find(|key| key.join.is_empty()));
    if resolved.sees_all_keys && unseen.is_none() {
        return Ok(());
    }
    let indexes = checks.indexes(&table.name).await?;
    let mut indexed =
        indexes.iter().flat_map(|index| &index.columns).map(|(name, _)| name.as_str());
    let Some(name) = indexed.find(|name| changed.contains(name)) else { return Ok(()) };
    if let Some(account) = checks.driver.account().await? {
        let message = format!(
            "this account cannot see whether a foreign key references {}.{name}",
            table.label
        );
        let grant = unseen
            .map_or(account.grant_process(), |key| account.grant(&[Privilege::Select], &key.from));
        waivers::refuse(checks, waivers::FOREIGN_KEYS, message, grant);
    }
    Ok(())
}

/// Without a key, a batch is one UPDATE, and cannot come back to a row.
fn keyless(checks: &mut Checks<'_>, family: &Family, may_fire_triggers: bool) {
    let policy = checks.policy;
    let has_subquery = policy.keep_newest.is_some()
        || policy.retain_from.is_some()
        || policy.clause.as_ref().is_some_and(|clause| mentions(clause, "select"));
    let obstacle = match family.keyless() {
        Some(_) if policy.redact.iter().any(|(_, rule)| *rule == RedactRule::Hash) => {
            "so a hash cannot be written to the row that it was made from"
        }
        Some(_) if may_fire_triggers => "so a row cannot be checked after a trigger has fired",
        Some(_) if has_subquery && family.is_walked_by_index() => {
            "so a row cannot be locked before other tables are read for it"
        }
        _ => return,
    };
    let message = format!("{} has no key, {obstacle}", family.root().label);
    let remedy = "Add a primary key, or a unique index on NOT NULL columns.";
    checks.add(Finding::refusal("key", message).remedy(remedy));
}

/// The index by age of the rows that are left to do. Without one, a run reads those that are done too.
pub async fn pending_index(
    checks: &mut Checks<'_>,
    family: &Family,
) -> Result<Option<PendingIndex>> {
    let (root, policy) = (&family.members[0], checks.policy);
    let age = policy.age.as_ref().filter(|_| policy.expiry.is_some() && family.can_walk_by_age());
    let Some(age) = age.and_then(|age| root.table.find(&age.column)) else { return Ok(None) };
    let pending = redaction::pending(&*checks.driver.dialect(), &root.table, &root.redacted);
    checks
        .driver
        .pending_index(&root.table.name, &root.table.columns[age].name, &pending)
        .await
        .map(Some)
}
