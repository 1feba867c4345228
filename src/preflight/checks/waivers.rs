//! The few checks that a policy may waive.

use crate::preflight::context::Checks;
use crate::preflight::{Finding, Level};

pub const FOREIGN_KEYS: &str = "foreign_keys";
pub const TRIGGERS: &str = "triggers";
pub const REPLICATION: &str = "replication";
pub const DURABILITY: &str = "durability";
pub const CHANGES: &str = "changes";
pub const CHILD_INDEX: &str = "child_index";
pub const GROUP_INDEX: &str = "group_index";
pub const VERSION: &str = "version";
pub const CLUSTER: &str = "cluster";
const ALL: &[&str] = &[
    FOREIGN_KEYS,
    TRIGGERS,
    REPLICATION,
    DURABILITY,
    CHANGES,
    CHILD_INDEX,
    GROUP_INDEX,
    VERSION,
    CLUSTER,
];

pub fn check(checks: &mut Checks<'_>) {
    for name in checks.policy.waive.iter().filter(|name| !ALL.contains(&name.as_str())) {
        let message = format!("waive names {name}, which is not a check that can be waived");
        checks.add(
            Finding::refusal("waive", message).remedy(format!("Those are: {}", ALL.join(", "))),
        );
    }
}

pub fn is_waived(checks: &Checks<'_>, check: &str) -> bool {
    checks.policy.waive.iter().any(|name| name == check)
}

/// Refuses, unless the policy waives the check. `statement` is what would let the check pass.
pub fn refuse(checks: &mut Checks<'_>, check: &'static str, message: String, statement: String) {
    checks.add(if is_waived(checks, check) {
        Finding::new(check, Level::Waived, message)
    } else {
        Finding::refusal(check, message)
            .remedy(format!("Run: {statement} Or take the risk, and add: waive = [{check:?}]"))
    });
}
