//! The keyed hashes by which an erased person and their rows are known again.

use std::hash::Hasher;
use std::sync::Arc;

use crate::model::privacy::PrivacyKey;
use crate::model::row::{Row, Value};
use crate::model::schema::{Table, Type};
use crate::model::selector::{DAY_MICROS, parse_decimal};

/// Stands for all the values of one row.
pub type Mark = [u8; 16];

#[derive(Clone)]
pub struct Marker {
    pub key: Arc<PrivacyKey>,
    sip_keys: (u64, u64),
}

impl Marker {
    pub fn new(key: Arc<PrivacyKey>) -> Self {
        let secret = key.mac("erased value", &[]);
        let halves = secret.as_chunks().0;
        Self { key, sip_keys: (u64::from_le_bytes(halves[0]), u64::from_le_bytes(halves[1])) }
    }

    /// Hashes a value that names a person or a parent row, whatever its type, case or padding.
    ///
    /// A run does this for each row, so it is SipHash-2-4 and not an HMAC.
    #[expect(deprecated, reason = "its successor takes no key, and promises no algorithm")]
    pub fn value(&self, value: Value<'_>, scratch: &mut Vec<u8>) -> u64 {
        scratch.clear();
        match value {
            Value::Text(text) => match text.trim() {
                text if is_plain_integer(text) => {
                    spell(text.parse().map_or(value, |digits| Value::Decimal(digits, 0)), scratch)
                }
                text if text.is_ascii() => {
                    scratch.push(b't');
                    scratch.extend(text.bytes().map(|byte| byte.to_ascii_lowercase()));
                }
                text => spell(Value::Text(&text.to_lowercase()), scratch),
            },
            _ => spell(value, scratch),
        }
        let mut hasher = std::hash::SipHasher::new_with_keys(self.sip_keys.0, self.sip_keys.1);
        hasher.write(scratch);
        hasher.finish()
    }

    /// `label` names the table that the row first came from. `None` if a column is missing.
    pub fn row(
        &self,
        label: &str,
        table: &Table,
        columns: &[String],
        row: Row<'_>,
    ) -> Option<Mark> {
        let (values, mut parts): (Vec<_>, _) =
            (row.values().collect(), vec![label.as_bytes().to_vec()]);
        for name in columns {
            let (at, mut part) = (table.find(name)?, Vec::new());
            let value = match *values.get(at)? {
                // A decimal that is too wide for Parquet travels as text.
                Value::Text(text) if table.columns[at].declared_type().is_decimal() => {
                    parse_decimal(text)
                        .map_or(Value::Text(text), |(digits, scale)| Value::Decimal(digits, scale))
                }
                value => value,
            };
            spell(value, &mut part);
            parts.extend([name.to_lowercase().into_bytes(), part]);
        }
        let parts: Vec<&[u8]> = parts.iter().map(Vec::as_slice).collect();
        self.key.mac("erased row", &parts).first_chunk().copied()
    }

    /// A mark of the row's key and link alone, which outlasts an update.
    pub fn identity(&self, label: &str, table: &Table, link: &str, row: Row<'_>) -> Option<Mark> {
        let key = table.key_columns().map(|at| &table.columns[at]);
        let mut columns: Vec<_> =
            key.filter(|it| !it.is_bookkeeping()).map(|it| it.name.clone()).collect();
        if columns.is_empty() {
            columns = marked_columns(table);
        }
        columns.push(link.to_owned());
        self.row(label, table, &columns, row)
    }
}

/// The columns that a dump and a reload leave as they were, in an order that ignores the table's.
pub fn marked_columns(table: &Table) -> Vec<String> {
    let own = table.columns.iter().filter(|it| !it.is_bookkeeping() && it.derived.is_none());
    let mut names: Vec<_> = own.map(|column| column.name.to_lowercase()).collect();
    names.sort();
    names
}

/// Whether the row has more than ids and flags. Otherwise a new row may equal an erased one.
pub fn is_telling(table: &Table, link: &str, row: Row<'_>) -> bool {
    let link = table.find(link);
    row.values().zip(&table.columns).enumerate().any(|(at, (value, column))| {
        let name = column.name.to_lowercase();
        let is_id = column.kind != Type::Text && (name == "id" || name.ends_with("_id"));
        let is_plain = matches!(
            value,
            Value::Null | Value::Bool(_) | Value::Int(0 | 1) | Value::UInt(0 | 1) | Value::Text("")
        );
        let is_key = column.kind.is_integer() && table.key_columns().any(|key| key == at);
        !(is_plain || is_id || is_key || column.is_bookkeeping() || Some(at) == link)
    })
}

fn is_plain_integer(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    (1..=38).contains(&digits.len())
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && (text == "0" || !digits.starts_with('0'))
}

/// One spelling for equal values, so that a wider column changes no hash.
fn spell(value: Value<'_>, out: &mut Vec<u8>) {
    let (mut digits, mut scale) = match value {
        Value::Bool(flag) => (flag.into(), 0),
        Value::Int(number) => (number.into(), 0),
        Value::UInt(number) => (number.into(), 0),
        Value::Decimal(digits, scale) => (digits, scale),
        Value::Date(days) => {
            return Value::Timestamp(i64::from(days).saturating_mul(DAY_MICROS)).encode(out);
        }
        Value::Text(text) => {
            out.push(b't');
            return out.extend_from_slice(text.as_bytes());
        }
        _ => return value.encode(out),
    };
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    Value::Decimal(digits, scale).encode(out);
}
