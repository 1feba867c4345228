//! What the rule of an age becomes in SQL, and the pieces that its formats share.

use crate::model::schema::{Column, Engine, Type};

/// Conditions on an age column, against one instant.
#[derive(Clone, Debug, Default)]
pub struct AgeTests {
    /// True exactly where the row has a readable age before the instant.
    pub before: String,
    /// True exactly where the age is NULL, zero or unreadable.
    pub ageless: String,
    /// A range of an index on the column that holds all of `before`, and no NULL.
    pub before_range: String,
    /// Disjoint ranges of that index in which to look for `ageless`.
    pub ageless_ranges: Vec<String>,
    /// `before_range` is one more such range. It may be long, so it is counted window by window.
    pub has_ageless_among_old: bool,
    /// Shorter ranges that may stand for `before_range`, each only if those before it may.
    pub narrowings: Vec<Narrowing>,
    /// An expression that orders readable ages from old to young, whatever the instant.
    pub measure: String,
    /// A readable age is before the instant exactly where `measure` is less than this.
    pub bound: String,
    /// Whether readable ages may sort otherwise in the column than by `measure`.
    pub is_unsorted: bool,
}

/// A column that can spell an age in several ways has a stretch of its index for each of them, with
/// young rows in between. Most columns use only one.
#[derive(Clone, Debug)]
pub struct Narrowing {
    /// The stretch that must have no row.
    pub unused: String,
    pub range: String,
}

/// Whether the column's type is a number's, even if its values travel as text.
pub fn holds_numbers(column: &Column) -> bool {
    let name = column.declared_type().name;
    column.kind.is_number() || ["numeric", "decimal"].iter().any(|it| name.starts_with(it))
}

/// The column as text that compares byte by byte.
pub fn plain_text(engine: Engine, c: &str, column: &Column) -> String {
    match engine {
        Engine::Postgres if column.kind == Type::Bytes => {
            format!("encode({c}, 'escape') COLLATE \"C\"")
        }
        Engine::Postgres => format!("{c}::text COLLATE \"C\""),
        // Any bytes are Latin-1, so this cannot fail.
        Engine::Mysql | Engine::Mariadb if column.kind == Type::Bytes => {
            format!("CONVERT({c} USING latin1) COLLATE latin1_bin")
        }
        Engine::Mysql | Engine::Mariadb => {
            format!("CONVERT({c} USING utf8mb4) COLLATE utf8mb4_bin")
        }
        Engine::Sqlite => format!("{c} COLLATE BINARY"),
    }
}

/// Whether text is exactly these runs, each a class of characters and its length.
pub(super) fn has_shape(engine: Engine, text: &str, runs: &[(&str, usize)]) -> String {
    let glob: String = runs.iter().map(|(class, length)| class.repeat(*length)).collect();
    let regex: String = runs.iter().map(|(class, length)| format!("{class}{{{length}}}")).collect();
    match engine {
        Engine::Sqlite => format!("{text} GLOB '{glob}'"),
        Engine::Postgres => format!("{text} ~ '^{regex}$'"),
        // Their `$` also matches before a last line break.
        Engine::Mysql | Engine::Mariadb => {
            let length: usize = runs.iter().map(|(_, length)| length).sum();
            format!("(CHAR_LENGTH({text}) = {length} AND {text} REGEXP '^{regex}$')")
        }
    }
}
