//! How a run ended, and why. The names are a promised interface.

use serde::{Deserialize, Serialize};

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Complete,
    Stopped,
    Stuck,
    Refused,
    Failed,
}

impl Outcome {
    /// The run failed, was refused or got stuck.
    pub fn has_gone_wrong(self) -> bool {
        self > Outcome::Stopped
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Outcome::Complete => 0,
            Outcome::Failed => 1,
            Outcome::Refused => 2,
            Outcome::Stopped => 3,
            Outcome::Stuck => 5,
        }
    }
}

/// Why a run is not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Signal,
    TimeLimit,
    Window,
    RowsChanging,
    Busy,
    MaxPause,
    RowsLocked,
    RowsFailed,
    MaxRows,
    Preflight,
    Connection,
    Storage,
    Damage,
    SchemaChanged,
    UnexpectedChanges,
    Error,
}

impl Reason {
    pub fn outcome(self) -> Outcome {
        use Reason::*;
        match self {
            Signal | TimeLimit | Window | RowsChanging | Busy => Outcome::Stopped,
            MaxPause | RowsLocked | RowsFailed | MaxRows => Outcome::Stuck,
            Preflight => Outcome::Refused,
            Connection | Storage | Damage | SchemaChanged | UnexpectedChanges | Error => {
                Outcome::Failed
            }
        }
    }
}
