//! The columns of `unlink`: each must be a reference to the family that can be set to NULL.

use crate::db::Reference;
use crate::db::driver::{ForeignKey, UpdateFacts};
use crate::model::error::{Kind, Result};
use crate::model::schema::Table;
use crate::policy::Policy;
use crate::preflight::Finding;
use crate::preflight::checks::references::label;
use crate::preflight::context::Checks;
use crate::preflight::family::Resolved;
use crate::preflight::mentions::{mentions, with_dependants};

/// What completes "it is in unlink, but", and the remedy.
type Fault = (String, &'static str);

pub async fn check(
    checks: &mut Checks<'_>,
    resolved: &Resolved,
    references: &[Reference],
) -> Result<()> {
    for (table, column) in &resolved.unlinked {
        let facts = match checks.driver.update_facts(&table.name).await {
            // The check of the grants says which is missing.
            Err(error) if error.kind == Kind::Denied => UpdateFacts::default(),
            facts => facts?,
        };
        let inbound = checks.driver.inbound_keys(&table.name).await?.items;
        let in_use = |changed: &str| {
            let (cause, remedy) = use_of(checks.policy, resolved, &inbound, (table, changed))?;
            Some(match changed == column {
                true => (cause, remedy),
                false => (format!("{changed} is generated from it, and {cause}"), remedy),
            })
        };
        let fault = unfit(checks.policy, resolved, references, (table, column))
            .or_else(|| with_dependants(&facts, column).into_iter().find_map(in_use));
        if let Some((fault, remedy)) = fault {
            let message = format!("{}.{column} is in unlink, but {fault}", table.label);
            checks.add(Finding::refusal("unlink", message).remedy(remedy));
        }
    }
    Ok(())
}

/// Why the column is no reference that can be cleared.
fn unfit(
    policy: &Policy,
    resolved: &Resolved,
    references: &[Reference],
    (table, name): (&Table, &String),
) -> Option<Fault> {
    let (column, own) =
        (&table.columns[table.find(name)?], resolved.family.position_of(&table.name));
    let clears = |it: &Reference| {
        it.from == table.name && it.clearing.as_ref().is_some_and(|it| it.columns.contains(name))
    };
    let keeps = |spelling: &String| spelling.eq_ignore_ascii_case(&table.label);
    let (cause, remedy) = if !column.nullable || column.generated {
        (
            "cannot be set to NULL",
            "Take it out of that list. The rows that it references then stay.",
        )
    } else if is_joined(resolved, table, name) {
        ("joins a child to its parent", "Take it out of unlink, or its table out of children.")
    } else if !references.iter().any(clears) {
        (
            "has no foreign key to the policy's tables",
            "Take it out of that list. It keeps no row in place.",
        )
    } else if policy.keep_referenced_by.iter().any(keeps) {
        ("its table is in keep_referenced_by", "Take it out of one of those lists.")
    } else if own.is_some() && table.key.is_empty() && policy.action.archives() {
        (
            "its table has no key, so a restore could not put the reference back",
            "Take it out of that list.",
        )
    } else {
        return None;
    };
    Some((cause.to_owned(), remedy))
}

/// What depends on a column that clearing would change. A hold's columns need no check: a held row
/// is never changed, and so stays held.
fn use_of(
    policy: &Policy,
    resolved: &Resolved,
    inbound: &[ForeignKey],
    (table, name): (&Table, &str),
) -> Option<Fault> {
    let (family, column) = (&resolved.family, table.find(name)?);
    let is_it = |other: &String| table.find(other) == Some(column);
    let conditions = family.members.iter().filter_map(|member| member.condition.as_ref());
    let mut clauses = conditions.map(|condition| condition.on("_m")).chain(policy.clause.clone());
    let own = family.position_of(&table.name);
    let groups = policy.keep_newest.iter().flat_map(|rule| &rule.per);
    let settings = policy.retain_from.iter().flat_map(|rule| &rule.on);
    let mut of_root = (policy.age.iter().map(|age| &age.column))
        .chain(groups)
        .chain(settings.map(|(own, _)| own));
    let is_setting = policy.retain_from.iter().any(|rule| {
        mentions(&rule.table, &table.name.name)
            && (is_it(&rule.days) || rule.on.iter().any(|(_, theirs)| is_it(theirs)))
    });
    let take_out = "Take it out of unlink. The rows that it references then stay.";
    if own == Some(0) && of_root.any(is_it)
        || is_setting
        || clauses.any(|clause| mentions(&clause, name))
    {
        let cause = "the policy's rule uses it, so clearing it could make other rows expire";
        Some((cause.to_owned(), "Choose the rows by other columns."))
    } else if is_joined(resolved, table, name) {
        Some(("it joins a child to its parent".to_owned(), take_out))
    } else if own.is_some() && table.key_columns().any(|it| it == column) {
        Some(("it is part of the key".to_owned(), take_out))
    } else {
        let key = inbound.iter().find(|key| key.join.iter().any(|(_, to)| is_it(to)))?;
        let (from, name) = (label(family.root(), &key.from), &key.name);
        let cause = format!(
            "{from} references it ({name}), so clearing it would change or orphan rows of {from}"
        );
        Some((cause, take_out))
    }
}

fn is_joined(resolved: &Resolved, table: &Table, name: &str) -> bool {
    let own = resolved.family.position_of(&table.name);
    resolved.family.members.iter().enumerate().any(|(position, member)| {
        member.join.iter().any(|(from, to)| {
            Some(position) == own && from == name
                || own.is_some() && member.parent == own && to == name
        })
    })
}
