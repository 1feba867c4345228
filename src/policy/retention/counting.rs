//! `count_from`: periods that start when a row's year, quarter or month has ended.

use std::fmt;

use jiff::civil::{self, Date};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde::Serialize;

use super::period::Retention;
use crate::model::error::{Context, Error, Kind, Result};
use crate::policy::document::shown;

/// Each with its length in months.
const UNITS: [(&str, i8); 3] = [("year", 12), ("quarter", 3), ("month", 1)];
const CALENDAR_YEAR: (i8, i8) = (12, 31);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CountFrom {
    unit: (&'static str, i8),
    /// The month and the day. Day 31 stands for the last day of any month.
    year_ends: (i8, i8),
    zone: TimeZone,
}

/// A year, a quarter or a month, by its first and last day.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct EndedPeriod {
    pub unit: &'static str,
    pub first_day: Date,
    pub last_day: Date,
}

impl CountFrom {
    /// Days start and end in `zone`.
    pub fn parse(text: &str, zone: TimeZone) -> Result<Self> {
        let lower = text.to_lowercase();
        let words: Vec<_> =
            lower.split([' ', '_', '-']).filter(|it| !["", "the"].contains(it)).collect();
        let unit = UNITS.into_iter().find(|(unit, _)| words == ["end", "of", unit]);
        let unit = unit.ok_or_else(|| {
            Error::refused(format!("{} is not the end of a period", shown(text)))
                .advise("Write \"end of year\", \"end of quarter\" or \"end of month\".")
        })?;
        Ok(Self { unit, year_ends: CALENDAR_YEAR, zone })
    }

    pub fn with_year_end(self, text: &str) -> Result<Self> {
        if self.unit.1 == 1 {
            return Err(Error::refused("it has no effect on the end of a month"));
        }
        let number = |part: &str| part.trim().parse().ok();
        let day = text
            .split_once('-')
            .and_then(|(month, day)| Date::new(2024, number(month)?, number(day)?).ok());
        let day = day.ok_or_else(|| {
            Error::refused(format!("{} is not a month and a day", shown(text)))
                .advise("Write the month first, as in \"03-31\".")
        })?;
        let is_last = day.day() >= civil::date(2023, day.month(), 1).days_in_month();
        Ok(Self { year_ends: (day.month(), if is_last { 31 } else { day.day() }), ..self })
    }

    /// The value of `count_from`.
    pub fn name(&self) -> String {
        format!("end of {}", self.unit.0)
    }

    /// The value of `year_ends`, unless it is the default.
    pub fn year_ends(&self) -> Option<String> {
        let day = self.end_in(civil::date(2024, self.year_ends.0, 1));
        (self.year_ends != CALENDAR_YEAR).then(|| day.strftime("%m-%d").to_string())
    }

    /// The end of the last year, quarter or month since which the whole period has passed.
    pub fn cutoff(&self, period: Retention, now: Timestamp) -> Result<Timestamp> {
        let start = || {
            let next = self
                .last_end_before(period.back_from(self.zone.to_datetime(now))?.date())?
                .tomorrow()?;
            Ok::<_, jiff::Error>(next.to_zoned_datetime(self.zone.clone())?.timestamp())
        };
        start().or_kind(Kind::Refused, format_args!("cannot count {period} back from {now}"))
    }

    /// The one that ends at a cutoff.
    pub fn ended_at(&self, cutoff: Timestamp) -> Option<EndedPeriod> {
        let last_day = self.last_end_before(self.zone.to_datetime(cutoff).date()).ok()?;
        let first_day = self.last_end_before(last_day).ok()?.tomorrow().ok()?;
        Some(EndedPeriod { unit: self.unit.0, first_day, last_day })
    }

    fn last_end_before(&self, day: Date) -> Result<Date, jiff::Error> {
        let mut month = day.first_of_month();
        while (month.month() - self.year_ends.0) % self.unit.1 != 0 || self.end_in(month) >= day {
            month = month.checked_sub(Span::new().months(1))?;
        }
        Ok(self.end_in(month))
    }

    fn end_in(&self, month: Date) -> Date {
        civil::date(month.year(), month.month(), self.year_ends.1.min(month.days_in_month()))
    }
}

impl fmt::Display for CountFrom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from the end of the {}", self.unit.0)?;
        self.year_ends().map_or(Ok(()), |day| write!(f, " (years end on {day})"))
    }
}

impl fmt::Display for EndedPeriod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { unit, first_day, last_day } = self;
        match *unit == "year" && first_day.year() == last_day.year() {
            true => write!(f, "the year {}, which ended on {last_day}", last_day.year()),
            false => write!(f, "the {unit} from {first_day} to {last_day}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last(unit: &str, ends: &str, zone: &str, period: &str, now: &str) -> String {
        let mut from = CountFrom::parse(unit, TimeZone::get(zone).unwrap()).unwrap();
        if !ends.is_empty() {
            from = from.with_year_end(ends).unwrap();
        }
        let cutoff = from.cutoff(Retention::parse(period).unwrap(), now.parse().unwrap()).unwrap();
        format!("{cutoff}: {}", from.ended_at(cutoff).unwrap())
    }

    #[test]
    fn a_year_goes_only_when_the_whole_period_has_passed_since_its_end() {
        let year = |ends, now| last("End of  Year", ends, "UTC", "10 years", now);
        assert_eq!(
            year("", "2026-12-31T23:59:59Z"),
            "2016-01-01T00:00:00Z: the year 2015, which ended on 2015-12-31"
        );
        assert!(year("", "2027-01-01T00:00:00Z").starts_with("2017-01-01"));
        assert_eq!(
            year("3-31", "2026-04-01T00:00:00Z"),
            "2016-04-01T00:00:00Z: the year from 2015-04-01 to 2016-03-31"
        );
        assert!(year("03-31", "2026-03-31T23:59:59Z").starts_with("2015-04-01"));
        assert!(year("02-28", "2026-03-01T00:00:00Z").ends_with("2015-03-01 to 2016-02-29"));
        assert!(year("04-05", "2026-04-06T00:00:00Z").ends_with("2015-04-06 to 2016-04-05"));
    }

    #[test]
    fn quarters_follow_the_fiscal_year_and_months_the_zone() {
        let quarter = last("end of quarter", "04-30", "UTC", "1 day", "2026-11-01T12:00:00Z");
        assert!(quarter.ends_with("the quarter from 2026-05-01 to 2026-07-31"), "{quarter}");
        let month = |now| last("end of month", "", "Europe/Berlin", "1 month", now);
        assert!(month("2026-05-31T21:59:59Z").starts_with("2026-03-31T22:00:00Z"));
        assert!(month("2026-05-31T22:00:00Z").starts_with("2026-04-30T22:00:00Z"));
    }
}
