//! PostgreSQL's text forms, to values and back.

use std::io::Write;

use jiff::civil::date;

use crate::db::dialect::wire::{self, CALENDAR, DAY};
use crate::model::row::{Row, Value};
use crate::model::schema::{Column, Type};

/// The calendar repeats after this many days, which are 400 years.
const ERA: i64 = 146_097;

#[derive(Clone, Copy)]
pub enum PostgresDecoder {
    Plain(Type),
    Hex,
    Instant,
    /// Arrays and ranges of instants, which the server writes in the session's zone.
    Instants,
}

impl PostgresDecoder {
    pub fn of(column: &Column) -> Self {
        match column.kind {
            Type::Bytes => PostgresDecoder::Hex,
            Type::TimestampUtc => PostgresDecoder::Instant,
            Type::Text if column.declared_type().holds_instants() => PostgresDecoder::Instants,
            kind => PostgresDecoder::Plain(kind),
        }
    }

    #[inline]
    pub fn read<'a>(self, text: Option<&'a [u8]>, scratch: &'a mut Vec<u8>) -> Value<'a> {
        let Some(text) = text else { return Value::Null };
        match self {
            PostgresDecoder::Plain(kind) => wire::value(kind, text),
            PostgresDecoder::Hex => {
                let Some(digits) = text.strip_prefix(b"\\x") else {
                    return Value::text_or_bytes(text);
                };
                scratch.resize(digits.len() / 2, 0);
                match hex::decode_to_slice(digits, scratch) {
                    Ok(()) => Value::Bytes(scratch),
                    Err(_) => Value::text_or_bytes(text),
                }
            }
            PostgresDecoder::Instant => match instant(text) {
                Some((days, micros, [])) if CALENDAR.contains(&days) => {
                    Value::Timestamp(days * DAY + micros)
                }
                _ => in_utc(text, scratch),
            },
            PostgresDecoder::Instants => in_utc(text, scratch),
        }
    }
}

/// The UTC day and time of `2020-01-31 12:00:00.5+05:30`, perhaps BC, and the text after it.
#[inline]
fn instant(text: &[u8]) -> Option<(i64, i64, &[u8])> {
    let (year, rest) = text.split_at(text.iter().take(7).position(|byte| *byte == b'-')?);
    let (&[b'-', m1, m2, b'-', d1, d2, b' '], rest) = rest.split_first_chunk()? else {
        return None;
    };
    let (micros, rest) = wire::clock(rest)?;
    let (&[sign @ (b'+' | b'-'), h1, h2], mut rest) = rest.split_first_chunk()? else {
        return None;
    };
    let mut offset = wire::pair(h1, h2)? * 3600;
    for unit in [60, 1] {
        if let [b':', tens, ones, after @ ..] = rest {
            offset += wire::pair(*tens, *ones)? * unit;
            rest = after;
        }
    }
    let year = wire::digits(year)? as i64;
    let (year, rest) = rest.strip_prefix(b" BC").map_or((year, rest), |rest| (1 - year, rest));
    let days = wire::day_number(year, wire::pair(m1, m2)?, wire::pair(d1, d2)?)?;
    let micros = micros + offset * if sign == b'+' { -1_000_000 } else { 1_000_000 };
    Some((days + micros.div_euclid(DAY), micros.rem_euclid(DAY), rest))
}

/// The text as a session in UTC would have it, so that a row's digest is the same in every zone.
fn in_utc<'a>(mut text: &[u8], out: &'a mut Vec<u8>) -> Value<'a> {
    out.clear();
    while let Some((first, rest)) = text.split_first() {
        let Some((days, micros, rest)) = instant(text) else {
            out.push(*first);
            text = rest;
            continue;
        };
        let within = jiff::SignedDuration::from_hours(days.rem_euclid(ERA) * 24);
        let day = date(1970, 1, 1).saturating_add(within);
        let year = i64::from(day.year()) + days.div_euclid(ERA) * 400;
        let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
        let (month, day, time) = (day.month(), day.day(), Value::Time(micros));
        let _ = write!(out, "{year:04}-{month:02}-{day:02} {time}+00{era}");
        text = rest;
    }
    Value::text_or_bytes(out)
}

/// The text that the server reads as this value, for everything but text and bytes.
pub fn spelling(column: &Column, value: Value<'_>) -> impl std::fmt::Display {
    let kind = column.kind;
    std::fmt::from_fn(move |f| match value {
        Value::Float(number) if number.is_infinite() => {
            f.write_str(if number > 0.0 { "Infinity" } else { "-Infinity" })
        }
        Value::Timestamp(_) if kind == Type::TimestampUtc => write!(f, "{value}+00"),
        _ => write!(f, "{value}"),
    })
}

/// Appends a row in COPY's text format.
pub fn copy_line(columns: &[&Column], row: Row<'_>, out: &mut Vec<u8>) {
    for (position, (column, value)) in columns.iter().zip(row.values()).enumerate() {
        if position > 0 {
            out.push(b'\t');
        }
        match value {
            Value::Null => out.extend_from_slice(b"\\N"),
            Value::Bytes(bytes) if column.kind == Type::Bytes => {
                out.extend_from_slice(b"\\\\x");
                out.extend_from_slice(hex::encode(bytes).as_bytes());
            }
            Value::Bytes(bytes) => escape(bytes, out),
            Value::Text(text) => escape(text.as_bytes(), out),
            other => drop(write!(out, "{}", spelling(column, other))),
        }
    }
    out.push(b'\n');
}

fn escape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = text.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r'))
    {
        out.extend_from_slice(&text[..at]);
        out.extend_from_slice(match text[at] {
            b'\t' => b"\\t",
            b'\n' => b"\\n",
            b'\r' => b"\\r",
            _ => b"\\\\",
        });
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instants_read_the_same_in_every_zone() {
        let read = |reader: PostgresDecoder, text: &str| {
            reader.read(Some(text.as_bytes()), &mut Vec::new()).to_string()
        };
        assert_eq!(
            read(PostgresDecoder::Instant, "2020-01-01 03:00:00.5+05:30"),
            "2019-12-31 21:30:00.5"
        );
        assert_eq!(
            read(PostgresDecoder::Instant, "10000-01-01 00:30:00+01"),
            "9999-12-31 23:30:00"
        );
        assert_eq!(
            read(PostgresDecoder::Instant, "0044-03-15 12:53:28+00:53:28 BC"),
            "0044-03-15 12:00:00+00 BC"
        );
        assert_eq!(read(PostgresDecoder::Instant, "-infinity"), "-infinity");
        assert_eq!(
            read(PostgresDecoder::Instants, r#"["294276-12-31 19:00:00-04",infinity)"#),
            r#"["294276-12-31 23:00:00+00",infinity)"#
        );
    }
}
