//! Values that their column's type cannot hold, as one JSON object a row.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::row::Value;
use crate::model::selector::parse_decimal;

/// By column name.
pub type ExactValues = BTreeMap<String, Exact>;

/// Numbers are strings, since many JSON readers round to a double.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exact {
    Bool(bool),
    Int(String),
    Uint(String),
    Float(String),
    /// The bits of a NaN, in hex.
    Nan(String),
    Decimal(String),
    Date(String),
    Time(String),
    Timestamp(String),
    Text(String),
    Bytes(#[serde(with = "hex")] Vec<u8>),
}

impl Exact {
    pub fn of(value: Value<'_>) -> Option<Self> {
        Some(match value {
            Value::Null => return None,
            Value::Bool(flag) => Self::Bool(flag),
            Value::Int(_) => Self::Int(value.to_string()),
            Value::UInt(_) => Self::Uint(value.to_string()),
            Value::Float(number) if number.is_nan() => Self::Nan(format!("{:x}", number.to_bits())),
            Value::Float(_) => Self::Float(value.to_string()),
            Value::Decimal(..) => Self::Decimal(value.to_string()),
            Value::Date(days) => Self::Date(days.to_string()),
            Value::Time(micros) => Self::Time(micros.to_string()),
            Value::Timestamp(micros) => Self::Timestamp(micros.to_string()),
            Value::Text(text) => Self::Text(text.to_owned()),
            Value::Bytes(bytes) => Self::Bytes(bytes.to_vec()),
        })
    }

    pub fn value(&self) -> Option<Value<'_>> {
        Some(match self {
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Int(text) => Value::Int(text.parse().ok()?),
            Self::Uint(text) => Value::UInt(text.parse().ok()?),
            Self::Float(text) => Value::Float(text.parse().ok()?),
            Self::Nan(bits) => Value::Float(f64::from_bits(u64::from_str_radix(bits, 16).ok()?)),
            Self::Decimal(text) => {
                let (digits, scale) = parse_decimal(text)?;
                Value::Decimal(digits, scale)
            }
            Self::Date(text) => Value::Date(text.parse().ok()?),
            Self::Time(text) => Value::Time(text.parse().ok()?),
            Self::Timestamp(text) => Value::Timestamp(text.parse().ok()?),
            Self::Text(text) => Value::Text(text),
            Self::Bytes(bytes) => Value::Bytes(bytes),
        })
    }
}
