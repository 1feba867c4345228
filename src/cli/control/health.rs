//! `ebbtide status --check`

use crate::cli::logging::alert;
use crate::ops::control::status::Status;

/// `code` is not 0 if some policy could not be looked at, which is then not known to be well.
pub fn verdict(reports: &[Status], code: u8) -> u8 {
    let mut is_well = code == 0;
    for report in reports {
        if let Some(problem) = &report.problem {
            alert(&format!("check: policy {} on {}: {problem}", report.policy, report.database));
            is_well = false;
        }
    }
    if is_well { 0 } else { 5 }
}
