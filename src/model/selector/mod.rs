//! How a row's age is read, and the row selector that `restore`, `find`, `hold` and `erase` share.

mod age;
pub mod age_column;
mod dates;
mod digits;
mod filter;
mod hold;
pub mod ids;
mod iso;
mod limit;
mod ranges;
mod reading;
mod spelling;

pub use age::{AgeReader, Moment, parse_moment, typed_moment, whole_days};
pub use dates::{Dates, Written};
pub use filter::{Filter, parse_decimal};
pub use hold::Hold;
use jiff::Timestamp;
pub use limit::{Limit, Part, Period};
pub use ranges::IntegerRanges;
pub use reading::DAY_MICROS;
use serde::{Deserialize, Serialize};
pub use spelling::respelt;

/// What becomes of an age that a bound cuts through, such as a date with a bound at noon.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rounding {
    /// It counts as its last instant, as in a run. Periods that adjoin share no row and miss none.
    #[default]
    ByEnd,
    /// It is taken. For keeping rows.
    Outward,
    /// It is left. For destroying rows.
    Inward,
}

/// An empty selector takes every row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selector {
    /// Each column must equal one of its values.
    pub matches: Vec<(String, Vec<String>)>,
    /// A release that does not know this ignores it, and so holds more rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<IntegerRanges>,
    pub since: Option<Timestamp>,
    pub before: Option<Timestamp>,
    #[serde(skip)]
    pub rounding: Rounding,
    /// The zone in which bounds with no offset were read. Ages with no zone are read in it too, so
    /// that a day is the same day in rows that were archived under another `age_zone`.
    #[serde(skip)]
    pub zone: Option<String>,
}

impl Selector {
    pub fn is_dated(&self) -> bool {
        self.since.is_some() || self.before.is_some()
    }

    pub fn rounded(self, rounding: Rounding) -> Self {
        if self.is_dated() { Self { rounding, ..self } } else { self }
    }
}
