//! `into` and `restore --to` from one engine to another.

use Engine::*;
use serde_json::{Value, json};

use super::crashes::kill_at_random;
use super::*;

each_engine!(
    awkward_values_reach_every_engine_unchanged_or_not_at_all,
    a_family_moves_to_another_engine_through_kills_and_returns,
    an_existing_table_takes_only_what_it_would_not_change,
);

/// A column, a literal for it, and the engines that cannot hold the value.
type Sample = (&'static str, &'static str, &'static [Engine]);

const MYSQLS: &[Engine] = &[Mysql, Mariadb];

fn samples(engine: Engine) -> (&'static str, Vec<Sample>) {
    let postgres: Vec<Sample> = vec![
        ("flag", "true", &[]),
        ("money", "-1234567890123456.7800", &[]),
        ("money", "'NaN'", MYSQLS),
        ("wide", "1234567890123456789012345678901234567890123456789012345678901234567890.10", &[]),
        ("single", "0.1", &[]),
        ("twice", "1.7976931348623157e308", &[]),
        ("twice", "5e-324", &[]),
        ("twice", "'-0'", &[Mariadb, Sqlite]),
        ("twice", "'Infinity'", MYSQLS),
        ("twice", "'NaN'", &[Mysql, Mariadb, Sqlite]),
        ("born", "'0001-01-01'", &[]),
        ("born", "'infinity'", MYSQLS),
        ("clock", "'23:59:59.999999'", &[]),
        ("moment", "'9999-12-31 23:59:59.999999'", &[]),
        ("moment", "'0044-03-15 12:00:00 BC'", MYSQLS),
        ("instant", "'1969-07-20 22:17:40.5+02'", &[]),
        ("padded", "'a'", &[]),
        ("words", "E'secret\\\\ ''😀\\t '", &[]),
        ("words", "''", &[]),
        ("words", "'007'", &[]),
        ("raw", "'\\x00ff'", &[]),
        ("token", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", &[]),
        ("doc", "'{\"b\": 1.50, \"a\": []}'", &[]),
        ("list", "'{1,NULL}'", &[]),
    ];
    let mysql: Vec<Sample> = vec![
        ("small", "-128", &[]),
        ("huge", "9223372036854775807", &[]),
        ("huge", "18446744073709551615", &[Sqlite]),
        ("money", "-0.50", &[]),
        ("wide", "12345678901234567890123456789012345.000000000000000000000000000010", &[]),
        ("single", "0.1", &[]),
        ("twice", "1e-300", &[]),
        ("born", "'0000-00-00'", &[Postgres]),
        ("born", "'2020-02-00'", &[Postgres]),
        ("clock", "'01:02:03.5'", &[]),
        ("clock", "'-838:59:59'", &[Postgres]),
        ("moment", "'1000-01-01 00:00:00.000001'", &[]),
        ("instant", "'2038-01-19 03:14:07'", &[]),
        ("words", "'secret\\\\ 😀 '", &[]),
        ("words", "'secret\\0'", &[Postgres]),
        ("latin", "'é€'", &[]),
        ("raw", "X'00ff'", &[]),
        ("bits", "b'100000001'", &[]),
        ("size", "'large'", &[]),
        ("since", "2155", &[]),
        ("token", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", &[]),
        ("doc", "'{\"a\": [1, 2.5]}'", &[]),
    ];
    let servers = &[Postgres, Mysql, Mariadb];
    let sqlite: Vec<Sample> = vec![
        ("whole", "-9223372036854775808", &[]),
        ("whole", "'secret'", servers),
        ("whole", "1.5", servers),
        ("twice", "0.1", &[]),
        ("twice", "9e999", MYSQLS),
        ("money", "2", &[]),
        ("money", "9007199254740993", servers),
        ("moment", "'2020-01-01T00:00:00Z'", &[]),
        ("moment", "1577836800", &[]),
        ("words", "'007 😀 '", &[]),
        ("words", "'secret' || char(0)", &[Postgres]),
        ("words", "CAST(X'ff' AS TEXT)", servers),
        ("words", "X'00'", servers),
        ("raw", "X'ff65626274696465ff54'", &[]),
        ("raw", "'secret'", servers),
        ("untyped", "'5'", &[]),
        ("untyped", "5", servers),
    ];
    let columns = engine.pick(
        "flag boolean, money numeric(20,4), wide numeric, single real, twice double precision, born date,
         clock time, moment timestamp, instant timestamptz, padded char(4), words text, raw bytea, token uuid,
         doc jsonb, list integer[]",
        "small TINYINT, huge BIGINT UNSIGNED, money DECIMAL(5,2), wide DECIMAL(65,30), single FLOAT, twice DOUBLE,
         born DATE, clock TIME(3), moment DATETIME(6), instant TIMESTAMP NULL, words TEXT CHARSET utf8mb4,
         latin VARCHAR(9) CHARSET latin1, raw BLOB, bits BIT(9), size ENUM('small', 'large'), since YEAR, doc JSON",
        "whole INTEGER, twice REAL, money NUMERIC(10,2), moment DATETIME, words TEXT, raw BLOB, untyped",
    );
    (columns, engine.pick(postgres, mysql, sqlite))
}

/// One row for each sample, under a key that differs from others only in case and trailing spaces.
fn sampled(engine: Engine) -> Sandbox {
    let (sandbox, (columns, samples)) = (Sandbox::new(engine), samples(engine));
    sandbox.sql(engine.pick("SELECT 1", "SET sql_mode = '', time_zone = '+00:00'", "SELECT 1"));
    let own = match engine {
        Mariadb => "token UUID,",
        Mysql => "token CHAR(36),",
        Postgres | Sqlite => "",
    };
    sandbox.sql(&format!("CREATE TABLE t (code VARCHAR(9) NOT NULL, id INTEGER NOT NULL, {own} {columns}, PRIMARY KEY (code, id))"));
    for (id, (column, literal, _)) in samples.iter().enumerate() {
        let code = ["a", "A", "a "][id % 3];
        sandbox
            .sql(&format!("INSERT INTO t (code, id, {column}) VALUES ('{code}', {id}, {literal})"));
    }
    sandbox.policy_where("t", "id >= 0");
    waive_durability(&sandbox);
    sandbox
}

fn add_database(sandbox: &Sandbox, engine: Engine) -> Sandbox {
    let other = Sandbox::new(engine);
    sandbox.configure(&format!("databases.other.url = '{}'", other.url));
    other
}

fn awkward_values_reach_every_engine_unchanged_or_not_at_all(engine: Engine) {
    let files = sampled(engine);
    files.run();
    for target in [Postgres, Mysql, Mariadb, Sqlite].into_iter().filter(|it| *it != engine) {
        let samples = (0..).zip(samples(engine).1);
        let (unfit, columns): (Vec<i64>, Vec<&str>) =
            samples.filter(|(_, it)| it.2.contains(&target)).map(|(id, it)| (id, it.0)).unzip();
        let exit = if unfit.is_empty() { 0 } else { 5 };

        let sandbox = sampled(engine);
        let (before, other) = (contents(&sandbox, "t"), add_database(&sandbox, target));
        sandbox.policy("into = { database = 'other', table = 'kept' }");
        let run = sandbox.ebbtide("run").exits(exit);
        assert_eq!(sandbox.ints("SELECT id FROM t ORDER BY id"), unfit, "to {target:?}");
        assert!(
            columns.iter().all(|column| run.mentions(&format!("kept.{column} "))),
            "to {target:?}"
        );
        sandbox.ebbtide("run").exits(exit);
        sandbox.ebbtide("verify").exits(0);
        sandbox.ebbtide("restore old --in-place").exits(0);
        assert_eq!(contents(&sandbox, "t"), before, "from {target:?}");

        // The same rows arrive from files, as the round trip has just vouched for.
        files.configure(&format!("databases.other.url = '{}'", other.url));
        let [_, first] = restore_as_foreseen(&files, "--to other", exit);
        assert_eq!(first["unconvertible"], unfit.len());
        let restore = files.ebbtide("restore old --to other").exits(exit).says("0 rows restored");
        assert_eq!(contents(&other, "t_restored"), contents(&other, "kept"), "to {target:?}");
        assert!(columns.iter().all(|column| restore.mentions(&format!("t_restored.{column} "))));
        assert!(!run.mentions("secret") && !restore.mentions("secret"));
    }
}

fn next_engine(engine: Engine) -> Engine {
    match engine {
        Postgres => Mysql,
        Mysql => Sqlite,
        Sqlite => Mariadb,
        Mariadb => Postgres,
    }
}

fn a_family_moves_to_another_engine_through_kills_and_returns(engine: Engine) {
    let sandbox = shop(engine, "");
    let other = add_database(&sandbox, next_engine(engine));
    sandbox.policy("into = { database = 'other', table = 'orders' }");
    waive_durability(&sandbox);
    // One item of order 2 has a value that the other engine cannot hold.
    let (kind, unfit) = match engine {
        Postgres => ("real", "'NaN'"),
        Mysql => ("BIGINT UNSIGNED", "18446744073709551615"),
        Mariadb => ("TIME", "'100:00:00'"),
        Sqlite => ("INTEGER", "'many'"),
    };
    sandbox.sql(&format!(
        "ALTER TABLE items ADD extra {kind}; UPDATE items SET extra = {unfit} WHERE id = 3"
    ));
    let tables = ["orders", "items", "notes"];
    let before = tables.map(|table| contents(&sandbox, table));
    sandbox.ebbtide("plan").exits(0).says("creates the table orders");
    sandbox.batches_of(7);
    for step in
        ["announced", "opened", "before-commit@2", "seal-rewritten", "committed@2", "checkpointed"]
    {
        sandbox.command("run").crash_at(step).run().exits(137);
        if step == "committed@2" {
            sandbox.lose_state();
        }
    }
    sandbox.ebbtide("run").exits(5).says("items.extra");
    assert_eq!(other.ints("SELECT id FROM orders ORDER BY id"), [1, 3, 4, 5, 6, 7, 8, 9, 10]);
    assert_eq!(
        tables.map(|table| [sandbox.count(table), other.count(table)]),
        [[11, 9], [22, 18], [44, 36]]
    );
    sandbox.ebbtide("verify").exits(0);

    let found = sandbox.ebbtide("find old --match id=3 --children --json").exits(0).json();
    assert_eq!(found["_children"]["items"].as_array().unwrap().len(), 2, "{found}");
    sandbox.ebbtide("restore old --match id=3 --match id=4 --before 2001-01-02").exits(0);
    sandbox.ebbtide("restore old --since 2001-01-02").exits(0).says("No archived row");
    assert_eq!(tables.map(|table| sandbox.count(&format!("{table}_restored"))), [2, 4, 8]);
    restore_as_foreseen(&sandbox, "--in-place", 0);
    assert_eq!(tables.map(|table| contents(&sandbox, table)), before);
    other.sql("UPDATE notes SET body = 'edited' WHERE id = 1");
    sandbox.ebbtide("verify").exits(4).says("notes");
}

fn problems(report: &Value) -> Vec<String> {
    let spelt =
        |it: &Value| format!("{} {} {}", it["column"], it["reason"], it["rows"]).replace('"', "");
    report["problems"].as_array().unwrap().iter().map(spelt).collect()
}

/// Here the engine is the one that gets the rows.
fn an_existing_table_takes_only_what_it_would_not_change(engine: Engine) {
    let source = if engine == Postgres { Sqlite } else { Postgres };
    let sandbox = Sandbox::new(source);
    sandbox.sql(
        r#"CREATE TABLE "Users" (login TEXT NOT NULL PRIMARY KEY, age INTEGER, price NUMERIC(9,3), seen TEXT, doc TEXT);
         INSERT INTO "Users" VALUES ('secret', 1, 0.99, '2020-01-01T02:00:00+02:00', '{"b":1,"a":2}'),
           ('SECRET', 1, 0.99, '2020-01-01T02:00:00+02:00', '{"b":1,"a":2}'), ('null', NULL, 1, NULL, NULL),
           ('taken', 1, 1, NULL, NULL), ('large', 70000, 1, NULL, NULL), ('fine', 1, 0.125, NULL, NULL),
           ('broken', 1, 1, NULL, '{secret'), ('secret, but too long', 1, 1, NULL, NULL)"#,
    );
    let other = add_database(&sandbox, engine);
    let definition = engine.pick(
        "login citext PRIMARY KEY CHECK (login <> ''), age smallint NOT NULL, price numeric(5,2), seen timestamptz, doc jsonb",
        "login VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, age SMALLINT NOT NULL, price DECIMAL(5,2), seen DATETIME, doc JSON",
        "login TEXT COLLATE NOCASE NOT NULL PRIMARY KEY, age INTEGER NOT NULL, price NUMERIC, seen TEXT, doc TEXT",
    );
    other.sql(engine.pick("CREATE EXTENSION citext", "SELECT 1", "SELECT 1"));
    other.sql(&format!(
        "CREATE TABLE users ({definition}); INSERT INTO users (login, age) VALUES ('taken', 2);
         CREATE TABLE kept ({definition})"
    ));
    sandbox.policy_where("Users", "login <> ''").run();

    let dry = sandbox.ebbtide("restore old --to other --in-place --dry-run --json").exits(5).json();
    let output = sandbox.ebbtide("restore old --to other --in-place --json").exits(5);
    let report = output.json();
    let expected: &[&str] = match engine {
        Postgres => &[
            "age out_of_range 1",
            "age null 1",
            "doc wrong_type 1",
            "login collides 1",
            "price rounded 1",
        ],
        Mysql => &[
            "age out_of_range 1",
            "age null 1",
            "doc wrong_type 1",
            "login too_long 1",
            "login collides 1",
            "price rounded 1",
        ],
        // Its JSON is text with a CHECK constraint.
        Mariadb => &[
            "age out_of_range 1",
            "age null 1",
            "login too_long 1",
            "login collides 1",
            "price rounded 1",
        ],
        Sqlite => &["age null 1", "login collides 1"],
    };
    assert_eq!([problems(&dry), problems(&report)], [expected; 2]);
    assert_eq!(json!([report["restored"], report["conflicts"]]), json!([engine.pick(2, 1, 5), 2]));
    assert!(!output.mentions("secret") && !output.mentions("SECRET"));
    let seen = engine.pick(
        "'2020-01-01 00:00:00+00'",
        "'2020-01-01 00:00:00'",
        "'2020-01-01T02:00:00+02:00'",
    );
    assert_eq!(other.count(&format!("users WHERE price = 0.99 AND seen = {seen}")), 1);
    assert_eq!(other.int("SELECT age FROM users WHERE login = 'taken'"), 2);

    // A history table must also give each value back as it was spelt.
    sandbox.sql(
        r#"INSERT INTO "Users" VALUES ('secret', 1, 1, NULL, NULL), ('SECRET', 1, 1, NULL, NULL),
           ('zoned', 1, 1, '2020-01-01T02:00:00+02:00', NULL)"#,
    );
    sandbox.policy("into = { database = 'other', table = 'kept' }");
    waive_durability(&sandbox);
    let run = sandbox.ebbtide("run").exits(5).says("kept.login is unique");
    assert_eq!(run.mentions("kept.seen would not give the value back"), engine != Sqlite);
    assert!(!run.mentions("secret") && !run.mentions("SECRET"));
    assert_eq!(
        [sandbox.count(r#""Users""#), other.count("kept")],
        engine.pick([2, 1], [2, 1], [1, 2])
    );
    sandbox.ebbtide("verify").exits(0);
}

#[test]
fn random_kills_leave_each_family_on_postgres_or_on_mariadb() {
    let sandbox = shop(Postgres, "");
    super::families::enlarge(&sandbox);
    let other = add_database(&sandbox, Mariadb);
    sandbox.policy("into = { database = 'other', table = 'orders' }");
    waive_durability(&sandbox);
    let tables = ["orders", "items", "notes"];
    let before = tables.map(|table| sandbox.count(table));
    kill_at_random(&sandbox, 4, || ());
    sandbox.run();
    assert_eq!(tables.map(|table| sandbox.count(table) + other.count(table)), before);
    sandbox.ebbtide("verify").exits(0);
}
