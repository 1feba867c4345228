//! How a row's age is read, and the row selector that `restore`, `find`, `hold` and `erase` share.

mod age;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

pub use age::{AgeReader, DAY_MICROS, Moment, parse_moment, whole_days};

use crate::schema::{Join, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgeFormat {
    UnixSeconds,
    UnixMillis,
    UnixMicros,
    Julian,
    Iso8601,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Age {
    pub column: String,
    /// `None` for a column of a date or time type.
    pub format: Option<AgeFormat>,
    /// The IANA zone of values that store none. `None` is UTC.
    pub zone: Option<String>,
}

impl Age {
    pub fn time_zone(&self) -> Option<TimeZone> {
        self.zone.as_deref().map_or(Some(TimeZone::UTC), |zone| TimeZone::get(zone).ok())
    }

    /// The number that a numeric age column holds at an instant.
    pub fn number_at(&self, at: Timestamp) -> Option<f64> {
        let (micros_per_unit, origin) = match self.format? {
            AgeFormat::UnixSeconds => (1e6, 0.0),
            AgeFormat::UnixMillis => (1e3, 0.0),
            AgeFormat::UnixMicros => (1.0, 0.0),
            AgeFormat::Julian => (86_400e6, age::JULIAN_EPOCH),
            AgeFormat::Iso8601 => return None,
        };
        Some(at.as_microsecond() as f64 / micros_per_unit + origin)
    }
}

/// An empty selector takes every row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selector {
    /// Each column must equal one of its values.
    pub matches: Vec<(String, Vec<String>)>,
    pub since: Option<Timestamp>,
    pub before: Option<Timestamp>,
}

/// A legal hold, as it bears on the table whose log names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub id: String,
    /// Applies to the last table of `ancestors`, or to the log's own table if there are none.
    pub selector: Selector,
    /// The column that `since` and `before` are about.
    pub age: Option<Age>,
    /// The way up to the table that the hold was placed on, nearest parent first.
    pub ancestors: Vec<(Join, Table)>,
}
