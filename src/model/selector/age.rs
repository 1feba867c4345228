//! Reading the age of a row that has left the database.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::age_column::{Age, AgeFormat};
use super::reading::{DAY_MICROS, EPOCH, Reading, TICKS_EPOCH, micros_of};
use super::{digits, ids, iso};
use crate::model::error::{Context, Kind, Result};
use crate::model::row::{Row, Value};
use crate::model::schema::{Engine, Table, Type};

/// The number 1 in fixed point. No limit has more digits after the point.
pub(super) const ONE: i128 = 1_000_000_000_000;

const FAR_PAST: Reading = Reading::Instant(i64::MIN);
const FAR_FUTURE: Reading = Reading::Instant(i64::MAX);

#[derive(Clone)]
pub struct AgeReader {
    pub column: usize,
    engine: Engine,
    kind: Type,
    format: Option<AgeFormat>,
    /// `None` where values are in UTC.
    zone: Option<TimeZone>,
    is_uuid: bool,
    is_decimal: bool,
    /// PostgreSQL pads a `character` with spaces that its comparisons ignore.
    is_padded: bool,
}

impl AgeReader {
    /// `None` if the table has no such column.
    pub fn new(table: &Table, age: &Age) -> Result<Option<Self>> {
        let Some(column) = table.find(&age.column) else { return Ok(None) };
        let (engine, kind) = (table.engine, table.columns[column].kind);
        let zone = age.zone.as_deref().map(TimeZone::get).transpose();
        let zone = zone.or_kind(Kind::Failed, "age_zone")?;
        let format = age.format.or((engine == Engine::Sqlite).then_some(AgeFormat::Iso8601));
        let declared = table.columns[column].declared_type();
        let is = |names| engine != Engine::Sqlite && declared.is(names);
        let (is_uuid, is_decimal) = (is(&["uuid"]), is(&["numeric", "decimal"]));
        let is_padded = is(&["character", "bpchar"]);
        Ok(Some(Self { column, engine, kind, format, zone, is_uuid, is_decimal, is_padded }))
    }

    /// Whether each value is one instant, whatever the zone.
    pub fn reads_instants(&self) -> bool {
        match self.format {
            None => self.kind == Type::TimestampUtc,
            Some(format) => format != AgeFormat::Julian && !format.is_local(),
        }
    }

    /// `None` where the age is NULL, zero or unreadable.
    #[inline]
    pub fn read(&self, value: Value<'_>) -> Option<Reading> {
        match (self.format, value) {
            (None, Value::Timestamp(micros)) if self.kind == Type::TimestampUtc => {
                (micros > 0 || !self.engine.speaks_mysql()).then_some(Reading::Instant(micros))
            }
            (None, Value::Timestamp(micros)) => Some(Reading::Clock(micros)),
            (None, Value::Date(days)) => Some(Reading::Day(days)),
            (None, Value::Text(text)) => self.misfit(text),
            (Some(AgeFormat::Iso8601), Value::Text(text)) => {
                iso::read(text, self.engine == Engine::Sqlite)
            }
            (None | Some(AgeFormat::Iso8601), _) => None,
            (Some(format), value) if format.is_count() => self.number(format, value),
            (Some(format), value) => self.spelt(format, value),
        }
    }

    /// A date in digits, or an id.
    fn spelt(&self, format: AgeFormat, value: Value<'_>) -> Option<Reading> {
        let value = match value {
            Value::Text(text) if self.is_padded => Value::Text(text.trim_end_matches(' ')),
            Value::Text(text) if self.is_decimal => Value::Decimal(fixed_point(text)?, 12),
            Value::Bytes(_) if self.engine == Engine::Sqlite && !format.is_id() => return None,
            value => value,
        };
        let Some(count) = format.digits() else {
            let millis = ids::millis(format, value, self.is_uuid)?;
            return Some(Reading::Exact(i128::from(millis) * ONE));
        };
        let micros = digits::micros(count, digits::whole(value, count)?)?;
        Some(match format {
            AgeFormat::Yyyymmdd => Reading::Day((micros / DAY_MICROS) as i32),
            _ => Reading::Clock(micros),
        })
    }

    /// A value of a date type that is no day in the years 1 to 9999.
    fn misfit(&self, text: &str) -> Option<Reading> {
        if self.engine == Engine::Postgres {
            let is_past = text.starts_with('-') || text.ends_with(" BC");
            return Some(if is_past { FAR_PAST } else { FAR_FUTURE });
        }
        // MySQL can store 30 February, and sorts it after the month's last day.
        let month = Date::strptime("%Y-%m-%d", format!("{}-01", text.get(..7)?)).ok()?;
        let end = micros_of(month.last_of_month().into()) + DAY_MICROS - 1;
        let is_set = month.year() > 0 && text.get(8..10)? != "00";
        is_set.then_some(match self.kind {
            Type::Date => Reading::Day(end.div_euclid(DAY_MICROS) as i32),
            _ => Reading::Clock(end),
        })
    }

    #[inline]
    fn number(&self, format: AgeFormat, value: Value<'_>) -> Option<Reading> {
        let exact = match value {
            Value::Int(number) => i128::from(number) * ONE,
            Value::UInt(number) => i128::from(number) * ONE,
            Value::Float(number) if number.is_nan() => return Some(FAR_FUTURE),
            Value::Float(number) => {
                return (number > format.floor() as f64).then_some(Reading::Float(number));
            }
            Value::Decimal(digits, scale @ ..=12) => {
                digits.saturating_mul(ONE / 10i128.pow(scale.into()))
            }
            Value::Decimal(digits, scale) => digits / 10i128.checked_pow((scale - 12).into())?,
            // A decimal of unbounded width travels as text. NaN sorts after every number.
            Value::Text(text) if self.engine != Engine::Sqlite && !text.starts_with('-') => {
                fixed_point(text).unwrap_or(i128::MAX)
            }
            _ => return None,
        };
        (exact > i128::from(format.floor()) * ONE).then_some(Reading::Exact(exact))
    }

    /// About when the age is, in microseconds since 1970 in UTC. It never decides a row's fate.
    #[inline]
    pub fn of_row(&self, row: Row<'_>) -> Option<i64> {
        self.of_value(row.get(self.column)?)
    }

    #[inline]
    pub fn of_value(&self, value: Value<'_>) -> Option<i64> {
        match self.read(value)? {
            Reading::Instant(micros) => Some(micros),
            Reading::Clock(micros) => self.local(micros),
            Reading::Day(days) => self.local(i64::from(days).checked_mul(DAY_MICROS)?),
            Reading::Exact(number) if self.format == Some(AgeFormat::Julian) => {
                self.counted(number as f64 / ONE as f64)
            }
            Reading::Exact(number) if self.format == Some(AgeFormat::DotnetTicks) => {
                let micros = (number / ONE - i128::from(TICKS_EPOCH)).div_euclid(10);
                self.local(micros.try_into().unwrap_or(i64::MAX))
            }
            Reading::Exact(number) => {
                let micros = number / (ONE as f64 / self.format?.micros(1.0)).round() as i128;
                Some(micros.try_into().unwrap_or(i64::MAX))
            }
            Reading::Float(number) => self.counted(number),
        }
    }

    fn local(&self, micros: i64) -> Option<i64> {
        let Some(zone) = &self.zone else { return Some(micros) };
        let local = EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()?;
        Some(zone.to_ambiguous_timestamp(local).later().map_or(micros, Timestamp::as_microsecond))
    }

    fn counted(&self, number: f64) -> Option<i64> {
        Some(self.format?.micros(number) as i64)
    }
}

/// A decimal in fixed point. Further digits are dropped.
pub(super) fn fixed_point(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    format!("{whole}{fraction:0<12.12}").parse().ok()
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

/// A value for a column of a date type, as a person typed it. With no offset, an instant is in UTC.
pub fn typed_moment(kind: Type, text: &str) -> Option<Value<'static>> {
    let local = || text.parse().ok().map(micros_of);
    match kind {
        Type::Date => Some(Value::Date(local()?.div_euclid(DAY_MICROS) as i32)),
        Type::Timestamp => local().map(Value::Timestamp),
        Type::TimestampUtc => {
            text.parse().ok().map(Timestamp::as_microsecond).or_else(local).map(Value::Timestamp)
        }
        _ => None,
    }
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
