//! The database and the archive are asked for the same seeded `--match` values.

use fastrand::Rng;

use super::*;

each_engine!(the_database_and_the_archive_agree_on_every_match);

/// A type, values that it can hold, and other spellings that a person may type.
type Typed = (&'static str, &'static [&'static str], &'static [&'static str]);

const UUID: &str = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
const MOMENTS: &[&str] =
    &["2020-02-29 12:00:00", "2020-02-29 12:00:00.5", "2020-02-29 00:00:00", "2020-02-29 10:00:00"];
const TYPED_MOMENTS: &[&str] =
    &["2020-02-29T12:00", "2020-02-29", "2020-02-29T12:00:00.500", "2020-02-29T12:00:00+02:00"];

fn typed(engine: Engine) -> Vec<Typed> {
    let mut types: Vec<Typed> = vec![
        (
            "BIGINT",
            &["0", "7", "-7", "9007199254740993", "9007199254740992"],
            &["+7", "007", " 7 ", "-0"],
        ),
        (
            "DECIMAL(12,2)",
            &["1.50", "1.51", "100", "0", "-1.5"],
            &["1.5", "01.500", "+1.51", "100.0"],
        ),
        ("DOUBLE PRECISION", &["0.1", "100", "0", "1e300"], &["1e2", "-0", ".1", "0.10"]),
        ("REAL", &["0.1", "0.5", "16777216"], &["5e-1", "16777217"]),
        ("DATE", &["2020-02-29", "2020-03-01", "1969-12-31"], &["20200229", "2020-02-29 00:00"]),
        ("TIME(6)", &["12:00:00", "12:00:00.5", "00:00:00"], &["12:00", "12:00:00.500000"]),
        (engine.pick("timestamp", "DATETIME(6)", "DATETIME"), MOMENTS, TYPED_MOMENTS),
        ("BOOLEAN", &["0", "1"], &["true", "FALSE", "t", "no"]),
        (
            engine.pick("bytea", "VARBINARY(9)", "BLOB"),
            &["ab", "AB", "ab "],
            &["0x6162", "\\x4142"],
        ),
    ];
    types.extend::<Vec<Typed>>(engine.pick(
        vec![
            ("timestamptz", MOMENTS, TYPED_MOMENTS),
            ("numeric", &["1.50", "1.5", "100", "0.0", "NaN"], &["1.500", "1e2", "+1.5", "0"]),
            (
                "uuid",
                &[UUID, "b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
                &["A0EEBC999C0B4EF8BB6D6BB9BD380A11"],
            ),
        ],
        vec![
            ("TIMESTAMP(6) NULL", MOMENTS, TYPED_MOMENTS),
            ("DECIMAL(60,4)", &["1.5", "100", "0", "0.5"], &["1.50", "100.0", "001.5", ".5", "-0"]),
            ("BIGINT UNSIGNED", &["18446744073709551615", "18446744073709551614"], &[]),
            ("ENUM('2','1','Ab')", &["2", "1", "Ab"], &["ab"]),
            ("YEAR", &["2020", "2001", "1999"], &["1", "99"]),
        ],
        vec![
            ("", &["7", "07", "7.0", "a"], &["+7", "7e0"]),
            ("TEXT", &["7", "07", "true", "1"], &["7.0"]),
        ],
    ));
    types
}

fn collated(engine: Engine) -> Vec<&'static str> {
    let mut types = engine.pick(
        vec!["text", "char(6)", "citext", "text COLLATE no_case", "text COLLATE no_accents"],
        vec![
            "VARCHAR(6) COLLATE utf8mb4_bin",
            "CHAR(6) COLLATE utf8mb4_general_ci",
            "VARCHAR(6) COLLATE utf8mb4_unicode_ci",
            "VARCHAR(6) COLLATE utf8mb4_turkish_ci",
            "VARCHAR(6) COLLATE utf8mb4_danish_ci",
            "VARCHAR(6) COLLATE latin1_swedish_ci",
            "VARCHAR(6) COLLATE latin1_german2_ci",
        ],
        vec!["TEXT", "TEXT COLLATE NOCASE", "TEXT COLLATE RTRIM"],
    );
    types.extend(match engine {
        Engine::Mysql => {
            &["TEXT COLLATE utf8mb4_0900_ai_ci", "TEXT COLLATE utf8mb4_0900_as_cs"][..]
        }
        Engine::Mariadb => {
            &["TEXT COLLATE utf8mb4_uca1400_ai_cs", "TEXT COLLATE utf8mb4_general_nopad_ci"]
        }
        _ => &[],
    });
    types
}

/// Words that some collation takes for equal.
fn words(random: &mut Rng) -> Vec<String> {
    let groups: [&[&str]; 6] = [
        &["a", "A", "á", "Á", "ä", "ae", "æ"],
        &["ss", "ß", "SS", "s"],
        &["i", "I", "í"],
        &["aa", "å", "Å", "Aa", "aA"],
        &["u", "ü", "y", "ue", "Ü"],
        &["", " ", "b"],
    ];
    let mut words = Vec::new();
    for group in groups {
        let after = groups[random.usize(..groups.len())];
        for word in group {
            words.extend([
                format!("x{word}"),
                format!("X{word}{}", after[random.usize(..after.len())]),
            ]);
        }
    }
    words
}

struct Case {
    name: String,
    about: String,
    values: Vec<String>,
    typed: Vec<String>,
    is_collated: bool,
}

fn the_database_and_the_archive_agree_on_every_match(engine: Engine) {
    let (s, mut random) = (Sandbox::new(engine), seeded());
    s.unset("policies.old");
    if engine == Engine::Postgres {
        s.sql(
            "CREATE EXTENSION citext;
             CREATE COLLATION no_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
             CREATE COLLATION no_accents (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
        );
    }
    let owned = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect::<Vec<_>>();
    let mut kinds: Vec<_> = typed(engine)
        .into_iter()
        .map(|(kind, values, others)| {
            let mut typed =
                owned(&random.choose_multiple(others.iter().copied(), others.len().div_ceil(2)));
            typed
                .extend(random.choice(owned(values)).filter(|_| typed.is_empty() || random.bool()));
            (kind, owned(values), typed, false)
        })
        .collect();
    for kind in collated(engine) {
        let words = words(&mut random);
        let values = [vec!["other".to_owned()], words.clone()].concat();
        kinds.push((kind, values, random.choose_multiple(words, 8), true));
    }
    let fill = |case: &Case| {
        let rows =
            case.values.iter().zip(1..).map(|(value, id)| format!("({id}, 1000000000, '{value}')"));
        s.sql(&format!("INSERT INTO {} VALUES {}", case.name, rows.collect::<Vec<_>>().join(", ")));
    };
    let mut cases = Vec::new();
    for (number, (kind, values, typed, is_collated)) in kinds.into_iter().enumerate() {
        let (name, about) = (format!("t{number}"), format!("{kind}: {typed:?} among {values:?}"));
        s.sql(&format!("CREATE TABLE {name} (id INTEGER PRIMARY KEY, at INTEGER, c {kind})"));
        s.configure(&format!(
            "[policies.{name}]\ndatabase = 'main'\ntable = '{name}'\naction = 'archive'\nage_column = 'at'\n\
             age_format = 'unix_seconds'\nretain = '1 day'\nkeep_archive = '1 year'"
        ));
        cases.push(Case { name, about, values, typed, is_collated });
    }
    cases.iter().for_each(fill);
    s.ebbtide("run").exits(0);
    cases.iter().for_each(fill);

    let ask = |verb: &str, case: &Case| {
        let command = s.command(&format!("{verb} {}", case.name));
        case.typed.iter().fold(command, |command, value| command.arg(format!("--match=c={value}")))
    };
    let found: Vec<_> = cases.iter().map(|case| found_ids(ask("find", case))).collect();
    cases.iter().for_each(|case| _ = ask("hold add --reason r", case).run().exits(0));
    s.ebbtide("expire --yes").exits(0);
    let kept: Vec<_> =
        cases.iter().map(|case| s.archived(&format!("main/{}", case.name), "id")).collect();
    s.ebbtide("run").exits(0);

    let mut faults = Vec::new();
    for ((case, found), kept) in cases.iter().zip(found).zip(kept) {
        let live = s.ints(&format!("SELECT id FROM {} ORDER BY id", case.name));
        // Without a server, only the source's collation can say whether `ä` is `a`, `ae` or neither.
        // So `find` and `erase` take no row too many, and a hold keeps none too few.
        let is_plain = |id: &i64| {
            let value = &case.values[*id as usize - 1];
            let has_own_case = case.about.contains("turkish") || case.about.contains("danish");
            let is_alike = |typed: &String| typed.trim_end().eq_ignore_ascii_case(value.trim_end());
            case.typed.contains(value) || !has_own_case && case.typed.iter().any(is_alike)
        };
        let agree = match case.is_collated {
            true => {
                found.iter().all(|id| live.contains(id))
                    && live
                        .iter()
                        .all(|id| kept.contains(id) && (found.contains(id) || !is_plain(id)))
                    && !kept.contains(&1)
            }
            false => found == live && kept == live,
        };
        if !agree {
            faults.push(format!(
                "{}\n  live {live:?}\n  found {found:?}\n  kept {kept:?}",
                case.about
            ));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
