//! The one error type. Its kind decides whether work is retried, split, refused or ended.

use std::fmt;
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;
type SourceError = dyn std::error::Error + Send + Sync;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Usage, policy or preflight. Nothing was touched.
    Refused,
    /// Another runner holds the table.
    Busy,
    /// The connection is gone or cannot be trusted. A COMMIT in flight has an unknown outcome.
    Disconnected,
    /// Another runner wrote to the log, so this attempt no longer owns the table.
    Superseded,
    /// A lock was not granted in time. The connection is usable after a rollback.
    LockTimeout,
    /// A deadlock or serialization failure. The connection is usable after a rollback.
    Deadlock,
    /// The server timed out or cancelled the statement. The connection is usable after a rollback.
    Interrupted,
    /// Some row breaks a constraint or trips a trigger. The connection is usable after a rollback.
    Constraint,
    /// A cluster turned the transaction down for its size. The connection is usable after a rollback.
    TooLarge,
    /// A table or column is not what it was.
    SchemaChanged,
    /// A transaction changed more than the rows that it accounted for.
    UnexpectedChanges,
    /// A rollback left some of the transaction's changes in place. The connection is usable.
    PartialRollback,
    /// The account lacks a grant.
    Denied,
    /// The archive could not be read or written.
    Storage,
    /// The archive is not what its log says.
    Damage,
    Failed,
}

#[derive(Clone)]
pub struct Error {
    pub kind: Kind,
    /// What happened and to what. Never holds a password.
    pub message: String,
    /// What to do about it.
    pub advice: Option<String>,
    /// The GRANT statements in the advice, where a missing grant is the cause.
    pub grant: Option<Box<str>>,
    /// The server's SQLSTATE, or SQLite's extended result code.
    pub sql_code: Option<Box<str>>,
    /// The library's own error, which the message already quotes. Its `Debug` is never printed.
    pub source: Option<Arc<SourceError>>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message, advice: None, grant: None, sql_code: None, source: None }
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(Kind::Refused, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Kind::Failed, message)
    }

    pub fn damage(message: impl Into<String>) -> Self {
        Self::new(Kind::Damage, message)
    }

    pub fn advise(mut self, advice: impl Into<String>) -> Self {
        self.advice = Some(advice.into());
        self
    }

    pub fn caused_by(mut self, cause: impl Into<Box<SourceError>>) -> Self {
        self.source = Some(cause.into().into());
        self
    }

    /// The same message and source under another kind, to which the advice does not apply.
    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, advice: None, grant: None, ..self }
    }

    /// Says what was being done, and keeps the kind.
    pub fn during(mut self, activity: impl fmt::Display) -> Self {
        self.message = format!("{activity}: {}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.advice {
            Some(advice) => write!(f, "\n  {advice}"),
            None => Ok(()),
        }
    }
}

/// Leaves out the source, whose fields may hold a URL or a row.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

/// Turns a library's error into ours, naming what was being done.
pub trait Context<T> {
    fn or_kind(self, kind: Kind, activity: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display + Into<Box<SourceError>>> Context<T> for Result<T, E> {
    fn or_kind(self, kind: Kind, activity: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::new(kind, format!("{activity}: {cause}")).caused_by(cause))
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn an_error_keeps_its_source() {
        let error = "x".parse::<u8>().or_kind(Kind::Failed, "counting").unwrap_err();
        let error = error.during("a batch").with_kind(Kind::Damage);
        assert_eq!(error.to_string(), "a batch: counting: invalid digit found in string");
        assert!(error.source().unwrap().is::<std::num::ParseIntError>());
    }
}
