//! Why a row cannot go into a table.

use serde::Serialize;

/// The names are a promised interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Rounded,
    OutOfRange,
    TooLong,
    NotFinite,
    NegativeZero,
    NotADate,
    NulCharacter,
    Encoding,
    TrailingSpaces,
    WrongType,
    Respelt,
    Null,
    Duplicate,
    Collides,
    NoParent,
    OtherObject,
    LeftNull,
}

impl Obstacle {
    /// Follows the column's name in a sentence, and never quotes the value.
    pub fn words(self) -> &'static str {
        match self {
            Self::Rounded => "would round the value",
            Self::OutOfRange => "cannot hold a value that large or small",
            Self::TooLong => "would cut the value short",
            Self::NotFinite => "cannot hold NaN or infinity",
            Self::NegativeZero => "would drop the sign of a zero",
            Self::NotADate => "holds only real dates and times of day",
            Self::NulCharacter => "cannot hold a NUL character",
            Self::Encoding => "cannot hold the text in its encoding",
            Self::TrailingSpaces => "would change the padding at the end of the value",
            Self::WrongType => "cannot hold a value of that type",
            Self::Respelt => "would not give the value back as it was",
            Self::Null => "needs a value",
            Self::Duplicate => "is unique, and another row has the value",
            Self::Collides => "is unique, and its collation takes another row's value for equal",
            Self::NoParent => "references a row that is not there",
            Self::OtherObject => "names a large object that has other bytes now",
            Self::LeftNull => "is left NULL, since the table does not take its reference yet",
        }
    }
}

/// An obstacle, and where it lies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Misfit {
    /// Several are joined by commas.
    pub column: String,
    pub reason: Obstacle,
}

impl Misfit {
    pub fn describe(&self, table: &str) -> String {
        match self.column.contains(", ") {
            true => format!("{table} ({}) {}", self.column, self.reason.words()),
            false => format!("{table}.{} {}", self.column, self.reason.words()),
        }
    }
}
