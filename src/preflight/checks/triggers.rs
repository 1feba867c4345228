//! A delete trigger can change rows that no archive records, so each must be accepted by name.

use super::waivers;
use crate::db::TriggerEvent;
use crate::db::driver::Privilege;
use crate::model::error::Result;
use crate::model::schema::Family;
use crate::preflight::Finding;
use crate::preflight::context::Checks;

/// The delete triggers that a policy lets fire.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Accepted {
    None,
    /// Those in `allow_triggers`.
    Named,
    /// Any that the account cannot see, under a waiver.
    Unseen,
}

pub async fn check(checks: &mut Checks<'_>, family: &Family) -> Result<Accepted> {
    let mut accepted = Accepted::None;
    if !checks.deletes() {
        return Ok(accepted);
    }
    let allowed = &checks.policy.allow_triggers;
    for table in family.tables() {
        let label = &table.label;
        let seen = checks.driver.triggers(&table.name, TriggerEvent::Delete).await?;
        if !seen.complete
            && let Some(account) = checks.driver.account().await?
        {
            let message = format!("this account cannot see whether {label} has delete triggers");
            let grant = account.grant(&[Privilege::Trigger], &table.name);
            waivers::refuse(checks, waivers::TRIGGERS, message, grant);
            if checks.policy.waive.iter().any(|name| name == waivers::TRIGGERS) {
                accepted = Accepted::Unseen;
            }
        }
        for name in seen.items {
            let message = format!("trigger {name} fires on every delete from {label}");
            checks.add(match allowed.iter().any(|it| it.to_lowercase() == name.to_lowercase()) {
                true => {
                    accepted = accepted.max(Accepted::Named);
                    Finding::note(waivers::TRIGGERS, message)
                }
                false => Finding::refusal(waivers::TRIGGERS, message).remedy(format!(
                    "What it changes is not archived. To accept that, add: allow_triggers = [{name:?}]"
                )),
            });
        }
    }
    Ok(accepted)
}
