//! Which column holds a row's age, and how it is stored.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::reading::JULIAN_EPOCH;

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
        let format = self.format.filter(|format| *format != AgeFormat::Iso8601)?;
        let origin = if format == AgeFormat::Julian { JULIAN_EPOCH } else { 0.0 };
        Some(at.as_microsecond() as f64 / format.micros_per_unit() + origin)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgeFormat {
    UnixSeconds,
    UnixMillis,
    UnixMicros,
    Julian,
    Iso8601,
}

impl AgeFormat {
    /// A number up to this is no age. Zero and below mean "not set", and a count in the first
    /// months of 1970 is in a coarser unit.
    pub fn floor(self) -> i64 {
        match self {
            Self::UnixMillis => 10_000_000_000,
            Self::UnixMicros => 10_000_000_000_000,
            Self::UnixSeconds | Self::Julian | Self::Iso8601 => 0,
        }
    }

    pub(super) fn micros_per_unit(self) -> f64 {
        match self {
            Self::UnixSeconds | Self::Iso8601 => 1e6,
            Self::UnixMillis => 1e3,
            Self::UnixMicros => 1.0,
            Self::Julian => 86_400e6,
        }
    }
}
