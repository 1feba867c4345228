//! One spelling of a `--match` value, for the database and the archive alike.

use crate::model::schema::{Column, Engine, Type};

/// No type holds a number with more digits.
const LARGEST_EXPONENT: u32 = 1_000;

/// SQLite mixes types in a column, so there a value keeps its typed spelling too.
pub fn respelt(engine: Engine, column: &Column, typed: &[String]) -> Vec<String> {
    let declared = column.declared_type();
    if engine == Engine::Sqlite {
        let is_text = column.kind == Type::Text && declared.mentions(&["char", "clob", "text"]);
        let flags = typed.iter().filter(|_| !is_text).filter_map(|text| flag(text));
        return typed.iter().cloned().chain(flags).collect();
    }
    let is_exact_number = column.kind.is_integer()
        || matches!(column.kind, Type::Decimal { .. })
        || declared.is_decimal();
    let one = |text: &str| match () {
        _ if declared.is_exactly(&["boolean", "tinyint(1)"]) => {
            flag(text).or_else(|| plain_number(text))
        }
        // MySQL compares a YEAR with a short number as it would store it.
        _ if declared.is_exactly(&["year", "year(4)"]) && engine.speaks_mysql() => {
            match text.trim().parse().ok()? {
                year @ 1..70 => Some((year + 2000).to_string()),
                year @ 70..100 => Some((year + 1900).to_string()),
                _ => None,
            }
        }
        _ => plain_number(text).filter(|_| is_exact_number),
    };
    typed.iter().map(|text| one(text).unwrap_or_else(|| text.clone())).collect()
}

fn flag(text: &str) -> Option<String> {
    match text.trim().to_lowercase().as_str() {
        "true" | "t" | "yes" | "on" => Some("1".to_owned()),
        "false" | "f" | "no" | "off" => Some("0".to_owned()),
        _ => None,
    }
}

/// A decimal with no plus sign, no exponent and no zeros that do not count.
fn plain_number(text: &str) -> Option<String> {
    let text = text.trim();
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent =
        exponent.parse::<i32>().ok().filter(|it| it.unsigned_abs() <= LARGEST_EXPONENT)?;
    let digits = digits.strip_prefix(['+', '-']).unwrap_or(digits);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let zeros = "0".repeat(exponent.unsigned_abs() as usize);
    let padded = format!("{zeros}{digits}{zeros}");
    let point = (zeros.len() + whole.len()).checked_add_signed(exponent as isize)?;
    let (whole, fraction) = padded.split_at(point);
    let sign = if text.starts_with('-') { "-" } else { "" };
    Some(match (whole.trim_start_matches('0'), fraction.trim_end_matches('0')) {
        ("", "") => "0".to_owned(),
        (whole, "") => format!("{sign}{whole}"),
        (whole, fraction) => format!("{sign}{whole:0>1}.{fraction}"),
    })
}
