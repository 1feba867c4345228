//! `retain_from`: the table of settings, and the join that gives each row at most one of them.

use std::sync::Arc;

use jiff::Timestamp;

use crate::db::source::days_in_use;
use crate::db::{PeriodRule, holds_numbers};
use crate::model::error::{Error, Result};
use crate::model::schema::{Column, Engine, Family, Table, Type};
use crate::policy::RetainFrom;
use crate::preflight::context::Checks;
use crate::preflight::{Finding, family};

const CHECK: &str = "retain_from";

/// Gives the rule, unless the policy has none or it is refused.
pub async fn resolve(
    checks: &mut Checks<'_>,
    family: &Family,
    now: Timestamp,
) -> Result<Option<PeriodRule>> {
    let Some(wanted) = &checks.policy.retain_from else { return Ok(None) };
    let rule = find(checks, family, wanted, now).await;
    checks.unless_refused(CHECK, rule)
}

/// Looks at the settings themselves, which needs the grant to read them.
pub async fn check_values(checks: &mut Checks<'_>, rule: &PeriodRule) -> Result<()> {
    let in_use = days_in_use(checks.driver, rule).await;
    if checks.unless_refused(CHECK, in_use)?.is_some_and(|in_use| in_use.is_empty()) {
        let (label, days) = (&rule.settings.label, &rule.settings.columns[rule.days].name);
        let message = format!("no row of {label} has a valid number of days in {days}");
        checks.add(Finding::warning(CHECK, message).remedy("Check that this is the right column."));
    }
    Ok(())
}

async fn find(
    checks: &mut Checks<'_>,
    family: &Family,
    wanted: &RetainFrom,
    now: Timestamp,
) -> Result<PeriodRule> {
    let (root, settings) =
        (family.root(), family::find(checks.driver, checks.policy, &wanted.table).await?);
    let label = &settings.label;
    if family.tables().any(|table| table.name == settings.name) {
        return Err(Error::refused(format!(
            "{label} sets the periods, so its rows cannot also leave with the policy's"
        ))
        .advise("Name a table that is neither the policy's own nor one of its children."));
    }
    if checks.properties(&settings.name).await?.hides_rows {
        return Err(Error::refused(format!(
            "row security may hide rows of {label}, and their periods with them"
        ))
        .advise("Connect as an account that sees all of that table."));
    }

    let days = position(&settings, &wanted.days)?;
    let column = &settings.columns[days];
    if root.engine != Engine::Sqlite && !holds_numbers(column) && !is_plain_text(column) {
        return Err(Error::refused(format!(
            "{label}.{} has the type {}",
            column.name, column.declared
        ))
        .advise("Set days to a column that holds a number of days."));
    }
    let mut join = Vec::new();
    for (ours, theirs) in &wanted.on {
        let (ours, theirs) =
            (&root.columns[position(root, ours)?], &settings.columns[position(&settings, theirs)?]);
        if !compare_alike(root.engine, ours, theirs) {
            return Err(Error::refused(format!(
                "{}.{} ({}) and {label}.{} ({}) differ in type or collation, so a row could get another's period",
                root.label, ours.name, ours.declared, theirs.name, theirs.declared
            ))
            .advise("Join columns of the same type and collation."));
        }
        join.push((ours.name.clone(), theirs.name.clone()));
    }
    let columns: Vec<_> = join.iter().map(|(_, theirs)| theirs.as_str()).collect();
    let indexes = checks.indexes(&settings.name).await?;
    if !indexes
        .iter()
        .any(|it| it.unique && it.columns.iter().all(|(name, _)| columns.contains(&&**name)))
    {
        let columns = columns.join(", ");
        return Err(Error::refused(format!(
            "{label} is not unique on {columns}, so a row could have several periods"
        ))
        .advise(format!("Join on a key of {label}, or give it a unique index on those columns.")));
    }
    let policy = Arc::new(checks.policy.clone());
    Ok(PeriodRule { settings, join, days, otherwise: wanted.otherwise, policy, now })
}

pub(super) fn position(table: &Table, name: &str) -> Result<usize> {
    table.find(name).ok_or_else(|| {
        let names: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
        Error::refused(format!("{} has no column {name}", table.label))
            .advise(format!("Its columns are: {}", names.join(", ")))
    })
}

fn is_plain_text(column: &Column) -> bool {
    column.kind == Type::Text && column.declared_type().mentions(&["char", "text", "enum"])
}

/// Whether two settings that the unique index tells apart can never equal one value of ours.
fn compare_alike(engine: Engine, ours: &Column, theirs: &Column) -> bool {
    match engine {
        Engine::Sqlite => !(theirs.declared_type().has_text_affinity() && ours.kind.is_number()),
        _ if holds_numbers(ours) || holds_numbers(theirs) => {
            holds_numbers(ours) && holds_numbers(theirs)
        }
        _ => {
            (ours.kind, &ours.collation, &ours.operator_schema)
                == (theirs.kind, &theirs.collation, &theirs.operator_schema)
                && ours.declared_type().is(&["uuid"]) == theirs.declared_type().is(&["uuid"])
        }
    }
}
