//! A `where` that reads the policy's own tables matches other rows as rows go.

use crate::model::error::Result;
use crate::model::schema::Family;
use crate::preflight::Finding;
use crate::preflight::context::Checks;
use crate::preflight::mentions::{after_each, mentions};

/// Gives whether the rule may be such a one.
pub async fn check(checks: &mut Checks<'_>, family: &Family) -> Result<bool> {
    let clause = checks
        .policy
        .clause
        .as_ref()
        .filter(|clause| clause.contains('(') || mentions(clause, "in"));
    let Some(clause) = clause.filter(|_| checks.writes()) else { return Ok(false) };
    // SQLite reads a table in `x IN name`, and the servers in `(TABLE name)`.
    let has_subquery = mentions(clause, "select")
        || mentions(clause, "table")
        || after_each(clause, "in").iter().any(|next| next != "(");
    // A name before a dot only says whose column follows.
    let reads = |name: &String| {
        let places = after_each(clause, name);
        places.iter().any(|next| next == "(" || has_subquery && next != ".")
    };
    let relatives = checks.driver.relatives(family).await?;
    let own = family.tables().map(|table| &table.name).chain(&relatives).map(|it| &it.name);
    let cause = match own.filter(|_| has_subquery).find(|name| reads(name)) {
        Some(table) => format!("reads {table}"),
        None => match checks.driver.views_and_functions(clause).await?.into_iter().find(reads) {
            Some(name) => format!("uses {name}, which may read {}", family.root().label),
            None => return Ok(false),
        },
    };
    let message = format!(
        "the policy's `where` {cause}, so what it matches can change as rows go. A run takes only \
         rows that matched at its start, but the next run may match more"
    );
    let remedy = "Make sure that the rule is still right once its rows have gone.";
    checks.add(Finding::warning("where", message).remedy(remedy));
    Ok(true)
}
