//! The one rule for whether a row is older than an instant.
//!
//! A stored age may stand for many instants: a date for its whole day, a wall-clock time for both
//! passes of a repeated hour. A [`Limit`] says, for each way of storing an age, which values are
//! older. SQL and the archive both do no more than compare a value with it.

use jiff::civil::{self, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::age::{ONE, fixed_point};
use super::age_column::{Age, AgeFormat};
use super::reading::{DAY_MICROS, JULIAN_EPOCH, Reading, TICKS_EPOCH, micros_of};
use super::{Rounding, Selector, digits};
use crate::model::error::{Context, Kind, Result};
use crate::model::schema::{Column, Engine};

/// No server takes a literal from before the year 1.
const EARLIEST: DateTime = civil::datetime(1, 1, 1, 0, 0, 0, 0);

/// How much of what an age stands for must lie before the instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    All,
    Any,
}

/// An age is older exactly when it is less than the field of its own kind.
#[derive(Clone, Debug)]
pub struct Limit {
    /// Microseconds since 1970 in UTC.
    pub instant: i64,
    /// Microseconds since 1970 on the zone's wall clock.
    pub clock: i64,
    /// Days since 1970 in the zone.
    pub day: i32,
    /// The number in the age's format, as a decimal literal. For an id, its milliseconds.
    pub number: String,
    exact: i128,
    float: f64,
}

impl Limit {
    pub fn new(
        engine: Engine,
        column: &Column,
        age: &Age,
        at: Timestamp,
        part: Part,
    ) -> Result<Self> {
        let zone = age.zone.as_deref().map_or(Ok(TimeZone::UTC), TimeZone::get);
        let zone = zone.or_kind(Kind::Refused, "age_zone")?;
        let nanos = at.as_nanosecond();
        let instant = (nanos + 999).div_euclid(1000) as i64;
        let at = Timestamp::from_microsecond(instant).unwrap_or(at);
        let least = micros_of(first_reading_from(&zone, at).max(EARLIEST));
        let first_day = least.div_euclid(DAY_MICROS);
        let (clock, day) = match part {
            Part::All => (first_skipped_at(&zone, at).map_or(least, micros_of), first_day),
            Part::Any => {
                let last = micros_of(last_reading_before(&zone, at));
                (least.max(last + 1), first_day.max(last.div_euclid(DAY_MICROS) + 1))
            }
        };
        let is_whole = engine != Engine::Sqlite && column.kind.is_integer();
        let number = match age.format {
            Some(AgeFormat::UnixNanos) => nanos.to_string(),
            Some(AgeFormat::DotnetTicks) => (clock * 10 + TICKS_EPOCH).to_string(),
            Some(AgeFormat::Yyyymmdd) => digits::spelt(8, day * DAY_MICROS),
            Some(AgeFormat::Yyyymmddhhmmss) => digits::spelt(14, clock),
            Some(id) if id.is_id() => number(Some(AgeFormat::UnixMillis), instant, true, part),
            format => number(format, instant, is_whole, part),
        };
        Ok(Self {
            instant: instant.max(micros_of(EARLIEST)),
            clock,
            day: day as i32,
            exact: fixed_point(&number).unwrap_or_default(),
            float: number.parse().unwrap_or_default(),
            number,
        })
    }

    #[inline]
    pub fn is_after(&self, age: Reading) -> bool {
        match age {
            Reading::Instant(micros) => micros < self.instant,
            Reading::Clock(micros) => micros < self.clock,
            Reading::Day(days) => days < self.day,
            Reading::Exact(number) => number < self.exact,
            Reading::Float(number) => number < self.float,
        }
    }
}

/// The ages that a selector's bounds take: those older than `before`, and not older than `since`.
#[derive(Clone, Debug)]
pub struct Period {
    pub since: Option<Limit>,
    pub before: Option<Limit>,
}

impl Period {
    pub fn new(engine: Engine, column: &Column, age: &Age, selector: &Selector) -> Result<Self> {
        let age = Age { zone: selector.zone.clone().or(age.zone.clone()), ..age.clone() };
        let limit = |at: Option<Timestamp>, part| {
            at.map(|at| Limit::new(engine, column, &age, at, part)).transpose()
        };
        let (since, before) = match selector.rounding {
            Rounding::ByEnd => (Part::All, Part::All),
            Rounding::Outward => (Part::All, Part::Any),
            Rounding::Inward => (Part::Any, Part::All),
        };
        Ok(Self { since: limit(selector.since, since)?, before: limit(selector.before, before)? })
    }

    #[inline]
    pub fn starts_after(&self, age: Reading) -> bool {
        self.since.as_ref().is_some_and(|since| since.is_after(age))
    }

    #[inline]
    pub fn ends_after(&self, age: Reading) -> bool {
        self.before.as_ref().is_none_or(|before| before.is_after(age))
    }

    #[inline]
    pub fn contains(&self, age: Reading) -> bool {
        !self.starts_after(age) && self.ends_after(age)
    }
}

/// The least that the wall clock shows from `at` on. It may be about to go back.
fn first_reading_from(zone: &TimeZone, at: Timestamp) -> DateTime {
    let local = zone.to_datetime(at);
    match (zone.to_ambiguous_timestamp(local).offset(), zone.following(at).next()) {
        (AmbiguousOffset::Fold { before, after }, Some(change)) if zone.to_offset(at) == before => {
            after.to_datetime(change.timestamp())
        }
        _ => local,
    }
}

/// The first of the times that the clocks skip at exactly `at`. An application may store one all the
/// same, such as a midnight that did not happen, and it is then no older than `at`.
fn first_skipped_at(zone: &TimeZone, at: Timestamp) -> Option<DateTime> {
    let before = zone.to_offset(at.checked_sub(SignedDuration::from_micros(1)).ok()?);
    (before < zone.to_offset(at)).then(|| before.to_datetime(at))
}

/// The most that the wall clock has shown before `at`. It may just have gone back.
fn last_reading_before(zone: &TimeZone, at: Timestamp) -> DateTime {
    let just_before = |at: Timestamp| at.checked_sub(SignedDuration::from_micros(1)).unwrap_or(at);
    let (local, offset) = (zone.to_datetime(just_before(at)), zone.to_offset(just_before(at)));
    match (zone.to_ambiguous_timestamp(local).offset(), zone.preceding(at).next()) {
        (AmbiguousOffset::Fold { before, after }, Some(change)) if offset == after => {
            before.to_datetime(just_before(change.timestamp()))
        }
        _ => local,
    }
}

/// `is_whole` says that the column holds only integers. A whole Julian number is a day in UTC.
fn number(format: Option<AgeFormat>, micros: i64, is_whole: bool, part: Part) -> String {
    let unit = match format {
        Some(AgeFormat::Julian) if is_whole => {
            let ahead = if part == Part::Any { DAY_MICROS - 1 } else { 0 };
            return ((micros + ahead).div_euclid(DAY_MICROS) + JULIAN_EPOCH.ceil() as i64)
                .to_string();
        }
        // SQLite's julianday() divides in this order, so its values equal ours to the last bit.
        Some(AgeFormat::Julian) => {
            return ((micros as f64 / 1e3 + JULIAN_EPOCH * 86_400e3) / 86_400e3).to_string();
        }
        Some(AgeFormat::UnixMillis) => 1_000,
        Some(AgeFormat::UnixMicros) => 1,
        _ => 1_000_000,
    };
    match micros % unit {
        0 => (micros / unit).to_string(),
        _ if is_whole => (micros.div_euclid(unit) + 1).to_string(),
        _ => {
            let digits = i128::from(micros) * ONE / i128::from(unit);
            let spelt = crate::model::row::Value::Decimal(digits, ONE.ilog10() as u8).to_string();
            spelt.trim_end_matches('0').to_owned()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::row::Value;
    use crate::model::schema::Type;

    /// The limit's wall clock and day.
    fn limit(zone: &str, at: &str, part: Part) -> String {
        let age = Age { column: "c".into(), format: None, zone: Some(zone.into()) };
        let column = Column::new("c", "date", Type::Date);
        let limit = Limit::new(Engine::Postgres, &column, &age, at.parse().unwrap(), part).unwrap();
        format!("{}, {}", Value::Timestamp(limit.clock), Value::Date(limit.day))
    }

    #[test]
    fn a_repeated_hour_is_older_in_part_from_its_first_pass_and_wholly_from_its_second() {
        for (at, all, any) in [
            ("2021-10-30T23:30:00Z", "01:30:00", "01:30:00"),
            ("2021-10-31T00:30:00Z", "02:00:00", "02:30:00"),
            ("2021-10-31T01:00:00Z", "02:00:00", "03:00:00"),
            ("2021-10-31T01:30:00Z", "02:30:00", "03:00:00"),
        ] {
            let berlin = |part| limit("Europe/Berlin", at, part);
            assert_eq!(berlin(Part::All), format!("2021-10-31 {all}, 2021-10-31"));
            assert_eq!(berlin(Part::Any), format!("2021-10-31 {any}, 2021-11-01"));
        }
    }

    #[test]
    fn a_day_without_a_midnight_starts_when_the_clocks_change() {
        for (part, time) in [(Part::All, "00:00:00"), (Part::Any, "01:00:00")] {
            let start = limit("America/Sao_Paulo", "2018-11-04T03:00:00Z", part);
            assert_eq!(start, format!("2018-11-04 {time}, 2018-11-04"));
        }
    }
}
