//! Conditions on an age column: the rule of [`Limit`], as SQL.

mod conditions;
mod digits;
pub mod ids;

pub use conditions::{AgeTests, holds_numbers, plain_text};
use jiff::Timestamp;

use crate::model::error::{Error, Result};
use crate::model::row::Value;
use crate::model::schema::{Column, Engine, Type};
use crate::model::selector::age_column::{Age, AgeFormat};
use crate::model::selector::{DAY_MICROS, Limit, Part, Period, Rounding, Selector};

/// The start of the year 9000, for a rule that needs ages to be readable and nothing more.
pub const END_OF_TIME: Timestamp = Timestamp::constant(221_845_392_000, 0);

/// A real day, perhaps with a time and an offset: text that a server can cast without an error.
const ISO_8601: &str = "^([1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])\
    |(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)\
    |([1-9][0-9](0[48]|[2468][048]|[13579][26])|2000)-02-29)\
    ([T ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,9})?)?\
    (Z|[+-](0[0-9]|1[0-4])(:?[0-5][0-9])?)?)?$";

/// A time that ends in an offset from UTC.
const OFFSET: &str = ":[0-9.]+(Z|[+-][0-9:]+)$";

/// A row has expired only when all that its age stands for has.
pub fn tests(
    engine: Engine,
    c: &str,
    column: &Column,
    age: &Age,
    at: Timestamp,
) -> Result<AgeTests> {
    against(engine, c, column, age, &Limit::new(engine, column, age, at, Part::All)?)
}

/// Whether a row lies within a selector's bounds. A hold cannot rule out a row with no age.
pub fn within(
    engine: Engine,
    c: &str,
    column: &Column,
    age: &Age,
    selector: &Selector,
) -> Result<String> {
    let Period { since, before } = Period::new(engine, column, age, selector)?;
    let (mut ageless, mut outside) = ("1 = 0".to_owned(), String::new());
    for (limit, negation) in [(since, ""), (before, "NOT ")] {
        let Some(limit) = limit else { continue };
        let tests = against(engine, c, column, age, &limit)?;
        outside += &format!("WHEN {negation}{} THEN 0 ", tests.before);
        ageless = tests.ageless;
    }
    let if_ageless = u8::from(selector.rounding == Rounding::Outward);
    Ok(format!("CASE WHEN {ageless} THEN {if_ageless} {outside}ELSE 1 END = 1"))
}

fn against(engine: Engine, c: &str, column: &Column, age: &Age, limit: &Limit) -> Result<AgeTests> {
    let dated = matches!(column.kind, Type::Date | Type::Timestamp | Type::TimestampUtc);
    let counts = holds_numbers(column);
    let is_spelt = matches!(column.kind, Type::Text | Type::Bytes) && !counts;
    let is_uuid = column.declared_type().is(&["uuid"]);
    let is_sqlite = engine == Engine::Sqlite;
    let is_text = column.kind == Type::Text && !counts;
    let unfit = |advice: &str| {
        let message = format!("age column {} has the type {}", column.name, column.declared);
        Err(Error::refused(message).advise(advice))
    };
    let tests = match (age.format, engine) {
        (None, _) if counts => {
            return unfit(
                "Say what its numbers mean, with age_format = \"unix_seconds\", \
                 \"unix_millis\", \"unix_micros\", \"unix_nanos\", \"dotnet_ticks\", \"julian\", \
                 \"yyyymmdd\" or \"yyyymmddhhmmss\".",
            );
        }
        (None | Some(AgeFormat::Iso8601), Engine::Sqlite) => sqlite_text(c, limit),
        (Some(format), _) if format.is_id() && (is_sqlite || is_spelt) => {
            ids::tests(engine, c, column, format, limit)
        }
        (Some(format), _)
            if let Some(count) = format.digits()
                && (is_sqlite || counts || is_spelt && !is_uuid) =>
        {
            digits::tests(engine, c, column, count, limit)
        }
        (Some(format), Engine::Sqlite) => sqlite_number(c, format, limit),
        (None, _) if !dated => {
            return unfit(
                "Name a date or time column. For text or an id, add age_format = \"iso8601\", \
                 \"yyyymmdd\", \"yyyymmddhhmmss\", \"uuid7\" or \"ulid\".",
            );
        }
        (Some(_), _) if dated => return unfit("It needs no age_format: remove that key."),
        (None, Engine::Postgres) => postgres_typed(c, column.kind, limit),
        (None, Engine::Mysql | Engine::Mariadb) => match column.kind {
            Type::TimestampUtc => mysql_instant(c, limit),
            kind => mysql_local(c, kind, limit),
        },
        (Some(AgeFormat::Iso8601), Engine::Postgres) if is_text => postgres_text(c, limit),
        (Some(AgeFormat::Iso8601), Engine::Mysql | Engine::Mariadb) if is_text => {
            mysql_text(c, limit)
        }
        (Some(format), _) if counts && format.is_count() => number(c, format, limit),
        (Some(_), _) => return unfit("That does not fit the policy's age_format."),
    };
    Ok(with_nulls(tests, c, column))
}

/// The limit's day, its wall clock and its instant in UTC, as SQL spells them.
fn spelt(limit: &Limit) -> (Value<'static>, Value<'static>, Value<'static>) {
    (Value::Date(limit.day), Value::Timestamp(limit.clock), Value::Timestamp(limit.instant))
}

/// Adds NULL to what is ageless, and makes each condition one term that is never NULL itself.
fn with_nulls(mut tests: AgeTests, c: &str, column: &Column) -> AgeTests {
    if column.nullable {
        tests.before = format!("{c} IS NOT NULL AND {}", tests.before);
        tests.ageless = match tests.ageless.as_str() {
            "" => format!("{c} IS NULL"),
            other => format!("{c} IS NULL OR {other}"),
        };
        tests.ageless_ranges.insert(0, format!("{c} IS NULL"));
    } else if tests.ageless.is_empty() {
        tests.ageless = "1 = 0".to_owned();
    }
    tests.before = format!("({})", tests.before);
    tests.ageless = format!("({})", tests.ageless);
    tests.before_range = format!("({})", tests.before_range);
    tests
}

fn postgres_typed(c: &str, kind: Type, limit: &Limit) -> AgeTests {
    let (day, clock, instant) = spelt(limit);
    let bound = match kind {
        Type::Date => format!("DATE '{day}'"),
        Type::Timestamp => format!("TIMESTAMP '{clock}'"),
        _ => format!("TIMESTAMPTZ '{instant}+00'"),
    };
    let before = format!("{c} < {bound}");
    AgeTests {
        before_range: before.clone(),
        before,
        measure: c.to_owned(),
        bound,
        ..AgeTests::default()
    }
}

fn mysql_local(c: &str, kind: Type, limit: &Limit) -> AgeTests {
    let (day, clock, _) = spelt(limit);
    let limit = if kind == Type::Date { day } else { clock };
    let before_range = format!("{c} >= '0001-01-01' AND {c} < '{limit}'");
    AgeTests {
        before: format!("{before_range} AND MONTH({c}) * DAYOFMONTH({c}) > 0"),
        before_range,
        ageless: format!("{c} < '0001-01-01' OR MONTH({c}) * DAYOFMONTH({c}) = 0"),
        ageless_ranges: vec![format!("{c} < '0001-01-01'")],
        has_ageless_among_old: true,
        measure: c.to_owned(),
        bound: format!(
            "TIMESTAMP '{}'",
            if kind == Type::Date { format!("{day} 00:00:00") } else { clock.to_string() }
        ),
        ..AgeTests::default()
    }
}

/// The server compares a TIMESTAMP by the session's wall clock, which repeats an hour each year.
/// So the range is widened after such a change, and the stored number decides.
fn mysql_instant(c: &str, limit: &Limit) -> AgeTests {
    let second = (limit.instant + 999_999).div_euclid(1_000_000);
    let exact = match limit.instant % 1_000_000 {
        0 => Value::Int(second),
        _ => Value::Decimal(limit.instant.into(), 6),
    };
    let before_range = match second {
        ..86_400 => format!("{c} < FROM_UNIXTIME(86400)"),
        86_400..0x7fff_ffff => format!(
            "{c} < GREATEST(FROM_UNIXTIME({second}), FROM_UNIXTIME({}) + INTERVAL 2 HOUR)",
            second - 7200
        ),
        _ => format!("{c} IS NOT NULL"),
    };
    let stored = format!("COALESCE(UNIX_TIMESTAMP({c}), 0)");
    AgeTests {
        before: format!("{before_range} AND {stored} > 0 AND {stored} < {exact}"),
        before_range,
        ageless: format!("{stored} = 0"),
        ageless_ranges: vec![format!("{c} < FROM_UNIXTIME(86400)")],
        measure: stored,
        bound: exact.to_string(),
        ..AgeTests::default()
    }
}

fn number(c: &str, format: AgeFormat, limit: &Limit) -> AgeTests {
    let (floor, limit) = (format.floor(), &limit.number);
    let (before, ageless) = (format!("{c} > {floor} AND {c} < {limit}"), format!("{c} <= {floor}"));
    AgeTests {
        before_range: before.clone(),
        before,
        ageless_ranges: vec![ageless.clone()],
        ageless,
        measure: c.to_owned(),
        bound: limit.clone(),
        ..AgeTests::default()
    }
}

fn sqlite_number(c: &str, format: AgeFormat, limit: &Limit) -> AgeTests {
    let tests = number(c, format, limit);
    let AgeTests { before, ageless, .. } = &tests;
    AgeTests {
        before: format!("{before} AND typeof({c}) IN ('integer', 'real')"),
        // Text and blobs sort after every number.
        ageless_ranges: vec![format!("{ageless} AND {c} < ''"), format!("{c} >= ''")],
        ageless: format!("{ageless} OR typeof({c}) IN ('text', 'blob')"),
        ..tests
    }
}

fn sqlite_text(c: &str, limit: &Limit) -> AgeTests {
    // SQLite takes 30 February for a day in March.
    let shaped = format!(
        "typeof({c}) = 'text' AND {c} GLOB '[0-9][0-9][0-9][0-9]-[01][0-9]-*' \
         AND (substr({c}, 9, 2) < '29' OR date(substr({c}, 1, 10), '+0 days') IS substr({c}, 1, 10))"
    );
    // Go writes `2025-01-01 05:20:54.5 +0100 CET m=+2.85`. This is where the offset's space is.
    let space = format!("instr(substr({c}, 20), ' ') + 19");
    let is_go = format!("substr({c}, {space}) GLOB ' [+-][0-9][0-9][0-9][0-9] [A-Za-z+-]*'");
    // SQLite reads +02:00, but neither +0200 nor +02.
    let seconds = format!(
        "coalesce(unixepoch({c}, 'subsec'), unixepoch(upper(CASE \
         WHEN {is_go} THEN substr({c}, 1, {space} + 3) || ':' || substr({c}, {space} + 4, 2) \
         WHEN {c} GLOB '*:*[+-][0-9][0-9][0-9][0-9]' \
         THEN substr({c}, 1, length({c}) - 2) || ':' || substr({c}, -2) \
         WHEN {c} GLOB '*:*[+-][0-9][0-9]' THEN {c} || ':00' ELSE {c} END), 'subsec'))"
    );
    // It rounds to milliseconds, so the fraction is read apart.
    let point = format!("instr({c}, '.')");
    let fraction = format!(
        "iif({point} AND NOT ({point} > {space} AND {is_go}), CAST(substr({c}, {point}, 7) AS REAL), 0)"
    );
    let micros = format!(
        "CAST(round({seconds} - {fraction}) AS INTEGER) * 1000000 \
         + CAST(round({fraction} * 1e6) AS INTEGER)"
    );
    let own_limit = format!(
        "CASE WHEN length({c}) = 10 THEN {} WHEN substr({c}, 11) GLOB '*[Zz+-]*' THEN {} \
         ELSE {} END",
        i64::from(limit.day) * DAY_MICROS,
        limit.instant,
        limit.clock
    );
    let day_after = |hours: i64| (limit.instant + hours * 3_600_000_000).div_euclid(DAY_MICROS);
    // Whatever its offset, a text is older before the first of these days, and not after the last.
    let [first, last] = [-48, 15].map(|hours| Value::Date(day_after(hours) as i32).to_string());
    let year = last.get(..4).and_then(|year| year.parse().ok()).unwrap_or(0).max(2099);
    let (upper, far) = (format!("'{last}~'"), format!("'{}-'", year + 1));
    let before_range = format!("{c} >= '0000-' AND {c} < {upper}");
    AgeTests {
        before: format!(
            "{before_range} AND {shaped} AND CASE WHEN {c} < '{first}' \
             THEN {seconds} IS NOT NULL ELSE coalesce({micros} < {own_limit}, 0) END"
        ),
        before_range,
        ageless: format!("NOT ({shaped}) OR {seconds} IS NULL"),
        ageless_ranges: vec![format!("{c} < '0000-'"), format!("{c} >= {far}")],
        has_ageless_among_old: true,
        measure: format!("({micros})"),
        bound: own_limit,
        narrowings: Vec::new(),
        is_unsorted: true,
    }
}

/// Digits past the microsecond are dropped, where a cast would round them.
fn postgres_text(column: &str, limit: &Limit) -> AgeTests {
    let c = format!("{column}::text COLLATE \"C\"");
    let cut = format!("regexp_replace({c}, '([.][0-9]{{6}})[0-9]+', E'\\\\1')");
    let has_offset = format!("{c} ~ '{OFFSET}'");
    let reading = format!(
        "WHEN {has_offset} THEN {cut}::timestamptz AT TIME ZONE 'UTC' ELSE {cut}::timestamp"
    );
    cast_text(column, [&format!("{c} ~ '{ISO_8601}'"), &has_offset, &reading], limit)
}

fn mysql_text(column: &str, limit: &Limit) -> AgeTests {
    let c = format!("CONVERT({column} USING utf8mb4) COLLATE utf8mb4_bin");
    let clock = format!("CAST(LEFT(REGEXP_SUBSTR({c}, '^.{{11}}[0-9:.]+'), 26) AS DATETIME(6))");
    let hhmm = format!("RPAD(REPLACE(REGEXP_SUBSTR({c}, '[+-][0-9:]+$'), ':', ''), 5, '0')");
    let minutes = format!("(SUBSTR({hhmm}, 2, 2) * 60 + SUBSTR({hhmm}, 4, 2))");
    let has_offset = format!("{c} REGEXP '{OFFSET}'");
    let reading = format!(
        "WHEN CHAR_LENGTH({c}) = 10 THEN CAST({c} AS DATETIME(6)) \
         WHEN {has_offset} AND {c} NOT LIKE '%Z' \
         THEN {clock} - INTERVAL IF({c} LIKE '%+%', 1, -1) * {minutes} MINUTE ELSE {clock}"
    );
    cast_text(column, [&format!("{c} REGEXP '{ISO_8601}'"), &has_offset, &reading], limit)
}

/// `reading` is the arms of a CASE that only readable text reaches. It is in UTC where the text has
/// an offset.
fn cast_text(c: &str, [readable, has_offset, reading]: [&str; 3], limit: &Limit) -> AgeTests {
    let (day, plain, zoned) = spelt(limit);
    let measure = format!("CASE WHEN NOT ({readable}) THEN NULL {reading} END");
    let bound = format!(
        "CASE WHEN CHAR_LENGTH({c}) = 10 THEN TIMESTAMP '{day} 00:00:00' \
         WHEN {has_offset} THEN TIMESTAMP '{zoned}' ELSE TIMESTAMP '{plain}' END"
    );
    AgeTests {
        before: format!("COALESCE({measure} < {bound}, FALSE)"),
        before_range: format!("{c} IS NOT NULL"),
        ageless: format!("NOT ({readable})"),
        ageless_ranges: Vec::new(),
        has_ageless_among_old: true,
        narrowings: Vec::new(),
        measure,
        bound,
        is_unsorted: true,
    }
}
