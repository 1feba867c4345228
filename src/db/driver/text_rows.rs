//! Reading results that arrive as text.

use crate::model::error::{Error, Result};

/// A result as text, for catalogs and readings.
pub type TextRows = Vec<Vec<Option<String>>>;

/// A result's cell, with NULL as the empty string.
pub fn cell(row: &[Option<String>], column: usize) -> &str {
    row.get(column).and_then(Option::as_deref).unwrap_or_default()
}

pub fn first_row(rows: &TextRows) -> &[Option<String>] {
    rows.first().map_or(&[], Vec::as_slice)
}

pub fn first_cells(rows: &TextRows) -> Vec<String> {
    rows.iter().map(|row| cell(row, 0).to_owned()).collect()
}

/// A short, stable name for some text.
pub fn digest(text: &str) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(text.as_bytes()))
}

pub fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.trim().parse().map_err(|_| Error::failed("the server's answer is not a number"))
}

pub fn parse_count(text: &str) -> Result<u64> {
    text.parse().map_err(|_| Error::failed("the server answered a count with no number"))
}
