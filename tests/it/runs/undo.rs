//! `runs`, and `restore --run`.

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::*;

fn everything(s: &Sandbox) -> [Vec<Vec<String>>; 3] {
    ["orders", "items", "notes"].map(|table| contents(s, table))
}

fn id_of(summary: &Value) -> String {
    summary["run"].as_str().unwrap().to_owned()
}

fn found(s: &Sandbox, arguments: &str) -> Vec<i64> {
    let rows = s.ebbtide(&format!("find old {arguments} --json")).exits(0).json_lines();
    rows.iter().map(|row| row["id"].as_i64().unwrap()).collect()
}

fn undo_a_wrong_policy(s: &Sandbox) {
    let right = id_of(&s.policy("where = 'id <= 4'").run());
    let before = everything(s);
    let wrong = s.policy("before = '2026-06-01'\nwhere = 'id % 2 = 1'").run();
    assert_eq!(wrong["archived"], 8);
    s.run();

    let runs = s.ebbtide("runs --json").exits(0).json_lines();
    let listed: Vec<_> = runs.iter().map(|run| (id_of(run), run["archived"].clone())).collect();
    assert_eq!(listed[1..], [(id_of(&wrong), 8.into()), (right.clone(), 4.into())]);
    assert_eq!(found(s, &format!("--run {right}")), [1, 2, 3, 4]);

    let report = &restore_as_foreseen(s, "--run last --in-place", 0)[1];
    assert_eq!((&report["runs"][0], &report["restored"]), (&wrong["run"], &8.into()));
    assert_eq!(everything(s), before);
    s.ebbtide(&format!("restore old --run {} --in-place", id_of(&wrong)))
        .exits(0)
        .says("8 there already");
    assert_eq!(s.ebbtide("hold list --json").json_lines().len(), 1);

    // The hold keeps those rows, and none of the same ages between them.
    assert_eq!(s.unset("policies.old.where").run()["kept"]["held"], 8);
    assert_eq!(s.ints("SELECT id FROM orders ORDER BY id"), [5, 7, 9, 11, 13, 15, 17, 19]);
    s.ebbtide("verify").exits(0);
}

each_engine!(undo_leaves_every_table_as_it_was);
fn undo_leaves_every_table_as_it_was(engine: Engine) {
    undo_a_wrong_policy(&shop(engine, ""));
}

each_engine!(undo_reaches_a_history_table);
fn undo_reaches_a_history_table(engine: Engine) {
    let s = shop(engine, "");
    archive_into_history(&s, "orders");
    undo_a_wrong_policy(&s);
}

each_engine!(the_hold_after_a_large_undo_keeps_just_its_rows);
fn the_hold_after_a_large_undo_keeps_just_its_rows(engine: Engine) {
    let s = Sandbox::with_events(engine, 24_000);
    s.policy("where = 'id % 20 <> 0'").run();
    s.ebbtide("restore old --run last --in-place").exits(0).says("11,400 rows restored");
    s.ebbtide("hold list").says("id in 600 ranges");
    let summary = s.unset("policies.old.where").run();
    assert_eq!((&summary["archived"], &summary["kept"]["held"]), (&600.into(), &11_400.into()));
    // It does not stand in the way of erasing the others either.
    s.ebbtide("erase old --match id=40 --reason asked --yes").exits(0);
    assert!(found(&s, "--match id=40").is_empty());
}

/// Sixteen runs of one order each but the first, which took five. Their files have been merged.
fn merged_runs() -> (Sandbox, Vec<String>) {
    let s = shop(Engine::Sqlite, "");
    s.policy("before = '2026-06-01'");
    let runs =
        (5..=20).map(|id| id_of(&s.policy(&format!("where = 'id <= {id}'")).run())).collect();
    assert_eq!(s.files("archive/main/orders/data").len(), 1);
    (s, runs)
}

#[test]
fn a_run_is_undone_after_a_merge_and_an_erasure() {
    let (s, runs) = merged_runs();
    s.ebbtide("erase old --match id=2 --match id=6 --reason asked --yes").exits(0);
    s.ebbtide(&format!("restore old --run {} --run {}", runs[0], runs[2].to_uppercase()))
        .exits(0)
        .says("lost 1 row of run");
    assert_eq!(s.ints("SELECT id FROM orders_restored ORDER BY id"), [1, 3, 4, 5, 7]);
    assert_eq!((s.count("items_restored"), s.count("notes_restored")), (10, 20));
    s.ebbtide(&format!("restore old --run {}", runs[1])).exits(2).says("holds no row that run");
    assert_eq!(found(&s, "--run last"), [20]);
}

/// Rewrites the log as the first release would have written it.
fn forget_runs(s: &Sandbox) {
    let mut previous = Value::Null;
    for path in s.files("archive/main/orders/log") {
        let mut entry: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        entry.get_mut("summary").map(|summary| summary.as_object_mut().unwrap().remove("run"));
        entry
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["run_id", "spans", "checksum"].contains(&key.as_str()));
        entry["previous"] = previous;
        let body = format!("{},", entry.to_string().strip_suffix('}').unwrap());
        let file = format!("{body}\n\"checksum\":\"{}\"}}\n", hex::encode(Sha256::digest(&body)));
        previous = hex::encode(Sha256::digest(&file)).into();
        std::fs::write(path, file).unwrap();
    }
    s.lose_state();
}

#[test]
fn runs_of_the_first_release_are_undone_as_far_as_its_log_allows() {
    let (s, _) = merged_runs();
    forget_runs(&s);
    let runs = s.ebbtide("runs old --json").exits(0).json_lines();
    assert_eq!((runs.len(), &runs[15]["archived"]), (16, &5.into()));
    let first = id_of(&runs[15]);
    assert_eq!(found(&s, &format!("--run {first}")), [1, 2, 3, 4, 5]);

    s.ebbtide("erase old --match id=2 --reason asked --yes").exits(0);
    forget_runs(&s);
    s.ebbtide(&format!("restore old --run {first}")).exits(2).says("cannot tell them apart");
    s.ebbtide(&format!("find old --run {first}")).exits(5).says("cannot tell them apart");

    let fixture = project_file("tests/fixtures/archive-1");
    let listed = Command::new(&fixture, "runs --archive archive --json").run().exits(0);
    assert!(listed.json_lines().iter().any(|run| run["archived"].as_u64() > Some(0)));
}

#[test]
fn a_killed_run_is_listed_and_undone() {
    let s = shop(Engine::Sqlite, "");
    let before = everything(&s);
    s.batches_of(15).command("run").crash_at("checkpointed").run().exits(137);
    s.ebbtide("runs").exits(0).says("unfinished");
    assert_ne!(everything(&s), before);
    s.ebbtide("restore old --run last --in-place").exits(0);
    assert_eq!(everything(&s), before);
}

#[test]
fn the_hold_follows_the_rows_after_the_policy_is_corrected() {
    let s = shop(Engine::Sqlite, "");
    s.sql("ALTER TABLE orders ADD COLUMN closed_at TEXT DEFAULT '2015-01-01 00:00:00'");
    s.sql("CREATE TABLE tags (id INTEGER PRIMARY KEY, order_id INTEGER); INSERT INTO tags VALUES (1, 1)");
    s.policy("children = ['notes', 'items', { table = 'tags', on = { order_id = 'id' } }]").run();
    s.policy("age_column = 'closed_at'\nchildren = ['notes', 'items']");
    s.configure(
        "[policies.tags]\ndatabase = 'main'\ntable = 'tags'\naction = 'purge'\nwhere = 'id > 0'",
    );
    s.ebbtide("restore old --before 2002-01-01 --in-place").exits(0);
    s.ebbtide("run").exits(0);
    assert_eq!((s.ints("SELECT id FROM orders"), s.count("tags")), (ids(1..=10), 1));
}

#[test]
fn an_undo_leaves_an_earlier_restores_hold_alone() {
    let s = shop(Engine::Sqlite, "");
    let first = id_of(&s.unset("policies.old.before").policy_where("orders", "id = 1").run());
    s.policy("where = 'id <= 2'").run();
    let both = "restore old --in-place --match id=1 --match id=2";
    s.ebbtide(both).exits(0);
    s.ebbtide(&format!("{both} --run {first}")).exits(0);
    assert_eq!(s.run()["kept"]["held"], 2);
}

#[test]
fn a_changed_column_is_skipped_or_renamed_in_its_own_table_only() {
    let s = shop(Engine::Sqlite, "");
    s.sql("ALTER TABLE items ADD COLUMN status TEXT; UPDATE items SET status = 'precious'");
    s.run();
    s.sql("ALTER TABLE orders DROP COLUMN status; ALTER TABLE notes RENAME COLUMN id TO note_id");
    s.ebbtide(
        "restore old --run last --in-place --skip-column status --rename-column Notes.id=note_id",
    )
    .exits(0);
    assert_eq!((s.count("items WHERE status = 'precious'"), s.count("notes")), (40, 80));
}

#[test]
fn children_whose_rowids_were_taken_return_all_the_same() {
    let s = shop(Engine::Sqlite, "");
    s.sql("CREATE TABLE tags (order_id INTEGER REFERENCES orders, tag TEXT); CREATE INDEX tags_order ON tags (order_id)");
    s.sql("INSERT INTO tags VALUES (1, 'a'), (1, 'a')");
    s.policy("children = ['notes', 'items', 'tags']").run();
    s.sql("INSERT INTO tags VALUES (20, 'b')");
    for _ in 0..2 {
        s.ebbtide("restore old --run last --in-place").exits(0);
    }
    assert_eq!(contents(&s, "tags"), [["1", "a"], ["1", "a"], ["20", "b"]]);
}

#[test]
fn a_restore_names_the_work_that_it_did_not_look_at() {
    let s = shop(Engine::Sqlite, "");
    s.batches_of(15).command("run").crash_at("checkpointed").run().exits(137);
    s.run();
    s.ebbtide("restore old --run last").exits(0).says("To undo both, add --run");
    s.configure("[policies.more]\ndatabase = 'main'\ntable = 'orders'\naction = 'archive'\nwhere = 'id = 20'\nchildren = ['notes', 'items']");
    s.ebbtide("run more").exits(0);
    s.ebbtide("restore old --match id=20").exits(0).says("The rows that more archived");
    s.ebbtide("runs --archive nowhere").exits(2).says("holds no archive");
}

#[test]
fn a_purge_and_an_unknown_run_cannot_be_undone() {
    let s = shop(Engine::Sqlite, "");
    s.ebbtide("restore old --run last").exits(2).says("no run of old has taken rows");
    s.policy("where = 'id = 1'").run();
    s.policy("action = 'purge'\nwhere = 'id > 1'").run();
    s.ebbtide("restore old --run last").exits(2).says("purged 9 rows");
    s.ebbtide("find old --run 0123").exits(2).says("has no run 0123");
    s.ebbtide("runs --limit 1").exits(0).says("9 purged").says("1 older");
}
