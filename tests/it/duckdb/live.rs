//! The temporary export of `--live`.

use std::os::unix::fs::PermissionsExt;

use super::*;

each_server!(only_named_tables_are_read_and_select_is_enough);
each_engine!(a_table_with_no_key_and_no_policy_can_be_joined);

fn only_named_tables_are_read_and_select_is_enough(engine: Engine) {
    let s = shop(engine);
    s.run();
    s.sql("CREATE TABLE total (id integer PRIMARY KEY)");
    let user = s.create_user();
    s.sql(&format!("GRANT SELECT ON orders TO {}", user.name));
    s.connect_by(&user.url).ebbtide("pause").exits(0);
    let files = || -> Vec<_> {
        let read = |path| (std::fs::read(&path).unwrap(), path);
        ["archive", "state"].iter().flat_map(|folder| s.files(folder)).map(read).collect()
    };
    let before = files();
    assert_eq!(ask(&s, "--live", "SELECT count(total) AS items FROM orders"), "40");
    assert!(files() == before);
    let denied =
        sql(&s, "--live", "SELECT count(*) FROM orders, items").run().exits(1).says("items");
    assert!(!denied.mentions(&user.password));
    s.connect_by(&s.url).sql("DROP TABLE items");
    let dropped = sql(&s, "--csv --live", "SELECT count(*) FROM items").run();
    assert_eq!(rows_of(dropped.says("only its archived rows")), "20");
    assert_eq!(temporary_folders(&s), 0);
}

fn a_table_with_no_key_and_no_policy_can_be_joined(engine: Engine) {
    let s = shop(engine);
    s.run();
    s.sql("CREATE TABLE tags (order_id integer, tag varchar(10))");
    s.sql("INSERT INTO tags VALUES (1, 'old'), (1, 'old'), (40, 'new')");
    let query = "SELECT t.*, note FROM tags t JOIN orders o ON o.id = order_id ORDER BY 1";
    assert_eq!(ask(&s, "--live", query), "1,old,n1|1,old,n1|40,new,n40");
    sql(&s, "", query).run().exits(2).says("The tables are: items, orders").says("--live");
}

#[test]
fn the_export_is_private_and_goes_however_the_command_ends() {
    let s = shop(Engine::Sqlite);
    let held = || {
        let mut query = sql(&s, "--live", "FROM orders").hold_at("sql-planned").spawn();
        query.wait_at("sql-planned");
        query
    };
    for signal in ["TERM", "INT", "HUP"] {
        let query = held();
        let folder = s.files("tmp")[0].parent().unwrap().metadata().unwrap();
        assert_eq!(folder.permissions().mode() & 0o777, 0o700);
        query.signal(signal);
        query.wait().exits(3);
        assert_eq!(temporary_folders(&s), 0);
    }
    sql(&s, "--live", "SELECT nothing FROM orders").run().exits(1).says("nothing");
    assert_eq!(temporary_folders(&s), 0);

    let (killed, alive) = (held(), held());
    killed.kill();
    assert_eq!(temporary_folders(&s), 2);
    sql(&s, "", "SELECT 1").run().exits(0);
    assert_eq!(temporary_folders(&s), 1);
    alive.release("sql-planned");
    alive.wait().exits(0).says("40 rows");
}

#[test]
fn a_signal_ends_a_long_query() {
    let s = shop(Engine::Sqlite);
    let endless =
        "COPY (SELECT 1) TO 'started.csv'; SELECT sum(hash(range)) FROM range(1000000000000000)";
    let mut query = sql(&s, "", endless).spawn();
    query.wait_until("DuckDB to start", || s.path("started.csv").exists());
    let children = format!("/proc/{0}/task/{0}/children", query.id());
    let duckdb = std::fs::read_to_string(children).unwrap();
    query.terminate().exits(3);
    assert!(!std::fs::exists(format!("/proc/{}/stat", duckdb.trim())).unwrap());
    assert_eq!(temporary_folders(&s), 0);
}

#[test]
fn the_export_waits_for_the_throttle() {
    let s = shop(Engine::Sqlite);
    s.sql("CREATE TABLE busy (level integer); INSERT INTO busy VALUES (9)");
    s.throttle("probe = 'SELECT level FROM busy'\nmax_probe = 5");
    let mut query = sql(&s, "--csv --live", "SELECT count(*) FROM orders").spawn();
    query.wait_for_log("paused");
    assert!(query.is_running());
    s.sql("UPDATE busy SET level = 0");
    assert_eq!(rows_of(query.wait()), "40");
}

#[test]
fn an_equal_child_counts_once_only_under_the_same_parent() {
    let s = shop(Engine::Sqlite);
    s.run();
    // Order 1 is another order that reuses the key. Order 2 was loaded from a backup.
    s.sql("INSERT INTO orders VALUES (1, 9, 'new', '2030-01-01 00:00:00'), (2, 2.25, 'n2', '2001-06-01 12:00:00')");
    s.sql("INSERT INTO items VALUES (10, 1, 1), (20, 2, 1)");
    let query = "SELECT id FROM items WHERE id IN (10, 20)";
    assert_eq!(ask(&s, "--live", &format!("{query} ORDER BY id")), "10|10|20");
    assert_eq!(
        ask(&s, "--live", &format!("{query} AND EXISTS (FROM orders) ORDER BY id")),
        "10|10|20"
    );
}

#[test]
fn a_code_keeps_its_zeros_when_its_column_becomes_a_number() {
    let s = shop(Engine::Sqlite);
    s.sql("UPDATE orders SET note = '00501'");
    s.run();
    s.sql(
        "ALTER TABLE orders DROP COLUMN note; ALTER TABLE orders ADD COLUMN note integer DEFAULT 7",
    );
    assert_eq!(ask(&s, "--live", "SELECT DISTINCT note FROM orders ORDER BY note"), "00501|7");
    sql(&s, "--archive nowhere", "SHOW TABLES").run().exits(2).says("holds no archive");
}
