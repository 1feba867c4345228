//! How MySQL and MariaDB spell names and values, in every SQL mode.

use std::fmt::Write;

use jiff::Timestamp;

use super::labels;
use super::values::Reader;
use crate::db::{AgeTests, Dialect, age, typed};
use crate::error::{Error, Result};
use crate::row::Value;
use crate::schema::{Column, Engine, TableName, Type};
use crate::selector::Age;

#[derive(Clone, Copy)]
pub struct MysqlDialect {
    pub engine: Engine,
}

/// Appends a string that reads the same with and without backslash escapes.
fn quote(text: &str, out: &mut String) {
    if text.is_empty() || text.contains('\\') || text.contains('\0') {
        let _ = write!(out, "_utf8mb4 X'{}'", hex::encode(text));
        return;
    }
    for piece in text.split('\'') {
        out.push('\'');
        out.push_str(piece);
        out.push('\'');
    }
}

fn is_number(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text).replacen('.', "", 1);
    !unsigned.is_empty() && unsigned.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_wide_decimal(column: &Column) -> bool {
    column.kind == Type::Text && column.declared.starts_with("decimal")
}

/// Appends the value as it is inserted. A TIMESTAMP is in UTC.
pub fn stored(column: &Column, value: Value<'_>, out: &mut String) {
    let _ = match value {
        // Quoted, a decimal would be compared as a double, and equal its neighbours.
        Value::Text(text) if is_wide_decimal(column) && is_number(text) => write!(out, "{text}"),
        Value::Text(text) => return quote(text, out),
        Value::Bytes(bytes) if column.declared.starts_with("bit(") => {
            write!(out, "{}", bytes.iter().fold(0u64, |bits, byte| bits << 8 | u64::from(*byte)))
        }
        Value::Bytes(bytes) => write!(out, "X'{}'", hex::encode(bytes)),
        Value::Float(number) if number.is_finite() => write!(out, "{number:e}"),
        Value::Float(_) | Value::Date(_) | Value::Time(_) | Value::Timestamp(_) => {
            write!(out, "'{value}'")
        }
        Value::Null | Value::Bool(_) | Value::Int(_) | Value::UInt(_) | Value::Decimal(..) => {
            write!(out, "{value}")
        }
    };
}

impl Dialect for MysqlDialect {
    fn engine(&self) -> Engine {
        self.engine
    }

    fn name(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn table(&self, name: &TableName) -> String {
        format!("{}.{}", self.name(&name.schema), self.name(&name.name))
    }

    fn text(&self, text: &str) -> String {
        let mut out = String::new();
        quote(text, &mut out);
        out
    }

    fn select_list(&self, columns: &[(String, &Column)]) -> String {
        // sqlx takes a row whose first value is 16 MiB or more for the end of the result.
        let mut list = "0".to_owned();
        for (position, (quoted, column)) in columns.iter().enumerate() {
            list.push_str(", ");
            list.push_str(&Reader::of(column).select(quoted, position));
        }
        list
    }

    fn literal(&self, column: &Column, value: Value<'_>, out: &mut String) {
        let _ = match (value, &column.charset) {
            (Value::Text(text), _) if let Some(number) = labels::number(column, text) => {
                write!(out, "{number}")
            }
            // As a binary string it would be compared byte by byte, and not by the collation.
            (Value::Bytes(bytes), Some(charset)) => {
                write!(out, "_{charset} X'{}'", hex::encode(bytes))
            }
            (Value::Timestamp(micros), _) if column.kind == Type::TimestampUtc => {
                write!(out, "FROM_UNIXTIME({})", Value::Decimal(micros.into(), 6))
            }
            (Value::Time(_) | Value::Text(_), _) if column.kind == Type::Time => {
                write!(out, "CAST({} AS TIME(6))", self.text(&value.to_string()))
            }
            _ => return stored(column, value, out),
        };
    }

    fn matches(&self, quoted: &str, column: &Column, values: &[String]) -> Result<String> {
        let literal = |text: &String| match column.kind {
            Type::Text if is_wide_decimal(column) && !is_number(text) => {
                Err(Error::refused(format!("the value given for {} is no number", column.name)))
            }
            Type::Text if !is_wide_decimal(column) => Ok(self.text(text)),
            Type::Bytes if column.declared.starts_with("bit(") && is_number(text) => {
                Ok(text.clone())
            }
            _ if column.declared == "tinyint(1)" && text.parse::<bool>().is_ok() => {
                Ok(text.clone())
            }
            _ => typed::literal(self, column, text),
        };
        Ok(typed::any_of(quoted, &values.iter().map(literal).collect::<Result<Vec<_>>>()?))
    }

    fn age(&self, quoted: &str, column: &Column, age: &Age, at: Timestamp) -> Result<AgeTests> {
        age::tests(self.engine, quoted, column, age, at)
    }
}
