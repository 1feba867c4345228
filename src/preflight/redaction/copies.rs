//! `redact` on `archive` and `copy`: no other column may carry a value into the copy.

use super::columns::CHECK;
use crate::db::driver::PENDING_PREFIX;
use crate::model::error::Result;
use crate::model::privacy::RedactRule;
use crate::model::schema::Family;
use crate::preflight::Finding;
use crate::preflight::context::Checks;
use crate::preflight::mentions::with_dependants;

pub async fn check(checks: &mut Checks<'_>, family: &Family) -> Result<()> {
    let archives = checks.policy.action.archives();
    for member in family.members.iter().filter(|member| !member.redacted.is_empty()) {
        let (table, label) = (&member.table, &member.table.label);
        let facts = checks.driver.update_facts(&table.name).await?;
        for redacted in &member.redacted {
            let (column, rule) = (&table.columns[redacted.column], &redacted.rule);
            let name = &column.name;
            let is_copied = |other: &&str| {
                !other.starts_with(PENDING_PREFIX)
                    && table.find(other).is_some_and(|it| !table.columns[it].is_redacted)
            };
            for other in with_dependants(&facts, name).into_iter().filter(is_copied) {
                let message = format!(
                    "{label}.{other} is generated from {name}, and would carry it into the copy"
                );
                checks.add(
                    Finding::refusal(CHECK, message).remedy(format!("Add {other} to redact.")),
                );
            }
            let lost = if archives { ", and a restore cannot bring it back" } else { "" };
            checks
                .add(Finding::note(CHECK, format!("in the copy, {label}.{name} is {rule}{lost}")));
            if archives && *rule == RedactRule::Null && !column.nullable {
                let message = format!(
                    "{label}.{name} is NOT NULL, so the archived rows cannot be restored in place"
                );
                checks.add(
                    Finding::warning(CHECK, message)
                        .remedy("To keep that possible, use { value = … }."),
                );
            }
        }
    }
    Ok(())
}
