//! What a policy does with the rows that it selects. Each question matches every action, so the
//! compiler asks a new action all of them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Archive,
    Purge,
    Copy,
    Redact,
}

impl Action {
    /// Whether it changes the source, and so obeys legal holds and loads the replicas.
    pub fn changes_source(self) -> bool {
        match self {
            Action::Archive | Action::Purge | Action::Redact => true,
            Action::Copy => false,
        }
    }

    /// Whether rows leave the source, which fires its foreign keys and delete triggers.
    pub fn removes_rows(self) -> bool {
        match self {
            Action::Archive | Action::Purge => true,
            Action::Copy | Action::Redact => false,
        }
    }

    /// Whether it changes rows and leaves them in the source.
    pub fn updates_rows(self) -> bool {
        match self {
            Action::Redact => true,
            Action::Archive | Action::Purge | Action::Copy => false,
        }
    }

    /// Whether each row that it removes can be restored.
    pub fn archives(self) -> bool {
        match self {
            Action::Archive => true,
            Action::Purge | Action::Copy | Action::Redact => false,
        }
    }

    /// Whether it reads whole rows, and not only their keys.
    pub fn reads_rows(self) -> bool {
        match self {
            Action::Archive | Action::Copy => true,
            Action::Purge | Action::Redact => false,
        }
    }
}
