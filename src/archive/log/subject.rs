//! What the log and a receipt say of one person's erasure. None of it is a value of a row.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SubjectStore {
    Live,
    /// A table that `restore` filled.
    Restored,
    Archive,
    History,
    Export,
}

/// One table's rows in one place.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SubjectPlace {
    /// Where the rows first were.
    pub database: String,
    pub table: String,
    pub place: SubjectStore,
    /// Tells places of one sort apart.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlaceOutcome {
    #[serde(flatten)]
    pub place: SubjectPlace,
    pub erased: u64,
    pub redacted: u64,
    pub kept: Vec<KeptRows>,
    /// Rows that stay with no reason to.
    pub left: Vec<LeftRows>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptRows {
    pub rows: u64,
    pub why: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<String>,
    /// When the last of them is free. `None` if no end is set.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeftRows {
    /// `None` if the place could not be searched.
    pub rows: Option<u64>,
    pub why: String,
}

impl SubjectStore {
    pub fn word(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Restored => "restored",
            Self::Archive => "archive",
            Self::History => "history",
            Self::Export => "export",
        }
    }
}

impl fmt::Display for SubjectPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { database, table, place, name } = self;
        write!(f, "{database}/{table}, {}", format!("{} {name}", place.word()).trim_end())
    }
}
