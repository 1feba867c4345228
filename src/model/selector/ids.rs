//! Ids that start with the milliseconds since 1970. `db::dialect::age` takes the same in SQL.

use super::age_column::AgeFormat;
use crate::model::row::Value;

/// Crockford's base 32, in which a ULID is spelt.
const ALPHABET: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";

pub const MAX_MILLIS: i64 = (1 << 48) - 1;

/// `is_uuid` says that the column has a UUID type, whose text is hexadecimal in either format.
pub(super) fn millis(format: AgeFormat, value: Value<'_>, is_uuid: bool) -> Option<i64> {
    let id = match value {
        Value::Bytes(bytes) => u128::from_be_bytes(bytes.try_into().ok()?),
        // Such text would lie outside the ranges in which an index is searched.
        Value::Text(text) if has_both_cases(text) => return None,
        Value::Text(text) if is_uuid || format == AgeFormat::Uuid7 => from_hex(text)?,
        Value::Text(text) => from_base32(text)?,
        _ => return None,
    };
    let (version, variant) = (id >> 76 & 0xf, id >> 62 & 0b11);
    let is_dated = format == AgeFormat::Ulid || (version, variant) == (7, 0b10);
    Some((id >> 80) as i64).filter(|millis| is_dated && *millis > format.floor())
}

/// The first ten characters of each ULID of that millisecond.
pub fn ulid_prefix(millis: i64) -> String {
    (0..10).rev().map(|place| char::from(ALPHABET[(millis >> (5 * place)) as usize % 32])).collect()
}

fn has_both_cases(text: &str) -> bool {
    text.bytes().any(|it| it.is_ascii_lowercase()) && text.bytes().any(|it| it.is_ascii_uppercase())
}

fn from_hex(text: &str) -> Option<u128> {
    let is_grouped = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let digits = if is_grouped { text.replace('-', "") } else { text.to_owned() };
    let mut id = [0; 16];
    hex::decode_to_slice(digits, &mut id).ok()?;
    Some(u128::from_be_bytes(id))
}

fn from_base32(text: &str) -> Option<u128> {
    let add = |id: u128, letter: u8| {
        let digit = ALPHABET.iter().position(|known| *known == letter.to_ascii_uppercase())?;
        Some(id.checked_mul(32)? + digit as u128)
    };
    text.bytes().try_fold(0, add).filter(|_| text.len() == 26)
}
