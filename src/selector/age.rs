//! The instant that a row's age column stands for.

use jiff::civil::{self, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::{Age, AgeFormat};
use crate::error::{Context, Kind, Result};
use crate::row::{Row, Value};
use crate::schema::{Table, Type};

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
pub const DAY_MICROS: i64 = 86_400_000_000;
pub(super) const JULIAN_EPOCH: f64 = 2_440_587.5;

#[derive(Clone)]
pub struct AgeReader {
    pub column: usize,
    format: Option<AgeFormat>,
    /// `None` where values are in UTC.
    zone: Option<TimeZone>,
}

impl AgeReader {
    /// `None` if the table has no such column.
    pub fn new(table: &Table, age: &Age) -> Result<Option<Self>> {
        let Some(column) = table.find(&age.column) else { return Ok(None) };
        let zone = age.zone.as_deref().filter(|_| table.columns[column].kind != Type::TimestampUtc);
        let zone = zone.map(TimeZone::get).transpose().or_kind(Kind::Failed, "age_zone")?;
        Ok(Some(Self { column, format: age.format, zone }))
    }

    /// Microseconds since 1970 in UTC. `None` where the age is NULL, zero or unreadable.
    #[inline]
    pub fn of_row(&self, row: Row<'_>) -> Option<i64> {
        self.of_value(row.get(self.column)?)
    }

    #[inline]
    pub fn of_value(&self, value: Value<'_>) -> Option<i64> {
        match value {
            Value::Timestamp(micros) => self.local(micros),
            Value::Date(days) => self.local(i64::from(days).checked_mul(DAY_MICROS)?),
            Value::Int(number) => self.counted(number),
            Value::UInt(number) => self.counted(number.try_into().ok()?),
            Value::Float(number) => self.fractional(number),
            Value::Decimal(digits, scale) => {
                self.fractional(digits as f64 / 10f64.powi(scale.into()))
            }
            Value::Text(text) if matches!(self.format, None | Some(AgeFormat::Iso8601)) => {
                match parse_moment(text)? {
                    Moment::Instant(micros) => Some(micros),
                    Moment::Local(micros) => self.local(micros),
                }
            }
            // A decimal of unbounded width travels as text.
            Value::Text(number) => self.fractional(number.parse().ok()?),
            _ => None,
        }
    }

    /// Of two readings in a daylight-saving fold this takes the later, so nothing expires early.
    fn local(&self, micros: i64) -> Option<i64> {
        let Some(zone) = &self.zone else { return Some(micros) };
        let local = EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()?;
        Some(zone.to_ambiguous_timestamp(local).later().ok()?.as_microsecond())
    }

    fn counted(&self, number: i64) -> Option<i64> {
        match self.format? {
            _ if number == 0 => None,
            AgeFormat::UnixSeconds => number.checked_mul(1_000_000),
            AgeFormat::UnixMillis => number.checked_mul(1_000),
            AgeFormat::UnixMicros => Some(number),
            AgeFormat::Julian | AgeFormat::Iso8601 => self.fractional(number as f64),
        }
    }

    fn fractional(&self, number: f64) -> Option<i64> {
        match self.format? {
            _ if number == 0.0 || !number.is_finite() => None,
            AgeFormat::UnixSeconds => Some((number * 1e6) as i64),
            AgeFormat::UnixMillis => Some((number * 1e3) as i64),
            AgeFormat::UnixMicros => Some(number as i64),
            AgeFormat::Julian => Some((((number - JULIAN_EPOCH) * 86_400e3).round() * 1e3) as i64),
            AgeFormat::Iso8601 => None,
        }
    }
}

/// Microseconds since 1970, in UTC or on a wall clock.
pub enum Moment {
    Instant(i64),
    Local(i64),
}

pub fn parse_moment(text: &str) -> Option<Moment> {
    let text = text.trim();
    let has_offset = text.get(10..).is_some_and(|time| time.contains(['Z', 'z', '+', '-']));
    if has_offset {
        let instant: Timestamp = text.parse().or_else(|_| close_up(text).parse()).ok()?;
        return Some(Moment::Instant(instant.as_microsecond()));
    }
    let local: DateTime = text.parse().ok()?;
    Some(Moment::Local(local.duration_since(EPOCH).as_micros().try_into().ok()?))
}

/// SQLite allows a space before the offset.
fn close_up(text: &str) -> String {
    text.replace(" +", "+").replace(" -", "-").replace(" Z", "Z")
}

/// The whole days around a span of instants, half-open.
pub fn whole_days((oldest, newest): (i64, i64)) -> Option<(Timestamp, Timestamp)> {
    let day = |number: i64| Timestamp::from_second(number.checked_mul(86_400)?).ok();
    Some((day(oldest.div_euclid(DAY_MICROS))?, day(newest.div_euclid(DAY_MICROS) + 1)?))
}
