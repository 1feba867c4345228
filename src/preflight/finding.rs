//! What a check found.

use serde::Serialize;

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
