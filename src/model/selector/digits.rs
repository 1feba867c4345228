//! Dates that are spelt in digits, such as 20250101. `db::dialect::age` takes the same in SQL.

use jiff::SignedDuration;
use jiff::civil::DateTime;

use super::reading::{EPOCH, micros_of};
use crate::model::row::Value;

/// The whole number that a value holds. Text must be exactly `count` digits.
pub fn whole(value: Value<'_>, count: usize) -> Option<i64> {
    let spelt = |bytes: &[u8]| {
        let is_shaped = bytes.len() == count && bytes.iter().all(u8::is_ascii_digit);
        str::from_utf8(bytes).ok().filter(|_| is_shaped)?.parse().ok()
    };
    match value {
        Value::Int(number) => Some(number),
        Value::UInt(number) => number.try_into().ok(),
        Value::Float(number) if number.fract() == 0.0 => Some(number as i64),
        Value::Decimal(digits, scale) => {
            let one = 10i128.checked_pow(scale.into())?;
            (digits / one).try_into().ok().filter(|_| digits % one == 0)
        }
        Value::Text(text) => spelt(text.as_bytes()),
        Value::Bytes(bytes) => spelt(bytes),
        _ => None,
    }
}

/// Microseconds since 1970 on the wall clock. `None` unless the number is a real date of `count`
/// digits, which are 8 or 14.
pub fn micros(count: usize, number: i64) -> Option<i64> {
    let (day, time) =
        if count == 8 { (number, 0) } else { (number / 1_000_000, number % 1_000_000) };
    let year = Some(day / 10_000).filter(|year| (1000..=9999).contains(year))?;
    let [month, day, hour, minute, second] =
        [day / 100, day, time / 10_000, time / 100, time].map(|part| (part % 100) as i8);
    DateTime::new(year as i16, month, day, hour, minute, second, 0).ok().map(micros_of)
}

/// The digits of the first whole second at or after a reading of the wall clock.
pub fn spelt(count: usize, clock: i64) -> String {
    let second = SignedDuration::from_secs((clock + 999_999).div_euclid(1_000_000));
    let mut digits = EPOCH.saturating_add(second).strftime("%Y%m%d%H%M%S").to_string();
    digits.truncate(count);
    digits
}
