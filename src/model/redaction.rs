//! The rules of `redact`, as policies give them and the log records them. `privacy` applies them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Its JSON is spelt as the policy file spells it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RedactRule {
    Null,
    Value(String),
    Hash,
    /// In characters.
    KeepFirst(u32),
}

/// Each rule with its column, as the user named it.
pub type RedactRules = Vec<(String, RedactRule)>;

/// Completes "the column is …".
impl fmt::Display for RedactRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("set to NULL"),
            Self::Value(text) => write!(f, "replaced by {text:?}"),
            Self::Hash => f.write_str("replaced by a keyed hash"),
            Self::KeepFirst(1) => f.write_str("cut to its first character"),
            Self::KeepFirst(length) => write!(f, "cut to its first {length} characters"),
        }
    }
}

/// A rule that fits a column of a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RedactedColumn {
    /// A position in the table's columns.
    pub column: usize,
    pub rule: RedactRule,
    /// The constant of [`RedactRule::Value`], as the column would give it back, in the row encoding.
    #[serde(default, with = "hex", skip_serializing_if = "Vec::is_empty")]
    pub constant: Vec<u8>,
    /// Set for `CHAR(n)`, in which trailing spaces mean nothing: the width that the server pads to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub padding: Option<usize>,
}
