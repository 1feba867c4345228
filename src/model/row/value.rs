//! One typed value, and its tagged, length-prefixed encoding.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{self, DateTime};

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// A value as the source holds it.
///
/// The variant usually follows the column's type. What that type cannot hold (a zero date, `NaN`
/// in a decimal, invalid UTF-8, any mix in SQLite) is whichever variant keeps it exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// Only in 64-bit unsigned columns.
    UInt(u64),
    /// A 32-bit float is widened, which is exact.
    Float(f64),
    /// Unscaled digits, and how many of them follow the point.
    Decimal(i128, u8),
    /// Days since 1970-01-01, in the years 1 to 9999.
    Date(i32),
    /// Microseconds since midnight, under 24 hours.
    Time(i64),
    /// Microseconds since 1970-01-01 00:00, in the years 1 to 9999. UTC if the column has a zone.
    Timestamp(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    /// Appends the value to a row being built. Digests are taken over these bytes.
    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        let mut put = |tag: u8, payload: &[u8]| {
            out.push(tag);
            out.extend_from_slice(payload);
        };
        match self {
            Value::Null => put(0, &[]),
            Value::Bool(flag) => put(1, &[u8::from(flag)]),
            Value::Int(number) => put(2, &number.to_le_bytes()),
            Value::UInt(number) => put(3, &number.to_le_bytes()),
            Value::Float(number) => put(4, &number.to_le_bytes()),
            Value::Decimal(digits, scale) => {
                put(5, &digits.to_le_bytes());
                out.push(scale);
            }
            Value::Date(days) => put(6, &days.to_le_bytes()),
            Value::Time(micros) => put(7, &micros.to_le_bytes()),
            Value::Timestamp(micros) => put(8, &micros.to_le_bytes()),
            // No engine holds a value of 4 GiB.
            Value::Text(text) => {
                put(9, &(text.len() as u32).to_le_bytes());
                out.extend_from_slice(text.as_bytes());
            }
            Value::Bytes(bytes) => {
                put(10, &(bytes.len() as u32).to_le_bytes());
                out.extend_from_slice(bytes);
            }
        }
    }

    /// Takes one value off the front. `None` at the end, or on bytes that `encode` did not write.
    #[inline]
    pub(super) fn decode(input: &mut &'a [u8]) -> Option<Self> {
        let (tag, mut body) = split_cell(input)?.split_first()?;
        Some(match tag {
            0 => Value::Null,
            1 => Value::Bool(*body.first()? != 0),
            2 => Value::Int(i64::from_le_bytes(*body.first_chunk()?)),
            3 => Value::UInt(u64::from_le_bytes(*body.first_chunk()?)),
            4 => Value::Float(f64::from_le_bytes(*body.first_chunk()?)),
            5 => Value::Decimal(i128::from_le_bytes(*body.first_chunk()?), *body.last()?),
            6 => Value::Date(i32::from_le_bytes(*body.first_chunk()?)),
            7 => Value::Time(i64::from_le_bytes(*body.first_chunk()?)),
            8 => Value::Timestamp(i64::from_le_bytes(*body.first_chunk()?)),
            _ => {
                body = body.get(4..)?;
                match tag {
                    9 => Value::Text(std::str::from_utf8(body).ok()?),
                    _ => Value::Bytes(body),
                }
            }
        })
    }

    /// The integer or decimal that a cell holds. Other values are not decoded.
    #[inline]
    pub fn number_in(mut cell: &'a [u8]) -> Option<Self> {
        matches!(cell.first()?, 2 | 3 | 5).then(|| Self::decode(&mut cell))?
    }

    /// Text if the bytes are UTF-8, and otherwise the bytes themselves.
    #[inline]
    pub fn text_or_bytes(bytes: &'a [u8]) -> Self {
        std::str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::Text)
    }
}

/// Takes one value's encoding off the front, without reading it.
#[inline]
pub(super) fn split_cell<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (tag, body) = input.split_first()?;
    let length = match tag {
        0 => 0,
        1 => 1,
        2..=4 | 7 | 8 => 8,
        5 => 17,
        6 => 4,
        9 | 10 => 4 + u32::from_le_bytes(*body.first_chunk()?) as usize,
        _ => return None,
    };
    input.split_off(..1 + length)
}

/// The spelling that SQL and people share: ISO dates with no zone, plain decimals, hex for bytes.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let moment = |micros: i64| EPOCH.saturating_add(SignedDuration::from_micros(micros));
        match *self {
            Value::Null => f.write_str("NULL"),
            Value::Bool(flag) => write!(f, "{flag}"),
            Value::Int(number) => write!(f, "{number}"),
            Value::UInt(number) => write!(f, "{number}"),
            Value::Float(number) => write!(f, "{number:?}"),
            Value::Decimal(digits, 0) => write!(f, "{digits}"),
            Value::Decimal(digits, scale) => {
                let (sign, size) = (if digits < 0 { "-" } else { "" }, digits.unsigned_abs());
                let (whole, fraction) = match 10u128.checked_pow(scale.into()) {
                    Some(one) => (size / one, size % one),
                    None => (0, size),
                };
                write!(f, "{sign}{whole}.{fraction:0width$}", width = scale.into())
            }
            Value::Date(days) => {
                write!(f, "{}", moment(i64::from(days).saturating_mul(86_400_000_000)).date())
            }
            Value::Time(micros) => write!(f, "{}", moment(micros).time()),
            Value::Timestamp(micros) => {
                let moment = moment(micros);
                write!(f, "{} {}", moment.date(), moment.time())
            }
            Value::Text(text) => f.write_str(text),
            Value::Bytes(bytes) => write!(f, "\\x{}", hex::encode(bytes)),
        }
    }
}
