//! Every value comes back from the archive as it was stored.

use super::{assert_round_trip, assert_values_survive};
use crate::support::*;

each_engine!(
    awkward_text_and_extreme_numbers_survive,
    generated_and_numbered_columns_are_restored_unchanged,
    huge_values_are_moved,
    names_stay_names,
);
each_server!(odd_dates_survive_in_a_zone_with_daylight_saving, special_types_survive);
on_engines!([mysql, mariadb]: other_character_sets_keep_their_bytes);

fn awkward_text_and_extreme_numbers_survive(engine: Engine) {
    let shared = ["''", "'NULL'", "'it''s \"😀\"'", "'a\tb\r\n'", "' padded '"];
    let own = engine.pick(
        vec![r"'\N'", r"'a\b\'", r"'\.'"],
        vec![r"'\\N'", r"'a\\b\\'", r"'a\0b'"],
        vec![r"'\N'", r"'a\b\'", "'a' || char(0) || 'b'"],
    );
    let text = [&shared[..], &own].concat();
    let integers = vec!["-9223372036854775808", "9223372036854775807", "0"];
    let doubles = vec!["0.1", "1.7976931348623157e308", "5e-324", "0.30000000000000004", "-0e0"];
    let wide = "99999999999999999999999999999999999.000000000000000000000000000001";
    let mut types = vec![("TEXT", text), ("BIGINT", integers), ("DOUBLE PRECISION", doubles)];
    types.extend(engine.pick(
        vec![
            ("real", vec!["1.2345678", "1.2345701", "'-0'", "'NaN'", "'Infinity'", "1e-45"]),
            ("float8", vec!["'-0'", "'NaN'", "'-Infinity'"]),
            ("numeric(65,30)", vec![wide]),
            ("numeric(12,2)", vec!["'NaN'", "-0.01"]),
            ("numeric", vec!["1.0", "1.00", "'Infinity'", "1e200"]),
            ("char(5)", vec!["'a'", "''"]),
        ],
        vec![
            ("FLOAT", vec!["1.2345678", "1.2345701", "-0e0", "3.4028234e38", "1e-45"]),
            ("FLOAT(7,3)", vec!["1234.567"]),
            ("DECIMAL(65,30)", vec![wide]),
            ("DECIMAL(6,2) ZEROFILL", vec!["1.5"]),
            ("BIGINT UNSIGNED", vec!["18446744073709551615"]),
            ("INT UNSIGNED", vec!["4294967295"]),
        ],
        vec![("REAL", vec!["9e999", "-9e999", "2"]), ("NUMERIC(10,2)", vec!["2", "1.98"])],
    ));
    assert_values_survive(&Sandbox::new(engine), &types);
}

fn other_character_sets_keep_their_bytes(engine: Engine) {
    let s = Sandbox::new(engine);
    s.sql("SET sql_mode = ''");
    let mut types = vec![
        ("VARCHAR(9) CHARSET latin1", vec!["'café'", "X'8190FF'", "''"]),
        ("VARCHAR(9) CHARSET cp1250", vec!["'žluť'", "X'818390'"]),
        ("VARCHAR(9) CHARSET cp932", vec!["'日本語'", "X'ED40'", "X'FA5C'", "X'8790'"]),
        ("TEXT CHARSET utf16", vec!["'😀'"]),
        ("VARCHAR(9) COLLATE utf8mb4_bin", vec!["'é'"]),
    ];
    if engine == Engine::Mariadb {
        types.push(("TEXT CHARSET utf8mb4", vec!["X'61EDA080'"]));
    }
    assert_values_survive(&s, &types);
    s.ebbtide("find old --json").exits(0).says("café").says("žluť").says("日本語");
}

#[test]
fn each_sqlite_value_keeps_its_storage_class() {
    let marked = "X'FF65626274696465FF5461'";
    let mixed =
        vec!["1", "1.0", "1.5", "'1'", "X'31'", "X''", "X'FF'", "CAST(X'FF' AS TEXT)", marked];
    let declared = ["", "INTEGER", "TEXT", "REAL", "BLOB", "NUMERIC", "DATETIME", "BOOLEAN"];
    assert_values_survive(&Sandbox::new(Engine::Sqlite), &declared.map(|it| (it, mixed.clone())));
}

#[test]
fn a_strict_sqlite_table_keeps_numbers_that_are_text() {
    let s = Sandbox::new(Engine::Sqlite);
    s.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, v ANY) STRICT; INSERT INTO t VALUES (1, '007')");
    s.policy_where("t", "id = 1").run();
    s.ebbtide("restore old").exits(0);
    assert_eq!(s.text("SELECT quote(v) FROM t_restored"), "'007'");
}

fn odd_dates_survive_in_a_zone_with_daylight_saving(engine: Engine) {
    let server = super::ages::server_in_berlin(engine);
    let s = Sandbox::on(&server);
    let types = if engine == Engine::Postgres {
        let fold = ["'2021-10-31 00:30+00'", "'2021-10-31 01:30+00'"];
        let far =
            ["'infinity'", "'-infinity'", "'0044-03-15 BC'", "'1800-01-01'", "'294276-01-01'"];
        s.sql("CREATE TYPE visit AS (at timestamptz, note text)");
        vec![
            ("visit", vec!["ROW('2021-10-31 01:30+00', '2021-10-31 02:30:00+01')"]),
            ("timestamptz", [&fold[..], &far].concat()),
            ("timestamp", far.to_vec()),
            ("date", far.to_vec()),
            ("time", vec!["'24:00'", "'23:59:59.999999'"]),
            ("timetz", vec!["'12:00+05:30'"]),
            ("interval", vec!["'1 year -2 days +03:00'", "'-1 month 1 second'"]),
            ("tstzrange", vec!["'[2021-10-31 00:30+00,2021-10-31 01:30+00)'", "'empty'"]),
            ("timestamptz[]", vec!["'[0:1]={2021-10-31 01:30+00,NULL}'"]),
        ]
    } else {
        s.sql("SET sql_mode = 'ALLOW_INVALID_DATES'");
        let partial =
            vec!["'0000-00-00'", "'2020-00-00'", "'2020-02-31'", "'0000-01-01'", "'9999-12-31'"];
        vec![
            (
                "TIMESTAMP(6) NULL",
                vec!["'2021-10-31 00:30:00'", "'2021-10-31 01:30:00.000001'", "0"],
            ),
            ("DATE", partial.clone()),
            ("DATETIME(3)", partial),
            ("YEAR", vec!["0", "2000", "2155"]),
            ("TIME(6)", vec!["'838:59:59'", "'-838:59:59'", "'-00:00:00.5'", "'24:00'", "'01:02'"]),
        ]
    };
    assert_values_survive(&s, &types);
}

fn special_types_survive(engine: Engine) {
    let s = Sandbox::new(engine);
    let uuid = "'123e4567-e89b-12d3-a456-426614174000'";
    let mut types = vec![("JSON", vec![r#"'{"b": [1, 2.5, null],  "a": "é"}'"#, "'null'"])];
    if engine == Engine::Postgres {
        s.sql("CREATE EXTENSION hstore; CREATE TYPE mood AS ENUM ('sad', 'ok')");
        s.sql("CREATE DOMAIN price AS numeric(8,2) CHECK (VALUE > 0); CREATE TYPE duo AS (a int, b text)");
        types.extend([
            ("bytea", vec![r"'\x00ff5c'", "''"]),
            ("bit(3)", vec!["B'101'"]),
            ("varbit", vec!["B''", "B'0010'"]),
            ("jsonb", vec!["'{\"a\": 1.10}'"]),
            ("uuid", vec![uuid]),
            ("inet", vec!["'::1/64'"]),
            ("text[]", vec![r#"'{{"a,b",NULL},{"NULL","\\"}}'"#, "'{}'"]),
            ("int4range", vec!["'[1,5)'", "'empty'"]),
            ("point", vec!["'(0.1,1e300)'"]),
            ("money", vec!["'-12.34'"]),
            ("boolean", vec!["true", "false"]),
            ("mood", vec!["'ok'"]),
            ("price", vec!["1.5"]),
            ("duo", vec!["(1, '')"]),
            ("hstore", vec!["'a=>1, b=>NULL'"]),
        ]);
    } else {
        s.sql("SET sql_mode = ''");
        types.extend([
            ("BLOB", vec!["X'00FF5C'", "''"]),
            ("BINARY(4)", vec!["X'01'"]),
            ("BIT(1)", vec!["0", "1"]),
            ("BIT(64)", vec!["18446744073709551615", "48"]),
            ("GEOMETRY", vec!["ST_GeomFromText('POINT(1.5 2)', 4326)"]),
            ("ENUM('2', '1', 'it''s')", vec!["'1'", "'it''s'", "'unknown'"]),
            ("SET('z', 'a')", vec!["'a,z'", "''"]),
        ]);
    }
    if engine == Engine::Mariadb {
        types.extend([("UUID", vec![uuid]), ("INET6", vec!["'::ffff:1.2.3.4'", "'2001:db8::1'"])]);
    }
    assert_values_survive(&s, &types);
}

#[test]
fn mysql_vectors_survive_where_the_server_has_them() {
    let s = Sandbox::new(Engine::Mysql);
    // Before MySQL 9, the same bytes are kept in a binary column.
    let kind =
        if s.text("SELECT VERSION()").starts_with("8.") { "VARBINARY(8)" } else { "VECTOR(2)" };
    s.sql(&format!("CREATE TABLE t (id INT PRIMARY KEY, v {kind})"));
    s.sql("INSERT INTO t VALUES (1, X'0000803F51069E3F')");
    s.policy_where("t", "id = 1").run();
    s.ebbtide("restore old").exits(0);
    assert_eq!(s.text("SELECT HEX(v) FROM t_restored"), "0000803F51069E3F");
}

fn generated_and_numbered_columns_are_restored_unchanged(engine: Engine) {
    let s = Sandbox::new(engine);
    let (id, hidden) = engine.pick(
        ("int GENERATED ALWAYS AS IDENTITY PRIMARY KEY", ""),
        ("INT AUTO_INCREMENT PRIMARY KEY", "INVISIBLE"),
        ("INTEGER PRIMARY KEY AUTOINCREMENT", ""),
    );
    s.sql(&format!(
        "CREATE TABLE t (id {id}, n INT, hidden INT {hidden}, twice INT GENERATED ALWAYS AS (n * 2) STORED)"
    ));
    if engine.speaks_mysql() {
        s.sql("SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'");
    }
    let forced = engine.pick("OVERRIDING SYSTEM VALUE", "", "");
    s.sql(&format!("INSERT INTO t (id, n, hidden) {forced} VALUES (0, 1, 5), (7, 2, 6)"));
    assert_round_trip(&s, &["n", "hidden", "twice"]);
    assert_eq!(s.archived("main/t", "twice"), [2, 4]);
}

fn huge_values_are_moved(engine: Engine) {
    let server =
        (engine == Engine::Mariadb).then(|| Server::private(engine, &["max_allowed_packet=32M"]));
    let s = server.as_ref().map_or_else(|| Sandbox::new(engine), Sandbox::on);
    s.sql(&format!(
        "CREATE TABLE t (body {}, id INTEGER PRIMARY KEY)",
        engine.pick("text", "LONGBLOB", "TEXT")
    ));
    // The megabyte rows together outweigh what one read or one transaction may hold.
    let lengths = [5, 20_000_000].into_iter().chain([1_000_000; 20]).chain([5]);
    for (id, length) in (1..).zip(lengths) {
        let digit = id % 10;
        let body = match engine {
            Engine::Sqlite => format!("printf('%.{length}c', '{digit}')"),
            _ => format!("repeat('{digit}', {length})"),
        };
        s.sql(&format!("INSERT INTO t VALUES ({body}, {id})"));
    }
    assert_round_trip(&s, &["body"]);
}

fn names_stay_names(engine: Engine) {
    let quote = |name: &str| match engine.speaks_mysql() {
        true => format!("`{}`", name.replace('`', "``")),
        false => format!("\"{}\"", name.replace('"', "\"\"")),
    };
    for name in ["Order Lines", "it's \"a`b\\", "../../up", "v1.2", "select", "订单"] {
        let s = Sandbox::new(engine);
        let child = format!("{name} Kid");
        let [table, kid, key, age] = [name, &child, "Key; --?", "建立 At"].map(quote);
        let instant = engine.pick("timestamp", "DATETIME", "TEXT");
        s.sql(&format!("CREATE TABLE {table} ({key} INTEGER PRIMARY KEY, {age} {instant})"));
        s.sql(&format!(
            "CREATE TABLE {kid} ({key} INTEGER PRIMARY KEY,
               FOREIGN KEY ({key}) REFERENCES {table} ({key}) ON DELETE CASCADE)"
        ));
        s.sql(&format!("INSERT INTO {table} VALUES (1, '2001-01-01'), (2, '2999-01-01')"));
        s.sql(&format!("INSERT INTO {kid} VALUES (1), (2)"));
        s.policy(&format!(
            "table = {:?}\nage_column = '建立 at'\nwhere = '1 < 2'",
            name.to_uppercase()
        ));
        s.ebbtide("run").exits(2).says("CASCADE");

        assert_eq!(s.policy(&format!("children = [{child:?}]")).run()["archived"], 1, "{name}");
        assert_eq!((s.count(&table), s.count(&kid)), (1, 1));
        let is_data =
            |file: &std::path::PathBuf| file.extension().is_some_and(|it| it == "parquet");
        assert_eq!(s.files("archive/main").into_iter().filter(is_data).count(), 2, "{name}");
        s.ebbtide("restore old --in-place").exits(0);
        assert_eq!((s.count(&table), s.count(&kid)), (2, 2));
    }
}
