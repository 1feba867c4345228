//! A row counts once, as its newest version. A reused key is another row.

use super::*;

/// Each row as `id status`.
fn found(s: &Sandbox, arguments: &str) -> Vec<String> {
    let rows = s.ebbtide(&format!("find old {arguments} --json")).exits(0).json_lines();
    let mut rows: Vec<_> = rows
        .iter()
        .map(|row| format!("{} {}", row["id"], row["status"].as_str().unwrap()))
        .collect();
    rows.sort();
    rows
}

fn restore_and_release(s: &Sandbox, selector: &str) {
    let report = s.ebbtide(&format!("restore old {selector} --in-place --json")).exits(0).json();
    s.ebbtide(&format!("hold release {} --reason done", report["hold"].as_str().unwrap())).exits(0);
}

const SOME: &str = "--match id=1 --match id=2 --match id=3 --match id=4";

/// Order 1 is restored and edited, 2 only restored, 3 has its key reused, and 4 is loaded by hand.
fn each_row_counts_once(s: &Sandbox) {
    s.run();
    restore_and_release(s, "--match id=1 --match id=2");
    s.sql("UPDATE orders SET status = 'edited', created_at = '2002-01-01 00:00:00' WHERE id = 1");
    s.sql("UPDATE notes SET body = 'edited' WHERE id = 1");
    s.sql("INSERT INTO orders VALUES (3, 'reused', '2001-01-01 00:00:00'), (4, 'closed', '2001-01-01 00:00:00')");
    let once = ["1 edited", "2 closed", "3 closed", "3 reused", "4 closed"];
    assert_eq!(found(s, &format!("{SOME} --live")), once);
    assert_eq!(found(s, "--match id=1"), ["1 closed"]);
    assert!(found(s, "--match id=1 --match status=closed --live").is_empty());

    s.sql("ALTER TABLE orders ADD COLUMN tag INTEGER");
    if s.try_rows("SELECT 1 FROM orders_history").is_ok() {
        s.sql("ALTER TABLE orders_history ADD COLUMN tag INTEGER");
    }
    assert_eq!(s.run()["archived"], 4);
    assert_eq!(found(s, SOME), once);
    assert!(found(s, "--match id=1 --match status=closed").is_empty());
    let versions = s.ebbtide("find old --match id=1 --all-versions --json").exits(0).json_lines();
    let marks: Vec<_> =
        versions.iter().map(|row| (row["status"].clone(), row["_superseded"].clone())).collect();
    assert_eq!(marks, [("closed".into(), true.into()), ("edited".into(), false.into())]);
    assert_ne!(versions[0]["_run"], versions[1]["_run"]);

    assert_eq!(s.ebbtide("restore old --json").exits(0).json()["superseded"], 3);
    assert_eq!(s.count("orders_restored"), 11);
    assert_eq!(s.rows("SELECT body FROM notes_restored WHERE id = 1"), [["edited"]]);
    s.ebbtide("restore old --match id=1 --all-versions").exits(0);
    assert_eq!(s.count("orders_restored WHERE id = 1"), 2);
    s.ebbtide("verify").exits(0);
}

each_engine!(a_row_in_files_counts_once);
fn a_row_in_files_counts_once(engine: Engine) {
    each_row_counts_once(&shop(engine, ""));
}

each_engine!(a_row_in_a_history_table_counts_once);
fn a_row_in_a_history_table_counts_once(engine: Engine) {
    let s = shop(engine, "");
    archive_into_history(&s, "orders");
    each_row_counts_once(&s);
}

#[test]
fn a_version_in_a_history_table_supersedes_one_in_a_file_and_the_reverse() {
    let s = shop(Engine::Sqlite, "");
    s.run();
    archive_into_history(&s, "orders");
    for status in ["second", "third"] {
        restore_and_release(&s, "--match id=1");
        s.sql(&format!("UPDATE orders SET status = '{status}' WHERE id = 1"));
        s.run();
        assert_eq!(found(&s, "--match id=1"), [format!("1 {status}")]);
        s.configure("policies.old.into = {}")
            .unset("policies.old.into")
            .unset("policies.old.waive")
            .policy("waive = []");
    }
}

#[test]
fn a_row_that_lost_its_key_to_another_is_not_superseded_by_it() {
    let s = shop(Engine::Sqlite, "");
    s.run();
    s.sql("INSERT INTO orders VALUES (1, 'reused', '2001-01-01 00:00:00')");
    let report =
        s.ebbtide("restore old --match id=1 --match id=2 --in-place --json").exits(5).json();
    s.ebbtide(&format!("hold release {} --reason done", report["hold"].as_str().unwrap())).exits(0);
    s.run();
    assert_eq!(found(&s, "--match id=1 --match id=2"), ["1 closed", "1 reused", "2 closed"]);
}

#[test]
fn a_table_that_is_archived_by_its_rowid_is_followed_by_its_declared_key() {
    let s = Sandbox::new(Engine::Sqlite);
    s.sql("CREATE TABLE t (id TEXT PRIMARY KEY, status TEXT); INSERT INTO t VALUES ('a', 'old'), ('b', 'old')");
    s.policy_where("t", "status <> ''").run();
    restore_and_release(&s, "--match id=b");
    s.sql("UPDATE t SET status = 'new'");
    s.run();
    assert_eq!(found(&s, ""), ["\"a\" old", "\"b\" new"]);
}

#[test]
fn the_first_format_of_the_record_of_restored_rows_is_read() {
    let fixture = project_file("tests/fixtures/returned-1");
    let find = Command::new(&fixture, "find --archive archive main/orders --csv").run().exits(0);
    assert_eq!(find.stdout, "id,status\r\n2,old\r\n1,edited\r\n2,reused\r\n");
}

#[test]
fn a_damaged_record_of_restored_rows_is_named() {
    let s = shop(Engine::Sqlite, "");
    s.run();
    restore_and_release(&s, "--match id=1");
    let record = s.files("archive/main/orders/control/returned").remove(0);
    std::fs::write(&record, "{}").unwrap();
    s.ebbtide("find old").exits(1).says("control/returned/");
    s.ebbtide("verify").exits(4).says("control/returned/");
    std::fs::remove_file(record).unwrap();
    s.ebbtide("verify").exits(4).says("is missing");
}

#[test]
fn children_that_never_returned_are_not_hidden_by_their_parents_newer_version() {
    for is_in_table in [false, true] {
        let s = shop(Engine::Sqlite, "");
        if is_in_table {
            archive_into_history(&s, "orders");
        }
        let before = contents(&s, "notes");
        s.run();
        s.command("restore old --in-place").crash_at("restored").run().exits(137);
        let hold = s.ebbtide("hold list --json").json()["id"].clone();
        s.ebbtide(&format!("hold release {} --reason done", hold.as_str().unwrap())).exits(0);
        assert_eq!(s.run()["children"]["notes"]["archived"].as_u64().unwrap_or(0), 0);
        assert_eq!(found(&s, "--match id=1"), ["1 closed"]);
        assert_eq!(found(&s, "--match notes.id=1"), ["1 closed"]);
        s.ebbtide("restore old --in-place").exits(0);
        assert_eq!(contents(&s, "notes"), before);
    }
}

#[test]
fn a_restored_row_with_no_key_is_found_once_beside_the_live_rows() {
    let s = Sandbox::new(Engine::Sqlite);
    s.sql("CREATE TABLE t (id INTEGER, status TEXT); INSERT INTO t VALUES (1, 'a'), (1, 'a'), (2, 'b')");
    s.policy_where("t", "id > 0").run();
    s.ebbtide("restore old --run last --in-place").exits(0);
    assert_eq!(found(&s, "--live"), ["1 a", "1 a", "2 b"]);
}
