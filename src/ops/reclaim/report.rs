//! What `reclaim` is asked, and what it says of each table. The JSON is a promised interface.

use serde::Serialize;

use crate::db::space::Method;

#[derive(Clone, Copy)]
pub struct ReclaimOrder {
    /// Without it, nothing is changed.
    pub is_confirmed: bool,
    pub may_block: bool,
    pub may_lag: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    NotWorthwhile,
    Estimated,
    Reclaimed,
    Stopped,
    Refused,
    Failed,
}

#[derive(Serialize)]
pub struct Reclaimed {
    pub policy: String,
    pub database: String,
    pub table: String,
    pub outcome: Verdict,
    pub bytes: u64,
    pub reusable_bytes: u64,
    /// What the method is expected to return.
    pub estimate_bytes: u64,
    pub returned_bytes: Option<u64>,
    pub method: Option<Method>,
    pub statement: Option<String>,
    /// Whom the method blocks, if anybody.
    pub blocks: Option<String>,
    pub needs_free_bytes: u64,
    /// `None` where the server's disk cannot be seen from here.
    pub free_bytes: Option<u64>,
    pub elapsed_ms: u64,
    /// Why it was not done, or in an estimate why it would not be.
    pub message: Option<String>,
    pub notes: Vec<String>,
}
