//! A purge and an archive on one table: whichever runs first takes the rows that both match.

use crate::model::error::{Kind, Result};
use crate::model::schema::Family;
use crate::policy::{Config, MatchState};
use crate::preflight::Finding;
use crate::preflight::context::Checks;

pub async fn check(checks: &mut Checks<'_>, config: &Config, family: &Family) -> Result<()> {
    let own = checks.policy;
    for other in config.policies.iter().filter(|other| other.database.name == own.database.name) {
        let is_shared = own.action.removes_rows() && other.action.removes_rows();
        let (purge, archive) = match (own.action.archives(), other.action.archives()) {
            (false, true) if is_shared => (&own.name, &other.name),
            (true, false) if is_shared => (&other.name, &own.name),
            _ => continue,
        };
        let runs = !matches!(other.state(), Some(MatchState::MinimumOnly { .. }));
        if !runs || !family.tables().any(|table| other.may_reach(&table.name)) {
            continue;
        }
        let children = other.children.iter().map(|child| &child.table);
        for spelling in [&other.table].into_iter().chain(children) {
            // Only a likely name is worth a look in the catalog.
            let lower = spelling.to_lowercase();
            if !family.tables().any(|table| lower.contains(&table.name.name.to_lowercase())) {
                continue;
            }
            let table = match checks.driver.find_table(spelling).await {
                Err(error) if error.kind == Kind::Refused => None,
                found => found?,
            };
            if let Some(table) = table.filter(|it| family.tables().any(|own| own.name == it.name)) {
                let message = format!(
                    "policy {purge} may purge rows of {} first, before {archive} archives them",
                    table.label
                );
                let remedy = "Give the two policies conditions that no row can meet at once.";
                checks.add(Finding::warning("overlap", message).remedy(remedy));
                break;
            }
        }
    }
    Ok(())
}
