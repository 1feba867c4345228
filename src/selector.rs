//! How a row's age is read, and the row selector that `restore`, `find`, `hold` and `erase` share.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::row::Value;
use crate::schema::{Column, Join, Table, Type};

const JULIAN_EPOCH: f64 = 2_440_587.5;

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
    /// The instant that a value of the age column stands for. `None` if it has no readable age.
    pub fn instant(&self, value: Value<'_>, column: &Column) -> Option<Timestamp> {
        let civil = |micros: i64| {
            Some(TimeZone::UTC.to_datetime(Timestamp::from_microsecond(micros).ok()?))
        };
        match value {
            Value::Timestamp(micros) if column.kind == Type::TimestampUtc => {
                Timestamp::from_microsecond(micros).ok()
            }
            Value::Timestamp(micros) => self.place(civil(micros)?),
            Value::Date(days) => self.place(civil(i64::from(days) * 86_400_000_000)?),
            Value::Text(text) if matches!(self.format, None | Some(AgeFormat::Iso8601)) => {
                text.parse().ok().or_else(|| self.place(text.parse().ok()?))
            }
            Value::Text(text) => self.counted(text.parse().ok()?),
            Value::Int(number) => self.counted(number as f64),
            Value::UInt(number) => self.counted(number as f64),
            Value::Float(number) => self.counted(number),
            Value::Decimal(digits, scale) => self.counted(digits as f64 / 10f64.powi(scale.into())),
            Value::Null | Value::Bool(_) | Value::Time(_) | Value::Bytes(_) => None,
        }
    }

    pub fn time_zone(&self) -> Option<TimeZone> {
        self.zone.as_deref().map_or(Some(TimeZone::UTC), |zone| TimeZone::get(zone).ok())
    }

    /// The number that a numeric age column holds at an instant.
    pub fn number_at(&self, at: Timestamp) -> Option<f64> {
        let (micros_per_unit, origin) = self.unit()?;
        Some(at.as_microsecond() as f64 / micros_per_unit + origin)
    }

    /// In a daylight-saving fold the later instant is taken, so that no row seems older than it is.
    fn place(&self, civil: DateTime) -> Option<Timestamp> {
        self.time_zone()?.to_ambiguous_timestamp(civil).later().ok()
    }

    fn counted(&self, number: f64) -> Option<Timestamp> {
        let (micros_per_unit, origin) = self.unit()?;
        let micros =
            (number != 0.0 && number.is_finite()).then_some((number - origin) * micros_per_unit)?;
        Timestamp::from_microsecond(micros.round() as i64).ok()
    }

    /// Microseconds in one unit, and the number that stands for 1970.
    fn unit(&self) -> Option<(f64, f64)> {
        match self.format? {
            AgeFormat::UnixSeconds => Some((1e6, 0.0)),
            AgeFormat::UnixMillis => Some((1e3, 0.0)),
            AgeFormat::UnixMicros => Some((1.0, 0.0)),
            AgeFormat::Julian => Some((86_400e6, JULIAN_EPOCH)),
            AgeFormat::Iso8601 => None,
        }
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
