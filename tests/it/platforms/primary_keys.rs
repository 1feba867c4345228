//! Servers that want a primary key in every table.

use super::*;

on_engines!([mysql, mariadb]: the_tables_that_we_create_get_a_key_of_their_own);

/// Moves rows to a history table with a crash on the way, reuses a key, erases and restores.
pub fn assert_tables_can_be_created(s: &Sandbox) {
    s.load_events(40);
    s.policy(INTO_HISTORY).batches_of(5);
    s.command("run").crash_at("committed@2").run().exits(137);
    s.run();
    assert_moved(s, 40);
    assert_eq!(s.rows("SELECT * FROM history")[0].len(), s.rows("SELECT * FROM events")[0].len());

    s.sql("INSERT INTO events SELECT * FROM history WHERE id = 3; UPDATE events SET kind = 'again' WHERE id = 3");
    // Taking this copy out again rewrites the older row under its key.
    s.command("run").crash_at("opened").run().exits(137);
    s.run();
    assert_eq!(s.count("history WHERE id = 3"), 2);
    s.ebbtide("erase old --match id=4 --reason asked --yes").exits(0);
    for command in ["restore old", "restore old --dry-run", "restore old", "verify"] {
        s.ebbtide(command).exits(0);
    }
    assert_eq!((s.count("history"), s.count("events_restored")), (20, 20));
}

fn the_tables_that_we_create_get_a_key_of_their_own(engine: Engine) {
    let server = Server::private(engine, &[]);
    let keyless = Sandbox::on(&server);
    keyless
        .sql("CREATE TABLE t (n INT NOT NULL, KEY (n)); INSERT INTO t VALUES (1), (1), (2), (2)");
    let is_mysql = engine == Engine::Mysql;
    let setting = if is_mysql { "sql_require_primary_key" } else { "innodb_force_primary_key" };
    server.admin().sql(&format!("SET GLOBAL {setting} = ON"));
    assert_tables_can_be_created(&Sandbox::on(&server));

    // That key turns no twin away.
    for clause in ["n = 1", "n = 2"] {
        assert_eq!(keyless.policy_where("t", clause).policy(INTO_HISTORY).run()["deleted"], 2);
    }
    assert_eq!(keyless.ints("SELECT n FROM history ORDER BY n"), [1, 1, 2, 2]);
    if is_mysql {
        a_generated_key_is_archived(&server);
    }
}

fn a_generated_key_is_archived(server: &Server) {
    server.admin().sql(
        "SET GLOBAL sql_require_primary_key = OFF, GLOBAL sql_generate_invisible_primary_key = ON,
           GLOBAL show_gipk_in_create_table_and_information_schema = OFF",
    );
    let s = Sandbox::on(server);
    s.sql("CREATE TABLE t (n INT); INSERT INTO t VALUES (7), (7), (8), (9)");
    s.policy_where("t", "n < 9").policy(INTO_HISTORY).run();
    s.ebbtide("restore old").exits(0);
    s.ebbtide("restore old --in-place").exits(0);
    let numbered = |table| s.ints(&format!("SELECT my_row_id * 10 + n FROM {table} ORDER BY 1"));
    assert_eq!([numbered("history"), numbered("t_restored")], [[17, 27, 38]; 2]);
    assert_eq!(numbered("t"), [17, 27, 38, 49]);
}
