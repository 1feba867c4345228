//! What to select of each MySQL column so that nothing is lost, and how to read the result.

use crate::db::dialect::wire;
use crate::model::row::Value;
use crate::model::schema::{Column, Type};

pub const ZERO_TIMESTAMP: &str = "0000-00-00 00:00:00";

#[derive(Clone, Copy)]
pub enum MysqlDecoder<'a> {
    Plain(Type),
    /// A FLOAT, or a DOUBLE with a fixed scale, whose own text drops digits.
    Rounded,
    /// A TIMESTAMP, as the stored number: the session's wall clock repeats an hour each year.
    Instant,
    /// Text in this other character set: as UTF-8 if that converts back, and as it is stored.
    Foreign(&'a str),
}

impl<'a> MysqlDecoder<'a> {
    pub fn of(column: &'a Column) -> Self {
        match (column.kind, column.charset.as_deref()) {
            (Type::Float32, _) => MysqlDecoder::Rounded,
            (Type::Float64, _) if column.declared_type().arguments.is_some() => {
                MysqlDecoder::Rounded
            }
            (Type::TimestampUtc, _) => MysqlDecoder::Instant,
            (Type::Text, Some(charset)) if !is_utf8(charset) => MysqlDecoder::Foreign(charset),
            (kind, _) => MysqlDecoder::Plain(kind),
        }
    }

    /// The server would name each result after its expression, cut in the middle of a character.
    pub fn select(self, c: &str, position: usize) -> String {
        let alias = format!("_ebbtide_{position}");
        match self {
            MysqlDecoder::Plain(_) => c.to_owned(),
            MysqlDecoder::Rounded => format!("CAST({c} AS DOUBLE) AS {alias}"),
            MysqlDecoder::Instant => {
                format!("IF({c} <=> NULL, NULL, COALESCE(UNIX_TIMESTAMP({c}), 0)) AS {alias}")
            }
            MysqlDecoder::Foreign(charset) => {
                let text = format!("CONVERT({c} USING utf8mb4)");
                let back = format!("CAST(CONVERT({text} USING `{charset}`) AS BINARY)");
                format!("IF({back} = CAST({c} AS BINARY), {text}, NULL) AS {alias}, {c}")
            }
        }
    }

    #[inline]
    pub fn read<'r>(
        self,
        next: &mut impl FnMut() -> sqlx::Result<Option<&'r [u8]>>,
    ) -> sqlx::Result<Value<'r>> {
        Ok(match (self, next()?) {
            (MysqlDecoder::Foreign(_), text) => match (text.map(str::from_utf8), next()?) {
                (Some(Ok(text)), _) => Value::Text(text),
                (_, stored) => stored.map_or(Value::Null, Value::Bytes),
            },
            (_, None) => Value::Null,
            (MysqlDecoder::Plain(kind), Some(text)) => wire::value(kind, text),
            (MysqlDecoder::Rounded, Some(text)) => wire::value(Type::Float64, text),
            (MysqlDecoder::Instant, Some(text)) => {
                match wire::decimal(text, 6).map(i64::try_from) {
                    Some(Ok(0)) => Value::Text(ZERO_TIMESTAMP),
                    Some(Ok(micros)) => Value::Timestamp(micros),
                    _ => Value::text_or_bytes(text),
                }
            }
        })
    }
}

fn is_utf8(charset: &str) -> bool {
    matches!(charset, "utf8mb4" | "utf8mb3" | "utf8" | "ascii")
}
