//! Other policies on a table that is redacted in place.

use crate::model::error::{Kind, Result};
use crate::model::privacy::RedactRule;
use crate::model::schema::Family;
use crate::policy::{Config, Policy};
use crate::preflight::Finding;
use crate::preflight::context::Checks;
use crate::preflight::mentions::mentions;

const CHECK: &str = "overlap";

pub async fn check(checks: &mut Checks<'_>, config: &Config, family: &Family) -> Result<()> {
    let (own, table) = (checks.policy, family.root());
    let is_other =
        |other: &Policy| other.database.name == own.database.name && other.name != own.name;
    for other in config.policies.iter().filter(|it| is_other(it) && it.may_reach(&table.name)) {
        let spellings =
            [&other.table].into_iter().chain(other.children.iter().map(|child| &child.table));
        // Only a likely name is worth a look in the catalog.
        let is_likely =
            |spelling: &&String| spelling.to_lowercase().contains(&table.name.name.to_lowercase());
        for spelling in spellings.filter(is_likely) {
            match checks.driver.find_table(spelling).await {
                Ok(Some(found)) if found.name == table.name => {
                    compare(checks, family, other, *spelling == other.table);
                }
                Err(error) if error.kind != Kind::Refused => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}

fn compare(checks: &mut Checks<'_>, family: &Family, other: &Policy, is_root: bool) {
    let (table, theirs) = (family.root(), &other.name);
    for redacted in &family.members[0].redacted {
        let column = &table.columns[redacted.column].name;
        let name = format!("{}.{column}", table.label);
        let is_same = |typed: &str| {
            table.find_qualified(typed) == Some(redacted.column)
                && (is_root || table.find(typed).is_none())
        };
        if other.age.as_ref().is_some_and(|age| is_same(&age.column)) {
            let message =
                format!("policy {theirs} takes its age from {name}, which this policy would reset");
            checks.add(Finding::refusal(CHECK, message).remedy("Take it out of redact."));
        }
        let groups = other.keep_newest.iter().flat_map(|rule| &rule.per);
        let settings = other.retain_from.iter().flat_map(|rule| &rule.on).map(|(own, _)| own);
        if groups.chain(settings).any(|it| is_same(it)) && other.action.removes_rows() {
            let message = format!(
                "policy {theirs} chooses how long rows stay by {name}, which this policy would change"
            );
            checks.add(Finding::refusal(CHECK, message).remedy("Take it out of redact."));
        }
        if is_root
            && !other.action.updates_rows()
            && other.clause.as_ref().is_some_and(|it| mentions(it, column))
        {
            let message = format!(
                "the `where` of policy {theirs} reads {name}, so redacting it changes which rows that policy takes"
            );
            checks.add(Finding::warning(CHECK, message));
        }
        match other.redact.iter().find(|(typed, _)| is_same(typed)) {
            None if other.action.reads_rows() => {
                let message = format!(
                    "policy {theirs} copies {name} as it finds it, so a row that it reaches first keeps its value in the copy"
                );
                let remedy = format!("To rule that out, add the same redact to {theirs}.");
                checks.add(Finding::warning(CHECK, message).remedy(remedy));
            }
            Some((_, rule))
                if other.action.updates_rows() && undo_each_other(rule, &redacted.rule) =>
            {
                let message = format!(
                    "policy {theirs} redacts {name} by another rule, so each would redo the other's rows on every run"
                );
                let finding = match other.clause.is_some() || checks.policy.clause.is_some() {
                    true => Finding::warning(CHECK, message),
                    false => Finding::refusal(CHECK, message),
                };
                checks.add(finding.remedy("Make the later rule \"null\", or give the two conditions that no row can meet at once."));
            }
            _ => {}
        }
    }
}

/// Whether each rule takes the other's result for a value that is still to do.
fn undo_each_other(one: &RedactRule, other: &RedactRule) -> bool {
    match (one, other) {
        (RedactRule::Null, _) | (_, RedactRule::Null) => false,
        (RedactRule::KeepFirst(_), RedactRule::KeepFirst(_)) => false,
        _ => one != other,
    }
}
