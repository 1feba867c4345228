//! How a row's age is read, and the row selector that `restore`, `find`, `hold` and `erase` share.

mod age;
mod dates;
mod hold;
mod iso;
mod limit;
mod spelling;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

pub use age::{AgeReader, DAY_MICROS, Moment, parse_moment, typed_moment, whole_days};
pub use dates::{Dates, Written};
pub use hold::Hold;
pub use limit::{Limit, Part, Period};
pub use spelling::respelt;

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

    fn micros_per_unit(self) -> f64 {
        match self {
            Self::UnixSeconds | Self::Iso8601 => 1e6,
            Self::UnixMillis => 1e3,
            Self::UnixMicros => 1.0,
            Self::Julian => 86_400e6,
        }
    }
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
        let format = self.format.filter(|format| *format != AgeFormat::Iso8601)?;
        let origin = if format == AgeFormat::Julian { age::JULIAN_EPOCH } else { 0.0 };
        Some(at.as_microsecond() as f64 / format.micros_per_unit() + origin)
    }
}

/// What becomes of an age that a bound cuts through, such as a date with a bound at noon.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rounding {
    /// It counts as its last instant, as in a run. Periods that adjoin share no row and miss none.
    #[default]
    ByEnd,
    /// It is taken. For keeping rows.
    Outward,
    /// It is left. For destroying rows.
    Inward,
}

/// An empty selector takes every row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selector {
    /// Each column must equal one of its values.
    pub matches: Vec<(String, Vec<String>)>,
    pub since: Option<Timestamp>,
    pub before: Option<Timestamp>,
    #[serde(skip)]
    pub rounding: Rounding,
    /// The zone in which bounds with no offset were read. Ages with no zone are read in it too, so
    /// that a day is the same day in rows that were archived under another `age_zone`.
    #[serde(skip)]
    pub zone: Option<String>,
}

impl Selector {
    pub fn is_dated(&self) -> bool {
        self.since.is_some() || self.before.is_some()
    }

    pub fn rounded(self, rounding: Rounding) -> Self {
        if self.is_dated() { Self { rounding, ..self } } else { self }
    }
}
