//! Results, on standard output.

use std::fmt::Display;
use std::io::Write;

use serde::Serialize;

/// Prints a line. Returns false once the reader has gone, which is no error.
pub fn line(text: impl Display) -> bool {
    writeln!(std::io::stdout(), "{text}").is_ok()
}

pub fn json_line(value: &impl Serialize) -> bool {
    serde_json::to_string(value).is_ok_and(line)
}

/// `1,234,567`
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}
