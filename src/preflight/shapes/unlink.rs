//! The columns of `unlink`: each must be a reference to the family that can be set to NULL.

use crate::db::Reference;
use crate::model::schema::Table;
use crate::preflight::Finding;
use crate::preflight::context::Checks;
use crate::preflight::family::Resolved;
use crate::preflight::mentions::mentions;

pub fn check(checks: &mut Checks<'_>, resolved: &Resolved, references: &[Reference]) {
    for (table, column) in &resolved.unlinked {
        if let Some((fault, remedy)) = fault(checks, resolved, references, (table, column)) {
            let message = format!("{}.{column} is in unlink, but {fault}", table.label);
            checks.add(Finding::refusal("unlink", message).remedy(remedy));
        }
    }
}

fn fault(
    checks: &Checks<'_>,
    resolved: &Resolved,
    references: &[Reference],
    (table, name): (&Table, &String),
) -> Option<(&'static str, &'static str)> {
    let (family, policy) = (&resolved.family, checks.policy);
    let (column, own) = (&table.columns[table.find(name)?], family.position_of(&table.name));
    let is_joined = family.members.iter().enumerate().any(|(position, member)| {
        let is_on = |(from, to): &(String, String)| {
            Some(position) == own && from == name
                || own.is_some() && member.parent == own && to == name
        };
        member.join.iter().any(is_on)
    });
    let clears = |it: &Reference| {
        it.from == table.name && it.clearing.as_ref().is_some_and(|it| it.columns.contains(name))
    };
    let conditions = family.members.iter().filter_map(|member| member.condition.as_ref());
    let mut clauses = conditions.map(|condition| condition.on("_m")).chain(policy.clause.clone());
    let rule = policy.record();
    let is_in_rule =
        ["keep_newest", "retain_from"].iter().any(|key| mentions(&rule[key].to_string(), name));
    let keeps = |spelling: &String| spelling.eq_ignore_ascii_case(&table.label);
    Some(if !column.nullable || column.generated {
        (
            "cannot be set to NULL",
            "Take it out of that list. The rows that it references then stay.",
        )
    } else if is_joined {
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
    } else if is_in_rule || clauses.any(|clause| mentions(&clause, name)) {
        (
            "the policy's rule uses it, so clearing it could make other rows expire",
            "Choose the rows by other columns.",
        )
    } else {
        return None;
    })
}
