//! What each rule does to a value. Under every rule NULL stays NULL, and a second application
//! changes nothing. `db/dialect/redaction.rs` says the same in SQL.

use std::borrow::Cow;

use super::key::{HASH_DIGITS, HASH_PREFIX, PrivacyKey};
use crate::model::redaction::{RedactRule, RedactedColumn};
use crate::model::row::{Row, Value};

impl RedactedColumn {
    pub fn constant(&self) -> Value<'_> {
        Row(&self.constant).get(0).unwrap_or(Value::Null)
    }

    /// Whether the rule would leave the value as it is.
    pub fn is_done(&self, value: Value<'_>) -> bool {
        match (&self.rule, value) {
            (_, Value::Null) => true,
            (RedactRule::Null, _) => false,
            (RedactRule::Value(_), value) => value == self.constant(),
            (RedactRule::Hash, Value::Text(text)) => is_hash(text.trim_end_matches(' ')),
            (RedactRule::KeepFirst(length), Value::Text(text)) => {
                self.unpadded(text).chars().nth(*length as usize).is_none()
            }
            (RedactRule::KeepFirst(length), Value::Bytes(bytes)) => bytes.len() <= *length as usize,
            (RedactRule::Hash | RedactRule::KeepFirst(_), _) => false,
        }
    }

    /// Appends the redacted value's encoding. Without a key, NULL stands in for a hash.
    pub fn apply(&self, value: Value<'_>, key: Option<&PrivacyKey>, out: &mut Vec<u8>) {
        match (&self.rule, value, key) {
            _ if self.is_done(value) => value.encode(out),
            (RedactRule::Null, ..) | (RedactRule::Hash, _, None) => Value::Null.encode(out),
            (RedactRule::Value(_), ..) => self.constant().encode(out),
            (RedactRule::Hash, _, Some(key)) => self.put(&self.hash(value, key), out),
            (RedactRule::KeepFirst(length), Value::Bytes(bytes), _) => {
                Value::Bytes(&bytes[..*length as usize]).encode(out);
            }
            (RedactRule::KeepFirst(length), ..) => {
                self.put(&String::from_iter(value.to_string().chars().take(*length as usize)), out);
            }
        }
    }

    /// The same text has the same hash in every column and on every engine.
    pub fn hash(&self, value: Value<'_>, key: &PrivacyKey) -> String {
        match value {
            Value::Text(text) => key.pseudonym(self.unpadded(text).as_bytes()),
            Value::Bytes(bytes) => key.pseudonym(bytes),
            other => key.pseudonym(other.to_string().as_bytes()),
        }
    }

    /// The text as the column would give it back.
    pub fn padded<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some(width) = self.padding else { return text.into() };
        let text = self.unpadded(text);
        (text.to_owned() + &" ".repeat(width.saturating_sub(text.chars().count()))).into()
    }

    fn unpadded<'a>(&self, text: &'a str) -> &'a str {
        if self.padding.is_some() { text.trim_end_matches(' ') } else { text }
    }

    fn put(&self, text: &str, out: &mut Vec<u8>) {
        Value::Text(&self.padded(text)).encode(out);
    }
}

fn is_hash(text: &str) -> bool {
    text.strip_prefix(HASH_PREFIX).is_some_and(|digits| {
        digits.len() == HASH_DIGITS
            && digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
    })
}

/// Appends the row with these columns redacted.
pub fn redact_row(
    columns: &[RedactedColumn],
    key: Option<&PrivacyKey>,
    row: Row<'_>,
    out: &mut Vec<u8>,
) {
    for (position, cell) in row.cells().enumerate() {
        match columns.iter().find(|redacted| redacted.column == position) {
            Some(redacted) => redacted.apply(Row(cell).get(0).unwrap_or(Value::Null), key, out),
            None => out.extend_from_slice(cell),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_application_changes_nothing_and_null_stays_null() {
        let key = PrivacyKey::new(&[0xff; 32]).unwrap();
        let mut constant = Vec::new();
        Value::Text("x").encode(&mut constant);
        let (long, bytes) = (Value::Text("žluťoučký 🐎  "), Value::Bytes(b"\xff\xfe\xfd\xfc"));
        let values =
            [Value::Null, Value::Text(""), Value::Text("h1:x"), long, bytes, Value::Int(12345)];
        use RedactRule::{Hash, KeepFirst, Null};
        for rule in [Null, RedactRule::Value("x".into()), Hash, KeepFirst(3)] {
            for (value, padding) in values.iter().flat_map(|it| [(*it, None), (*it, Some(40))]) {
                let constant = constant.clone();
                let column = RedactedColumn { column: 0, rule: rule.clone(), constant, padding };
                let (mut once, mut twice) = (Vec::new(), Vec::new());
                column.apply(value, Some(&key), &mut once);
                let result = Row(&once).get(0).unwrap();
                assert!(column.is_done(result), "{rule:?} of {value:?}");
                assert_eq!(result == Value::Null, value == Value::Null || rule == Null);
                column.apply(result, Some(&key), &mut twice);
                assert_eq!(once, twice);
            }
        }
    }
}
