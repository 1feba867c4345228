//! A trigger can change rows that no archive records, or copy a value that is being redacted, so
//! each must be accepted by name.

use super::references::label;
use super::waivers;
use crate::db::driver::Privilege;
use crate::db::{Reference, TriggerEvent};
use crate::model::error::Result;
use crate::model::schema::Family;
use crate::preflight::Finding;
use crate::preflight::context::Checks;

/// The triggers that a policy lets fire.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Accepted {
    None,
    /// Those in `allow_triggers`.
    Named,
    /// Any that the account cannot see, under a waiver.
    Unseen,
}

pub async fn check(
    checks: &mut Checks<'_>,
    family: &Family,
    references: &[Reference],
) -> Result<Accepted> {
    let mut accepted = Accepted::None;
    if !checks.writes() {
        return Ok(accepted);
    }
    let allowed = &checks.policy.allow_triggers;
    let (own, risk) = match checks.updates() {
        true => (TriggerEvent::Update, "It may copy the old values elsewhere."),
        false => (TriggerEvent::Delete, "What it changes is not archived."),
    };
    let mut fired: Vec<_> = family.tables().map(|it| (&it.name, it.label.clone(), own)).collect();
    for Reference { from, .. } in references.iter().filter(|it| it.clearing.is_some()) {
        let update = (from, label(family.root(), from), TriggerEvent::Update);
        if !fired.contains(&update) {
            fired.push(update);
        }
    }
    for (table, label, event) in fired {
        let (kind, cause) = match event {
            TriggerEvent::Update if checks.updates() => ("update", "on every update of"),
            TriggerEvent::Update => ("update", "when a reference is cleared in"),
            _ => ("delete", "on every delete from"),
        };
        let seen = checks.driver.triggers(table, event).await?;
        if !seen.complete
            && let Some(account) = checks.driver.account().await?
        {
            let message = format!("this account cannot see whether {label} has {kind} triggers");
            let grant = account.grant(&[Privilege::Trigger], table);
            waivers::refuse(checks, waivers::TRIGGERS, message, grant);
            if checks.policy.waive.iter().any(|name| name == waivers::TRIGGERS) {
                accepted = Accepted::Unseen;
            }
        }
        for name in seen.items {
            let message = format!("trigger {name} fires {cause} {label}");
            checks.add(match allowed.iter().any(|it| it.to_lowercase() == name.to_lowercase()) {
                true => {
                    accepted = accepted.max(Accepted::Named);
                    Finding::note(waivers::TRIGGERS, message)
                }
                false => Finding::refusal(waivers::TRIGGERS, message)
                    .remedy(format!("{risk} To accept that, add: allow_triggers = [{name:?}]")),
            });
        }
    }
    Ok(accepted)
}
