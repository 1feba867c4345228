//! Rows as CSV and JSON Lines, for exports and for `find`.

use std::io::Write;

use crate::model::row::{Row, Value};
use crate::model::schema::Type;

/// Names and types, one for each value of a row.
pub type Columns = [(String, Type)];

pub fn csv_header(columns: &Columns, guard_formulas: bool, out: &mut Vec<u8>) {
    let names = columns.iter().map(|(name, _)| (Value::Text(name), Type::Text));
    csv_record(names, guard_formulas, out);
}

pub fn csv_row(columns: &Columns, row: Row<'_>, guard_formulas: bool, out: &mut Vec<u8>) {
    csv_record(row.values().zip(columns.iter().map(|(_, kind)| *kind)), guard_formulas, out);
}

/// RFC 4180. NULL is an empty field and the empty string is `""`, which is why the `csv` crate,
/// with its one quoting rule for all fields, does not write this.
pub fn csv_record<'a>(
    values: impl Iterator<Item = (Value<'a>, Type)>,
    guard_formulas: bool,
    out: &mut Vec<u8>,
) {
    for (position, (value, kind)) in values.enumerate() {
        if position > 0 {
            out.push(b',');
        }
        match value {
            Value::Null => {}
            Value::Text(text) => {
                let is_number =
                    || kind.is_number() && text.parse::<f64>().is_ok_and(f64::is_finite);
                let guard = guard_formulas && is_formula(text) && !is_number();
                if !guard && !text.is_empty() && !text.contains([',', '"', '\r', '\n']) {
                    out.extend_from_slice(text.as_bytes());
                    continue;
                }
                out.extend_from_slice(if guard { b"\"'" } else { b"\"" });
                for piece in text.split_inclusive('"') {
                    out.extend_from_slice(piece.as_bytes());
                    out.extend(piece.ends_with('"').then_some(b'"'));
                }
                out.push(b'"');
            }
            _ => spell(value, kind, out),
        }
    }
    out.extend_from_slice(b"\r\n");
}

/// A negative number that is stored as text, such as a wide decimal, is no formula.
pub(super) fn is_formula(text: &str) -> bool {
    let number = |rest: &str| {
        !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    };
    text.starts_with(['=', '+', '-', '@', '\t', '\r'])
        && !text.strip_prefix('-').is_some_and(number)
}

/// One object and a line feed. Decimals are strings, since most readers would round them.
pub fn json_row(columns: &Columns, row: Row<'_>, out: &mut Vec<u8>) {
    // Writing to memory cannot fail.
    let string = |text: &str, out: &mut Vec<u8>| drop(serde_json::to_writer(out, text));
    out.push(b'{');
    for (position, (value, (name, kind))) in row.values().zip(columns).enumerate() {
        if position > 0 {
            out.push(b',');
        }
        string(name, out);
        out.push(b':');
        match value {
            Value::Null => out.extend_from_slice(b"null"),
            Value::Bool(_) | Value::Int(_) | Value::UInt(_) => spell(value, *kind, out),
            Value::Float(number) if number.is_finite() => spell(value, *kind, out),
            Value::Text(text) => string(text, out),
            _ => {
                out.extend_from_slice(if matches!(value, Value::Bytes(_)) {
                    b"\"\\"
                } else {
                    b"\""
                });
                spell(value, *kind, out);
                out.push(b'"');
            }
        }
    }
    out.extend_from_slice(b"}\n");
}

/// ISO 8601 for times, with `Z` on an instant, and `\x` and hex for bytes.
pub fn spell(value: Value<'_>, kind: Type, out: &mut Vec<u8>) {
    let start = out.len();
    let _ = match value {
        Value::Float(number) if number.is_infinite() => {
            write!(out, "{}Infinity", if number < 0.0 { "-" } else { "" })
        }
        Value::Float(number) if kind == Type::Float32 && f64::from(number as f32) == number => {
            write!(out, "{:?}", number as f32)
        }
        _ => write!(out, "{value}"),
    };
    if matches!(value, Value::Timestamp(_)) {
        out[start..].iter_mut().filter(|byte| **byte == b' ').for_each(|byte| *byte = b'T');
        out.extend((kind == Type::TimestampUtc).then_some(b'Z'));
    }
}
