//! The one error type. Its kind decides whether work is retried, split, refused or ended.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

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

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    /// What happened and to what. Never holds a password.
    pub message: String,
    /// What to do about it.
    pub advice: Option<String>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), advice: None }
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

impl std::error::Error for Error {}

/// Turns a library's error into ours, naming what was being done.
pub trait Context<T> {
    fn or_kind(self, kind: Kind, activity: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn or_kind(self, kind: Kind, activity: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::new(kind, format!("{activity}: {cause}")))
    }
}
