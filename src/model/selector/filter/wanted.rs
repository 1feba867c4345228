//! The values that one column must equal, as a person typed them.

use std::borrow::Cow;
use std::collections::BTreeSet;

use jiff::civil::Time;

use super::alike::{Alike, without_zeros};
use super::case::Case;
use crate::model::error::{Error, Result};
use crate::model::row::Value;
use crate::model::schema::{Column, Engine, Type};
use crate::model::selector::{DAY_MICROS, Moment, parse_moment, respelt, typed_moment};

/// Each typed value is kept in every reading that it has, since SQLite mixes types in a column.
#[derive(Clone, Default)]
pub struct Wanted {
    pub column: usize,
    /// Digits and scale, with no zeros at the end of the fraction.
    numbers: BTreeSet<(i128, u8)>,
    /// Their bits, as `float_bits` gives them.
    floats: BTreeSet<u64>,
    moments: BTreeSet<i64>,
    times: BTreeSet<i64>,
    texts: BTreeSet<String>,
    bytes: BTreeSet<Vec<u8>>,
    ignores_case: bool,
    case: Case,
    ignores_ascii_case: bool,
    ignores_padding: bool,
    /// A decimal too wide for Parquet is text, and its zeros do not count.
    ignores_zeros: bool,
    /// Present for a hold, where the source may take texts for equal that we cannot tell are.
    pub alike: Option<Alike>,
    /// Only the source can tell which intervals are equal, as a day and 24 hours are.
    is_opaque: bool,
}

impl Wanted {
    pub fn new(engine: Engine, position: usize, column: &Column, typed: &[String]) -> Result<Self> {
        let declared = column.declared_type();
        let collation = column.collation.as_deref().unwrap_or_default().to_lowercase();
        let mut wanted = Self {
            column: position,
            ignores_case: collation.ends_with("_ci")
                || column.ignores_case
                || declared.name.to_lowercase().ends_with("citext"),
            case: Case::of(&collation),
            ignores_ascii_case: collation == "nocase",
            ignores_zeros: engine != Engine::Sqlite && declared.is_decimal(),
            ignores_padding: match engine {
                Engine::Postgres => declared.is(&["character"]) || declared.is_exactly(&["bpchar"]),
                Engine::Sqlite => collation == "rtrim",
                _ => {
                    !["0900", "nopad"].iter().any(|mark| collation.contains(mark))
                        && !collation.is_empty()
                }
            },

            is_opaque: engine == Engine::Postgres && declared.name.starts_with("interval"),
            ..Self::default()
        };
        let is_bit = declared.is(&["bit"]) && engine.speaks_mysql();
        let bit_width = declared.size().filter(|_| is_bit).map(|width| width as usize);
        for text in &respelt(engine, column, typed) {
            let fits = wanted.add(column.kind, text);
            if declared.is_exactly(&["uuid"]) {
                wanted.texts.extend(uuid(text));
            }
            wanted.bytes.extend(bit_width.and_then(|width| bits(text, width)));
            if !fits && engine != Engine::Sqlite {
                let (name, declared) = (&column.name, &column.declared);
                let message = format!("`{text}` is not a value of the column {name} ({declared})");
                return Err(Error::refused(message));
            }
        }
        Ok(wanted)
    }

    /// Returns whether the text can be a value of that type.
    fn add(&mut self, kind: Type, text: &str) -> bool {
        self.texts.insert(self.fold(text).into_owned());
        self.bytes.insert(text.into());
        let text = text.trim();
        let lower = text.to_lowercase();
        let digits = lower.strip_prefix("\\x").or_else(|| lower.strip_prefix("0x"));
        let uuid = Some(lower.replace('-', "")).filter(|digits| digits.len() == 32);
        self.bytes.extend(digits.or(uuid.as_deref()).and_then(|digits| hex::decode(digits).ok()));

        let number = match lower.as_str() {
            "true" | "t" | "yes" | "on" if kind != Type::Text => Some((1, 0)),
            "false" | "f" | "no" | "off" if kind != Type::Text => Some((0, 0)),
            _ => parse_decimal(text).map(|(digits, scale)| shortest(digits, scale)),
        };
        let float = match kind {
            Type::Float32 => text.parse::<f32>().ok().map(f64::from),
            _ => text.parse().ok(),
        };
        // SQLite compares 1e2 with the integer 100.
        let whole = float.filter(|float: &f64| float.fract() == 0.0 && float.abs() < 9e15);
        let number = number.or(whole.map(|whole| (whole as i128, 0)));
        let moment = match typed_moment(kind, text) {
            Some(Value::Date(days)) => Some(i64::from(days) * DAY_MICROS),
            Some(Value::Timestamp(micros)) => Some(micros),
            _ => parse_moment(text).map(|(Moment::Instant(at) | Moment::Local(at))| at),
        };
        let time = text.parse::<Time>().ok();
        let time = time.map(|time| time.duration_since(Time::midnight()).as_micros() as i64);
        self.numbers.extend(number);
        self.floats.extend(float.map(float_bits));
        self.moments.extend(moment);
        self.times.extend(time);
        match kind {
            Type::Bool | Type::Int32 | Type::Int64 | Type::Uint64 => number.is_some(),
            Type::Float32 | Type::Float64 | Type::Decimal { .. } => float.is_some(),
            Type::Date | Type::Timestamp | Type::TimestampUtc => {
                let marks = ["-00", "0000", "infinity", " bc"];
                moment.is_some() || marks.iter().any(|mark| lower.contains(mark))
            }
            Type::Time => text.contains(':'),
            Type::Text | Type::Bytes => true,
        }
    }

    fn fold<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = if self.ignores_padding { text.trim_end_matches(' ') } else { text };
        match text {
            _ if self.ignores_zeros => without_zeros(text.trim()).into(),
            _ if !text.chars().any(char::is_uppercase) => text.into(),
            _ if self.ignores_case => self.case.lower(text).into(),
            _ if self.ignores_ascii_case => text.to_ascii_lowercase().into(),
            _ => text.into(),
        }
    }

    pub fn equals(&self, value: Value<'_>) -> bool {
        match value {
            Value::Null => false,
            Value::Bool(flag) => self.numbers.contains(&(flag.into(), 0)),
            Value::Int(number) => self.numbers.contains(&(number.into(), 0)),
            Value::UInt(number) => self.numbers.contains(&(number.into(), 0)),
            Value::Decimal(digits, scale) => self.numbers.contains(&shortest(digits, scale)),
            Value::Float(number) => self.floats.contains(&float_bits(number)),
            Value::Date(days) => self.moments.contains(&i64::from(days).saturating_mul(DAY_MICROS)),
            Value::Time(micros) => self.times.contains(&micros),
            Value::Timestamp(micros) => self.moments.contains(&micros),
            Value::Text(text) => self.texts.contains(&*self.fold(text)),
            Value::Bytes(bytes) => self.bytes.contains(bytes),
        }
    }

    /// Also true where only the source's collation or character set could say.
    pub fn may_equal(&self, value: Value<'_>) -> bool {
        self.equals(value)
            || match (value, &self.alike) {
                (Value::Text(_), _) if self.is_opaque => true,
                (Value::Text(text), Some(alike)) => alike.may_equal(text),
                (Value::Bytes(bytes), Some(alike)) => alike.may_equal_undecoded(bytes),
                _ => false,
            }
    }

    /// Whether a value between two bounds, both of the column's own type, can be wanted.
    pub fn may_lie_within(&self, least: Value<'_>, most: Value<'_>) -> bool {
        let number = |least: i128, most: i128, scale: u8| {
            self.numbers.iter().any(|(digits, own_scale)| {
                let shift = scale.checked_sub(*own_scale).map(u32::from);
                let scaled = shift.and_then(|shift| digits.checked_mul(10i128.checked_pow(shift)?));
                scaled.is_some_and(|digits| (least..=most).contains(&digits))
            })
        };
        let moment = |least: i64, most: i64| {
            self.moments.range(least..).next().is_some_and(|at| *at <= most)
        };
        match (least, most) {
            (Value::Int(least), Value::Int(most)) => number(least.into(), most.into(), 0),
            (Value::UInt(least), Value::UInt(most)) => number(least.into(), most.into(), 0),
            (Value::Decimal(least, scale), Value::Decimal(most, _)) => number(least, most, scale),
            (Value::Timestamp(least), Value::Timestamp(most)) => moment(least, most),
            (Value::Date(least), Value::Date(most)) => {
                let micros = |days: i32| i64::from(days).saturating_mul(DAY_MICROS);
                moment(micros(least), micros(most))
            }
            (Value::Text(least), Value::Text(most)) => {
                self.ignores_case
                    || self.ignores_ascii_case
                    || self.ignores_padding
                    || self.ignores_zeros
                    || self.texts.iter().any(|text| (least..=most).contains(&text.as_str()))
            }
            (Value::Bytes(least), Value::Bytes(most)) => {
                self.bytes.iter().any(|bytes| (least..=most).contains(&bytes.as_slice()))
            }
            _ => true,
        }
    }
}

/// Both zeros are equal, and so is every NaN.
fn float_bits(number: f64) -> u64 {
    if number.is_nan() { f64::NAN.to_bits() } else { (number + 0.0).to_bits() }
}

/// The bytes in which MySQL sends a BIT value that is given as a number, or in hex.
fn bits(text: &str, width: usize) -> Option<Vec<u8>> {
    let number = match text.strip_prefix("0x").or_else(|| text.strip_prefix("\\x")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let bytes = number.ok()?.to_be_bytes();
    let (unused, used) = bytes.split_at(8usize.checked_sub(width.div_ceil(8))?);
    unused.iter().all(|byte| *byte == 0).then(|| used.to_vec())
}

/// The spelling in which servers print a UUID.
fn uuid(text: &str) -> Option<String> {
    let mut digits = text.trim().to_lowercase().replace(['-', '{', '}'], "");
    hex::decode(&digits).ok().filter(|bytes| bytes.len() == 16)?;
    [20, 16, 12, 8].into_iter().for_each(|place| digits.insert(place, '-'));
    Some(digits)
}

/// `-12.50` is `(-1250, 2)`.
pub fn parse_decimal(text: &str) -> Option<(i128, u8)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Some((format!("{whole}{fraction}").parse().ok()?, fraction.len().try_into().ok()?))
}

fn shortest(mut digits: i128, mut scale: u8) -> (i128, u8) {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    (digits, scale)
}
