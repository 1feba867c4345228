//! Hours of the week, by the wall clock of a zone.

use std::fmt;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::model::error::{Error, Result};
use crate::policy::document::{Field, Section, shown};
use crate::policy::units::parse_zone;

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DASHES: [char; 2] = ['-', '–'];
const DAY_MINUTES: u16 = 24 * 60;

#[derive(Clone, Debug)]
pub struct Window {
    /// The days on which it opens, from Monday.
    days: [bool; 7],
    /// Minutes since midnight. An end that is not after the start is on the next day.
    start: u16,
    end: u16,
    zone: TimeZone,
}

impl Window {
    pub(super) const KEYS: [&str; 3] = ["days", "hours", "zone"];

    pub(super) fn read(section: &Section<'_>) -> Result<Self> {
        let days = section.read("days", read_days)?;
        let hours = section.read("hours", |hours| hours.parsed(parse_hours))?;
        if days.is_none() && hours.is_none() {
            return Err(section.header.refuse("a window needs `days`, `hours` or both"));
        }
        let (start, end) = hours.unwrap_or((0, DAY_MINUTES));
        let zone = section.read("zone", |zone| zone.parsed(parse_zone))?;
        Ok(Self {
            days: days.unwrap_or([true; 7]),
            start,
            end,
            zone: zone.unwrap_or(TimeZone::UTC),
        })
    }

    pub fn contains(&self, at: Timestamp) -> bool {
        let clock = self.zone.to_datetime(at);
        let minute = clock.hour() as u16 * 60 + clock.minute() as u16;
        let today = clock.weekday().to_monday_zero_offset() as usize;
        if self.start < self.end {
            return self.days[today] && (self.start..self.end).contains(&minute);
        }
        (self.days[today] && minute >= self.start)
            || (self.days[(today + 6) % 7] && minute < self.end)
    }
}

fn read_days(field: Field<'_>) -> Result<[bool; 7]> {
    let mut days = [false; 7];
    for item in field.items() {
        item.parsed(|text| {
            mark_days(&text.to_lowercase(), &mut days).ok_or_else(|| {
                Error::refused(format!("{} does not name days", shown(text)))
                    .advise("Write days and ranges of days, such as \"mon-fri\" or \"sat, sun\".")
            })
        })?;
    }
    if days.contains(&true) { Ok(days) } else { Err(field.must_be("at least one day")) }
}

fn mark_days(text: &str, days: &mut [bool; 7]) -> Option<()> {
    let day = |name: &str| DAYS.iter().position(|day| name.len() >= 2 && day.starts_with(name));
    for range in text.split(',') {
        let (first, last) = range.split_once(DASHES).unwrap_or((range, range));
        let (first, last) = (day(first.trim())?, day(last.trim())?);
        (0..=(last + 7 - first) % 7).for_each(|step| days[(first + step) % 7] = true);
    }
    Some(())
}

fn parse_hours(text: &str) -> Result<(u16, u16)> {
    let minute = |clock: &str| {
        let (hour, minute) =
            clock.trim().split_once(':').filter(|(_, minute)| minute.len() == 2)?;
        let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok()?);
        Some(u16::from(hour) * 60 + u16::from(minute))
            .filter(|&at| minute < 60 && at <= DAY_MINUTES)
    };
    let hours = text.split_once(DASHES).and_then(|(start, end)| minute(start).zip(minute(end)));
    hours.filter(|(start, _)| *start < DAY_MINUTES).ok_or_else(|| {
        Error::refused(format!("{} is not a range of hours", shown(text)))
            .advise("Use the 24-hour clock, as in \"08:00-20:00\" or \"22:00-06:00\".")
    })
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.days.contains(&false) {
            let open = DAYS.iter().zip(self.days).filter(|(_, open)| *open);
            write!(f, "{} ", open.map(|(day, _)| &day[..3]).collect::<Vec<_>>().join(","))?;
        }
        let clock = |minute: u16| format!("{:02}:{:02}", minute / 60, minute % 60);
        let zone = self.zone.iana_name().unwrap_or("UTC");
        write!(f, "{}-{} {zone}", clock(self.start), clock(self.end))
    }
}
