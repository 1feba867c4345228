//! Children that belong to several kinds of parent, and the `where` that tells which.

use crate::model::error::{Kind, Result};
use crate::model::schema::{Condition, Family, Member};
use crate::preflight::Finding;
use crate::preflight::context::Checks;
use crate::preflight::family::Resolved;
use crate::preflight::mentions::mentions;

/// Gives whether every child's `where` is safe to put in a statement.
pub async fn check(checks: &mut Checks<'_>, resolved: &Resolved) -> Result<bool> {
    let (family, mut are_sound) = (&resolved.family, true);
    for (position, member) in family.members.iter().enumerate().skip(1) {
        match &member.condition {
            Some(condition) => are_sound &= is_sound(checks, family, member, condition).await?,
            None => warn_of_half_a_pair(checks, resolved, member),
        }
        if checks.deletes()
            && family.is_reached_by_subquery(position)
            && member.table.key.is_empty()
        {
            let message = format!(
                "{} has no key, and a subquery chooses its rows, so a DELETE could take other rows than were read",
                member.table.label
            );
            let remedy = "Put the subquery's result in the child's `where` as a constant.";
            checks.add(Finding::refusal("where", message).remedy(remedy));
        }
    }
    Ok(are_sound)
}

async fn is_sound(
    checks: &mut Checks<'_>,
    family: &Family,
    member: &Member,
    condition: &Condition,
) -> Result<bool> {
    let (table, test) = (&member.table, condition.on("_m1"));
    let (label, from) = (&table.label, checks.driver.dialect().table(&table.name));
    let refuse =
        |message: String, remedy: String| Finding::refusal("where", message).remedy(remedy);
    // With the table joined to itself, the server rejects any of its columns that has no alias.
    let statement = format!("SELECT 1 FROM {from} AS _m1, {from} AS _m2 WHERE {test}");
    let subqueries = test.to_lowercase();
    let subqueries = subqueries.split_once("from").map_or("", |(_, rest)| rest);
    let read =
        family.tables().find(|own| condition.has_subquery && mentions(subqueries, &own.name.name));
    let finding = match (checks.driver.rehearse(&statement).await, read) {
        (Err(error), _)
            if matches!(
                error.kind,
                Kind::Failed | Kind::SchemaChanged | Kind::Denied | Kind::Constraint
            ) =>
        {
            refuse(
                format!("{} rejects the `where` of {label}: {}", table.engine, error.message),
                format!(
                    "Write one condition on the columns of {label}. Inside a subquery, write them as {}.COLUMN.",
                    table.name.name
                ),
            )
        }
        (Err(error), _) => return Err(error),
        (Ok(()), Some(read)) => refuse(
            format!("the `where` of {label} reads {}, which changes as rows go", read.label),
            "Use only the child's own columns, and tables that the policy does not change.".into(),
        ),
        (Ok(()), None) if checks.driver.needs_own_zone(table, &test).await? => refuse(
            format!(
                "the `where` of {label} may depend on the server's time zone, which is not UTC"
            ),
            "Compare the child's columns with constants, and leave out TIMESTAMP columns.".into(),
        ),
        (Ok(()), None) => return Ok(true),
    };
    checks.add(finding);
    Ok(false)
}

fn warn_of_half_a_pair(checks: &mut Checks<'_>, resolved: &Resolved, member: &Member) {
    let table = &member.table;
    let is_joined = |name: &str| member.join.iter().any(|(own, _)| own == name);
    let mut keys = member.parent.iter().flat_map(|parent| &resolved.inbound[*parent]);
    if keys.any(|key| key.from == table.name && key.join.iter().all(|(own, _)| is_joined(own))) {
        return;
    }
    for (id, _) in &member.join {
        let Some(kind) = table.kind_column_of(id).filter(|kind| !is_joined(&kind.name)) else {
            continue;
        };
        let message = format!(
            "{}.{id} has no foreign key, and {} may say which table it points at, so rows of other parents could leave too",
            table.label, kind.name
        );
        let remedy = format!("If so, add to that child: where = \"{} = '…'\"", kind.name);
        checks.add(Finding::warning("polymorphic", message).remedy(remedy));
    }
}
