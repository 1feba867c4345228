//! Which column holds a row's age, and how it is stored.

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::digits;
use super::reading::{JULIAN_EPOCH, TICKS_EPOCH};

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgeFormat {
    UnixSeconds,
    UnixMillis,
    UnixMicros,
    Julian,
    Iso8601,
    UnixNanos,
    DotnetTicks,
    Yyyymmdd,
    Yyyymmddhhmmss,
    Uuid7,
    Ulid,
}

impl AgeFormat {
    pub const NAMED: [(&str, Self); 11] = [
        ("unix_seconds", Self::UnixSeconds),
        ("unix_millis", Self::UnixMillis),
        ("unix_micros", Self::UnixMicros),
        ("unix_nanos", Self::UnixNanos),
        ("dotnet_ticks", Self::DotnetTicks),
        ("julian", Self::Julian),
        ("iso8601", Self::Iso8601),
        ("yyyymmdd", Self::Yyyymmdd),
        ("yyyymmddhhmmss", Self::Yyyymmddhhmmss),
        ("uuid7", Self::Uuid7),
        ("ulid", Self::Ulid),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED.iter().find(|(_, format)| *format == self).map_or("", |(name, _)| name)
    }

    /// How many digits it has, if it spells a date in digits.
    pub fn digits(self) -> Option<usize> {
        match self {
            Self::Yyyymmdd => Some(8),
            Self::Yyyymmddhhmmss => Some(14),
            _ => None,
        }
    }

    /// Whether it is an id that starts with the milliseconds since 1970.
    pub fn is_id(self) -> bool {
        matches!(self, Self::Uuid7 | Self::Ulid)
    }

    /// Whether it is a number of units since an origin.
    pub fn is_count(self) -> bool {
        self != Self::Iso8601 && self.digits().is_none() && !self.is_id()
    }

    /// Whether a value may be a reading of a wall clock, which needs a zone.
    pub fn is_local(self) -> bool {
        matches!(self, Self::Iso8601 | Self::DotnetTicks) || self.digits().is_some()
    }

    /// A count up to this is no age. Zero and below mean "not set", and a count in the first
    /// months of 1970 is in a coarser unit. So are ticks up to 1900.
    pub fn floor(self) -> i64 {
        match self {
            Self::UnixMillis | Self::Uuid7 | Self::Ulid => 10_000_000_000,
            Self::UnixMicros => 10_000_000_000_000,
            Self::UnixNanos => 10_000_000_000_000_000,
            Self::DotnetTicks => 599_266_080_000_000_000,
            _ => 0,
        }
    }

    /// The microseconds since 1970 that a count stands for, roughly.
    pub(super) fn micros(self, count: f64) -> f64 {
        match self {
            Self::UnixMillis | Self::Uuid7 | Self::Ulid => count * 1e3,
            Self::UnixMicros => count,
            Self::UnixNanos => count / 1e3,
            Self::DotnetTicks => (count - TICKS_EPOCH as f64) / 10.0,
            Self::Julian => (count - JULIAN_EPOCH) * 86_400e6,
            _ => count * 1e6,
        }
    }

    /// Whether the text is a number that this format reads as a date from 1990 to 2100.
    pub fn is_believable(self, text: &str) -> bool {
        // The ticks of all those years are nanoseconds of 1990.
        let first = if self == Self::UnixNanos { 662_688e9 } else { 631_152e9 };
        let micros = match self.digits() {
            Some(count) => {
                text.parse().ok().and_then(|it| digits::micros(count, it)).map(|it| it as f64)
            }
            None => text.parse().ok().filter(|_| self.is_count()).map(|count| self.micros(count)),
        };
        micros.is_some_and(|micros| (first..4_102_444_800e6).contains(&micros))
    }

    /// The format in which a number is believable.
    pub fn guess(text: &str) -> Option<Self> {
        Self::NAMED.iter().map(|(_, format)| *format).find(|format| format.is_believable(text))
    }
}
