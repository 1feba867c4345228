//! `ebbtide status --check`

use std::sync::Arc;

use crate::cli::logging::alert;
use crate::ops::control::status::Status;
use crate::policy::{MatchState, Policy};

/// `code` is not 0 if some policy could not be looked at, which is then not known to be well.
pub fn verdict(reports: &[Status], to_run: &[Arc<Policy>], code: u8) -> u8 {
    let mut is_well = code == 0;
    for report in reports {
        if let Some(problem) = &report.problem {
            alert(&format!("check: policy {} on {}: {problem}", report.policy, report.database));
            is_well = false;
        }
    }
    // The archives of dropped tables have a status, which hides that nothing is left to run on.
    for policy in to_run.iter().filter(|it| it.state() == Some(&MatchState::Empty)) {
        let (name, database) = (&policy.name, &policy.database.name);
        alert(&format!("check: policy {name} on {database}: it matches no table"));
        is_well = false;
    }
    if is_well { 0 } else { 5 }
}
