//! `redact` on `archive` and `copy`: the values never reach the copy.

use super::*;
use crate::support::*;

each_engine!(
    an_archive_holds_only_redacted_values_after_any_crash,
    a_history_table_holds_only_redacted_values_after_any_crash,
    a_change_to_a_row_is_still_noticed,
    a_column_that_would_carry_the_value_is_refused,
);
on_engines!([postgres, mariadb]: a_dropped_partition_is_redacted_too);

/// Twenty expired rows, each with a note.
fn with_notes(engine: Engine) -> Sandbox {
    let s = people(engine, "archive", 20);
    s.sql(
        "UPDATE t SET email = 'ada@example.com' WHERE id = 1;
         CREATE TABLE notes (id INTEGER PRIMARY KEY, body CHAR(12), FOREIGN KEY (id) REFERENCES t (id));
         INSERT INTO notes SELECT id, 'a secret' FROM t",
    );
    rules(&s, ALL_RULES).policy("children = ['notes']\nredact.notes.body = { keep_first = 2 }");
    s.batches_of(8).throttle("workers = 1");
    s
}

fn crash_and_finish(s: &Sandbox) {
    for (step, loses_state) in [("opened", true), ("before-commit", false), ("committed", true)] {
        s.command("run").crash_at(step).run().exits(137);
        assert_no_file_has(s, "secret");
        if loses_state {
            s.lose_state();
        }
    }
    s.run();
    assert_eq!((intact(s), s.count("notes")), (vec![21, 22, 23, 24, 25], 5));
    s.ebbtide("verify").exits(0);
}

fn an_archive_holds_only_redacted_values_after_any_crash(engine: Engine) {
    let s = with_notes(engine);
    s.ebbtide("plan").exits(0).says("in the copy, t.ip is set to NULL, and a restore cannot");
    crash_and_finish(&s);
    assert_eq!(s.archived("main/t", "id"), Vec::from_iter(1..=20));
    assert_eq!(s.archived("main/notes", "id"), Vec::from_iter(1..=20));
    assert!(
        !s.ebbtide("find old --match visits=0 --children --json")
            .exits(0)
            .says("SW1")
            .mentions("secret")
    );
    assert_eq!(
        s.ebbtide("find old --match email=ada@example.com --json").exits(0).json()["email"],
        ADA
    );
    // An older release refuses this version, and so never takes these rows for the originals.
    assert!(log_entries(&s, "open").iter().all(|entry| entry["version"] == 3));

    let report = s.ebbtide("restore old --dry-run --json").exits(0).json();
    assert_eq!(report["redacted"].as_array().unwrap().len(), 5);
    s.ebbtide("restore old --in-place --hold-for 1s")
        .exits(0)
        .says("t.email cannot be brought back");
    assert_eq!(dump(&s, "t")[0][2..6], ["NULL", "removed", ADA, "SW1"]);
    wait_until("the hold to end", || s.run()["kept"]["held"] == 0);
    s.ebbtide("restore old").exits(0);
    assert_eq!((s.count("t_restored"), &*dump(&s, "t_restored")[0][4]), (20, ADA));
}

fn a_history_table_holds_only_redacted_values_after_any_crash(engine: Engine) {
    let s = with_notes(engine);
    crash_and_finish(
        s.policy("into = { database = 'main', table = 't_old' }\nwaive = ['durability']"),
    );
    let copies = dump(&s, "t_old");
    assert_eq!(
        (copies.len(), &copies[0][2..6]),
        (20, &["NULL", "removed", ADA, "SW1"].map(String::from)[..])
    );
    assert!(!copies.concat().concat().contains("secret"));
    assert_eq!(s.ebbtide("find old --match email=ada@example.com --json").exits(0).json()["id"], 1);
    s.ebbtide("restore old").exits(0).says("notes.body cannot be brought back");
}

fn a_change_to_a_row_is_still_noticed(engine: Engine) {
    let s = people(engine, "archive", 5);
    let mut run = rules(&s, ALL_RULES).command("run").hold_at("opened").spawn();
    run.wait_at("opened");
    s.sql(
        "UPDATE t SET email = 'ada@example.com' WHERE id = 2; UPDATE t SET visits = 9 WHERE id = 3",
    );
    run.release("opened");
    run.wait().exits(0);
    assert_eq!(s.archived("main/t", "visits"), [0, 0, 0, 0, 9]);
    assert_eq!(s.ebbtide("find old --match id=2 --json").exits(0).json()["email"], ADA);
}

fn a_column_that_would_carry_the_value_is_refused(engine: Engine) {
    let s = with_notes(engine);
    let stored = engine.pick("STORED", "VIRTUAL", "VIRTUAL");
    s.sql(&format!(
        "ALTER TABLE t ADD shout VARCHAR(80) GENERATED ALWAYS AS (upper(email)) {stored}"
    ));
    s.ebbtide("run").exits(2).says("Add shout to redact");
    s.policy("redact.shout = 'null'\nredact.notes.id = { value = 0 }")
        .ebbtide("run")
        .exits(2)
        .says("notes.id cannot");
    assert_eq!(s.unset("policies.old.redact.notes.id").run()["archived"], 20);
    assert!(!s.ebbtide("find old --match id=2").exits(0).mentions("SECRET"));
    assert_eq!(s.ebbtide("restore old --in-place --json").exits(0).json()["restored"], 20);
    assert_eq!(s.text("SELECT shout FROM t WHERE id = 1"), ADA.to_uppercase());
}

fn a_dropped_partition_is_redacted_too(engine: Engine) {
    let s = people(engine, "archive", 5);
    s.sql(engine.pick(
        "CREATE TABLE u (LIKE t, PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);
         CREATE TABLE u1 PARTITION OF u FOR VALUES FROM (MINVALUE) TO ('2002-01-01');
         CREATE TABLE u2 PARTITION OF u FOR VALUES FROM ('2002-01-01') TO (MAXVALUE)",
        "CREATE TABLE u LIKE t; ALTER TABLE u DROP PRIMARY KEY, ADD PRIMARY KEY (id, created_at);
         ALTER TABLE u PARTITION BY RANGE COLUMNS (created_at)
            (PARTITION a VALUES LESS THAN ('2002-01-01'), PARTITION b VALUES LESS THAN (MAXVALUE))",
        "",
    ));
    s.sql("INSERT INTO u SELECT * FROM t");
    // A small partition would go by batches.
    s.sql("INSERT INTO u SELECT id + 100 * n, created_at, ip, name, email, postcode, visits FROM t, (SELECT id AS n FROM t) m");
    rules(&s, ALL_RULES).policy("table = 'u'\ndrop_partitions = true");
    s.command("run").crash_at("partition-archived").run().exits(137);
    assert_eq!(s.run()["partitions_dropped"], 1);
    assert_eq!(s.archived("main/u", "id").len(), 55);
    assert!(!s.ebbtide("find old --match visits=0").exits(0).says("removed").mentions("secret"));
}

#[test]
fn an_export_of_any_format_is_redacted_and_the_source_is_not() {
    let s = people(Engine::Sqlite, "copy", 5);
    let before = dump(&s, "t");
    for format in ["csv", "jsonl", "parquet"] {
        assert_eq!(rules(&s, ALL_RULES).policy(&format!("format = '{format}'")).run()["copied"], 5);
    }
    let texts =
        s.files("archive/main/t/copies").into_iter().map(|file| std::fs::read(file).unwrap());
    assert_eq!(texts.filter(|text| String::from_utf8_lossy(text).contains("removed")).count(), 3);
    assert_no_file_has(&s, "secret");
    assert_eq!(dump(&s, "t"), before);
    s.ebbtide("verify").exits(0);
}

#[test]
fn a_hold_on_a_redacted_column_keeps_the_archived_rows() {
    let s = people(Engine::Sqlite, "archive", 5);
    rules(&s, ALL_RULES).run();
    s.ebbtide("hold add old --match ip=secret-ip2 --reason r").exits(0);
    s.ebbtide("erase old --match id=2 --reason r --yes").says("under a legal hold");
    assert_eq!(s.archived("main/t", "id"), [1, 2, 3, 4, 5]);
}

#[test]
fn a_segment_is_settled_by_its_own_rules() {
    let s = people(Engine::Sqlite, "archive", 5);
    rules(&s, ALL_RULES).command("run").crash_at("opened").run().exits(137);
    s.lose_state();
    assert_eq!(rules(&s, "redact = { name = 'null' }").run()["unconfirmed"], 0);
    assert_eq!(s.archived("main/t", "id"), [1, 2, 3, 4, 5]);
}

#[test]
fn rows_from_before_and_after_the_rule_restore_together() {
    let s = people(Engine::Postgres, "archive", 6);
    s.policy("where = 'id <= 3'").run();
    rules(&s, ALL_RULES).unset("policies.old.where").run();
    s.ebbtide("restore old --in-place").exits(0).says("t.ip cannot be brought back");
    assert_eq!((&intact(&s)[..4], s.count("t")), (&[1, 2, 3, 7][..], 11));
}

#[test]
fn a_restore_settles_a_hashed_segment() {
    let s = people(Engine::Sqlite, "archive", 6);
    rules(&s, ALL_RULES).batches_of(2).command("run").crash_at("committed").run().exits(137);
    s.lose_state();
    assert_eq!(s.ebbtide("restore old --in-place --json").exits(0).json()["restored"], 2);
    assert_eq!(s.archived("main/t", "id"), [1, 2]);
}

#[test]
fn redaction_in_the_third_format_still_verifies_and_restores() {
    let s = Sandbox::new(Engine::Sqlite);
    let fixture = project_file("tests/fixtures/redacted-3/.");
    tool(std::process::Command::new("cp").arg("-r").arg(fixture).arg(s.folder()));
    s.write("privacy.key", SECRET);
    s.sql("CREATE TABLE t (id INTEGER PRIMARY KEY)");
    rules(s.configure("privacy_key = 'privacy.key'"), ALL_RULES).policy("table = 't'");
    s.ebbtide("verify").exits(0);
    s.ebbtide("runs").exits(0).says("1 redacted");
    s.ebbtide("restore old --match email=ada@example.com").exits(0).says("t.name cannot be");
    assert_eq!(
        s.rows("SELECT ip, name, email, postcode FROM t_restored"),
        [["NULL", "removed", ADA, "SW1"]]
    );
}
