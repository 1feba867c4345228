//! Dates in any spelling that has only one meaning.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use super::document::shown;
use crate::model::error::{Error, Result};
use crate::model::selector::Written;

const MONTHS: [&str; 12] = [
    "JANUARY",
    "FEBRUARY",
    "MARCH",
    "APRIL",
    "MAY",
    "JUNE",
    "JULY",
    "AUGUST",
    "SEPTEMBER",
    "OCTOBER",
    "NOVEMBER",
    "DECEMBER",
];
const NO_DATE: &str = "is not a date";

/// A date, or a date and time. With no offset it is in `zone`.
pub fn parse_date(text: &str, zone: &TimeZone) -> Result<Written> {
    let iso = match Pieces::parse(text.trim()) {
        Ok(_) => Ok(text.trim().to_owned()),
        Err(_) => respell(&text.to_uppercase()),
    };
    iso.and_then(|iso| instant(&iso, zone).ok_or(NO_DATE)).map_err(|fault| {
        Error::refused(format!("{} {fault}", shown(text)))
            .advise("Write the year first, as in 2023-01-31 or 2023-01-31T18:00:00+01:00.")
    })
}

fn instant(iso: &str, zone: &TimeZone) -> Option<Written> {
    let pieces = Pieces::parse(iso).ok().filter(|pieces| pieces.date().year() >= 1)?;
    let own_zone = match pieces.to_numeric_offset() {
        Some(offset) => Some(TimeZone::fixed(offset)),
        None => pieces.to_time_zone().ok()?,
    };
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let written = Written::on_wall_clock(local, own_zone.as_ref().unwrap_or(zone))?;
    Some(Written { is_local: own_zone.is_none(), ..written })
}

/// Rewrites another spelling as ISO 8601.
fn respell(text: &str) -> Result<String, &'static str> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let clock_at = words.iter().position(|word| word.contains(':')).unwrap_or(words.len());
    let date = calendar_date(&words[..clock_at].join(" "))?;
    let clock = words[clock_at..].concat().replace("UTC", "Z").replace("GMT", "Z");
    Ok(match clock.find(':') {
        None => date.to_string(),
        Some(1) => format!("{date}T0{clock}"),
        Some(_) => format!("{date}T{clock}"),
    })
}

fn calendar_date(text: &str) -> Result<Date, &'static str> {
    let parts = text.split([' ', '-', '/', '.', ',']).filter(|part| !part.is_empty());
    let [first, second, third] = parts.collect::<Vec<_>>()[..] else { return Err(NO_DATE) };
    let named = |part: &str| {
        let month = MONTHS.iter().position(|month| part.len() >= 3 && month.starts_with(part));
        month.map(|index| index as i8 + 1)
    };
    let date = |year: &str, month: &str, day: &str| {
        let year = year.parse().ok().filter(|_| year.len() == 4)?;
        let day = day.trim_end_matches(['S', 'T', 'N', 'R', 'D', 'H']).parse().ok()?;
        Date::new(year, named(month).or_else(|| month.parse().ok())?, day).ok()
    };
    match (date(third, second, first), date(third, first, second)) {
        (Some(one), Some(other)) if one != other => Err("could be day first or month first"),
        (one, other) => one.or(other).or_else(|| date(first, second, third)).ok_or(NO_DATE),
    }
}

/// Rounds towards the past.
pub(super) fn whole_seconds(at: Timestamp) -> Timestamp {
    let second = at.as_second() - i64::from(at.subsec_nanosecond() < 0);
    Timestamp::from_second(second).unwrap_or(Timestamp::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_date(text: &str) -> Result<Timestamp> {
        Ok(super::parse_date(text, &TimeZone::UTC)?.earliest)
    }

    #[test]
    fn every_clear_spelling_gives_the_same_instant() {
        for text in [
            "2023-01-31",
            " 2023-1-31 ",
            "2023/01/31",
            "20230131",
            "31.01.2023",
            "1/31/2023",
            "31 Jan 2023",
            "31-JAN-2023",
            "January 31st, 2023",
            "2023-01-31 00:00",
            "2023-01-31t00:00:00z",
            "2023/01/31 0:00:00 UTC",
            "2023-01-31 01:00:00 +01:00",
            "2023-01-31T01:00[Europe/Berlin]",
        ] {
            assert_eq!(parse_date(text).unwrap().to_string(), "2023-01-31T00:00:00Z", "{text}");
        }
    }

    #[test]
    fn a_date_with_two_meanings_or_none_is_refused() {
        assert!(parse_date("01/02/2023").unwrap_err().message.contains("day first or month first"));
        for text in
            ["", "2023", "2023-01", "2023-02-30", "23-01-31", "2023-31-01", "1/31/2023 3:00 PM"]
        {
            assert!(parse_date(text).is_err(), "{text}");
        }
    }
}
