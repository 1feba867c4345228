//! Ages that are stored as text. This takes exactly the texts that `db::age` takes in SQL.

use jiff::civil::Date;

use super::reading::{DAY_MICROS, Reading, micros_of};

/// `is_lenient` adds what SQLite's date functions read: stray spaces, lower case and hour 24.
/// It also adds what Go's drivers write there.
pub fn read(text: &str, is_lenient: bool) -> Option<Reading> {
    let is_space = |letter: char| is_lenient && letter.is_ascii_whitespace();
    let mut rest = without_zone_name(text).filter(|_| is_lenient).unwrap_or(text);
    let year = digits(&mut rest, "", 4).filter(|year| is_lenient || *year >= 1000)?;
    let (month, day) = (digits(&mut rest, "-", 2)?, digits(&mut rest, "-", 2)?);
    let midnight = micros_of(Date::new(year as i16, month as i8, day as i8).ok()?.into());
    rest = match rest {
        "" => return Some(Reading::Day((midnight / DAY_MICROS) as i32)),
        _ if is_lenient => rest.trim_start_matches(|it| is_space(it) || matches!(it, 'T' | 't')),
        _ => rest.strip_prefix(['T', ' '])?,
    };
    if is_lenient && rest.is_empty() {
        return Some(Reading::Clock(midnight));
    }
    let clock = midnight + time(&mut rest, is_lenient)?;
    rest = rest.trim_start_matches(is_space);
    match rest.trim_end_matches(is_space) {
        "" => Some(Reading::Clock(clock)),
        "Z" => Some(Reading::Instant(clock)),
        "z" if is_lenient => Some(Reading::Instant(clock)),
        long if long.contains(':') => Some(Reading::Instant(clock - offset(long)?)),
        _ => Some(Reading::Instant(clock - offset(rest)?)),
    }
}

/// Cuts Go's `2025-01-01 05:20:54.5 +0100 CET m=+2.85` after the offset.
fn without_zone_name(text: &str) -> Option<&str> {
    let space = 19 + text.get(19..)?.find(' ')?;
    let [b'+' | b'-', offset @ .., b' ', name] = text.as_bytes().get(space + 1..space + 8)? else {
        return None;
    };
    let is_named = name.is_ascii_alphabetic() || matches!(name, b'+' | b'-');
    text.get(..space + 6).filter(|_| is_named && offset.iter().all(u8::is_ascii_digit))
}

/// Microseconds since midnight. Further digits are dropped.
fn time(rest: &mut &str, is_lenient: bool) -> Option<i64> {
    let hour = digits(rest, "", 2).filter(|hour| *hour < 24 + i64::from(is_lenient))?;
    let minute = digits(rest, ":", 2).filter(|minute| *minute < 60)?;
    let minutes = (hour * 60 + minute) * 60_000_000;
    let Some(second) = digits(rest, ":", 2) else { return Some(minutes) };
    let mut micros = 0;
    if let Some(after) = rest.strip_prefix('.') {
        let length = after.bytes().take_while(u8::is_ascii_digit).count();
        if length == 0 || length > 9 && !is_lenient {
            return None;
        }
        let kept = length.min(6);
        micros = after[..kept].parse::<i64>().ok()? * 10i64.pow(6 - kept as u32);
        *rest = &after[length..];
    }
    (second < 60).then_some(minutes + second * 1_000_000 + micros)
}

fn offset(text: &str) -> Option<i64> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let mut rest = text.strip_prefix(['+', '-'])?;
    let hours = digits(&mut rest, "", 2).filter(|hours| *hours <= 14)?;
    let minutes = digits(&mut rest, ":", 2).or_else(|| digits(&mut rest, "", 2)).unwrap_or(0);
    (rest.is_empty() && minutes < 60).then_some(sign * (hours * 60 + minutes) * 60_000_000)
}

/// Takes a separator and exactly `count` digits off the front, or nothing.
fn digits(rest: &mut &str, separator: &str, count: usize) -> Option<i64> {
    let (front, back) = rest.strip_prefix(separator)?.split_at_checked(count)?;
    let number = front.parse().ok().filter(|_| front.bytes().all(|it| it.is_ascii_digit()))?;
    *rest = back;
    Some(number)
}
