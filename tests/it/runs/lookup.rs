//! `find` for whole families, by a child's column, in history tables and among live rows.

use serde_json::{Value, json};

use super::*;

/// Each order as its id, its location, and its notes' ids item by item.
fn families(s: &Sandbox, arguments: &str) -> Value {
    let list = |row: &Value, table: &str, each: &dyn Fn(&Value) -> Value| -> Value {
        row["_children"][table].as_array().unwrap().iter().map(each).collect()
    };
    let notes = |item: &Value| list(item, "notes", &|note| note["id"].clone());
    let rows = s.ebbtide(&format!("find old {arguments} --children --json")).exits(0).json_lines();
    rows.iter()
        .map(|row| json!([row["id"], row["_location"], list(row, "items", &notes)]))
        .collect()
}

fn looks_families_up(s: &Sandbox, location: &str) {
    s.run();
    assert_eq!(families(s, "--match id=2"), json!([[2, null, [[5, 6], [7, 8]]]]));
    assert_eq!(families(s, "--match Items.id=4"), json!([[2, null, [[5, 6], [7, 8]]]]));
    assert_eq!(families(s, "--match notes.id=7 --match items.id=1"), json!([]));
    assert_eq!(
        families(s, "--match notes.id=7 --match notes.id=80 --match items.line=0 --live"),
        json!([[20, "live", [[77, 78], [79, 80]]], [2, location, [[5, 6], [7, 8]]]])
    );
    s.ebbtide("find old --match body=note --live").exits(0).says("20 rows");
    s.ebbtide("find old --match line=1").exits(2).says("items.line, notes.line");
    s.ebbtide("find old --match id=2 --children")
        .exits(0)
        .says("  items: 2 rows")
        .says("    notes: 4 rows");
    s.ebbtide("find old --since 2025-01-01 --live --csv").exits(0).says(",_location").says(",live");
}

each_engine!(find_prints_whole_families_from_files);
fn find_prints_whole_families_from_files(engine: Engine) {
    looks_families_up(&shop(engine, ""), "archive");
}

each_engine!(find_prints_whole_families_from_a_history_table);
fn find_prints_whole_families_from_a_history_table(engine: Engine) {
    let s = shop(engine, "");
    archive_into_history(&s, "orders");
    looks_families_up(&s, "history");
}

#[test]
fn a_reused_key_keeps_its_own_children() {
    let s = shop(Engine::Sqlite, "");
    archive_into_history(&s, "orders");
    s.run();
    s.sql("INSERT INTO orders VALUES (2, 'reused', '2002-01-01 00:00:00'); INSERT INTO items VALUES (2, 0, 3)");
    s.run();
    assert_eq!(families(&s, "--match id=2"), json!([[2, null, [[5, 6], [7, 8]]], [2, null, [[]]]]));
}

#[test]
fn a_search_that_skipped_something_does_not_look_empty() {
    let s = shop(Engine::Sqlite, "");
    archive_into_history(&s, "orders");
    s.run();
    let blind = s.ebbtide("find --archive archive main/orders --match id=2").exits(5);
    assert!(blind.says("not searched: the rows in the table orders_history").stdout.is_empty());
    s.ebbtide("find old --match id=99").exits(0).says("0 rows");
    s.sql("UPDATE orders_history SET status = 'forged' WHERE id = 2");
    s.ebbtide("find old --match id=2").exits(5).says("the log does not know");
    s.sql("DROP TABLE orders_history");
    s.ebbtide("find old --match id=3").exits(1).says("is gone");
}

#[test]
fn an_unfinished_run_into_a_table_shows_each_row_once() {
    let s = shop(Engine::Sqlite, "");
    archive_into_history(&s, "orders");
    s.batches_of(15).command("run").crash_at("checkpointed").run().exits(137);
    s.sql("UPDATE orders SET status = 'edited' WHERE id = 10");
    assert!(s.count("orders") < 20);
    s.ebbtide("find old --live").exits(0).says("20 rows");
}

#[test]
fn find_reaches_rows_that_left_with_a_parent() {
    let s = shop(Engine::Sqlite, "");
    s.policy("where = 'id <= 2'").run();
    archive_into_history(&s, "orders");
    s.policy("where = 'id > 2'").run();
    s.configure("[policies.items]\ndatabase = 'main'\ntable = 'items'\naction = 'archive'\nwhere = 'id < 0'\nchildren = ['notes']");
    for id in [4, 5] {
        let item =
            s.ebbtide(&format!("find items --match id={id} --children --json")).exits(0).json();
        assert_eq!(item["_children"]["notes"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn find_needs_no_right_but_select() {
    for engine in [Engine::Postgres, Engine::Mariadb, Engine::Mysql] {
        let s = shop(engine, "");
        archive_into_history(&s, "orders");
        s.run();
        let user = s.create_user();
        let all = engine.pick(
            "ALL TABLES IN SCHEMA public".to_owned(),
            format!("{}.*", s.database),
            String::new(),
        );
        s.sql(&format!("GRANT SELECT ON {all} TO {}", user.name));
        s.connect_by(&user.url).lose_state();
        let before = s.files(".");
        assert_eq!(families(&s, "--match id=2 --match id=12 --live").as_array().unwrap().len(), 2);
        let is_ours = |path: &&std::path::PathBuf| {
            path.to_str().unwrap().contains("/archive/")
                || path.to_str().unwrap().contains("/state/")
        };
        assert!(s.files(".").iter().filter(is_ours).eq(before.iter().filter(is_ours)));
    }
}
