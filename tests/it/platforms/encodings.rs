//! A SQL_ASCII database, which stores whatever bytes it is given.

use super::*;

/// A session in a new database of that encoding, which the sandbox's policy then uses.
fn sql_ascii(s: &Sandbox) -> Session {
    let name = format!("{}_ascii", s.database);
    s.sql(&format!("CREATE DATABASE {name} ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0"));
    let url = s.server().url(&name);
    s.connect_by(&url).policy_where("t", "id > 0");
    let session = Session::new(&url);
    session.sql(
        r"CREATE TABLE t (code varchar(9) PRIMARY KEY, id int, body text, tags text[], doc json);
          INSERT INTO t VALUES (E'caf\xe9', 1, E'\xe9\t\\''\xff', ARRAY[E'\xe9', 'a'], E'\x22\xe9\x22'::json),
            (E'caf\xc3\xa9', 2, 'é', NULL, NULL), ('plain', 3, '', '{}', '1');
          CREATE TABLE original AS TABLE t",
    );
    session
}

#[track_caller]
fn assert_same_bytes(session: &Session, table: &str) {
    let bytes = |table| {
        session.rows(&format!("SELECT convert_to(r::text, 'SQL_ASCII') FROM {table} r ORDER BY id"))
    };
    assert_eq!(bytes(table), bytes("original"), "{table}");
}

#[test]
fn bytes_that_are_not_utf8_come_back_from_files() {
    let s = Sandbox::new(Engine::Postgres);
    let session = sql_ascii(&s);
    s.batches_of(1).command("run").crash_at("committed@2").run().exits(137);
    s.lose_state();
    s.run();
    assert_eq!((session.count("t"), s.archived("main/t", "id")), (0, ids(1..=3)));
    s.ebbtide("verify").exits(0);
    for (command, table) in [("restore old", "t_restored"), ("restore old --in-place", "t")] {
        s.ebbtide(command).exits(0);
        s.ebbtide(command).exits(0);
        assert_same_bytes(&session, table);
    }
}

#[test]
fn they_reach_a_history_table_only_where_it_can_hold_them() {
    let s = Sandbox::new(Engine::Postgres);
    let session = sql_ascii(&s);
    s.policy(INTO_HISTORY).run();
    assert_same_bytes(&session, "history");
    s.ebbtide("verify").exits(0);

    let s = Sandbox::new(Engine::Postgres);
    let session = sql_ascii(&s);
    session.sql("UPDATE t SET code = 'key' WHERE id = 1");
    s.configure(&format!("databases.utf8.url = '{}'", s.url));
    s.policy(INTO_HISTORY).policy("into.database = 'utf8'").ebbtide("run").exits(5);
    assert_eq!((session.ints("SELECT id FROM t"), s.count("history")), (vec![1], 2));
}

#[test]
fn they_are_redacted_and_a_column_named_with_them_is_refused() {
    let s = Sandbox::new(Engine::Postgres);
    let session = sql_ascii(&s);
    s.ebbtide("keygen --secret privacy.key").exits(0);
    s.configure("privacy_key = 'privacy.key'").policy("action = 'redact'\nredact.body = 'hash'");
    s.run();
    assert_eq!(session.count("t JOIN original o USING (id) WHERE t.body = o.body AND id < 3"), 0);

    session.sql(r"DO $$BEGIN EXECUTE E'ALTER TABLE t ADD caf\xe9 int'; END$$");
    s.ebbtide("run").exits(2).says("is not UTF-8");
}
