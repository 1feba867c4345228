//! SQLite's values, each of which keeps its own storage class.

use std::borrow::Cow;

use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{Arguments, Row as _, TypeInfo, ValueRef};

use crate::model::error::{Context, Kind, Result};
use crate::model::row::{Row, Value};
use crate::model::schema::Type;

/// Any column can hold both blobs and text that is not UTF-8, and both travel as bytes.
/// Such text gets this mark and `T` in front. A blob that starts with the mark gets it and `B`.
const MARK: &[u8] = b"\xffebbtide\xff";

pub enum RawBytes<'a> {
    Blob(&'a [u8]),
    Text(&'a [u8]),
}

pub fn unmark(bytes: &[u8]) -> RawBytes<'_> {
    match bytes.strip_prefix(MARK) {
        Some([b'T', text @ ..]) => RawBytes::Text(text),
        Some([b'B', blob @ ..]) => RawBytes::Blob(blob),
        _ => RawBytes::Blob(bytes),
    }
}

/// A blob as it travels.
pub fn marked_blob(blob: &[u8]) -> Cow<'_, [u8]> {
    if blob.starts_with(MARK) { [MARK, b"B", blob].concat().into() } else { blob.into() }
}

#[inline]
pub fn encode(row: &SqliteRow, position: usize, kind: Type, out: &mut Vec<u8>) -> sqlx::Result<()> {
    let raw = row.try_get_raw(position)?;
    if raw.is_null() {
        Value::Null.encode(out);
        return Ok(());
    }
    match raw.type_info().name() {
        "INTEGER" => match row.try_get_unchecked::<i64, _>(position)? {
            // A NUMERIC column stores 2.0 as 2, and does so again when it is restored.
            whole if kind == Type::Float64 && whole.unsigned_abs() < 1 << 51 => {
                Value::Float(whole as f64).encode(out);
            }
            whole => Value::Int(whole).encode(out),
        },
        "REAL" => Value::Float(row.try_get_unchecked(position)?).encode(out),
        class => {
            let bytes: &[u8] = row.try_get_unchecked(position)?;

            match class {
                "TEXT" => match str::from_utf8(bytes) {
                    Ok(text) => Value::Text(text).encode(out),
                    Err(_) => Value::Bytes(&[MARK, b"T", bytes].concat()).encode(out),
                },
                _ => Value::Bytes(&marked_blob(bytes)).encode(out),
            }
        }
    }
    Ok(())
}

pub fn text(row: &SqliteRow, position: usize) -> sqlx::Result<Option<String>> {
    let bytes: Option<&[u8]> = row.try_get_unchecked(position)?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
}

/// The tuples of an INSERT, and the values for their parameters.
pub fn bind(rows: &[Row<'_>], width: usize) -> Result<(String, SqliteArguments)> {
    let (mut sql, mut arguments) = (String::new(), SqliteArguments::default());
    for row in rows {
        for (position, value) in row.values().take(width).enumerate() {
            sql.push(if position == 0 { '(' } else { ',' });
            let mut parameter = "?";
            match value {
                Value::Null => arguments.add(None::<i64>),
                Value::Int(number) => arguments.add(number),
                Value::Float(number) => arguments.add(number),
                Value::Text(text) => arguments.add(text),
                Value::Bytes(bytes) => match unmark(bytes) {
                    RawBytes::Blob(blob) => arguments.add(blob),
                    RawBytes::Text(text) => {
                        parameter = "CAST(? AS TEXT)";
                        arguments.add(text)
                    }
                },
                other => arguments.add(other.to_string()),
            }
            .or_kind(Kind::Failed, "binding a value")?;
            sql.push_str(parameter);
        }
        sql.push_str("),");
    }
    sql.pop();
    Ok((sql, arguments))
}
