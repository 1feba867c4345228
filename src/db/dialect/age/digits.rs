//! Dates that are spelt in digits, such as 20250101, in a number or in text.

use super::conditions::{AgeTests, Narrowing, has_shape, holds_numbers, plain_text};
use crate::model::schema::{Column, Engine};
use crate::model::selector::Limit;

/// `count` is 8 or 14.
pub fn tests(engine: Engine, c: &str, column: &Column, count: usize, limit: &Limit) -> AgeTests {
    let (first, bound) = (10i64.pow(count as u32 - 1), &limit.number);
    let (shaped, n) = whole_number(engine, c, column, count);
    let readable = is_real_date(engine, &n, count);
    let far = format!("{:0<count$}", 2100).max(bound.clone());
    let (before_range, ageless_ranges, narrowings) = match engine {
        // A column's affinity converts both literals, and with none the range covers both classes.
        Engine::Sqlite => (
            format!("{c} >= {first} AND {c} < '{bound}'"),
            vec![format!("{c} < '{bound}'"), format!("{c} >= '{far}'")],
            vec![Narrowing {
                unused: format!("{c} >= '' AND {c} < '{bound}'"),
                range: format!("{c} >= {first} AND {c} < {bound}"),
            }],
        ),
        _ => {
            let quote = if holds_numbers(column) { "" } else { "'" };
            let [first, bound, far] =
                [&first.to_string(), bound, &far].map(|number| format!("{quote}{number}{quote}"));
            (
                format!("{c} >= {first} AND {c} < {bound}"),
                vec![format!("{c} < {first}"), format!("{c} >= {far}")],
                Vec::new(),
            )
        }
    };
    AgeTests {
        before: format!(
            "{before_range} AND CASE WHEN {shaped} THEN {n} < {bound} AND {readable} ELSE 1 = 0 END"
        ),
        ageless: format!("CASE WHEN {shaped} THEN NOT ({readable}) ELSE 1 = 1 END"),
        measure: format!("CASE WHEN {shaped} THEN {n} END"),
        bound: bound.clone(),
        before_range,
        ageless_ranges,
        has_ageless_among_old: narrowings.is_empty(),
        narrowings,
        is_unsorted: engine == Engine::Sqlite,
    }
}

/// Whether the column holds a whole number of `count` digits, and that number where it does.
fn whole_number(engine: Engine, c: &str, column: &Column, count: usize) -> (String, String) {
    let text = plain_text(engine, c, column);
    let spelt = has_shape(engine, &text, &[("[1-9]", 1), ("[0-9]", count - 1)]);
    let first = 10i64.pow(count as u32 - 1);
    let within = format!("{c} BETWEEN {first} AND {}", first * 10 - 1);
    let cast = |value: &str| {
        format!("CAST({value} AS {})", if engine.speaks_mysql() { "SIGNED" } else { "BIGINT" })
    };
    match engine {
        Engine::Sqlite => (
            format!(
                "CASE typeof({c}) WHEN 'text' THEN {spelt} WHEN 'blob' THEN 0 \
                 ELSE {within} AND {c} = {} END",
                cast(c)
            ),
            cast(c),
        ),
        _ if column.kind.is_integer() => (within, c.to_owned()),
        _ if holds_numbers(column) => (format!("{within} AND {c} = FLOOR({c})"), cast(c)),
        _ => (spelt, cast(&text)),
    }
}

fn is_real_date(engine: Engine, n: &str, count: usize) -> String {
    let (day, time) = match count {
        8 => (n.to_owned(), String::new()),
        _ => (
            format!("({n} {} 1000000)", if engine.speaks_mysql() { "DIV" } else { "/" }),
            format!(" AND {n} % 1000000 < 240000 AND {n} % 10000 < 6000 AND {n} % 100 < 60"),
        ),
    };
    format!(
        "{day} % 10000 BETWEEN 101 AND 1231 AND {day} % 100 BETWEEN 1 AND 31 \
         AND {day} % 10000 NOT IN (230, 231, 431, 631, 931, 1131) \
         AND ({day} % 10000 <> 229 OR {day} % 4000000 = 229 \
         OR ({day} % 40000 = 229 AND {day} % 1000000 <> 229)){time}"
    )
}
