//! How SQLite spells names and values.

use std::fmt::Write;

use sqlparser::dialect::SQLiteDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::values::{RawBytes, unmark};
use crate::db::dialect::{ChildDelete, Dialect, KeyListSyntax, RowLock, Schemas, Syntax, typed};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::row::Value;
use crate::model::schema::{Column, Engine, TableName};

#[derive(Clone, Copy)]
pub enum TextEncoding {
    Utf8,
    Utf16(fn(u16) -> [u8; 2]),
}

#[derive(Clone, Copy)]
pub struct SqliteDialect {
    pub encoding: TextEncoding,
}

fn backticked(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn tokens(sql: &str) -> Result<Vec<Token>> {
    let mut tokenizer = Tokenizer::new(&SQLiteDialect {}, sql).with_unescape(false);
    tokenizer.tokenize().or_kind(Kind::Failed, "reading SQL")
}

/// The statement without SQLite's leniencies, each of which can match the wrong rows: a misspelt
/// `"name"` is a string, an unbound parameter is NULL, and a second statement just runs.
pub fn strict(sql: &str) -> Result<String> {
    let respell = |token: &Token| match token {
        Token::SemiColon => Err(Error::failed("it holds a second statement")),
        Token::Placeholder(_) | Token::Question | Token::Colon | Token::AtSign => {
            Err(Error::failed("it holds a parameter"))
        }
        Token::Word(word) if word.quote_style == Some('"') => {
            Ok(backticked(&word.value.replace("\"\"", "\"")))
        }
        Token::Word(word) if let Some(quote @ '`') = word.quote_style => {
            Ok(format!("{quote}{}{quote}", word.value))
        }
        Token::SingleQuotedString(text) => Ok(format!("'{text}'")),
        other => Ok(other.to_string()),
    };
    tokens(sql)?.iter().map(respell).collect()
}

/// Whole numbers and powers of two are exact, where SQLite's reading of a decimal may not be.
fn exact_float(number: f64, out: &mut String) -> std::fmt::Result {
    if !number.is_finite() {
        return out.write_str(if number < 0.0 { "-9e999" } else { "9e999" });
    }
    let (mut whole, mut shift) = (number, 0i32);
    while whole.fract() != 0.0 {
        (whole, shift) = (whole * 2.0, shift - 1);
    }
    while whole.abs() >= 2f64.powi(53) {
        (whole, shift) = (whole / 2.0, shift + 1);
    }
    write!(out, "({} * 1.0", whole as i64)?;
    while shift != 0 {
        let step = shift.clamp(-62, 62);
        write!(out, " {} {}", if step < 0 { '/' } else { '*' }, 1i64 << step.abs())?;
        shift -= step;
    }
    out.write_str(")")
}

/// The `+` takes away the affinity that a cast has and a plain string has not.
fn raw_text(bytes: &[u8]) -> String {
    format!("+CAST(X'{}' AS TEXT)", hex::encode(bytes))
}

impl Dialect for SqliteDialect {
    fn engine(&self) -> Engine {
        Engine::Sqlite
    }

    fn cuts_names_at(&self) -> Option<usize> {
        None
    }

    fn syntax(&self) -> &'static Syntax {
        &Syntax {
            schemas: Schemas::None,
            longest_name: usize::MAX,
            has_typed_columns: false,
            has_estimates: false,
            has_index_hints: false,
            ordered_join: "CROSS JOIN",
            has_row_ranges: true,
            // It scans the table for a bare VALUES list.
            key_list: KeyListSyntax::SelectValues,
            row_lock: RowLock::None,
            locks_scanned_rows: false,
            has_returning: true,
            delete_may_read_itself: true,
            child_delete: ChildDelete::In,
            checks_keys_row_by_row: true,
            insert_override: "",
        }
    }

    /// In double quotes, a name that is gone would silently become a string.
    fn name(&self, name: &str) -> String {
        backticked(name)
    }

    fn table(&self, name: &TableName) -> String {
        backticked(&name.name)
    }

    fn text(&self, text: &str) -> String {
        match self.encoding {
            _ if !text.contains('\0') => format!("'{}'", text.replace('\'', "''")),
            TextEncoding::Utf8 => raw_text(text.as_bytes()),
            TextEncoding::Utf16(bytes) => {
                raw_text(&text.encode_utf16().flat_map(bytes).collect::<Vec<_>>())
            }
        }
    }

    fn select_list(&self, columns: &[(String, &Column)]) -> String {
        columns.iter().map(|(quoted, _)| quoted.as_str()).collect::<Vec<_>>().join(", ")
    }

    fn literal(&self, _column: &Column, value: Value<'_>, out: &mut String) {
        let _ = match value {
            Value::Null | Value::Int(_) => write!(out, "{value}"),
            Value::Float(number) => exact_float(number, out),
            Value::Text(text) => out.write_str(&self.text(text)),
            Value::Bytes(bytes) => match unmark(bytes) {
                RawBytes::Blob(blob) => write!(out, "X'{}'", hex::encode(blob)),
                RawBytes::Text(text) => out.write_str(&raw_text(text)),
            },
            other => out.write_str(&self.text(&other.to_string())),
        };
    }

    /// Any column can hold any class, so each value stands for all that it can be read as.
    fn matches(&self, quoted: &str, column: &Column, values: &[String]) -> Result<String> {
        // A TEXT column would turn the number 7 into '7', and so match it for '007'.
        let textual = column.declared_type().has_text_affinity();
        let mut literals = Vec::new();
        for text in values {
            let float = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
            let number = text.trim().parse().map(Value::Int).ok().or(float.map(Value::Float));
            let truth = text.parse::<bool>().ok().map(|flag| Value::Int(flag.into()));
            let number = number.or(truth);
            let bytes = typed::hex_bytes(text);
            let blob = Value::Bytes(bytes.as_deref().unwrap_or(text.as_bytes()));
            for value in [Value::Text(text), blob].into_iter().chain(number.filter(|_| !textual)) {
                let mut literal = String::new();
                self.literal(column, value, &mut literal);
                literals.push(literal);
            }
        }
        Ok(typed::any_of(quoted, &literals))
    }

    fn parses_text(&self, _column: &Column) -> bool {
        false
    }
}
