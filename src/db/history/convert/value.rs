//! One value, from a column of one engine to a column of another.

use super::domain::{Affinity, Digits, Domain};
use super::json;
use super::number::{Number, looks_numeric};
use super::obstacle::Obstacle;
use crate::db::dialect::wire::{self, CALENDAR, DAY};
use crate::db::sqlite::{RawBytes, marked_blob, unmark};
use crate::model::row::Value;
use crate::model::schema::{Column, Engine, Type};

/// What MySQL's TIMESTAMP holds, in microseconds.
const MYSQL_INSTANTS: std::ops::Range<i64> = 1_000_000..(1 << 31) * 1_000_000;

#[derive(Clone, Debug)]
pub struct TypedColumn {
    pub engine: Engine,
    pub column: Column,
    pub domain: Domain,
    is_unsigned: bool,
}

impl TypedColumn {
    pub fn new(engine: Engine, column: &Column) -> Self {
        let is_unsigned = engine.speaks_mysql() && column.declared_type().mentions(&["unsigned"]);
        Self { engine, column: column.clone(), domain: Domain::of(engine, column), is_unsigned }
    }

    /// Whether only the server can say what becomes of this text.
    pub fn needs_server_for(&self, text: &str) -> bool {
        let is_known = |charset: &str| charset.starts_with("utf8") || charset == "ascii";
        self.domain == Domain::Parsed
            || self.column.charset.as_deref().is_some_and(|it| !is_known(it) && !text.is_ascii())
    }

    fn is_single(&self) -> bool {
        self.column.kind == Type::Float32
    }

    fn is_padded(&self) -> bool {
        matches!(self.domain, Domain::Text { is_padded: true, .. })
    }
}

/// One direction between two columns.
#[derive(Clone, Copy)]
pub struct Crossing<'a> {
    pub from: &'a TypedColumn,
    pub to: &'a TypedColumn,
    /// The value came from `to` in the first place.
    pub is_return: bool,
}

impl Crossing<'_> {
    /// Appends the same value, as `to` gives it when it is read. On an error, nothing is appended.
    pub fn convert(self, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Obstacle> {
        let value = self.plain(value)?;
        let converted = match (self.to.domain, value) {
            (_, Value::Null) if !self.to.column.nullable => return Err(Obstacle::Null),
            (_, Value::Null) => value,
            (_, Value::Text(_) | Value::Bytes(_)) if self.is_own_oddity(value) => value,
            (Domain::Bool, _) => Value::Bool(self.integer(value, 0, 1)? == 1),
            (Domain::Integer(least, most), _) => match self.integer(value, least, most)? {
                number if self.to.column.kind == Type::Uint64 => Value::UInt(number as u64),
                number => Value::Int(number as i64),
            },
            (Domain::Year, _) => match self.integer(value, 0, 2155)? {
                1..=1900 => return Err(Obstacle::OutOfRange),
                year => Value::Int(year as i64),
            },
            (Domain::Bits(width), _) => return self.bits(value, width, out),
            (Domain::Decimal(digits), _) => return self.decimal(value, digits, out),
            (Domain::Float(digits), _) => Value::Float(self.float(value, digits)?),
            (Domain::Date, _) => Value::Date((in_steps(moment(value)?, DAY)? / DAY) as i32),
            (Domain::Time(step), _) => Value::Time(in_steps(time(value)?, step)?),
            (Domain::Moment(step), _) => {
                Value::Timestamp(self.in_range(in_steps(moment(value)?, step)?)?)
            }
            (Domain::Bytes { most, is_padded }, Value::Bytes(bytes)) => match most {
                Some(most) if bytes.len() as u64 > most => return Err(Obstacle::TooLong),
                Some(most) if is_padded && (bytes.len() as u64) < most => {
                    return Err(Obstacle::TrailingSpaces);
                }
                _ => value,
            },
            (Domain::Bytes { .. }, _) => return Err(Obstacle::WrongType),
            (Domain::Loose(affinity), _) => return self.loose(value, affinity, out),
            (_, Value::Text(text)) => return self.text(text, out),
            _ => return self.text(&self.spelt(value)?, out),
        };
        converted.encode(out);
        Ok(())
    }

    /// Takes off what only the source's engine understands.
    fn plain(self, value: Value<'_>) -> Result<Value<'_>, Obstacle> {
        let is_kin = self.from.engine.is_kin_of(self.to.engine);
        Ok(match value {
            Value::Bytes(bytes) if self.from.engine == Engine::Sqlite && !is_kin => {
                match unmark(bytes) {
                    RawBytes::Blob(blob) => Value::Bytes(blob),
                    RawBytes::Text(_) => return Err(Obstacle::Encoding),
                }
            }
            Value::Bytes(_) if self.from.column.kind == Type::Text && !is_kin => {
                return Err(Obstacle::Encoding);
            }
            Value::Text(text)
                if self.from.is_padded() && (self.is_return || self.to.is_padded()) =>
            {
                Value::Text(text.trim_end_matches(' '))
            }
            _ => value,
        })
    }

    /// A zero date, a NaN decimal or undecodable text, which the same engine takes back.
    fn is_own_oddity(self, value: Value<'_>) -> bool {
        let is_odd = match (value, self.from.domain, self.to.domain) {
            (Value::Text(text), Domain::Decimal(_), Domain::Decimal(_)) => text == "NaN",
            (
                Value::Text(_),
                Domain::Date | Domain::Moment(_),
                Domain::Date | Domain::Moment(_),
            )
            | (Value::Text(_), Domain::Time(_), Domain::Time(_)) => true,
            (Value::Bytes(_), Domain::Text { .. }, Domain::Text { .. }) => true,
            _ => false,
        };
        is_odd && self.from.engine.is_kin_of(self.to.engine)
    }

    fn number(self, value: Value<'_>) -> Result<Number, Obstacle> {
        let number = match value {
            Value::Bool(flag) => Number::parse(if flag { "1" } else { "0" }),
            Value::Float(number) => Number::of_float(number, self.from.is_single()),
            Value::Int(_) | Value::UInt(_) | Value::Decimal(..) => {
                Number::parse(&value.to_string())
            }
            Value::Text(word @ ("true" | "false")) if self.to.domain == Domain::Bool => {
                self.number(Value::Bool(word == "true"))
            }
            Value::Text(text) => Number::parse(text),
            Value::Bytes(bytes) if matches!(self.from.domain, Domain::Bits(_)) => {
                self.number(Value::UInt(big_endian(bytes)))
            }
            _ => Err(Obstacle::WrongType),
        }?;
        if self.to.is_unsigned && number.is_negative() {
            Err(Obstacle::OutOfRange)
        } else {
            Ok(number)
        }
    }

    fn integer(self, value: Value<'_>, least: i128, most: i128) -> Result<i128, Obstacle> {
        let number = match value {
            Value::Int(number) => number.into(),
            Value::UInt(number) => number.into(),
            _ => self.number(value)?.integer()?,
        };
        if (least..=most).contains(&number) { Ok(number) } else { Err(Obstacle::OutOfRange) }
    }

    fn bits(self, value: Value<'_>, width: u32, out: &mut Vec<u8>) -> Result<(), Obstacle> {
        let value = match value {
            Value::Bytes(bytes) if bytes.len() <= 8 => Value::UInt(big_endian(bytes)),
            _ => value,
        };
        let bytes = (self.integer(value, 0, (1 << width) - 1)? as u64).to_be_bytes();
        Value::Bytes(&bytes[8 - width.div_ceil(8) as usize..]).encode(out);
        Ok(())
    }

    fn decimal(
        self,
        value: Value<'_>,
        digits: Option<Digits>,
        out: &mut Vec<u8>,
    ) -> Result<(), Obstacle> {
        let number = self.number(value)?;
        let text = digits.map_or_else(|| Ok(number.text().to_owned()), |it| number.scaled(it))?;
        wire::value(self.to.column.kind, text.as_bytes()).encode(out);
        Ok(())
    }

    fn float(self, value: Value<'_>, digits: Option<Digits>) -> Result<f64, Obstacle> {
        let is_single = self.to.is_single();
        let number = match value {
            Value::Float(number) => number,
            _ => self.number(value)?.float(is_single)?,
        };
        let (is_exact, engine) = (f64::from(number as f32) == number, self.to.engine);
        match number {
            _ if engine == Engine::Postgres && !number.is_finite() => Ok(number),
            _ if number.is_nan() || number.is_infinite() && engine.speaks_mysql() => {
                Err(Obstacle::NotFinite)
            }
            _ if is_single && !is_exact => Err(Obstacle::Rounded),
            0.0 if number.is_sign_negative()
                && matches!(engine, Engine::Mariadb | Engine::Sqlite) =>
            {
                Err(Obstacle::NegativeZero)
            }
            ..0.0 if self.to.is_unsigned => Err(Obstacle::OutOfRange),
            _ => match digits {
                Some(digits) => Number::of_float(number, is_single)?.scaled(digits).map(|_| number),
                None => Ok(number),
            },
        }
    }

    fn in_range(self, micros: i64) -> Result<i64, Obstacle> {
        let is_instant =
            |it: &TypedColumn| it.engine.speaks_mysql() && it.column.kind == Type::TimestampUtc;
        let fits = match is_instant(self.to) && !is_instant(self.from) {
            true => MYSQL_INSTANTS.contains(&micros),
            false => CALENDAR.contains(&micros.div_euclid(DAY)),
        };
        if fits { Ok(micros) } else { Err(Obstacle::OutOfRange) }
    }

    /// The text for a value that is none.
    fn spelt(self, value: Value<'_>) -> Result<String, Obstacle> {
        match value {
            Value::Bytes(_) => Err(Obstacle::WrongType),
            // Such a column tells 5 from '5', and a text column does not.
            _ if self.from.domain == Domain::Loose(Affinity::None) && !self.is_return => {
                Err(Obstacle::WrongType)
            }
            Value::Float(_) => Ok(self.number(value)?.text().to_owned()),
            _ => Ok(value.to_string()),
        }
    }

    fn text(self, text: &str, out: &mut Vec<u8>) -> Result<(), Obstacle> {
        let is_encodable = match self.to.column.charset.as_deref() {
            Some("ascii") => text.is_ascii(),
            Some("utf8" | "utf8mb3") => text.chars().all(|it| it.len_utf8() < 4),
            _ => true,
        };
        let is_postgres = self.to.engine == Engine::Postgres;
        let respelt = match self.to.domain {
            _ if is_postgres && text.contains('\0') => return Err(Obstacle::NulCharacter),
            _ if !is_encodable => return Err(Obstacle::Encoding),
            Domain::Uuid if is_uuid(text) => Some(text.to_ascii_lowercase()),
            Domain::Uuid => return Err(Obstacle::WrongType),
            Domain::Json if !json::is_valid(text) => return Err(Obstacle::WrongType),
            Domain::Text { is_padded: true, .. } if text.ends_with(' ') => {
                return Err(Obstacle::TrailingSpaces);
            }
            Domain::Text { characters, bytes, is_padded } => {
                // In another character set, a character takes one byte at least.
                let is_over = |most: Option<u64>, by_letter: bool| {
                    let length = || if by_letter { text.chars().count() } else { text.len() };
                    most.is_some_and(|most| text.len() as u64 > most && length() as u64 > most)
                };
                if is_over(characters, true) || is_over(bytes, self.to.needs_server_for(text)) {
                    return Err(Obstacle::TooLong);
                }
                let width = characters.filter(|_| is_padded && is_postgres);
                width.map(|width| {
                    text.to_owned() + &" ".repeat(width as usize - text.chars().count())
                })
            }
            _ => None,
        };
        Value::Text(respelt.as_deref().unwrap_or(text)).encode(out);
        Ok(())
    }

    fn loose(
        self,
        value: Value<'_>,
        affinity: Affinity,
        out: &mut Vec<u8>,
    ) -> Result<(), Obstacle> {
        let kind = self.to.column.kind;
        // Another engine's value goes only where its type is expected, as a STRICT table demands.
        let takes_any = self.is_return || self.from.engine == Engine::Sqlite;
        let is_numeric = matches!(affinity, Affinity::Numeric | Affinity::Real);
        let is_number = match value {
            Value::Text(text) => is_numeric && looks_numeric(text),
            Value::Bytes(_) => kind.is_number() && matches!(self.from.domain, Domain::Bits(_)),
            Value::Date(_) | Value::Time(_) | Value::Timestamp(_) => false,
            Value::Decimal(..) => is_numeric,
            _ => affinity != Affinity::Text,
        };
        let class = match value {
            _ if is_number => kind != Type::Bytes,
            Value::Bytes(_) => kind == Type::Bytes || self.to.column.declared.is_empty(),
            _ => kind == Type::Text,
        };
        match value {
            _ if !class && !takes_any => return Err(Obstacle::WrongType),
            _ if is_number => self.loose_number(value, affinity)?.encode(out),
            Value::Bytes(bytes) if self.from.engine != Engine::Sqlite => {
                Value::Bytes(&marked_blob(bytes)).encode(out);
            }
            Value::Text(_) | Value::Bytes(_) => value.encode(out),
            _ => Value::Text(&self.spelt(value)?).encode(out),
        }
        Ok(())
    }

    fn loose_number(
        self,
        value: Value<'_>,
        affinity: Affinity,
    ) -> Result<Value<'static>, Obstacle> {
        let kind = self.to.column.kind;
        if affinity == Affinity::Real
            || affinity == Affinity::None && matches!(value, Value::Float(_))
        {
            return self.float(value, None).map(Value::Float);
        }
        match self.integer(value, i64::MIN.into(), i64::MAX.into()) {
            // As the driver reads it.
            Ok(whole) if kind == Type::Float64 && whole.abs() < 1 << 51 => {
                Ok(Value::Float(whole as f64))
            }
            Ok(whole) => Ok(Value::Int(whole as i64)),
            Err(obstacle)
                if kind.is_integer() && !self.is_return && self.from.engine != Engine::Sqlite =>
            {
                Err(obstacle)
            }
            Err(_) => self.float(value, None).map(Value::Float),
        }
    }
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte))
}

fn is_uuid(text: &str) -> bool {
    let fits = |(at, byte): (usize, u8)| match at {
        8 | 13 | 18 | 23 => byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    text.len() == 36 && text.bytes().enumerate().all(fits)
}

fn in_steps(micros: i64, step: i64) -> Result<i64, Obstacle> {
    if micros % step == 0 { Ok(micros) } else { Err(Obstacle::Rounded) }
}

fn time(value: Value<'_>) -> Result<i64, Obstacle> {
    match value {
        Value::Time(micros) => Ok(micros),
        Value::Text(text) => match wire::clock(text.as_bytes()) {
            Some((micros, [])) => Ok(micros),
            _ => Err(Obstacle::NotADate),
        },
        _ => Err(Obstacle::WrongType),
    }
}

/// In UTC, where the value has a zone.
fn moment(value: Value<'_>) -> Result<i64, Obstacle> {
    let text = match value {
        Value::Date(days) => return Ok(i64::from(days) * DAY),
        Value::Timestamp(micros) => return Ok(micros),
        Value::Text(day) if day.len() == 10 => format!("{day} 00:00:00"),
        Value::Text(text) => text.replacen('T', " ", 1),
        _ => return Err(Obstacle::WrongType),
    };
    let in_utc = |(micros, zone): (i64, &[u8])| {
        let (sign, minutes) = match *zone {
            [] | [b'Z'] => (b'+', 0),
            [sign @ (b'+' | b'-'), h1, h2] => (sign, wire::pair(h1, h2)? * 60),
            [sign @ (b'+' | b'-'), h1, h2, m1, m2]
            | [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] => {
                (sign, wire::pair(h1, h2)? * 60 + wire::pair(m1, m2)?)
            }
            _ => return None,
        };
        Some(micros + minutes * if sign == b'+' { -60_000_000 } else { 60_000_000 })
    };
    wire::moment(text.as_bytes()).and_then(in_utc).ok_or(Obstacle::NotADate)
}
