//! `plan --as-of`: the rows that will have expired by some day, and the room that they take.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::db::Driver;
use crate::model::error::{Kind, Result};
use crate::model::schema::Table;
use crate::model::selector::age_column::Age;
use crate::policy::{Policy, Retention, parse_date};
use crate::preflight::Finding;

/// A table with fewer rows is counted, since its statistics may be far off.
const MOST_COUNTED: u64 = 1_000_000;
const CLOCKS: [&str; 9] = [
    "now(",
    "'now'",
    "current_",
    "curdate",
    "sysdate",
    "localtime",
    "utc_",
    "_timestamp()",
    "unixepoch()",
];

#[derive(Clone, Debug)]
pub enum AsOf {
    /// As typed. With no offset it is in each policy's `age_zone`.
    Date(String),
    /// From the database's clock.
    In(Retention),
}

impl AsOf {
    /// A date, or `+` and a period.
    pub fn parse(text: &str) -> Result<Self> {
        match text.trim().strip_prefix('+') {
            Some(period) => Retention::parse(period).map(Self::In),
            None => parse_date(text, &TimeZone::UTC).map(|_| Self::Date(text.to_owned())).map_err(
                |error| error.advise("Give a date such as 2030-01-31, or a period such as +30d."),
            ),
        }
    }

    pub(super) fn instant(&self, policy: &Policy, now: Timestamp) -> Result<Timestamp> {
        let zone = policy.age.as_ref().and_then(Age::time_zone).unwrap_or(TimeZone::UTC);
        match self {
            Self::Date(text) => Ok(parse_date(text, &zone)?.earliest),
            Self::In(period) => period.after(now),
        }
    }
}

pub(super) fn caveat(policy: &Policy) -> Option<Finding> {
    let clause = policy.clause.as_ref()?.to_lowercase();
    let message = "`where` reads the database's own clock, which --as-of does not move";
    let remedy = "Say that part of the rule with age_column and retain.";
    let reads_clock = CLOCKS.iter().any(|clock| clause.contains(clock));
    reads_clock.then(|| Finding::warning("as_of", message).remedy(remedy))
}

/// These rows' share of the table and its indexes, if they are of the average size.
pub(super) async fn bytes(
    driver: &mut dyn Driver,
    table: &Table,
    rows: u64,
) -> Result<Option<u64>> {
    if rows == 0 {
        return Ok(Some(0));
    }
    let measure = async {
        let size = driver.table_size(&table.name).await?;
        let from = driver.dialect().table(&table.name);
        let sql = format!("SELECT count(*) FROM (SELECT 1 FROM {from} LIMIT {MOST_COUNTED}) AS _s");
        let all = match driver.count(&sql).await? {
            MOST_COUNTED => size.rows.max(MOST_COUNTED),
            counted => counted,
        };
        let share = rows as f64 / all.max(rows) as f64;
        Result::<_>::Ok(size.bytes.map(|bytes| (bytes as f64 * share) as u64))
    };
    match measure.await {
        Err(error) if matches!(error.kind, Kind::Denied | Kind::Interrupted) => Ok(None),
        measured => measured,
    }
}
