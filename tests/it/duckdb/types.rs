//! The types of a view's columns.

use super::*;

fn archived(engine: Engine, columns: &str, rows: &str) -> Sandbox {
    let s = Sandbox::new(engine);
    if engine.speaks_mysql() {
        s.sql("SET sql_mode = ''");
    }
    s.sql(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY, {columns}); INSERT INTO t VALUES {rows}"
    ));
    s.policy_where("t", "id > 0").run();
    s
}

fn types(s: &Sandbox) -> String {
    ask(
        s,
        "",
        "SELECT column_name || ' ' || replace(column_type, ',', '.') FROM (DESCRIBE t) OFFSET 1",
    )
}

#[test]
fn a_numeric_with_no_precision_is_a_number() {
    let s = archived(
        Engine::Postgres,
        "a numeric, list numeric(50,2)[]",
        "(1, 0.1, '{1}'), (2, -12345678901234567890.000000000000000002, NULL), (3, NULL, NULL)",
    );
    assert_eq!(types(&s), "a DECIMAL(38.18)|list VARCHAR");
    let sum = "-12345678901234567889.900000000000000002";
    assert_eq!(ask(&s, "", "SELECT sum(a) FROM t"), sum);
    assert_eq!(ask_printed(&s, "SELECT sum(a) FROM t"), sum);
    // Neither query names the column, and the second reads it all the same.
    assert_eq!(ask(&s, "", "SELECT count(*) FROM t"), "3");
    assert_eq!(ask(&s, "", "FROM t WHERE id = 1"), "1,0.100000000000000000,{1.00}");

    s.sql("INSERT INTO t VALUES (4, 0.0000000000000000001)");
    let wide = sql(&s, "--csv --live", "SELECT a, a_text FROM t WHERE id = 4").run();
    assert_eq!(rows_of(wide.says("t.a is a DOUBLE")), "1e-19,0.0000000000000000001");
}

#[test]
fn postgres_values_outside_their_types() {
    let s = archived(
        Engine::Postgres,
        "a numeric(5,2), b numeric, until timestamptz, day date, huge numeric",
        "(1, 1.5, 2, 'infinity', '0044-03-15 BC', 1e400), (2, 'NaN', '-Infinity', '2020-01-01', '2020-01-01', 1)",
    );
    let output = sql(&s, "--csv", "SELECT a, b, until, day, day_text, length(huge) FROM t").run();
    assert_eq!(
        rows_of(output.says("t.a is a DOUBLE").says("t.day has values")),
        "1.5,2.0,infinity,,0044-03-15 BC,401|NaN,'-Infinity,2020-01-01 00:00:00+00,2020-01-01,2020-01-01,1"
            .replace("'-Infinity", "\"'-Infinity\"")
    );
}

on_engines!([mysql, mariadb]: mysql_values_outside_their_types);
fn mysql_values_outside_their_types(engine: Engine) {
    let s = archived(
        engine,
        "a decimal(65,30), day date, took time, big bigint unsigned",
        "(1, 1.5, '0000-00-00', '838:59:59', 18446744073709551615), (2, 2, '2020-01-01', '01:02:03', 1)",
    );
    assert_eq!(types(&s), "a DECIMAL(31.30)|day DATE|took VARCHAR|big UBIGINT|day_text VARCHAR");
    assert_eq!(
        ask(
            &s,
            "",
            "SELECT sum(a) = 3.5, count(day), min(day_text), string_agg(took, ' '), sum(big) FROM t"
        ),
        "true,1,0000-00-00,838:59:59 01:02:03,18446744073709551616"
    );
}

#[test]
fn loosely_typed_values_of_sqlite() {
    let s = archived(
        Engine::Sqlite,
        "price numeric(10,2), n integer, untyped, mixed, m integer",
        "(1, 2, 1, 1, 1, 5), (2, 0.5, 1.5, 2, 'two', 'n/a'), (3, NULL, 2, NULL, NULL, NULL)",
    );
    assert_eq!(
        types(&s),
        "price DOUBLE|n DOUBLE|untyped BIGINT|mixed VARCHAR|m BIGINT|n_text VARCHAR|m_text VARCHAR"
    );
    let query = "SELECT sum(price), sum(n), sum(untyped), string_agg(mixed, ' '), sum(m), string_agg(m_text, ' ') FROM t";
    let output = sql(&s, "--csv", query).run().says("t.m has values that do not fit");
    assert!(!output.mentions("price "));
    assert_eq!(rows_of(output), "2.5,4.5,3,1 two,5,5 n/a");
    s.ebbtide("sql --print spark").exits(0).says("-- t.m has values that do not fit");
}

#[test]
fn a_changed_type_holds_the_old_values_and_the_new() {
    let s = archived(
        Engine::Postgres,
        "a int, b numeric(6,4), c date, d timestamp, e int, f text, g real, h bool, i text, j text, gone int",
        "(1, 1, 1.2345, '2020-01-01', '2020-01-01 10:00', 7, '12', 0.5, true, 'é', 'none', 9)",
    );
    s.sql(
        "ALTER TABLE t ALTER a TYPE bigint, ALTER b TYPE numeric(30,1), ALTER c TYPE timestamp,
           ALTER d TYPE timestamptz, ALTER e TYPE text, ALTER f TYPE int USING 0, ALTER g TYPE float8,
           ALTER h TYPE int USING 0, ALTER i TYPE bytea USING '', ALTER j TYPE int USING 0, DROP gone, ADD new int;
         ALTER TABLE t RENAME a TO \"A\";
         INSERT INTO t VALUES (2, 5000000000, 2.5, '2021-01-01 01:00', '2021-01-01 10:00Z', 'x', 3, 0.1, 2, 'b', 4, 8)",
    );
    s.run();
    assert_eq!(
        types(&s),
        "A BIGINT|b DECIMAL(33.4)|c TIMESTAMP|d TIMESTAMP WITH TIME ZONE|e VARCHAR|f DECIMAL(20.0)|g DOUBLE|\
         h INTEGER|i BLOB|j VARCHAR|new INTEGER|gone INTEGER"
    );
    let rows = "1,1,1.2345,2020-01-01 00:00:00,2020-01-01 10:00:00+00,7,12,0.5,1,\\xC3\\xA9,none,,9|\
                2,5000000000,2.5000,2021-01-01 01:00:00,2021-01-01 10:00:00+00,x,3,0.1,2,b,4,8,";
    assert_eq!(rows_of(sql(&s, "--csv", "SELECT * FROM t ORDER BY id").run().says("as UTC")), rows);
}
