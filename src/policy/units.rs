//! Durations, sizes, shares and zones, as people write them.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::document::shown;
use crate::model::error::{Error, Result};

const LONGEST: Duration = Duration::from_hours(366 * 24);

/// A timeout or an interval. Retention is counted by the calendar instead.
pub fn parse_duration(text: &str) -> Result<Duration> {
    match humantime::parse_duration(text.trim().to_lowercase().as_str()) {
        Ok(duration) if (Duration::from_millis(1)..=LONGEST).contains(&duration) => Ok(duration),
        Ok(_) => Err(Error::refused(format!("{} is not between 1ms and a year", shown(text)))),
        Err(_) => Err(Error::refused(format!("{} is not a duration", shown(text)))
            .advise("Write a number and its unit, such as 100ms, 2s, 30min or 2h.")),
    }
}

pub fn parse_bytes(text: &str) -> Result<u64> {
    let lower = text.to_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let power = |units: [&str; 5]| units.iter().position(|known| *known == unit).map(|n| n as i32);
    let decimal = power(["b", "kb", "mb", "gb", "tb"]).map(|power| 1000_f64.powi(power));
    let binary = power(["", "kib", "mib", "gib", "tib"]).map(|power| 1024_f64.powi(power));
    match (number.trim().parse::<f64>(), decimal.or(binary)) {
        (Ok(number), Some(unit)) if number * unit >= 1.0 => Ok((number * unit) as u64),
        _ => Err(Error::refused(format!("{} is not a size, such as 500MB or 2GiB", shown(text)))),
    }
}

/// `0.25` or `25%`.
pub fn parse_share(text: &str) -> Result<f64> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    match number.trim().parse::<f64>() {
        Ok(number) if number > 0.0 && number <= whole => Ok(number / whole),
        _ => Err(Error::refused(format!("{} is not a share of the table", shown(text)))
            .advise("Write a fraction above 0 and up to 1, such as 0.25, or \"25%\".")),
    }
}

pub fn parse_positive(text: &str) -> Result<f64> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or_else(|| Error::refused(format!("{} is not a number above 0", shown(text))))
}

/// A multiple of the application's latency, such as `2` or `1.5x`.
pub fn parse_slowdown(text: &str) -> Result<f64> {
    let factor = text.trim().trim_end_matches(['x', 'X', '×']).trim_end().parse().ok();
    factor.filter(|factor| (1.1..=1_000.0).contains(factor)).ok_or_else(|| {
        Error::refused(format!("{} is not a factor from 1.1 to 1000", shown(text)))
            .advise("Write 2 to let the application's statements take twice as long.")
    })
}

pub fn parse_zone(text: &str) -> Result<TimeZone> {
    let zone = TimeZone::get(text).ok().filter(|zone| zone.iana_name().is_some());
    zone.ok_or_else(|| {
        Error::refused(format!("unknown time zone {}", shown(text)))
            .advise("Use a name from the system's tzdata, such as Europe/Berlin or UTC.")
    })
}
