//! The `KIND=VALUE` that names a person. The value is never repeated in a message.

use crate::model::error::{Error, Result};

const LONGEST_VALUE: usize = 1_000;

#[derive(Clone)]
pub struct Person {
    pub kind: String,
    pub(super) value: String,
}

impl Person {
    pub fn parse(typed: &str) -> Result<Self> {
        let pair = typed.split_once('=').map(|(kind, value)| (kind.trim(), value.trim()));
        match pair {
            Some((kind, value))
                if !kind.is_empty() && (1..=LONGEST_VALUE).contains(&value.len()) =>
            {
                Ok(Self { kind: kind.to_lowercase(), value: value.to_owned() })
            }
            _ => Err(Error::refused("name the person as KIND=VALUE, as in customer=42")),
        }
    }

    /// The text without the value. A short value is taken out only where it stands alone.
    pub(super) fn scrub(&self, text: &str) -> String {
        let (lower, value) = (text.to_ascii_lowercase(), self.value.to_ascii_lowercase());
        let is_long = value.chars().count() >= crate::ops::hold::SHORTEST_REDACTED;
        let mut scrubbed = text.to_owned();
        for (start, _) in lower.rmatch_indices(&value) {
            let end = start + value.len();
            if is_long
                || !(text[..start].ends_with(char::is_alphanumeric)
                    || text[end..].starts_with(char::is_alphanumeric))
            {
                scrubbed.replace_range(start..end, "[…]");
            }
        }
        scrubbed
    }

    pub(super) fn scrub_error(&self, error: Error) -> Error {
        Error { message: self.scrub(&error.message), source: None, ..error }
    }
}
