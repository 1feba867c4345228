//! Ages in digits and in ids. `evidence/random_ages.rs` compares the readable ones with a model.

use super::ids::{bytes_literal, ulid, uuid7};
use super::*;
use crate::support::*;

each_engine!(
    a_value_that_is_no_date_keeps_its_row,
    a_key_that_is_an_id_is_walked_as_the_age,
    random_bytes_are_not_taken_for_ulids,
    init_knows_each_format_by_its_values,
);

const YEAR_2020: i64 = 1_577_836_800_000;

fn a_value_that_is_no_date_keeps_its_row(engine: Engine) {
    let (uuid, ulid) = (uuid7(YEAR_2020, 7), ulid(YEAR_2020, 7));
    let texts = |texts: &[&str]| texts.iter().map(|text| format!("'{text}'")).collect::<Vec<_>>();
    let days =
        ["20000229", "20190229", "19000229", "20190431", "20191301", "20190100", "0", "2019"];
    let mut cases = vec![
        ("yyyymmdd", "INTEGER", texts(&days)),
        (
            "yyyymmdd",
            "VARCHAR(20)",
            texts(&["20160229", "", "2019010", "201901011", "2019-1-1", "20190101\n", "2019０101"]),
        ),
        (
            "yyyymmddhhmmss",
            "VARCHAR(20)",
            texts(&[
                "20190101235959",
                "20190101240000",
                "20190101006000",
                "20190101000060",
                "00000000000000",
                "infinity",
            ]),
        ),
        ("dotnet_ticks", "BIGINT", texts(&["637134335999999999", "0", "552877920000000000"])),
        (
            "uuid7",
            "VARCHAR(40)",
            texts(&[
                &uuid.replace('-', ""),
                &uuid.replace("-7", "-4"),
                &uuid.replace("-800", "-c00"),
                &uuid7(0, 0),
                &uuid[1..],
                &uuid.replacen('e', "E", 1),
                "",
            ]),
        ),
        (
            "ulid",
            "VARCHAR(40)",
            texts(&[
                &ulid,
                &"0".repeat(26),
                &ulid[..25],
                &ulid.replace('7', "U"),
                &ulid.replacen('D', "d", 1),
            ]),
        ),
    ];
    if engine == Engine::Sqlite {
        let go = [
            "2019-01-01 05:20:54.529941 +0000 UTC m=+2.85",
            "2019-01-01 05:20:54 UTC",
            "2019-02-30 05:20:54 +0000 UTC",
        ];
        cases.push(("iso8601", "DATETIME", texts(&go)));
    }
    for (format, kind, ages) in cases {
        let s = table(engine, &format!("at {kind}"), &ages);
        s.policy(&format!("age_column = 'at'\nage_format = '{format}'\nretain = '1 year'"));
        assert_eq!(
            s.ebbtide("plan --json").exits(0).json()["kept"]["no_age"],
            ages.len() - 1,
            "{ages:?}"
        );
        s.sql("CREATE INDEX by_age ON t (at)");
        s.run();
        assert_eq!(left(&s), Vec::from_iter(2..=ages.len() as i64), "{ages:?}");

        // A hold cannot rule out a row with no age.
        s.ebbtide("hold add old --since 2024-01-01 --reason r").exits(0);
        assert_eq!(
            s.policy_where("t", "id > 0").unset("policies.old.age_format").run()["deleted"],
            0
        );
    }
}

fn a_key_that_is_an_id_is_walked_as_the_age(engine: Engine) {
    let now = jiff::Timestamp::now().as_millisecond();
    let uuid_type = if engine == Engine::Mysql { "CHAR(36)" } else { "UUID" };
    type Spelling = fn(i64, u64) -> String;
    let cases: [(_, _, Spelling); 3] = [
        ("uuid7", uuid_type, uuid7),
        ("ulid", "CHAR(26)", ulid),
        ("ulid", "CHAR(26)", |millis, random| ulid(millis, random).to_lowercase()),
    ];
    for (format, kind, id) in cases {
        let s = Sandbox::new(engine);
        s.sql(&format!("CREATE TABLE events (uid {kind} NOT NULL PRIMARY KEY, id INTEGER)"));
        // The newest 30 are young, and none is near the cutoff.
        let row =
            |n: i64| format!("('{}', {n})", id(now - n * 3 * 86_400_000 + 7_200_000, n as u64));
        s.sql(&format!(
            "INSERT INTO events VALUES {}",
            (1..=100).map(row).collect::<Vec<_>>().join(", ")
        ));
        s.policy(&format!("age_column = 'uid'\nage_format = '{format}'")).batches_of(10);
        let plan = s.ebbtide("plan --json").exits(0).json();
        assert_eq!(plan["rows"], 70);
        assert!(!plan["findings"].to_string().contains("age_index"), "{plan}");
        s.command("run").crash_at("committed@2").run().exits(137);
        s.run();
        assert_eq!(s.archived("main/events", "id"), Vec::from_iter(31..=100));
        s.ebbtide("restore old --in-place").exits(0);
        assert_eq!((s.run()["kept"]["held"].as_u64(), s.count("events")), (Some(70), 100));
    }
}

fn random_bytes_are_not_taken_for_ulids(engine: Engine) {
    let starts = ["016f", "3a01", "9c44", "e7d2"];
    let ids = starts.map(|start| bytes_literal(engine, &format!("{start:1<32}")));
    let s = table(engine, &format!("at {}", engine.pick("bytea", "BINARY(16)", "BLOB")), &ids);
    s.policy("age_column = 'at'\nage_format = 'ulid'\nretain = '1 year'");
    s.ebbtide("run").exits(2).says("may be random");
    assert_eq!(s.count("t"), 4);
}

#[test]
fn an_index_in_a_collation_that_misorders_ids_is_not_walked() {
    let ages = [0x016f_aa00_0000, 0x016f_ff00_0000].map(|millis| format!("'{}'", uuid7(millis, 0)));
    let s = table(Engine::Mariadb, "at CHAR(36) COLLATE utf8mb4_danish_ci, KEY (at)", &ages);
    s.policy("age_column = 'at'\nage_format = 'uuid7'\nbefore = '2020-01-25'");
    s.ebbtide("plan").exits(0).says("does not sort ids");
    s.run();
    assert_eq!(left(&s), [2]);
}

#[test]
fn a_partition_of_digits_or_of_ids_is_dropped() {
    let ids = [-9, -1, 0, YEAR_2020, 2 * YEAR_2020]
        .map(|later| format!("'{}'", uuid7(YEAR_2020 + later, 0)));
    let days = [20190101, 20191231, 20200101, 29000101, 29990101].map(|day| day.to_string());
    for (format, kind, [first, old, border, young, last]) in
        [("yyyymmdd", "int", days), ("uuid7", "uuid", ids)]
    {
        let s = Sandbox::new(Engine::Postgres);
        s.sql(&format!(
            "CREATE TABLE events (id int, created_at {kind} PRIMARY KEY) PARTITION BY RANGE (created_at);
             CREATE TABLE older PARTITION OF events FOR VALUES FROM ({first}) TO ({border});
             CREATE TABLE newer PARTITION OF events FOR VALUES FROM ({border}) TO ({last});
             INSERT INTO events VALUES (1, {old}), (2, {young})"
        ));
        s.policy(&format!("age_format = '{format}'\ndrop_partitions = true"));
        assert_eq!(s.run()["partitions_dropped"], 1, "{format}");
        s.assert_each_event_once(2);
    }
}

fn init_knows_each_format_by_its_values(engine: Engine) {
    let s = Sandbox::new(engine);
    let uuid = uuid7(YEAR_2020, 1);
    let cases = [
        ("unix_nanos", "created BIGINT", "1700000000000000000".to_owned()),
        ("dotnet_ticks", "ticks BIGINT", "637134336000000000".to_owned()),
        ("yyyymmdd", "log_day INTEGER", "20250101".to_owned()),
        (
            "yyyymmddhhmmss",
            &format!("rc_timestamp {}", engine.pick("text", "BINARY(14)", "BLOB")),
            "'20250101052054'".to_owned(),
        ),
        (
            "uuid7",
            &format!("id {}", engine.pick("uuid", "BINARY(16)", "TEXT")),
            engine.pick(
                format!("'{uuid}'"),
                format!("X'{}'", uuid.replace('-', "")),
                format!("'{uuid}'"),
            ),
        ),
        ("ulid", "id CHAR(26)", format!("'{}'", ulid(YEAR_2020, 1))),
        (
            "iso8601",
            "created VARCHAR(50)",
            engine
                .pick("'2025-01-01'", "'2025-01-01'", "'2025-01-01 05:20:54.5 +0000 UTC'")
                .to_owned(),
        ),
    ];
    for (format, column, value) in &cases {
        s.sql(&format!("CREATE TABLE t_{format} (n INTEGER PRIMARY KEY, {column}); INSERT INTO t_{format} VALUES (1, {value})"));
    }
    let text = draft(&s);
    let file: toml::Table = text.parse().unwrap();
    for (format, ..) in cases {
        assert_eq!(
            file["policies"][&format!("old-t_{format}")]["age_format"].as_str(),
            Some(format),
            "{text}"
        );
    }
    s.write("ebbtide.toml", text.replace("retain = \"\"", "retain = \"90 days\""));
    let variable = format!("EBBTIDE_{}_URL", s.database.to_uppercase());
    let runs = s.command("run --json").env(&variable, &s.url).run().exits(0).json_lines();
    assert_eq!(runs.iter().filter(|run| run["archived"] == 1).count(), 7);
}
