//! What all the checks found, and the approval that only a clean inspection gives.

use std::sync::Arc;

use super::finding::{Finding, Level};
use super::minimums::Minimums;
use crate::db::{Selection, Server};
use crate::model::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct Inspection {
    pub findings: Vec<Finding>,
    /// The least GRANT statements with which the policy runs.
    pub grants: Vec<String>,
    pub server: Server,
    /// The label of the policy's table, if it was found.
    pub label: Option<String>,
    /// What the policy would take, for `plan` to show even when it is refused.
    pub draft: Option<Selection>,
    pub minimums: Minimums,
}

impl Inspection {
    /// Refuses with every refusal found, or else gives the only value that a run can start from.
    pub fn approve(self) -> Result<Plan> {
        let at = |level| self.findings.iter().filter(move |finding| finding.level == level);
        let refusals: Vec<String> = at(Level::Refusal)
            .map(|finding| match &finding.remedy {
                Some(remedy) => format!("{}\n  {remedy}", finding.message),
                None => finding.message.clone(),
            })
            .collect();
        let (Some(selection), true) = (self.draft, refusals.is_empty()) else {
            return Err(Error::refused(refusals.join("\n")));
        };
        let mut waived: Vec<String> = at(Level::Waived).map(|it| it.check.to_owned()).collect();
        waived.sort();
        waived.dedup();
        let warnings = at(Level::Warning).cloned().collect();
        Ok(Plan {
            selection: Arc::new(selection),
            server: self.server,
            waived,
            warnings,
            minimums: self.minimums,
        })
    }
}

/// A selection that passed every check.
#[derive(Clone, Debug)]
pub struct Plan {
    selection: Arc<Selection>,
    server: Server,
    waived: Vec<String>,
    warnings: Vec<Finding>,
    minimums: Minimums,
}

impl Plan {
    #[cfg(test)]
    pub fn simulated(selection: Selection, server: Server) -> Self {
        Self {
            selection: Arc::new(selection),
            server,
            waived: Vec::new(),
            warnings: Vec::new(),
            minimums: Minimums::default(),
        }
    }

    pub fn selection(&self) -> &Arc<Selection> {
        &self.selection
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn minimums(&self) -> &Minimums {
        &self.minimums
    }

    pub fn waived(&self) -> &[String] {
        &self.waived
    }

    pub fn warnings(&self) -> &[Finding] {
        &self.warnings
    }
}
