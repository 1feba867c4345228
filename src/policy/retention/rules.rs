//! What a policy's keys say about when a row has expired.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::period::Retention;
use crate::model::schema::Join;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    Retain(Retention),
    Before(Timestamp),
    /// Any age in the past will do, as for an `expires_column` with no grace period.
    Past,
}

/// Each row's period is a number of days in a table of settings.
#[derive(Clone, Debug)]
pub struct RetainFrom {
    pub table: String,
    /// The policy's own columns first.
    pub on: Join,
    pub days: String,
    /// The period of a row that has no setting, or a NULL one.
    pub otherwise: Option<Retention>,
}

impl RetainFrom {
    pub fn record(&self) -> Value {
        let on: Value = self.on.iter().cloned().collect();
        let mut record = json!({ "table": self.table, "on": on, "days": self.days });
        if let Some(period) = self.otherwise {
            record["otherwise"] = json!(period.to_string());
        }
        record
    }
}

/// The newest rows of each group stay, however old they are.
#[derive(Clone, Debug)]
pub struct KeepNewest {
    pub rows: u64,
    /// Empty where the whole table is one group.
    pub per: Vec<String>,
}

impl KeepNewest {
    pub fn record(&self) -> Value {
        json!({ "rows": self.rows, "per": self.per })
    }
}
