//! Values as a person types them after `--match`, read by their column's type.

use jiff::civil::Time;

use super::spelling::Dialect;
use super::wire;
use crate::model::error::{Error, Result};
use crate::model::row::Value;
use crate::model::schema::{Column, Type};
use crate::model::selector::typed_moment;

/// A literal for the text. Servers would cast what is malformed to something else, and match that.
pub fn literal(dialect: &dyn Dialect, column: &Column, text: &str) -> Result<String> {
    let bytes = hex_bytes(text);
    let value = match column.kind {
        Type::Text => Some(Value::Text(text)),
        Type::Bytes => Some(Value::Bytes(bytes.as_deref().unwrap_or(text.as_bytes()))),
        kind => value(kind, text.trim()),
    };
    let value = value.ok_or_else(|| {
        let Column { name, declared, .. } = column;
        Error::refused(format!("the value given for {name} is not one of its type, {declared}"))
    })?;
    let mut out = String::new();
    dialect.literal(column, value, &mut out);
    Ok(out)
}

pub fn any_of(quoted: &str, literals: &[String]) -> String {
    match literals {
        [] => "1 = 0".to_owned(),
        _ => format!("{quoted} IN ({})", literals.join(", ")),
    }
}

pub fn hex_bytes(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("\\x").or_else(|| text.strip_prefix("0x"))?).ok()
}

pub fn value(kind: Type, text: &str) -> Option<Value<'static>> {
    let unsigned = text.strip_prefix('+').unwrap_or(text);
    Some(match kind {
        Type::Bool => match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "1" => Value::Bool(true),
            "false" | "f" | "no" | "0" => Value::Bool(false),
            _ => return None,
        },
        Type::Int32 | Type::Int64 => Value::Int(text.parse().ok()?),
        Type::Uint64 => Value::UInt(text.parse().ok()?),
        Type::Float32 => Value::Float(text.parse::<f32>().ok()?.into()),
        Type::Float64 => Value::Float(text.parse().ok()?),
        Type::Decimal { scale, .. } => {
            Value::Decimal(wire::decimal(unsigned.as_bytes(), scale)?, scale)
        }
        Type::Date | Type::Timestamp | Type::TimestampUtc => typed_moment(kind, text)?,
        Type::Time => {
            let time = text.parse::<Time>().ok()?;
            Value::Time(time.duration_since(Time::midnight()).as_micros() as i64)
        }
        Type::Text | Type::Bytes => return None,
    })
}
