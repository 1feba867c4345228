//! UUIDv7 and ULID, as text, as 16 bytes or in a UUID type.

use jiff::Timestamp;

use super::conditions::{AgeTests, Narrowing, has_shape, plain_text};
use crate::model::schema::{Column, Engine, Type};
use crate::model::selector::Limit;
use crate::model::selector::age_column::AgeFormat;
use crate::model::selector::ids::{MAX_MILLIS, ulid_prefix};

/// The start of 2100, after which an index is searched for values that are no id.
const FAR_MILLIS: i64 = 4_102_444_800_000;
const HEX: &str = "[0-9A-Fa-f]";

/// One way to store an id.
struct Storage {
    readable: String,
    measure: String,
    bound: String,
    /// Literals for the index: after every old id, and before every id of the far future.
    end: String,
    far: String,
}

pub fn tests(
    engine: Engine,
    c: &str,
    column: &Column,
    format: AgeFormat,
    limit: &Limit,
) -> AgeTests {
    let millis = limit.number.parse::<i64>().unwrap_or(0).clamp(0, MAX_MILLIS);
    let below = |end: &str| format!("{c} < {end}");
    let (text, upper_case) = as_text(engine, c, column, format, millis);
    let (storage, narrowings) = match engine {
        Engine::Sqlite => {
            let blob = as_bytes(engine, c, column, format, millis);
            let either = |text: &str, blob: &str, other: &str| {
                format!(
                    "CASE typeof({c}) WHEN 'text' THEN {text} WHEN 'blob' THEN {blob} ELSE {other} END"
                )
            };
            let unused = format!("{c} >= X'' AND {}", below(&blob.end));
            let no_blobs = Narrowing { unused, range: below(&text.end) };
            let storage = Storage {
                readable: either(&text.readable, &blob.readable, "0"),
                measure: either(&text.measure, &blob.measure, "NULL"),
                bound: either(&text.bound, &blob.bound, "NULL"),
                ..blob
            };
            (storage, vec![no_blobs, upper_case])
        }
        _ if is_binary(column) => (as_bytes(engine, c, column, format, millis), Vec::new()),
        _ => (text, vec![upper_case]),
    };
    let Storage { readable, measure, bound, end, far } = storage;
    // A narrowing shortens the walk, which then no longer covers all of this.
    let old = (!narrowings.is_empty()).then(|| below(&end));
    AgeTests {
        before: format!("{readable} AND {measure} < {bound}"),
        ageless: format!("NOT ({readable})"),
        before_range: below(&end),
        has_ageless_among_old: old.is_none(),
        ageless_ranges: old.into_iter().chain([format!("{c} >= {far}")]).collect(),
        is_unsorted: !narrowings.is_empty(),
        narrowings,
        measure,
        bound,
    }
}

/// Whether the server holds the id's bytes, and not its text.
pub fn is_binary(column: &Column) -> bool {
    column.kind == Type::Bytes || column.declared_type().is(&["uuid"])
}

/// The last id of an instant, where the bounds of partitions can be compared with one.
pub fn id_at(engine: Engine, column: &Column, format: AgeFormat, at: Timestamp) -> Option<String> {
    let millis = at.as_millisecond().clamp(0, MAX_MILLIS);
    (format.is_id() && engine == Engine::Postgres && column.kind == Type::Text).then(
        || match format == AgeFormat::Ulid && !is_binary(column) {
            true => format!("{:Z<26}", ulid_prefix(millis)),
            false => format!("{:08x}-{:04x}-ffff-ffff-ffffffffffff", millis >> 16, millis & 0xffff),
        },
    )
}

/// Ids in rising order, on which a collation for some language, or an old UUID type, may disagree.
pub fn in_order(column: &Column, format: AgeFormat) -> Vec<String> {
    let starts: &[&str] = match format {
        AgeFormat::Ulid if !is_binary(column) => &[
            "10A", "2AA", "9", "AA", "AB", "CH", "CJ", "CS", "CT", "DD", "DE", "S", "T", "VZ",
            "WA", "X", "Y", "Z",
        ],
        _ => &["10a", "2aa", "9", "aa", "ab", "dd", "de", "f"],
    };
    let id = |(start, end): (&&str, usize)| format!("{start:0<8}-0000-7000-8000-{end:012}");
    starts.iter().zip((0..100).rev()).map(id).collect()
}

fn as_bytes(engine: Engine, c: &str, column: &Column, format: AgeFormat, millis: i64) -> Storage {
    let is_bytes = engine == Engine::Sqlite || column.kind == Type::Bytes;
    let hex = match engine {
        _ if !is_bytes => without_hyphens(&plain_text(engine, c, column)),
        Engine::Postgres => format!("upper(encode({c}, 'hex') COLLATE \"C\")"),
        _ => format!("hex({c})"),
    };
    let literal = |millis: i64| match engine {
        _ if !is_bytes => format!("'{}'", uuid_from(&high_digits(millis))),
        Engine::Postgres => format!("decode('{millis:012x}', 'hex')"),
        _ => format!("X'{millis:012x}'"),
    };
    Storage {
        readable: format!("length({hex}) = 32 AND {}", is_dated(&hex, format)),
        bound: format!("'{millis:012X}'"),
        measure: hex,
        end: literal(millis),
        far: literal(millis.max(FAR_MILLIS)),
    }
}

/// Also gives the range for a column that is all in upper case.
fn as_text(
    engine: Engine,
    c: &str,
    column: &Column,
    format: AgeFormat,
    millis: i64,
) -> (Storage, Narrowing) {
    let text = plain_text(engine, c, column);
    let is_ulid = format == AgeFormat::Ulid;
    let (shaped, measure, bound) = if is_ulid {
        let shaped =
            has_shape(engine, &text, &[("[0-7]", 1), ("[0-9A-HJKMNP-TV-Za-hjkmnp-tv-z]", 25)]);
        let first = ulid_prefix(format.floor() + 1);
        let measure = format!("upper({text})");
        (format!("{shaped} AND {measure} >= '{first}'"), measure, ulid_prefix(millis))
    } else {
        let groups = [8, 4, 4, 4, 12].map(|length| [("-", 1), (HEX, length)]).concat();
        let [grouped, bare] =
            [&groups[1..], &[(HEX, 32)]].map(|runs| has_shape(engine, &text, runs));
        let hex = without_hyphens(&text);
        (
            format!("({grouped} OR {bare}) AND {}", is_dated(&hex, format)),
            hex,
            format!("{millis:012X}"),
        )
    };
    let start = |millis| if is_ulid { ulid_prefix(millis) } else { high_digits(millis) };
    // The hyphen keeps SQLite from taking the literal for a number.
    let literal = |start: &str| match is_ulid {
        true => format!("'{start}-'"),
        false => format!("'{}'", uuid_from(start)),
    };
    // Lower case sorts after upper case, or with it.
    let lower = start(millis).to_lowercase();
    let digits: String = lower.chars().take_while(char::is_ascii_digit).collect();
    let first_lower = if digits == lower { digits } else { digits + "a" };
    let upper_case = Narrowing {
        unused: format!("{c} >= {} AND {c} < {}", literal(&first_lower), literal(&lower)),
        range: format!("{c} < {}", literal(&lower.to_uppercase())),
    };
    let storage = Storage {
        readable: format!("{shaped} AND ({text} = upper({text}) OR {text} = lower({text}))"),
        measure,
        bound: format!("'{bound}'"),
        end: literal(&lower),
        far: literal(&start(millis.max(FAR_MILLIS)).to_lowercase()),
    };
    (storage, upper_case)
}

fn without_hyphens(text: &str) -> String {
    format!("upper(replace({text}, '-', ''))")
}

/// Takes the id as 32 hexadecimal digits in upper case.
fn is_dated(hex: &str, format: AgeFormat) -> String {
    let is_set = format!("{hex} >= '{:012X}'", format.floor() + 1);
    match format {
        AgeFormat::Ulid => is_set,
        _ => format!(
            "{is_set} AND substr({hex}, 13, 1) = '7' AND substr({hex}, 17, 1) IN ('8', '9', 'A', 'B')"
        ),
    }
}

/// A UUID's first group, rounded up, which compares alike with and without hyphens.
fn high_digits(millis: i64) -> String {
    format!("{:08x}", ((millis >> 16) + 1).min(u32::MAX.into()))
}

fn uuid_from(start: &str) -> String {
    format!("{start:0<8}-0000-7000-8000-000000000000")
}
