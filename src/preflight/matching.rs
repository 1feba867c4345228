//! A table that came under its policy by a pattern, which nobody may have looked at yet.

use crate::archive::Archive;
use crate::model::error::{Kind, Result};
use crate::model::schema::Table;
use crate::policy::Config;
use crate::preflight::Finding;
use crate::preflight::context::Checks;

/// The check whose warning says that the policy has never run on the table.
pub const NEW_TABLE: &str = "new_table";

pub async fn check(checks: &mut Checks<'_>, config: &Config, root: &Table) -> Result<()> {
    let policy = checks.policy;
    let Some(matched) = &policy.matched else { return Ok(()) };
    if let Some(error) = matched.objection.clone() {
        checks.add(Finding { remedy: error.advice, ..Finding::refusal("tables", error.message) });
    }
    let Some(pattern) = policy.pattern() else { return Ok(()) };
    let log = match Archive::for_reading(config)?.log(&policy.database.name, &root.label).await {
        // Whatever opens the log next reports that.
        Err(error) if error.kind == Kind::Damage => return Ok(()),
        log => log?,
    };
    if !log.has_run(&policy.name) {
        let runs = log.recent_runs();
        let mut message =
            format!("{} newly matches {pattern} of policy {}", root.label, matched.set.name);
        message
            .extend(runs.last().map(|run| format!(", and policy {} ran on it last", run.policy)));
        let remedy = "If the policy is not meant for it, add it to `exclude`.";
        checks.add(Finding::warning(NEW_TABLE, message).remedy(remedy));
    }
    Ok(())
}
