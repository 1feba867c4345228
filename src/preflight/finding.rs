//! What the checks found, and the approval that only a clean inspection gives.

use std::sync::Arc;

use serde::Serialize;

use crate::db::{Selection, Server};
use crate::model::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Refusal,
    Warning,
    Note,
    /// The account could not make the check, and the policy's `waive` names it.
    Waived,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The name of the check, as `waive` spells it.
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    pub remedy: Option<String>,
    /// The GRANT statements in the remedy, where a run cannot go on without them.
    #[serde(skip)]
    pub grant: Option<String>,
}

impl Finding {
    pub fn new(check: &'static str, level: Level, message: impl Into<String>) -> Self {
        Self { check, level, message: message.into(), remedy: None, grant: None }
    }

    pub fn refusal(check: &'static str, message: impl Into<String>) -> Self {
        Self::new(check, Level::Refusal, message)
    }

    pub fn warning(check: &'static str, message: impl Into<String>) -> Self {
        Self::new(check, Level::Warning, message)
    }

    pub fn note(check: &'static str, message: impl Into<String>) -> Self {
        Self::new(check, Level::Note, message)
    }

    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }
}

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
        Ok(Plan { selection: Arc::new(selection), server: self.server, waived, warnings })
    }
}

/// A selection that passed every check.
#[derive(Clone, Debug)]
pub struct Plan {
    selection: Arc<Selection>,
    server: Server,
    waived: Vec<String>,
    warnings: Vec<Finding>,
}

impl Plan {
    #[cfg(test)]
    pub fn simulated(selection: Selection, server: Server) -> Self {
        Self { selection: Arc::new(selection), server, waived: Vec::new(), warnings: Vec::new() }
    }

    pub fn selection(&self) -> &Arc<Selection> {
        &self.selection
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn waived(&self) -> &[String] {
        &self.waived
    }

    pub fn warnings(&self) -> &[Finding] {
        &self.warnings
    }
}
