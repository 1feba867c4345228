//! The stretch of time that a report is about.

use std::fmt;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::words;
use crate::model::error::{Error, Result};
use crate::policy::parse_date;

#[derive(Clone, Copy, Default, Serialize)]
pub struct ReportPeriod {
    pub since: Option<Timestamp>,
    pub before: Option<Timestamp>,
}

impl ReportPeriod {
    pub fn parse(since: Option<&str>, before: Option<&str>) -> Result<Self> {
        let date = |text: Option<&str>, flag: &str| {
            let date = text.map(|text| parse_date(text, &TimeZone::UTC)).transpose();
            date.map(|date| date.map(|it| it.earliest)).map_err(|error| error.during(flag))
        };
        let (since, before) = (date(since, "--since")?, date(before, "--before")?);
        if since.zip(before).is_some_and(|(since, before)| since >= before) {
            return Err(Error::refused("--since is not before --before, so the period is empty"));
        }
        Ok(Self { since, before })
    }

    pub fn is_limited(&self) -> bool {
        self.since.is_some() || self.before.is_some()
    }

    pub fn contains(&self, at: Timestamp) -> bool {
        self.overlaps(at, Some(at))
    }

    /// For something that began at one time, and may have ended at another.
    pub fn overlaps(&self, start: Timestamp, end: Option<Timestamp>) -> bool {
        self.before.is_none_or(|before| start < before)
            && self.since.zip(end).is_none_or(|(since, end)| since <= end)
    }
}

impl fmt::Display for ReportPeriod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.since.map(words::moment), self.before.map(words::moment)) {
            (Some(since), Some(before)) => write!(f, "from {since} up to {before}"),
            (Some(since), None) => write!(f, "from {since} on"),
            (None, Some(before)) => write!(f, "before {before}"),
            (None, None) => write!(f, "since the logs began"),
        }
    }
}
