//! When the agent runs a policy.

use std::fmt;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::model::error::{Error, Result};
use crate::policy::date::whole_seconds;
use crate::policy::document::shown;
use crate::policy::units::parse_duration;

const DAY: i64 = 86_400;

#[derive(Clone, Debug)]
pub struct Schedule {
    text: String,
    beat: Beat,
    zone: TimeZone,
}

#[derive(Clone, Debug)]
enum Beat {
    Cron(Box<Cron>),
    /// On the clock's multiples of this many seconds, so that all agents agree on the times.
    Every(i64),
}

impl Schedule {
    pub fn parse(text: &str, zone: TimeZone) -> Result<Self> {
        let refuse = |fault: &str| {
            Error::refused(format!("{} {fault}", shown(text)))
                .advise("Write a cron line such as \"0 2 * * *\", or \"every 15min\".")
        };
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        let beat = match text.strip_prefix("every ") {
            Some(interval)
                if interval.contains("month")
                    || interval.contains('y') && !interval.contains("day") =>
            {
                return Err(refuse("needs a cron line, since months and years differ in length"));
            }
            Some(interval) => {
                let one = if interval.starts_with(char::is_alphabetic) { "1" } else { "" };
                match parse_duration(&format!("{one}{interval}"))? {
                    interval if interval.subsec_nanos() > 0 => {
                        return Err(refuse("is not a whole number of seconds"));
                    }
                    interval => Beat::Every(interval.as_secs() as i64),
                }
            }
            None if text.len() > 1000 => return Err(refuse("is longer than 1,000 characters")),
            None => Beat::Cron(Box::new(text.parse().map_err(|_| refuse("is not a schedule"))?)),
        };
        let schedule = Self { text, beat, zone };
        match schedule.next_after(Timestamp::now()) {
            Some(_) => Ok(schedule),
            None => Err(refuse("never comes")),
        }
    }

    pub fn in_words(&self) -> String {
        match &self.beat {
            Beat::Cron(cron) => {
                let zone = self.zone.iana_name().unwrap_or("UTC");
                format!("{} ({zone})", cron.describe().trim_end_matches('.'))
            }
            Beat::Every(_) => self.to_string(),
        }
    }

    pub fn next_after(&self, after: Timestamp) -> Option<Timestamp> {
        let after = whole_seconds(after);
        let interval = match &self.beat {
            Beat::Cron(cron) => {
                let after = after.to_zoned_datetime(self.zone.clone());
                return cron.find_next_occurrence(&after, false).ok().map(|next| next.timestamp());
            }
            Beat::Every(interval) => *interval,
        };
        let offset = i64::from(self.zone.to_offset(after).seconds());
        let wall_clock = ((after.as_second() + offset).div_euclid(interval) + 1) * interval;
        if interval % DAY != 0 {
            return Timestamp::from_second(wall_clock - offset).ok();
        }
        // Whole days start at the zone's midnight, however long the day between was.
        let midnight = TimeZone::UTC.to_datetime(Timestamp::from_second(wall_clock).ok()?);
        self.zone.to_ambiguous_timestamp(midnight).later().ok()
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.zone.iana_name() {
            Some("UTC") | None => f.write_str(&self.text),
            Some(zone) => write!(f, "{} ({zone})", self.text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(schedule: &str, after: &str) -> String {
        let schedule = Schedule::parse(schedule, TimeZone::get("Europe/Berlin").unwrap()).unwrap();
        schedule.next_after(after.parse().unwrap()).unwrap().to_string()
    }

    #[test]
    fn schedules_follow_the_wall_clock_of_their_zone() {
        assert_eq!(next("0 2 * * *", "2025-01-10T01:00:00Z"), "2025-01-11T01:00:00Z");
        assert_eq!(next("0 2 * * Mon", "2025-07-10T01:00:00.5Z"), "2025-07-14T00:00:00Z");
        assert_eq!(next("Every 15 min", "2025-01-10T01:15:00Z"), "2025-01-10T01:30:00Z");
        assert_eq!(next("every day", "2025-10-25T22:00:00Z"), "2025-10-26T23:00:00Z");
    }

    #[test]
    fn a_nightly_run_happens_once_on_the_nights_when_clocks_change() {
        assert_eq!(next("30 2 * * *", "2025-03-29T01:30:00Z"), "2025-03-30T01:00:00Z");
        assert_eq!(next("30 2 * * *", "2025-10-26T00:30:00Z"), "2025-10-27T01:30:00Z");
    }

    #[test]
    fn a_schedule_that_cannot_fire_is_refused() {
        for text in ["nightly", "every", "every 0s", "every 10ms", "every month", "0 0 30 2 *"] {
            assert!(Schedule::parse(text, TimeZone::UTC).is_err(), "{text}");
        }
    }
}
