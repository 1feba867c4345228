//! How MySQL and MariaDB spell names and values, in every SQL mode.

use std::fmt::Write;

use super::labels;
use super::values::MysqlDecoder;
use crate::db::dialect::{ChildDelete, Dialect, KeyListSyntax, RowLock, Schemas, Syntax, typed};
use crate::model::error::{Error, Result};
use crate::model::row::Value;
use crate::model::schema::{Column, Engine, TableName, Type};

const MYSQL: Syntax = Syntax {
    schemas: Schemas::AreDatabases,
    longest_name: 63,
    has_typed_columns: true,
    has_estimates: true,
    has_index_hints: true,
    ordered_join: "STRAIGHT_JOIN",
    has_row_ranges: false,
    // Row constructors do not always use the index, or the columns' collations.
    key_list: KeyListSyntax::Alternatives,
    row_lock: RowLock::NoWait,
    locks_scanned_rows: true,
    has_returning: false,
    delete_may_read_itself: false,
    // MariaDB runs the subquery of a one-table DELETE once for every row of the table.
    child_delete: ChildDelete::Join,
    checks_keys_row_by_row: true,
    insert_override: "",
};

const MARIADB: Syntax =
    Syntax { row_lock: RowLock::Plain, has_returning: true, delete_may_read_itself: true, ..MYSQL };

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
    column.kind == Type::Text && column.declared_type().is_decimal()
}

/// Appends the value as it is inserted. A TIMESTAMP is in UTC.
pub fn stored(column: &Column, value: Value<'_>, out: &mut String) {
    let _ = match value {
        // Quoted, a decimal would be compared as a double, and equal its neighbours.
        Value::Text(text) if is_wide_decimal(column) && is_number(text) => write!(out, "{text}"),
        Value::Text(text) => return quote(text, out),
        Value::Bytes(bytes) if column.declared_type().is(&["bit"]) => {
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

    fn cuts_names_at(&self) -> Option<usize> {
        None
    }

    fn syntax(&self) -> &'static Syntax {
        if self.engine == Engine::Mariadb { &MARIADB } else { &MYSQL }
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
            list.push_str(&MysqlDecoder::of(column).select(quoted, position));
        }
        list
    }

    fn literal(&self, column: &Column, value: Value<'_>, out: &mut String) {
        let _ = match (value, &column.charset) {
            (Value::Text(text), _) if let Some(number) = labels::stored_number(column, text) => {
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
            Type::Bytes if column.declared_type().is(&["bit"]) && is_number(text) => {
                Ok(text.clone())
            }
            _ if column.declared == "tinyint(1)" && text.parse::<bool>().is_ok() => {
                Ok(text.clone())
            }
            _ => typed::literal(self, column, text),
        };
        Ok(typed::any_of(quoted, &values.iter().map(literal).collect::<Result<Vec<_>>>()?))
    }

    fn parses_text(&self, column: &Column) -> bool {
        self.engine == Engine::Mariadb && column.declared_type().is(&["inet4", "inet6"])
    }
}

/// A condition on two columns of an `information_schema` table.
pub fn named(dialect: &dyn Dialect, schema: &str, name: &str, table: &TableName) -> String {
    format!("{schema} = {} AND {name} = {}", dialect.text(&table.schema), dialect.text(&table.name))
}

/// How the names of InnoDB's views begin, and the arguments of a CONCAT that names a table in them.
pub fn innodb_name(dialect: &dyn Dialect, table: &TableName) -> (&'static str, String) {
    let (schema, name) = (dialect.text(&table.schema), dialect.text(&table.name));
    let encoded = |name| format!("CAST(CONVERT({name} USING filename) AS BINARY)");
    match dialect.engine() {
        Engine::Mariadb => ("innodb_sys", format!("{}, '/', {}", encoded(schema), encoded(name))),
        _ => ("innodb", format!("{schema}, '/', {name}")),
    }
}
