//! The policy's `where`: one expression, by our reading and by the server's.

use super::{Checks, Finding};
use crate::db::session;
use crate::error::{Kind, Result};
use crate::policy;
use crate::schema::Table;

/// Gives whether the clause is safe to put in a statement.
pub async fn check(checks: &mut Checks<'_>, root: &Table) -> Result<bool> {
    let Some(clause) = &checks.policy.clause else { return Ok(true) };
    let quoting = session::quoting(checks.driver).await?;
    let lexed =
        policy::clause::check(clause, root.engine, quoting.backslash_escapes, quoting.ansi_quotes);
    if checks.unless_refused("where", lexed)?.is_none() {
        return Ok(false);
    }
    let may_delete = checks.can_plan_deletes()
        && checks.findings.iter().all(|finding| finding.check != "grants");
    match session::rehearse_clause(checks.driver, &root.name, clause, may_delete).await {
        Ok(()) => Ok(true),
        Err(error)
            if matches!(
                error.kind,
                Kind::Failed | Kind::SchemaChanged | Kind::Denied | Kind::Constraint
            ) =>
        {
            let message =
                format!("{} rejects the policy's `where`: {}", root.engine, error.message);
            let remedy = "Write one condition, with its strings in single quotes.";
            checks.add(Finding::refusal("where", message).remedy(remedy));
            Ok(false)
        }
        Err(error) => Err(error),
    }
}
