//! Conditions on an age column. Each compares with one fixed instant, and none is ever early.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::AgeTests;
use crate::error::{Context, Error, Kind, Result};
use crate::schema::{Column, Engine, Type};
use crate::selector::{Age, AgeFormat};

/// A real day, perhaps with a time and an offset: text that a server can cast without an error.
const ISO_8601: &str = "^([1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])\
    |(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)\
    |([1-9][0-9](0[48]|[2468][048]|[13579][26])|2000)-02-29)\
    ([T ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,9})?)?\
    (Z|[+-](0[0-9]|1[0-4])(:?[0-5][0-9])?)?)?$";

pub fn tests(
    engine: Engine,
    c: &str,
    column: &Column,
    age: &Age,
    at: Timestamp,
) -> Result<AgeTests> {
    let local = wall_clock(at, age.zone.as_deref())?;
    let dated = matches!(column.kind, Type::Date | Type::Timestamp | Type::TimestampUtc);
    let counts = column.kind.is_number() || is_wide_decimal(column);
    let unfit = |advice: &str| {
        let message = format!("age column {} has the type {}", column.name, column.declared);
        Err(Error::refused(message).advise(advice))
    };
    let tests = match (age.format, engine) {
        (None, _) if counts => {
            return unfit(
                "Say what its numbers mean, with age_format = \"unix_seconds\", \
                 \"unix_millis\", \"unix_micros\" or \"julian\".",
            );
        }
        (None | Some(AgeFormat::Iso8601), Engine::Sqlite) => sqlite_text(c, at, local),
        (Some(format), Engine::Sqlite) => number(engine, c, column, format, at),
        (None, _) if !dated => {
            return unfit("Name a date or time column. For text, add age_format = \"iso8601\".");
        }
        (Some(_), _) if dated => return unfit("It needs no age_format: remove that key."),
        (None, Engine::Postgres) => postgres_typed(c, column.kind, at, local),
        (None, _) if column.kind == Type::TimestampUtc => mysql_instant(c, at),
        (None, _) => mysql_local(c, column.kind, local),
        (Some(AgeFormat::Iso8601), _) if column.kind == Type::Text && !counts => {
            server_text(engine, c, at, local)
        }
        (Some(format), _) if counts && format != AgeFormat::Iso8601 => {
            number(engine, c, column, format, at)
        }
        (Some(_), _) => return unfit("That does not fit the policy's age_format."),
    };
    Ok(with_nulls(tests, c, column))
}

fn is_wide_decimal(column: &Column) -> bool {
    column.declared.starts_with("numeric") || column.declared.starts_with("decimal")
}

/// The earliest wall-clock reading that may mean `at` or later. When clocks are about to go back,
/// that is the start of the hour that will be repeated.
fn wall_clock(at: Timestamp, zone: Option<&str>) -> Result<DateTime> {
    let zone = zone.map_or(Ok(TimeZone::UTC), TimeZone::get).or_kind(Kind::Refused, "age_zone")?;
    let local = zone.to_datetime(at);
    Ok(match (zone.to_ambiguous_timestamp(local).offset(), zone.following(at).next()) {
        (AmbiguousOffset::Fold { before, after }, Some(change)) if zone.to_offset(at) == before => {
            after.to_datetime(change.timestamp())
        }
        _ => local,
    })
}

fn spelt(moment: DateTime) -> String {
    format!("{} {}", moment.date(), moment.time())
}

fn utc(at: Timestamp) -> DateTime {
    TimeZone::UTC.to_datetime(at)
}

/// Seconds since 1970, with a fraction only where there is one.
fn seconds(at: Timestamp) -> String {
    match at.subsec_microsecond() {
        0 => at.as_second().to_string(),
        _ => crate::row::Value::Decimal(at.as_microsecond().into(), 6).to_string(),
    }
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

/// A day expires only when all of it has.
fn postgres_typed(c: &str, kind: Type, at: Timestamp, local: DateTime) -> AgeTests {
    let before = match kind {
        Type::Date => format!("{c} < DATE '{}'", local.date()),
        Type::Timestamp => format!("{c} < TIMESTAMP '{}'", spelt(local)),
        _ => format!("{c} < TIMESTAMPTZ '{}+00'", spelt(utc(at))),
    };
    let before_range = before.clone();
    AgeTests { before, before_range, ageless: String::new(), ageless_ranges: Vec::new() }
}

fn mysql_local(c: &str, kind: Type, local: DateTime) -> AgeTests {
    let limit = if kind == Type::Date { local.date().to_string() } else { spelt(local) };
    let before_range = format!("{c} >= '0001-01-01' AND {c} < '{limit}'");
    AgeTests {
        before: format!("{before_range} AND MONTH({c}) * DAYOFMONTH({c}) > 0"),
        before_range,
        ageless: format!("{c} < '0001-01-01' OR MONTH({c}) * DAYOFMONTH({c}) = 0"),
        ageless_ranges: vec![format!("{c} < '{limit}'")],
    }
}

/// The server compares a TIMESTAMP by the session's wall clock, which repeats an hour each year.
/// So the range is widened after such a change, and the stored number decides.
fn mysql_instant(c: &str, at: Timestamp) -> AgeTests {
    let second = at.as_second() + i64::from(at.subsec_microsecond() > 0);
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
        before: format!("{before_range} AND {stored} > 0 AND {stored} < {}", seconds(at)),
        before_range,
        ageless: format!("{stored} = 0"),
        ageless_ranges: vec![format!("{c} < FROM_UNIXTIME(86400)")],
    }
}

fn number(engine: Engine, c: &str, column: &Column, format: AgeFormat, at: Timestamp) -> AgeTests {
    let micros = at.as_microsecond();
    let whole = engine != Engine::Sqlite && column.kind.is_integer();
    let count = |unit: i64| match micros % unit {
        0 => (micros / unit).to_string(),
        _ if whole => (micros.div_euclid(unit) + 1).to_string(),
        _ => (micros as f64 / unit as f64).to_string(),
    };
    // Zero and below mean "not set". A count in the first months of 1970 is in a coarser unit.
    let (floor, limit) = match format {
        AgeFormat::UnixMillis => (10_000_000_000i64, count(1000)),
        AgeFormat::UnixMicros => (10_000_000_000_000, count(1)),
        AgeFormat::Julian => {
            let day = micros as f64 / 86_400e6 + 2_440_587.5;
            (0, if whole { day.round() } else { day }.to_string())
        }
        AgeFormat::UnixSeconds | AgeFormat::Iso8601 => (0, count(1_000_000)),
    };
    let before_range = format!("{c} > {floor} AND {c} < {limit}");
    let (mut before, mut ageless) = (before_range.clone(), format!("{c} <= {floor}"));
    let mut ageless_ranges = vec![ageless.clone()];
    if engine == Engine::Sqlite {
        before = format!("{before} AND typeof({c}) IN ('integer', 'real')");
        ageless = format!("{ageless} OR typeof({c}) IN ('text', 'blob')");
        // Text and blobs sort after every number.
        ageless_ranges = vec![format!("{c} <= {floor} AND {c} < ''"), format!("{c} >= ''")];
    }
    AgeTests { before, before_range, ageless, ageless_ranges }
}

fn sqlite_text(c: &str, at: Timestamp, local: DateTime) -> AgeTests {
    let shaped = format!("typeof({c}) = 'text' AND {c} GLOB '[0-9][0-9][0-9][0-9]-[01][0-9]-*'");
    // SQLite reads +02:00, but neither +0200 nor +02.
    let instant = format!(
        "coalesce(unixepoch({c}, 'subsec'), unixepoch(CASE \
         WHEN {c} GLOB '*:*[+-][0-9][0-9][0-9][0-9]' \
         THEN substr({c}, 1, length({c}) - 2) || ':' || substr({c}, -2) \
         WHEN {c} GLOB '*:*[+-][0-9][0-9]' THEN {c} || ':00' ELSE upper({c}) END, 'subsec'))"
    );
    let as_utc = |moment| TimeZone::UTC.to_timestamp(moment).map_or(seconds(at), seconds);
    let (zoned, plain, day) = (seconds(at), as_utc(local), as_utc(local.start_of_day()));
    let mut limit = plain.clone();
    if zoned != plain {
        limit = format!("iif(substr({c}, 11) GLOB '*[Zz+-]*', {zoned}, {plain})");
    }
    if day != limit {
        limit = format!("iif(length({c}) = 10, {day}, {limit})");
    }
    // No offset puts an earlier instant on a later day than this.
    let last_day = utc(at).saturating_add(jiff::SignedDuration::from_hours(15)).date();
    let (upper, far) = (format!("'{last_day}~'"), format!("'{}-'", last_day.year().max(2099) + 1));
    let before_range = format!("{c} >= '0000-' AND {c} < {upper}");
    AgeTests {
        before: format!("{before_range} AND {shaped} AND coalesce({instant} < {limit}, 0)"),
        before_range,
        ageless: format!("NOT ({shaped}) OR {instant} IS NULL"),
        ageless_ranges: vec![format!("{c} < {upper}"), format!("{c} >= {far}")],
    }
}

fn server_text(engine: Engine, c: &str, at: Timestamp, local: DateTime) -> AgeTests {
    let (day, plain, zoned) = (local.date(), spelt(local), spelt(utc(at)));
    let offset = ":[0-9.]+(Z|[+-][0-9:]+)$";
    let (readable, expired) = if engine == Engine::Postgres {
        let c = format!("{c}::text COLLATE \"C\"");
        let expired = format!(
            "WHEN length({c}) = 10 THEN ({c})::date < '{day}' \
             WHEN {c} ~ '{offset}' THEN ({c})::timestamptz < '{zoned}+00' \
             ELSE ({c})::timestamp < '{plain}'"
        );
        (format!("{c} ~ '{ISO_8601}'"), expired)
    } else {
        let c = format!("CONVERT({c} USING utf8mb4) COLLATE utf8mb4_bin");
        let clock = format!("CAST(REGEXP_SUBSTR({c}, '^.{{11}}[0-9:]+') AS DATETIME)");
        let hhmm = format!("RPAD(REPLACE(REGEXP_SUBSTR({c}, '[+-][0-9:]+$'), ':', ''), 5, '0')");
        let minutes = format!("(SUBSTR({hhmm}, 2, 2) * 60 + SUBSTR({hhmm}, 4, 2))");
        let expired = format!(
            "WHEN CHAR_LENGTH({c}) = 10 THEN CAST({c} AS DATE) < '{day}' \
             WHEN {c} LIKE '%Z' THEN {clock} < '{zoned}' \
             WHEN {c} REGEXP '{offset}' \
             THEN {clock} - INTERVAL IF({c} LIKE '%+%', 1, -1) * {minutes} MINUTE < '{zoned}' \
             ELSE {clock} < '{plain}'"
        );
        (format!("{c} REGEXP '{ISO_8601}'"), expired)
    };
    AgeTests {
        before: format!("CASE WHEN NOT ({readable}) THEN FALSE {expired} END"),
        before_range: format!("{c} IS NOT NULL"),
        ageless: format!("NOT ({readable})"),
        ageless_ranges: vec![format!("{c} IS NOT NULL")],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_hour_expires_only_when_its_second_pass_has() {
        let berlin =
            |at: &str| spelt(wall_clock(at.parse().unwrap(), Some("Europe/Berlin")).unwrap());
        assert_eq!(berlin("2021-10-30T23:30:00Z"), "2021-10-31 01:30:00");
        assert_eq!(berlin("2021-10-31T00:30:00Z"), "2021-10-31 02:00:00");
        assert_eq!(berlin("2021-10-31T01:30:00Z"), "2021-10-31 02:30:00");
    }
}
