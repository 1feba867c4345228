//! A policy's `where` means what it means in the engine's own client, or is refused.

use super::{fill_small_table, ids, refused, small_table};
use crate::support::*;

each_engine!(a_clause_takes_what_the_client_would_select, what_is_not_one_condition_is_refused);
on_engines!([mysql, mariadb]: other_server_modes_work);

fn a_clause_takes_what_the_client_would_select(engine: Engine) {
    let own = engine.pick(
        r#"'{"a": 1}'::jsonb ? state OR state || 'x' = 'oldx'"#,
        "state = 'old' || state = 'a'",
        "\"state\" || 'x' = 'oldx' OR [state] = 'a'",
    );
    let shared = [
        "id = 1 OR id = 6",
        "state = 'why?' OR state LIKE '50%'",
        "state = '; --' OR t.id % 4 = 0",
    ];
    for clause in shared.into_iter().chain([own]) {
        let s = small_table(engine);
        s.sql("INSERT INTO t VALUES (5, 'why?'), (6, '50% off'), (7, '; --'), (8, 'a'), (9, NULL)");
        let selected = s.ints(&format!("SELECT id FROM t WHERE {clause} ORDER BY id"));
        s.policy_where("t", clause).throttle("max_batch = 2").run();
        assert_eq!(s.archived("main/t", "id"), selected, "{clause}");
        assert_eq!(s.count("t") as usize, 9 - selected.len(), "{clause}");
    }
}

fn what_is_not_one_condition_is_refused(engine: Engine) {
    let s = small_table(engine);
    for clause in [
        "id = 1; DELETE FROM t",
        "id = 1 -- and the rest",
        "id = 1 /* and the rest",
        "id = 1) OR (1 = 1",
        "(id = 1",
        "id = 1 ORDER BY id",
        "id = ?",
        "staet <> 'new'",
    ] {
        refused(s.policy_where("t", clause)).says("where");
    }
}

#[test]
fn a_misspelt_sqlite_column_does_not_become_a_string() {
    let s = small_table(Engine::Sqlite);
    assert_eq!(s.count(r#"t WHERE "staet" <> 'new'"#), 4);
    refused(s.policy_where("t", r#""staet" <> 'new'"#)).says("no such column: staet");
}

#[test]
fn postgres_reads_dates_in_a_clause_as_the_database_is_set_to() {
    let s = small_table(Engine::Postgres);
    s.sql(&format!("ALTER DATABASE {} SET DateStyle = 'SQL, DMY'", s.database));
    s.policy_where("t", "id = extract(day FROM DATE '02/03/2020')").run();
    assert_eq!(ids(&s), [1, 3, 4]);
}

fn other_server_modes_work(engine: Engine) {
    let modes = "sql_mode=ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PIPES_AS_CONCAT,TRADITIONAL";
    let server = Server::private(engine, &["binlog_format=STATEMENT", modes]);
    server
        .admin()
        .sql("SET GLOBAL sql_select_limit = 1, GLOBAL sql_safe_updates = 1, GLOBAL autocommit = 0");
    let s = Sandbox::on(&server);
    s.sql("SET sql_select_limit = 100, sql_safe_updates = 0, autocommit = 1");
    fill_small_table(&s);
    s.sql(r"UPDATE t SET state = CONCAT('a\', id); ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (state)");
    s.policy_where("t", r#""state" IN ('a\' || '1', 'a\2', 'a\4')"#)
        .throttle("max_batch = 2")
        .run();
    assert_eq!((ids(&s), s.archived("main/t", "id")), (vec![3], vec![1, 2, 4]));
    s.ebbtide("restore old --in-place").exits(0);
    assert_eq!(s.count(r"t WHERE state = 'a\' || id"), 4);
}
