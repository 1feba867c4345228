//! What every check is given.

use super::Finding;
use crate::db::Driver;
use crate::db::driver::{Index, TableProperties};
use crate::model::error::{Error, Kind, Result};
use crate::model::failpoint;
use crate::model::schema::TableName;
use crate::policy::Policy;

/// One policy under inspection, and what has been found so far.
pub struct Checks<'a> {
    pub(super) driver: &'a mut dyn Driver,
    pub(super) policy: &'a Policy,
    pub(super) findings: Vec<Finding>,
    properties: Vec<(TableName, TableProperties)>,
    indexes: Vec<(TableName, Vec<Index>)>,
}

impl<'a> Checks<'a> {
    pub(super) fn new(driver: &'a mut dyn Driver, policy: &'a Policy) -> Self {
        let (findings, properties, indexes) = Default::default();
        Self { driver, policy, findings, properties, indexes }
    }

    /// Read once for all checks. They come after the fingerprint, which shows any later change.
    pub(super) async fn properties(&mut self, table: &TableName) -> Result<TableProperties> {
        if let Some((_, known)) = self.properties.iter().find(|(name, _)| name == table) {
            return Ok(known.clone());
        }
        let properties = self.driver.properties(table).await?;
        self.properties.push((table.clone(), properties.clone()));
        Ok(properties)
    }

    /// Read once too.
    pub(super) async fn indexes(&mut self, table: &TableName) -> Result<Vec<Index>> {
        if let Some((_, known)) = self.indexes.iter().find(|(name, _)| name == table) {
            return Ok(known.clone());
        }
        let indexes = self.driver.indexes(table).await?;
        self.indexes.push((table.clone(), indexes.clone()));
        Ok(indexes)
    }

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
