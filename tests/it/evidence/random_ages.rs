//! The database and the archive are asked about the same seeded ages. A model says who is right.

use fastrand::Rng;
use jiff::civil::Time;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::rules::ids::{bytes_literal, ulid, uuid7};

each_engine!(the_database_and_the_archive_agree_on_every_age);

const ZONES: [&str; 8] = [
    "America/New_York",
    "Europe/Berlin",
    "America/Sao_Paulo",
    "Australia/Lord_Howe",
    "America/Havana",
    "Pacific/Apia",
    "Asia/Kolkata",
    "UTC",
];
const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

/// How an instant is stored.
#[derive(Clone, Copy, Debug)]
enum Form {
    Day,
    Clock,
    Instant,
    /// A day, a wall clock or an instant with an offset, by turns.
    Text,
    /// Whole steps of so many microseconds, written in the second unit.
    Count(i64, i64),
    Julian,
    JulianDay,
    Nanos,
    Ticks,
    /// So many digits, between these quotes.
    Digits(usize, &'static str),
    /// As Go prints a time.
    Go,
    Uuid,
    Ulid,
    IdBytes,
}

fn types(engine: Engine) -> Vec<(&'static str, &'static str, Form)> {
    let mut types = vec![
        ("DATE", "", Form::Day),
        (engine.pick("timestamp", "DATETIME(6)", "DATETIME"), "", Form::Clock),
        (engine.pick("timestamptz", "TIMESTAMP(6) NULL", "TIMESTAMP"), "", Form::Instant),
        ("VARCHAR(40)", "iso8601", Form::Text),
    ];
    // These are the forms that a zone changes, so each gets a second one.
    types.extend([types[0], types[1], types[3]]);
    types.extend([
        ("INTEGER", "unix_seconds", Form::Count(SECOND, SECOND)),
        ("BIGINT", "unix_millis", Form::Count(1_000, 1_000)),
        ("BIGINT", "unix_micros", Form::Count(1, 1)),
        ("DOUBLE PRECISION", "unix_seconds", Form::Count(SECOND / 4, SECOND)),
        ("DOUBLE PRECISION", "julian", Form::Julian),
        ("BIGINT", "unix_nanos", Form::Nanos),
        ("BIGINT", "dotnet_ticks", Form::Ticks),
        ("INTEGER", "yyyymmdd", Form::Digits(8, "")),
        ("CHAR(10)", "yyyymmdd", Form::Digits(8, "'")),
        (engine.pick("numeric", "DECIMAL(16,2)", "REAL"), "yyyymmddhhmmss", Form::Digits(14, "")),
        (engine.pick("bytea", "BINARY(14)", "BLOB"), "yyyymmddhhmmss", Form::Digits(14, "'")),
        (if engine == Engine::Mysql { "CHAR(36)" } else { "UUID" }, "uuid7", Form::Uuid),
        ("VARCHAR(36)", "uuid7", Form::Uuid),
        ("VARCHAR(26)", "ulid", Form::Ulid),
        (engine.pick("bytea", "BINARY(16)", "BLOB"), "ulid", Form::IdBytes),
    ]);
    if engine == Engine::Sqlite {
        types.push(("DATETIME", "", Form::Go));
    } else {
        types.extend([
            ("DECIMAL(20,6)", "unix_seconds", Form::Count(1, SECOND)),
            (engine.pick("numeric", "DECIMAL(50,20)", ""), "unix_millis", Form::Count(1, 1_000)),
            (engine.pick("real", "FLOAT", ""), "unix_seconds", Form::Count(128 * SECOND, SECOND)),
            ("INTEGER", "julian", Form::JulianDay),
        ]);
    }
    types
}

/// The first and the last instant that a stored age or a written bound may mean.
#[derive(Clone, Copy, Debug)]
struct Span(i64, i64);

fn instant(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap()
}

fn day(zone: &TimeZone, at: i64) -> (String, Span) {
    let date = zone.to_datetime(instant(at)).date();
    let start = |date: jiff::civil::Date| {
        date.to_zoned_datetime(zone.clone()).unwrap().timestamp().as_microsecond()
    };
    (date.to_string(), Span(start(date), start(date.tomorrow().unwrap()) - 1))
}

fn clock(zone: &TimeZone, at: i64) -> (String, Span) {
    let local = zone.to_datetime(instant(at));
    let both = zone.to_ambiguous_timestamp(local);
    let [first, last] = [both.earlier(), both.later()].map(|at| at.unwrap().as_microsecond());
    (format!("{} {}", local.date(), local.time()), Span(first, last))
}

fn with_offset(random: &mut Rng, at: i64) -> (String, Span) {
    let offset = Offset::from_seconds(random.i32(-24..=28) * 1_800).unwrap();
    let formats = ["%FT%T%.f%:z", "%F %T%.f%z"];
    let text = match random.usize(..3) {
        2 => instant(at).to_string(),
        n => {
            instant(at).to_zoned_datetime(TimeZone::fixed(offset)).strftime(formats[n]).to_string()
        }
    };
    (text, Span(at, at))
}

fn stored(
    random: &mut Rng,
    engine: Engine,
    form: Form,
    zone: &TimeZone,
    at: i64,
) -> (String, Span) {
    let quoted = |(text, span): (String, Span)| (format!("'{text}'"), span);
    match form {
        Form::Day => quoted(day(zone, at)),
        Form::Clock => quoted(clock(zone, at)),
        Form::Instant if engine.speaks_mysql() => quoted(clock(&TimeZone::UTC, at)),
        Form::Instant => quoted(with_offset(random, at)),
        Form::Text => quoted(match random.u8(..3) {
            0 => day(zone, at),
            1 => clock(zone, at),
            _ => with_offset(random, at),
        }),
        Form::Count(step, unit) => {
            let at = at - at % step;
            let fraction = format!(".{:06}", at % unit * (SECOND / unit));
            (format!("{}{}", at / unit, if step < unit { &fraction } else { "" }), Span(at, at))
        }
        Form::Julian => {
            let at = at - at % SECOND;
            let millis = (at / 1_000 + 210_866_760_000_000) as f64;
            (format!("{:e}", millis / 86_400e3), Span(at, at))
        }
        Form::JulianDay => ((at / DAY + 2_440_588).to_string(), day(&TimeZone::UTC, at).1),
        Form::Nanos => ((at * 1_000).to_string(), Span(at, at)),
        Form::Ticks => {
            let local = at + i64::from(zone.to_offset(instant(at)).seconds()) * SECOND;
            (
                (local * 10 + 621_355_968_000_000_000 + random.i64(0..10)).to_string(),
                clock(zone, at).1,
            )
        }
        Form::Digits(count, quote) => {
            let (text, span) =
                if count == 8 { day(zone, at) } else { clock(zone, at - at % SECOND) };
            (format!("{quote}{}{quote}", text.replace(['-', ' ', ':'], "")), span)
        }
        Form::Go => {
            let time = instant(at).to_zoned_datetime(zone.clone()).strftime("%F %T%.f %z %Z");
            (format!("'{time}{}'", ["", " m=+2.85"][random.usize(..2)]), Span(at, at))
        }
        Form::Uuid | Form::Ulid | Form::IdBytes => {
            let (millis, at) = (at / 1_000, at - at % 1_000);
            let text = match form {
                Form::Uuid => uuid7(millis, random.u64(..)),
                Form::Ulid => ulid(millis, random.u64(..)),
                _ => {
                    let hex = format!("{millis:012x}{:020x}", random.u64(..));
                    return (bytes_literal(engine, &hex), Span(at, at));
                }
            };
            let text = if random.bool() { text.to_uppercase() } else { text.to_lowercase() };
            quoted((text, Span(at, at)))
        }
    }
}

fn bound(random: &mut Rng, zone: &TimeZone, at: i64) -> (String, Span) {
    let (text, span) = match random.u8(..3) {
        0 => day(zone, at),
        1 => clock(zone, at),
        _ => return with_offset(random, at),
    };
    let is_midnight = text.len() == 10 || zone.to_datetime(instant(at)).time() == Time::midnight();
    (text, if is_midnight { Span(span.0, span.0) } else { span })
}

struct Case {
    name: String,
    about: String,
    flags: String,
    since: Span,
    before: Span,
    /// A whole second, as the policy's `before`.
    cutoff: i64,
    ages: Vec<Span>,
    insert: String,
}

impl Case {
    fn new(
        s: &Sandbox,
        random: &mut Rng,
        name: String,
        (kind, format, form): (&str, &str, Form),
        zone_name: &str,
    ) -> Self {
        let zone = TimeZone::get(zone_name).unwrap();
        let start = "2012-01-01T00:00Z".parse::<Timestamp>().unwrap()
            + SignedDuration::from_hours(random.i64(0..50_000));
        let change = zone.following(start).next().map_or(start, |change| change.timestamp());
        let change = change.as_microsecond();
        let near = |random: &mut Rng| change + random.i64(-5..=5) * 900 * SECOND;
        let far = |random: &mut Rng| {
            random.i64(26..=50) * 3_600 * SECOND + [0, SECOND / 2][random.usize(..2)]
        };
        let (since, before) = match random.bool() {
            true => (near(random), change + far(random) + DAY),
            false => (change - far(random) - DAY, near(random)),
        };
        let (since, before) = (bound(random, &zone, since), bound(random, &zone, before));
        let (flags, since, before) = match random.u8(..4) {
            0 => (format!("--since '{}'", since.0), since.1, Span(i64::MAX, i64::MAX)),
            1 => (format!("--before '{}'", before.0), Span(0, 0), before.1),
            _ => (format!("--since '{}' --before '{}'", since.0, before.0), since.1, before.1),
        };
        let cutoff = near(random);

        let mut instants: Vec<_> =
            (-8..=8).flat_map(|n| [change + n * 900 * SECOND, change + n * DAY / 2]).collect();
        for edge in [since.0, since.1, before.0, before.1, cutoff]
            .into_iter()
            .filter(|at| (1..i64::MAX).contains(at))
        {
            instants.extend([-SECOND, -1, 0, 1, SECOND].map(|step| edge + step));
        }
        let (texts, ages): (Vec<_>, Vec<_>) =
            instants.iter().map(|at| stored(random, s.engine, form, &zone, *at)).unzip();
        let rows: Vec<_> =
            texts.iter().zip(1..).map(|(age, id)| format!("({id}, {age})")).collect();
        let insert = format!("INSERT INTO {name} VALUES {}", rows.join(", "));
        s.sql(&format!("CREATE TABLE {name} (id INTEGER PRIMARY KEY, at {kind})"));
        if random.bool() {
            s.sql(&format!("CREATE INDEX {name}_at ON {name} (at)"));
        }
        s.sql(&insert);
        let format =
            if format.is_empty() { String::new() } else { format!("age_format = '{format}'") };
        s.configure(&format!(
            "[policies.{name}]\ndatabase = 'main'\ntable = '{name}'\naction = 'archive'\nage_column = 'at'\n\
             age_zone = '{zone_name}'\nbefore = '{}'\nkeep_archive = '1 year'\n{format}",
            instant(cutoff)
        ));
        let about = format!("{kind} in {zone_name}, {flags}, cutoff {}: {insert}", instant(cutoff));
        Self { name, about, flags, since, before, cutoff, ages, insert }
    }

    fn ids(&self, is_taken: impl Fn(Span) -> bool) -> Vec<i64> {
        self.ages.iter().zip(1..).filter(|(age, _)| is_taken(**age)).map(|(_, id)| id).collect()
    }
}

fn the_database_and_the_archive_agree_on_every_age(engine: Engine) {
    let (s, mut random) = (Sandbox::new(engine), seeded());
    s.unset("policies.old");
    let zones = ZONES.iter().cycle().skip(random.usize(..ZONES.len()));
    let cases = types(engine).into_iter().zip(zones).enumerate();
    let cases: Vec<_> = cases
        .map(|(n, (kind, zone))| Case::new(&s, &mut random, format!("t{n}"), kind, zone))
        .collect();
    let archived = |case: &Case| s.archived(&format!("main/{}", case.name), "id");
    let ask = |verb: &str, case: &Case| s.command(&format!("{verb} {} {}", case.name, case.flags));

    s.ebbtide("run").exits(0);
    for case in &cases {
        assert_eq!(archived(case), case.ids(|age| age.1 < case.cutoff), "run: {}", case.about);
        s.configure(&format!("policies.{}.before = '2025-01-01'", case.name));
    }
    s.ebbtide("run").exits(0);
    for case in &cases {
        let Case { name, since, before, about, .. } = case;
        s.sql(&case.insert);
        let ending_within = case.ids(|age| (since.0..before.0).contains(&age.1));
        assert_eq!(found_ids(ask("find", case)), ending_within, "find: {about}");
        let inside = case.ids(|age| since.1 <= age.0 && age.1 < before.0).len();
        let counted = ask("erase --reason r --json", case).run().exits(0).json();
        assert_eq!([&counted["rows"], &counted["live_rows"]], [inside; 2], "erase: {about}");
        ask("hold add --reason r", case).run().exits(0);
        s.configure(&format!("[policies.{name}-purge]\ndatabase = 'main'\ntable = '{name}'\naction = 'purge'\nwhere = 'id > 0'"));
    }
    s.ebbtide("expire --yes").exits(0);
    let purges: Vec<_> = cases.iter().map(|case| format!("{}-purge", case.name)).collect();
    s.ebbtide(&format!("run {}", purges.join(" "))).exits(0);
    for case in &cases {
        let touched = case.ids(|age| case.since.0 <= age.1 && age.0 < case.before.1);
        let live = s.ints(&format!("SELECT id FROM {} ORDER BY id", case.name));
        assert_eq!((&live, &archived(case)), (&touched, &touched), "hold: {}", case.about);
    }
}
