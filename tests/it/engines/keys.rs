//! Whatever shape the key has, exactly the expired rows leave.

use super::{ids, refused, small_table};
use crate::support::*;

each_engine!(
    every_key_shape_gives_exactly_the_expired_rows,
    a_unique_index_stands_in_for_the_primary_key,
    gaps_in_the_ids_cost_no_batches,
    the_highest_id_goes_unless_it_is_asked_to_stay,
);
each_server!(a_table_with_no_exact_key_needs_a_column_that_finds_its_rows);

/// Each key value is paired with 1 and 2 in a second column, and every third row is young.
fn assert_exact(engine: Engine, setup: &str, kind: &str, key: &str, values: &[&str]) {
    for (action, indexed) in [("archive", false), ("archive", true), ("purge", true)] {
        let s = Sandbox::new(engine);
        if !setup.is_empty() {
            s.sql(setup);
        }
        let key = if engine == Engine::Postgres {
            format!("UNIQUE INDEX k ON t {key}")
        } else {
            key.into()
        };
        let columns = format!("k {kind} NOT NULL, part INT NOT NULL, id INT, created_at DATE");
        match engine {
            Engine::Postgres => s.sql(&format!("CREATE TABLE t ({columns}); CREATE {key}")),
            _ => s.sql(&format!("CREATE TABLE t ({columns}, PRIMARY KEY {key})")),
        };
        if indexed {
            s.sql("CREATE INDEX by_age ON t (created_at)");
        }
        let parts = if key.contains("part") { 2 } else { 1 };
        let keys = values.iter().flat_map(|value| (1..=parts).map(move |part| (value, part)));
        let row = |(id, (value, part))| {
            format!("({value}, {part}, {id}, '{}-01-01')", [2002, 2999, 2001][id % 3])
        };
        let rows: Vec<_> = keys.enumerate().map(row).collect();
        s.sql(&format!("INSERT INTO t VALUES {}", rows.join(", ")));
        s.policy(&format!("table = 't'\naction = '{action}'")).throttle("max_batch = 1").run();

        let (young, old): (Vec<_>, Vec<_>) = (0..rows.len() as i64).partition(|id| id % 3 == 1);
        assert_eq!(ids(&s), young, "{kind} {key}");
        if action == "archive" {
            assert_eq!(s.archived("main/t", "id"), old, "{kind} {key}");
        }
    }
}

fn every_key_shape_gives_exactly_the_expired_rows(engine: Engine) {
    let words = ["'a'", "'B'", "'é'", "'Z'", "'it''s'", "''"];
    let near =
        ["10000000000000000000.01", "10000000000000000000.02", "10000000000000000000.03", "-1"];
    let uuids = [
        "ffffffff-0000-1000-8000-000000000001",
        "00000000-ffff-1000-8000-00000000000f",
        "80000000-0000-4000-8000-000000000000",
    ]
    .map(|uuid| format!("'{uuid}'"));
    let uuids = uuids.each_ref().map(String::as_str);
    let labels = ["'z'", "'a'", "'m'"];
    assert_exact(engine, "", "INT", "(k DESC, part)", &["-1", "0", "5"]);
    match engine {
        Engine::Postgres => {
            assert_exact(engine, "", "uuid", "(k)", &uuids);
            assert_exact(engine, "", "bytea", "(k, part)", &[r"'\x00'", r"'\xff'", "''"]);
            assert_exact(engine, "", "numeric(30,2)", "(k)", &near);
            assert_exact(engine, "", "bit(3)", "(k, part)", &["B'001'", "B'100'", "B'101'"]);
            assert_exact(engine, "", "char(4)", "(k, part)", &words);
            assert_exact(engine, "CREATE EXTENSION citext", "citext", "(k, part)", &words);
            assert_exact(
                engine,
                "CREATE TYPE e AS ENUM ('z', 'a', 'm')",
                "e",
                "(k, part)",
                &labels,
            );
        }
        Engine::Sqlite => {
            assert_exact(engine, "", "TEXT COLLATE NOCASE", "(k)", &words);
            assert_exact(engine, "", "TEXT", "(k COLLATE NOCASE)", &words);
            assert_exact(
                engine,
                "",
                "REAL",
                "(k)",
                &["0.1", "0.30000000000000004", "0.3", "1e300", "5e-324"],
            );
            assert_exact(
                engine,
                "",
                "",
                "(k, part)",
                &["1", "1.5", "'1'", "X'FF'", "CAST(X'FF' AS TEXT)"],
            );
        }
        Engine::Mysql | Engine::Mariadb => {
            let uuid = if engine == Engine::Mariadb { "UUID" } else { "CHAR(36)" };
            assert_exact(engine, "", uuid, "(k)", &uuids);
            assert_exact(engine, "", "BINARY(16)", "(k)", &["X'00'", "X'FF27'", "X'5C'", "X'80'"]);
            assert_exact(engine, "", "DECIMAL(50,2)", "(k)", &near);
            assert_exact(engine, "", "BIT(9)", "(k)", &["0", "48", "49", "511"]);
            assert_exact(engine, "", "TEXT", "(k(3))", &words);
            assert_exact(engine, "", "VARCHAR(9) CHARSET latin1", "(k, part)", &words);
            assert_exact(engine, "", "ENUM('z', 'a', 'm')", "(k, part)", &labels);
        }
    }
}

fn a_unique_index_stands_in_for_the_primary_key(engine: Engine) {
    let s = Sandbox::new(engine);
    s.sql("CREATE TABLE t (maybe INT UNIQUE, id INT NOT NULL UNIQUE)");
    s.sql("INSERT INTO t VALUES (NULL, 1), (NULL, 2), (NULL, 3)");
    s.policy_where("t", "id <> 2").throttle("max_batch = 1").run();
    assert_eq!((ids(&s), s.archived("main/t", "id")), (vec![2], vec![1, 3]));
}

#[test]
fn a_sqlite_table_with_no_key_goes_by_its_rowid() {
    let s = Sandbox::new(Engine::Sqlite);
    s.sql(
        "CREATE TABLE t (id INT, rowid TEXT PRIMARY KEY); INSERT INTO t (id) VALUES (1), (1), (2)",
    );
    s.policy_where("t", "id = 1").run();
    assert_eq!((ids(&s), s.archived("main/t", "id")), (vec![2], vec![1, 1]));
    s.ebbtide("restore old").exits(0);
    assert_eq!(s.count("t_restored"), 2);
}

fn a_table_with_no_exact_key_needs_a_column_that_finds_its_rows(engine: Engine) {
    let s = Sandbox::new(engine);
    s.sql("CREATE TABLE t (id FLOAT PRIMARY KEY); INSERT INTO t VALUES (1)");
    refused(s.policy_where("t", "id = 1")).says("no key").says("primary key");

    s.sql("DROP TABLE t; CREATE TABLE t (id INT UNIQUE); INSERT INTO t VALUES (1), (NULL), (NULL)");
    assert_eq!(s.policy("where = 'id IS NULL'").run()["archived"], 2);
    s.ebbtide("restore old --in-place").exits(0);
    assert_eq!(s.count("t"), 3);
}

fn gaps_in_the_ids_cost_no_batches(engine: Engine) {
    let s = Sandbox::with_events(engine, 400);
    s.sql("UPDATE events SET id = id + 800000000000 WHERE id > 100");
    let summary = s.batches_of(50).run();
    assert_eq!((summary["deleted"].as_i64(), s.count("events")), (Some(200), 200));
    assert!((4..=10).contains(&summary["batches"].as_i64().unwrap()), "{summary}");
}

fn the_highest_id_goes_unless_it_is_asked_to_stay(engine: Engine) {
    let s = small_table(engine);
    s.policy("where = 'id > 0'\nkeep_highest_id = true");
    assert_eq!(s.run()["kept"]["highest_id"], 1);
    assert_eq!(ids(&s), [4]);
    s.policy("keep_highest_id = false").run();
    assert_eq!((s.count("t"), s.archived("main/t", "id")), (0, vec![1, 2, 3, 4]));
}
