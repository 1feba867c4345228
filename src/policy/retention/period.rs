//! Periods counted by the calendar.

use std::fmt;

use jiff::civil::{self, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp};

use crate::model::error::{Context, Error, Kind, Result};
use crate::policy::date::whole_seconds;
use crate::policy::document::shown;

/// Each unit's spellings, without the plural's `s`.
const UNITS: [&[&str]; 7] = [
    &["year", "yr", "y"],
    &["month", "mon", "mo"],
    &["week", "wk", "w"],
    &["day", "d"],
    &["hour", "hr", "h"],
    &["minute", "min"],
    &["second", "sec", "s"],
];
const MAX_YEARS: i64 = 1000;

/// How many of each unit, from years down to seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention([u32; 7]);

impl Retention {
    pub const fn days(days: u32) -> Self {
        Self([0, 0, 0, days, 0, 0, 0])
    }
    pub fn parse(text: &str) -> Result<Self> {
        Self::read(&text.trim().to_lowercase()).map_err(|fault| {
            Error::refused(format!("{} {fault}", shown(text)))
                .advise("Write a period such as 90 days, 6 months or 1 year 6 months.")
        })
    }

    fn read(mut rest: &str) -> Result<Self, &'static str> {
        let mut amounts = [None; 7];
        while !rest.is_empty() {
            if rest.starts_with(['-', '−']) {
                return Err("is negative");
            }
            let digits = take(&mut rest, |c| c.is_ascii_digit());
            let word = take(&mut rest, char::is_alphabetic);
            let spells = |name: &&str| word == *name || word.strip_suffix('s') == Some(name);
            let unit = match word {
                _ if digits.is_empty() => return Err("is not a period"),
                "" if rest.starts_with(['.', ',']) => return Err("must use plain whole numbers"),
                "" => return Err("has a number with no unit"),
                "m" => return Err("could mean minutes or months"),
                _ => UNITS.iter().position(|names| names.iter().any(spells)),
            };
            let amount = digits.parse().map_err(|_| "is longer than 1,000 years")?;
            if amounts[unit.ok_or("has an unknown unit")?].replace(amount).is_some() {
                return Err("gives one unit twice");
            }
            take(&mut rest, |c| c == ',');
            rest = rest.strip_prefix("and ").unwrap_or(rest).trim_start();
        }
        let period = Self(amounts.map(|amount| amount.unwrap_or(0)));
        match period.months() * 31 * 86_400 + period.seconds() {
            0 => Err("is no time at all, so every row would have expired"),
            seconds if seconds > MAX_YEARS * 372 * 86_400 => Err("is longer than 1,000 years"),
            _ => Ok(period),
        }
    }

    fn months(self) -> i64 {
        i64::from(self.0[0]) * 12 + i64::from(self.0[1])
    }

    fn seconds(self) -> i64 {
        let lengths = [604_800, 86_400, 3_600, 60, 1];
        self.0[2..].iter().zip(lengths).map(|(amount, length)| i64::from(*amount) * length).sum()
    }

    /// The instant before which everything has been kept for the whole period, by the UTC calendar.
    pub fn cutoff(self, now: Timestamp) -> Result<Timestamp> {
        let cutoff = self.back_from(TimeZone::UTC.to_datetime(whole_seconds(now)));
        cutoff
            .and_then(|cutoff| TimeZone::UTC.to_timestamp(cutoff))
            .or_kind(Kind::Refused, format_args!("cannot count {self} back from {now}"))
    }

    /// The instant at which the period ends if it starts now.
    pub fn after(self, now: Timestamp) -> Result<Timestamp> {
        let end = || {
            let start = TimeZone::UTC.to_datetime(whole_seconds(now));
            let end = start.checked_add(Span::new().try_months(self.months())?)?;
            TimeZone::UTC.to_timestamp(end.checked_add(SignedDuration::from_secs(self.seconds()))?)
        };
        end().or_kind(Kind::Refused, format_args!("cannot count {self} on from {now}"))
    }

    pub(super) fn back_from(self, now: DateTime) -> Result<DateTime, jiff::Error> {
        let months = Span::new().try_months(self.months())?;
        let rest = SignedDuration::from_secs(self.seconds());
        // Months differ in length, so the order matters. The earlier result is safe by both.
        let months_first = now.checked_sub(months)?.checked_sub(rest)?;
        Ok(months_first.min(now.checked_sub(rest)?.checked_sub(months)?))
    }

    /// About how many seconds the period with this name lasts, to put names in order.
    pub fn rough_length(name: &str) -> i64 {
        Self::parse(name).map_or(i64::MAX, |it| it.months() * 2_629_746 + it.seconds())
    }

    /// Whether it is never the shorter one, however the two are spelt.
    pub fn is_at_least(self, other: Self) -> bool {
        self.months() >= other.months() && self.seconds() >= other.seconds() || self.exceeds(other)
    }

    /// Whether it is the longer one in every month of a leap cycle.
    pub fn exceeds(self, other: Self) -> bool {
        let mut starts = (2024..2028).flat_map(|year| (1..=12).map(move |month| (year, month)));
        starts.all(|(year, month)| {
            let now = civil::datetime(year, month, 1, 0, 0, 0, 0);
            matches!((self.back_from(now), other.back_from(now)), (Ok(ours), Ok(theirs)) if ours < theirs)
        })
    }
}

/// Takes a run of characters, and the spaces after it, off the front.
fn take<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let (front, back) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
    *rest = back.trim_start();
    front
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |(amount, names): (u32, &[&str])| match amount {
            0 => None,
            1 => Some(format!("1 {}", names[0])),
            _ => Some(format!("{amount} {}s", names[0])),
        };
        f.write_str(&self.0.into_iter().zip(UNITS).filter_map(part).collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::policy::tests::seeded;

    fn cutoff(period: &str, now: &str) -> String {
        Retention::parse(period).unwrap().cutoff(now.parse().unwrap()).unwrap().to_string()
    }

    #[test]
    fn periods_follow_the_calendar() {
        assert_eq!(cutoff("90d", "2024-04-01T00:00:00.9Z"), "2024-01-02T00:00:00Z");
        assert_eq!(cutoff(" 90 Days ", "2024-04-01T00:00:00Z"), "2024-01-02T00:00:00Z");
        assert_eq!(cutoff("6 months", "2025-01-01T00:00:00Z"), "2024-07-01T00:00:00Z");
        assert_eq!(cutoff("1 year, and 6 months", "2025-01-01T00:00:00Z"), "2023-07-01T00:00:00Z");
        assert_eq!(cutoff("1 year", "2024-02-29T12:00:00Z"), "2023-02-28T12:00:00Z");
        assert_eq!(cutoff("1 year", "2025-02-28T12:00:00Z"), "2024-02-28T12:00:00Z");
    }

    #[test]
    fn a_doubtful_period_is_refused_with_its_cause() {
        for (text, cause) in [
            ("6m", "minutes or months"),
            ("6M", "minutes or months"),
            ("6ms", "unknown unit"),
            ("0 days", "no time"),
            ("", "no time"),
            ("-1 day", "negative"),
            ("1 year -1 day", "negative"),
            ("90", "no unit"),
            ("1 000 days", "no unit"),
            ("1,000 days", "whole numbers"),
            ("1.5 years", "whole numbers"),
            ("1 day 2 days", "twice"),
            ("1001 years", "1,000 years"),
            ("99999999999999999999 days", "1,000 years"),
            ("forever", "not a period"),
        ] {
            let message = Retention::parse(text).unwrap_err().message;
            assert!(message.contains(cause), "{text}: {message}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_row_expires_before_its_period_is_over(
            months in 0..130_i64,
            days in 1..70_i64,
            now in 1_700_000_000..1_900_000_000_i64,
            earlier in 1..200_000_i64,
        ) {
            let now = Timestamp::from_second(now).unwrap();
            let period = Retention::parse(&format!("{months} months {days} days")).unwrap();
            let born = period.cutoff(now).unwrap() - SignedDuration::from_secs(earlier);
            let born = born.to_zoned_datetime(TimeZone::UTC);
            let due = |period: Span| born.checked_add(period).unwrap().timestamp();
            prop_assert!(due(Span::new().months(months).days(days)) <= now);
            let late_by = now.duration_since(due(Span::new().months(months).days(days)));
            prop_assert!(late_by.as_secs() - earlier <= 7 * 86_400);
        }

        #[test]
        fn whatever_is_accepted_lies_in_the_past_and_reads_back(
            text in "([0-9]{0,11}[ .,-]?(y|m|mo|Days|w|h|min|s|é|) ?){0,3}"
        ) {
            if let Ok(period) = Retention::parse(&text) {
                let now = Timestamp::from_second(1_800_000_000).unwrap();
                prop_assert!(period.cutoff(now).unwrap() < now);
                prop_assert_eq!(Retention::parse(&period.to_string()).unwrap(), period);
            }
        }
    }
}
