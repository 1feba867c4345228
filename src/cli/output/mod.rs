//! Results, on standard output.

pub mod digest;
mod text;

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
pub use text::{printable, table};

use super::logging;

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// Prints a line, and returns whether it went out.
pub fn line(text: impl Display) -> bool {
    written(writeln!(std::io::stdout(), "{text}"))
}

pub fn json_line(value: &impl Serialize) -> bool {
    serde_json::to_string(value).map_or_else(|error| written(Err(error.into())), line)
}

/// Reports the first write that fails. A reader that has gone is no error.
pub fn written(result: std::io::Result<()>) -> bool {
    let Err(error) = result else { return true };
    if error.kind() != ErrorKind::BrokenPipe && !HAS_FAILED.swap(true, Ordering::Relaxed) {
        logging::alert(&format!("error: cannot write the results to standard output: {error}"));
    }
    false
}

/// Whether some result was lost, which makes the command fail.
pub fn has_failed() -> bool {
    HAS_FAILED.load(Ordering::Relaxed)
}

/// `1,234,567`
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}
