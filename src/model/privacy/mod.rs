//! The privacy key, and the rules by which a value is redacted.

mod key;
mod rule;

pub use key::{HASH_DIGITS, HASH_LENGTH, HASH_PREFIX, PrivacyKey};
pub use rule::redact_row;

pub use super::redaction::{RedactRule, RedactRules, RedactedColumn};
