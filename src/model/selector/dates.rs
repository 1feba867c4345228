//! Dates as a person writes and reads them.

use std::fmt;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::hold::Hold;

/// The instants that a written date may mean. They differ only in a repeated hour.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    pub earliest: Timestamp,
    pub latest: Timestamp,
    /// It named neither an offset nor a zone.
    pub is_local: bool,
}

impl Written {
    /// A time that the clocks skip means the moment at which they do. A day starts only once.
    pub fn on_wall_clock(local: DateTime, zone: &TimeZone) -> Option<Self> {
        let readings = zone.to_ambiguous_timestamp(local);
        let earliest = readings.earlier().ok()?;
        let (earliest, latest) = match readings.offset() {
            AmbiguousOffset::Gap { .. } => {
                let change = zone.following(earliest).next()?.timestamp();
                (change, change)
            }
            _ if local.time() == Time::midnight() => (earliest, earliest),
            _ => (earliest, readings.later().ok()?),
        };
        Some(Self { earliest, latest, is_local: true })
    }
}

/// A hold's bounds. Everything is on the wall clock of `zone`.
#[derive(Clone, Debug, Serialize)]
pub struct Dates {
    column: String,
    zone: String,
    since: Option<DateTime>,
    before: Option<DateTime>,
    first_day: Option<Date>,
    last_day: Option<Date>,
}

impl Dates {
    /// `None` for a hold without bounds.
    pub fn of(hold: &Hold) -> Option<Self> {
        let age = hold.age.as_ref().filter(|_| hold.selector.is_dated())?;
        let zone = age.time_zone().unwrap_or(TimeZone::UTC);
        let local = |at: Timestamp| zone.to_datetime(at);
        let (since, before) = (hold.selector.since, hold.selector.before);
        let last = before.and_then(|at| at.checked_sub(SignedDuration::from_nanos(1)).ok());
        Some(Self {
            column: age.column.clone(),
            zone: zone.iana_name().unwrap_or("UTC").to_owned(),
            since: since.map(local),
            before: before.map(local),
            first_day: since.map(|at| local(at).date()),
            last_day: last.map(|at| local(at).date()),
        })
    }
}

impl fmt::Display for Dates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bounds = [("since", self.since), ("before", self.before)];
        let bounds = bounds.into_iter().filter_map(|(word, at)| Some((word, at?)));
        let is_midnight = |at: DateTime| at.time() == Time::midnight();
        let spelt = bounds.clone().map(|(word, at)| match is_midnight(at) {
            true => format!("{word} {}", at.date()),
            false => format!("{word} {} {}", at.date(), at.time()),
        });
        write!(f, "{} {} in {}", self.column, spelt.collect::<Vec<_>>().join(" and "), self.zone)?;
        let within = if bounds.clone().all(|(_, at)| is_midnight(at)) { "" } else { "within " };
        match (self.first_day, self.last_day) {
            (Some(first), Some(last)) => write!(f, " ({within}the days {first} to {last})"),
            (None, Some(last)) => write!(f, " ({within}the days up to {last})"),
            _ => Ok(()),
        }
    }
}
