//! Behaviour of sqlx and the servers that the drivers work around. If one of these fails after an
//! upgrade, its workaround needs another look.

use super::small_table;
use crate::support::*;

on_engines!([mysql, mariadb]:
    float_text_loses_digits_and_a_cast_does_not,
    a_lock_timeout_leaves_the_transaction_open,
    the_catalog_hides_a_cascade_that_still_fires,
);
each_server!(one_query_can_hold_several_statements);

fn float_text_loses_digits_and_a_cast_does_not(engine: Engine) {
    let s = Sandbox::new(engine);
    s.sql("CREATE TABLE t (f FLOAT); INSERT INTO t VALUES (1.2345678)");
    let read = |sql| s.text(sql).parse::<f32>().unwrap();
    assert_ne!(read("SELECT f FROM t"), 1.2345678);
    assert_eq!(read("SELECT CAST(f AS DOUBLE) FROM t"), 1.2345678);
}

fn a_lock_timeout_leaves_the_transaction_open(engine: Engine) {
    let s = small_table(engine);
    let other = s.session();
    other.sql("BEGIN; SELECT * FROM t WHERE id = 2 FOR UPDATE");
    s.sql("BEGIN; DELETE FROM t WHERE id = 1");
    s.try_sql("SELECT * FROM t WHERE id = 2 FOR UPDATE NOWAIT").unwrap_err();
    s.sql("COMMIT");
    assert_eq!(s.count("t"), 3);
}

fn the_catalog_hides_a_cascade_that_still_fires(engine: Engine) {
    let s = small_table(engine);
    s.sql("CREATE TABLE kid (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)");
    let user = s.create_user();
    s.sql(&format!("INSERT INTO kid VALUES (1); GRANT ALL ON t TO {}", user.name));
    let session = Session::new(&user.url);
    let keys = "information_schema.referential_constraints WHERE constraint_schema = DATABASE()";
    assert_eq!(session.count(keys), 0);
    session.sql("DELETE FROM t");
    assert_eq!(s.count("kid"), 0);
}

fn one_query_can_hold_several_statements(engine: Engine) {
    assert_eq!(Sandbox::new(engine).ints("SELECT 1; SELECT 2"), [1, 2]);
}

#[test]
fn a_huge_first_column_ends_a_mysql_result_early() {
    let s = Sandbox::new(Engine::Mysql);
    let huge = "REPEAT('x', 17000000)";
    assert_eq!(s.rows(&format!("SELECT 0, {huge}")).len(), 1);
    assert!(!s.session().try_rows(&format!("SELECT {huge}")).is_ok_and(|rows| rows.len() == 1));
}

#[test]
fn postgres_reports_success_for_the_commit_of_a_failed_transaction() {
    let s = small_table(Engine::Postgres);
    s.sql("BEGIN; DELETE FROM t");
    s.try_sql("SELECT 1 / 0").unwrap_err();
    s.sql("COMMIT");
    assert_eq!(s.count("t"), 4);
}

#[test]
fn sqlx_overrides_the_zone_of_a_postgres_database() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql(&format!("ALTER DATABASE {} SET timezone = 'Asia/Tokyo'", s.database));
    assert_eq!(s.session().text("RESET timezone; SHOW timezone"), "UTC");
}
