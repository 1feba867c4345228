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
        let folded = |text: &str| Vec::from_iter(text.chars().flat_map(char::to_lowercase));
        let (value, length) = (folded(&self.value), self.value.chars().count());
        let (mut scrubbed, mut rest) = (String::new(), text);
        while let Some(first) = rest.chars().next() {
            let end = rest.char_indices().nth(length).map_or(rest.len(), |(at, _)| at);
            let stands_alone = !scrubbed.ends_with(char::is_alphanumeric)
                && !rest[end..].starts_with(char::is_alphanumeric);
            let is_value = (stands_alone || length >= crate::ops::hold::SHORTEST_REDACTED)
                && folded(&rest[..end]) == value;
            let taken = if is_value { end } else { first.len_utf8() };
            scrubbed.push_str(if is_value { "[…]" } else { &rest[..taken] });
            rest = &rest[taken..];
        }
        scrubbed
    }

    pub(super) fn scrub_error(&self, error: Error) -> Error {
        Error { message: self.scrub(&error.message), source: None, ..error }
    }
}
