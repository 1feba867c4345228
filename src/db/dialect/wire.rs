//! Values from the text that PostgreSQL and MySQL send. Nothing here allocates.
//!
//! What a column's type cannot hold exactly stays the server's own text.

use crate::model::row::Value;
use crate::model::schema::Type;

pub const DAY: i64 = 86_400_000_000;
/// The days from 0001-01-01 to 9999-12-31, counted from 1970.
pub const CALENDAR: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

#[inline]
pub fn value(kind: Type, text: &[u8]) -> Value<'_> {
    let typed = match kind {
        Type::Text => None,
        Type::Bytes => return Value::Bytes(text),
        Type::Bool => matches!(text, b"t" | b"f").then(|| Value::Bool(text == b"t")),
        Type::Int32 | Type::Int64 => integer(text).map(Value::Int),
        Type::Uint64 => digits(text).map(Value::UInt),
        Type::Float32 => parsed::<f32>(text).map(|number| Value::Float(number.into())),
        Type::Float64 => parsed(text).map(Value::Float),
        Type::Decimal { scale, .. } => decimal(text, scale).map(|it| Value::Decimal(it, scale)),
        Type::Date => date(text).map(|days| Value::Date(days as i32)),
        Type::Time => whole(clock(text)).map(Value::Time),
        Type::Timestamp | Type::TimestampUtc => whole(moment(text)).map(Value::Timestamp),
    };
    typed.unwrap_or_else(|| Value::text_or_bytes(text))
}

#[inline]
fn whole(parsed: Option<(i64, &[u8])>) -> Option<i64> {
    parsed.filter(|(_, rest)| rest.is_empty()).map(|(value, _)| value)
}

#[inline]
fn parsed<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

#[inline]
pub fn digits(text: &[u8]) -> Option<u64> {
    text.first()?;
    text.iter().try_fold(0u64, |number, byte| {
        let digit = byte.wrapping_sub(b'0');
        (digit < 10).then_some(())?;
        number.checked_mul(10)?.checked_add(digit.into())
    })
}

#[inline]
fn integer(text: &[u8]) -> Option<i64> {
    match text.strip_prefix(b"-") {
        Some(rest) => 0i64.checked_sub_unsigned(digits(rest)?),
        None => digits(text)?.try_into().ok(),
    }
}

/// The unscaled digits at `scale`, if no digit is lost.
#[inline]
pub fn decimal(text: &[u8], scale: u8) -> Option<i128> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let point = unsigned.iter().position(|byte| *byte == b'.').unwrap_or(unsigned.len());
    let (whole, fraction) = (&unsigned[..point], unsigned.get(point + 1..).unwrap_or_default());
    let (kept, beyond) = fraction.split_at(fraction.len().min(scale.into()));
    if whole.is_empty() || beyond.iter().any(|byte| *byte != b'0') {
        return None;
    }
    let mut number = 0u128;
    for run in whole.chunks(18).chain(kept.chunks(18)) {
        let shift = 10u64.pow(run.len() as u32);
        number = number.checked_mul(shift.into())?.checked_add(digits(run)?.into())?;
    }
    let missing = u32::from(scale) - kept.len() as u32;
    let number = i128::try_from(number.checked_mul(10u128.checked_pow(missing)?)?).ok()?;
    Some(if unsigned.len() < text.len() { -number } else { number })
}

#[inline]
pub fn pair(tens: u8, ones: u8) -> Option<i64> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| i64::from(tens) * 10 + i64::from(ones))
}

/// Days since 1970 of a real day in the proleptic Gregorian calendar.
#[inline]
pub fn day_number(year: i64, month: i64, day: i64) -> Option<i64> {
    let length = match month {
        2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        1..=12 => 31,
        _ => return None,
    };
    // Years start in March here, which puts the leap day last.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    let days = year * 365 + leap_days + (153 * month + 2) / 5 + day - 719_469;
    (1..=length).contains(&day).then_some(days)
}

#[inline]
fn date(text: &[u8]) -> Option<i64> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text else { return None };
    let year = pair(y1, y2)? * 100 + pair(y3, y4)?;
    day_number(year, pair(m1, m2)?, pair(d1, d2)?).filter(|_| year > 0)
}

/// Microseconds since midnight, and the text after them.
#[inline]
pub fn clock(text: &[u8]) -> Option<(i64, &[u8])> {
    let (&[h1, h2, b':', m1, m2, b':', s1, s2], mut rest) = text.split_first_chunk()? else {
        return None;
    };
    let (hour, minute, second) = (pair(h1, h2)?, pair(m1, m2)?, pair(s1, s2)?);
    let mut micros = ((hour * 60 + minute) * 60 + second) * 1_000_000;
    if let Some(fraction) = rest.strip_prefix(b".") {
        let length = fraction.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let missing = 6usize.checked_sub(length)?;
        micros += digits(&fraction[..length])? as i64 * 10i64.pow(missing as u32);
        rest = &fraction[length..];
    }
    (hour < 24 && minute < 60 && second < 60).then_some((micros, rest))
}

/// Microseconds since 1970, and the text after them.
#[inline]
pub fn moment(text: &[u8]) -> Option<(i64, &[u8])> {
    let (day, [b' ', time @ ..]) = text.split_at_checked(10)? else { return None };
    let (micros, rest) = clock(time)?;
    Some((date(day)? * DAY + micros, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_printed_is_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (days, micros, scale) = (random.i64(CALENDAR), random.i64(0..DAY), random.u8(..39));
            let unscaled = random.i128(..) % 10i128.pow(random.u32(1..39));
            for (kind, original) in [
                (Type::Date, Value::Date(days as i32)),
                (Type::Time, Value::Time(micros)),
                (Type::Timestamp, Value::Timestamp(days * DAY + micros)),
                (Type::Int64, Value::Int(random.i64(..))),
                (Type::Uint64, Value::UInt(random.u64(..))),
                (Type::Decimal { precision: 38, scale }, Value::Decimal(unscaled, scale)),
            ] {
                assert_eq!(value(kind, original.to_string().as_bytes()), original);
            }
        }
    }

    #[test]
    fn what_a_type_cannot_hold_stays_text() {
        let money = Type::Decimal { precision: 12, scale: 2 };
        for (kind, text) in [
            (Type::Date, "0000-00-00"),
            (Type::Date, "2023-02-29"),
            (Type::Date, "0044-03-15 BC"),
            (Type::Time, "24:00:00"),
            (Type::Time, "-838:59:59"),
            (Type::Timestamp, "infinity"),
            (Type::Timestamp, "0044-03-15 12:00:00 BC"),
            (Type::Int64, "9223372036854775808"),
            (money, "NaN"),
            (money, "1.234"),
        ] {
            assert_eq!(value(kind, text.as_bytes()), Value::Text(text));
        }
        assert_eq!(value(money, b"-1.2300"), Value::Decimal(-123, 2));
    }
}
