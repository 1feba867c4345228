//! How PostgreSQL spells names and values.

use std::fmt::Write;

use super::values::spelling;
use crate::db::dialect::{ChildDelete, Dialect, KeyListSyntax, RowLock, Schemas, Syntax, typed};
use crate::model::error::Result;
use crate::model::row::Value;
use crate::model::schema::{Column, Engine, TableName, Type};

pub struct PostgresDialect;

/// The column's type without a length, since a cast to a length silently cuts the value.
fn cast_type(column: &Column) -> String {
    let name = match column.kind {
        Type::Bool => "bool",
        Type::Int32 | Type::Int64 => "int8",
        Type::Uint64 | Type::Decimal { .. } => "numeric",
        Type::Float32 => "float4",
        Type::Float64 => "float8",
        Type::Date => "date",
        Type::Time => "time",
        Type::Timestamp => "timestamp",
        Type::TimestampUtc => "timestamptz",
        Type::Bytes => "bytea",
        Type::Text => "",
    };
    if !name.is_empty() {
        return name.to_owned();
    }
    match column.declared_type().around_modifier() {
        Some(("character", tail)) => format!("bpchar{tail}"),
        Some(("bit", tail)) => format!("\"bit\"{tail}"),
        Some((head, tail)) => format!("{head}{tail}"),
        None => column.declared.clone(),
    }
}

impl Dialect for PostgresDialect {
    fn engine(&self) -> Engine {
        Engine::Postgres
    }

    fn cuts_names_at(&self) -> Option<usize> {
        Some(63)
    }

    fn syntax(&self) -> &'static Syntax {
        &Syntax {
            schemas: Schemas::InDatabase,
            longest_name: 63,
            has_typed_columns: true,
            has_estimates: true,
            has_index_hints: false,
            ordered_join: "JOIN",
            has_row_ranges: true,
            key_list: KeyListSyntax::Values,
            row_lock: RowLock::OfTable,
            locks_scanned_rows: false,
            has_returning: true,
            delete_may_read_itself: true,
            child_delete: ChildDelete::Exists,
            checks_keys_row_by_row: false,
            insert_override: "OVERRIDING SYSTEM VALUE",
        }
    }

    fn name(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn table(&self, name: &TableName) -> String {
        format!("{}.{}", self.name(&name.schema), self.name(&name.name))
    }

    fn text(&self, text: &str) -> String {
        let quoted = text.replace('\'', "''");
        if quoted.contains(['\\', '\0']) {
            // The server refuses the escaped NUL, where a real one would cut the statement short.
            format!("E'{}'", quoted.replace('\\', "\\\\").replace('\0', "\\000"))
        } else {
            format!("'{quoted}'")
        }
    }

    fn select_list(&self, columns: &[(String, &Column)]) -> String {
        columns.iter().map(|(quoted, _)| quoted.as_str()).collect::<Vec<_>>().join(", ")
    }

    fn literal(&self, column: &Column, value: Value<'_>, out: &mut String) {
        let _ = match value {
            Value::Int(number) if column.kind.is_number() => write!(out, "{number}"),
            Value::Null => write!(out, "NULL::{}", cast_type(column)),
            Value::Text(text) => write!(out, "{}::{}", self.text(text), cast_type(column)),
            // Text of a SQL_ASCII database that is not UTF-8.
            Value::Bytes(bytes) if column.kind == Type::Text => {
                let escaped: String = bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect();
                write!(out, "E'{escaped}'::{}", cast_type(column))
            }
            Value::Bytes(bytes) => write!(out, "E'\\\\x{}'::bytea", hex::encode(bytes)),
            other => write!(out, "'{}'::{}", spelling(column, other), cast_type(column)),
        };
    }

    fn matches(&self, quoted: &str, column: &Column, values: &[String]) -> Result<String> {
        // These types have no equality of their own.
        if column.declared_type().is_exactly(&["json", "xml", "point", "polygon"]) {
            let texts: Vec<_> = values.iter().map(|value| self.text(value)).collect();
            return Ok(typed::any_of(&format!("{quoted}::text"), &texts));
        }
        // IN takes no operator with a schema. Left untyped, the array gets the operator's type.
        if column.operator_schema.is_some() {
            let element = |value: &String| {
                format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
            };
            let array = format!("{{{}}}", values.iter().map(element).collect::<Vec<_>>().join(","));
            return Ok(format!(
                "{quoted} {} ANY ({})",
                self.operator(column, "="),
                self.text(&array)
            ));
        }
        let literals = values.iter().map(|value| match column.kind {
            // Left untyped, it is not cut to the length of a domain.
            Type::Text => Ok(self.text(value)),
            _ => typed::literal(self, column, value),
        });
        Ok(typed::any_of(quoted, &literals.collect::<Result<Vec<_>>>()?))
    }

    fn parses_text(&self, column: &Column) -> bool {
        column.kind == Type::Text
            && column.declared != "text"
            && !column.declared_type().name.starts_with("character")
    }
}

/// The table's oid. Unlike a cast to `regclass`, this needs no grant on its schema.
pub fn oid(table: &TableName) -> String {
    format!(
        "(SELECT oid FROM pg_class WHERE relname = {} AND relnamespace =
           (SELECT oid FROM pg_namespace WHERE nspname = {}))",
        PostgresDialect.text(&table.name),
        PostgresDialect.text(&table.schema)
    )
}

/// Defines `tree`: the table, and its partitions or heirs at any depth.
pub fn with_tree(table: &TableName) -> String {
    format!(
        "WITH RECURSIVE tree (member) AS (SELECT {}
           UNION ALL SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = member)",
        oid(table)
    )
}
