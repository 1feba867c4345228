//! `keep_at_least`: the age before which nothing may destroy a row.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::counting::CountFrom;
use super::period::Retention;
use crate::model::error::Result;
use crate::model::selector::age_column::Age;

/// The keys as the policy file spells them, which is how the log stores them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Minimum {
    pub policy: String,
    pub period: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count_from: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub year_ends: Option<String>,
    pub age: Age,
}

impl Minimum {
    pub fn new(policy: &str, period: Retention, from: Option<&CountFrom>, age: &Age) -> Self {
        Self {
            policy: policy.to_owned(),
            period: period.to_string(),
            count_from: from.map(CountFrom::name),
            year_ends: from.and_then(CountFrom::year_ends),
            age: age.clone(),
        }
    }

    /// Rows whose age is before this have been kept long enough.
    pub fn cutoff(&self, now: Timestamp) -> Result<Timestamp> {
        let period = Retention::parse(&self.period)?;
        match self.counting()? {
            Some(from) => from.cutoff(period, now),
            None => period.cutoff(now),
        }
    }

    /// The first second at which a row of this age, in microseconds since 1970, may go.
    pub fn until(&self, age: i64) -> Option<Timestamp> {
        let age = Timestamp::from_microsecond(age).ok()?;
        let is_over = |second| {
            let now = Timestamp::from_second(second).ok();
            now.and_then(|now| self.cutoff(now).ok()).is_some_and(|cutoff| cutoff > age)
        };
        let longest = Retention::rough_length(&self.period).checked_add(400 * 86_400)?;
        let latest = age.checked_add(SignedDuration::from_secs(longest)).ok()?;
        let (mut early, mut late) = (age.as_second(), latest.as_second());
        while late - early > 1 {
            let middle = early + (late - early) / 2;
            if is_over(middle) { late = middle } else { early = middle }
        }
        Timestamp::from_second(late).ok().filter(|_| is_over(late))
    }

    /// The period with how it is counted.
    pub fn describe(&self) -> String {
        match self.counting() {
            Ok(Some(from)) => format!("{} {from}", self.period),
            _ => self.period.clone(),
        }
    }

    /// Whether it keeps every row of one table for as long as the other does.
    pub fn covers(&self, other: &Self) -> bool {
        let lowered = |age: &Age| Age { column: age.column.to_lowercase(), ..age.clone() };
        let is_counted_alike = other.count_from.is_none()
            || (&self.count_from, &self.year_ends) == (&other.count_from, &other.year_ends);
        let periods = Retention::parse(&self.period).ok().zip(Retention::parse(&other.period).ok());
        lowered(&self.age) == lowered(&other.age)
            && is_counted_alike
            && periods.is_some_and(|(own, other)| own.is_at_least(other))
    }

    fn counting(&self) -> Result<Option<CountFrom>> {
        let Some(text) = &self.count_from else { return Ok(None) };
        let from = CountFrom::parse(text, self.age.time_zone().unwrap_or(TimeZone::UTC))?;
        match &self.year_ends {
            Some(day) => from.with_year_end(day).map(Some),
            None => Ok(Some(from)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minimum(period: &str, count_from: Option<&str>) -> Minimum {
        let age = Age { column: "at".to_owned(), format: None, zone: None };
        let from = count_from.map(|text| CountFrom::parse(text, TimeZone::UTC).unwrap());
        Minimum::new("invoices", Retention::parse(period).unwrap(), from.as_ref(), &age)
    }

    #[test]
    fn a_row_is_free_just_after_its_period() {
        let age = "2020-06-01T12:00:00Z".parse::<Timestamp>().unwrap().as_microsecond();
        let until = |minimum: Minimum| minimum.until(age).unwrap().to_string();
        assert_eq!(until(minimum("10 years", None)), "2030-06-01T12:00:01Z");
        assert_eq!(until(minimum("10 years", Some("end of year"))), "2031-01-01T00:00:00Z");
    }

    #[test]
    fn only_a_period_that_never_ends_sooner_covers_another() {
        assert!(minimum("12 months", None).covers(&minimum("1 year", None)));
        assert!(minimum("1 year", Some("end of year")).covers(&minimum("1 year", None)));
        assert!(!minimum("1 year", None).covers(&minimum("1 year", Some("end of year"))));
        assert!(!minimum("365 days", None).covers(&minimum("1 year", None)));
    }
}
