//! What every check is given.

use super::Finding;
use crate::db::Driver;
use crate::model::error::{Error, Kind, Result};
use crate::model::failpoint;
use crate::policy::Policy;

/// One policy under inspection, and what has been found so far.
pub struct Checks<'a> {
    pub(super) driver: &'a mut dyn Driver,
    pub(super) policy: &'a Policy,
    pub(super) findings: Vec<Finding>,
}

impl Checks<'_> {
    pub(super) fn deletes(&self) -> bool {
        self.policy.action.removes_rows()
    }

    pub(super) fn updates(&self) -> bool {
        self.policy.action.updates_rows()
    }

    pub(super) fn writes(&self) -> bool {
        self.policy.action.changes_source()
    }

    /// A server refuses even to plan a DELETE or an UPDATE that one of these checks has refused.
    pub(super) fn can_plan_writes(&self) -> bool {
        let blocks = |finding: &Finding| ["replica", "replica_identity"].contains(&finding.check);
        self.writes() && !self.findings.iter().any(blocks)
    }

    pub(super) fn add(&mut self, finding: Finding) {
        if !failpoint::skips(finding.check) {
            self.findings.push(finding);
        }
    }

    /// Turns a refusal into a finding, so that the other checks still run.
    pub(super) fn unless_refused<T>(
        &mut self,
        check: &'static str,
        result: Result<T>,
    ) -> Result<Option<T>> {
        match result {
            Err(Error { kind: Kind::Refused, message, advice, .. }) => {
                self.add(Finding { remedy: advice, ..Finding::refusal(check, message) });
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}
