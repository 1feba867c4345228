//! `restore` and `find` take no lock, so the files that they mean to read may be replaced.

use super::*;

/// Runs a command that stands at a step while something else happens.
fn around(s: &Sandbox, command: &str, step: &str, change: impl FnOnce()) -> Output {
    let mut reader = s.command(command).hold_at(step).spawn();
    reader.wait_at(step);
    change();
    reader.release(step);
    reader.wait()
}

/// The roots and the children that were restored, and those that were there already.
fn counts(report: &Value) -> [i64; 4] {
    let items = &report["children"][0];
    [&report["restored"], &items["restored"], &report["present"], &items["present"]]
        .map(|count| count.as_i64().unwrap())
}

fn archive_one_by_one(s: &Sandbox, ids: impl IntoIterator<Item = i64>) {
    ids.into_iter().for_each(|id| _ = s.policy(&format!("where = 'id <= {id}'")).run());
}

#[test]
fn a_restore_goes_on_past_an_erasure() {
    let s = shop(Engine::Sqlite);
    archive_one_by_one(&s, [10, 20]);
    let erase = || _ = s.ebbtide("erase old --match id=3 --reason asked --yes").exits(0);
    let report = around(&s, "restore old --json", "restored", erase).exits(0).json();
    assert_eq!(counts(&report), [19, 38, 0, 0]);
    assert_eq!((s.count("orders_restored"), s.count("items_restored WHERE order_id = 3")), (19, 0));
}

#[test]
fn a_restore_goes_on_past_a_seal() {
    let s = shop(Engine::Sqlite);
    s.batches_of(15).command("run").crash_at("checkpointed").run().exits(137);
    let settle = || _ = s.command("run").crash_at("settled").run().exits(137);
    let report = around(&s, "restore old --json", "restored", settle).exits(0).json();
    assert_eq!(counts(&report), [20, 10, 0, 0]);
}

#[test]
fn a_restore_and_a_search_give_each_row_once_across_a_merge() {
    let s = shop(Engine::Sqlite);
    archive_one_by_one(&s, 1..=15);
    let mut found = Vec::new();
    let merge = || {
        let run = || archive_one_by_one(&s, [16]);
        found = around(&s, "find old --json", "find-segment@4", run).exits(0).json_lines();
    };
    let report = around(&s, "restore old --json", "restored@5", merge).exits(0).json();
    assert_eq!(s.files("archive/main/orders/data").len(), 1);
    assert_eq!(counts(&report), [16, 32, 0, 0]);
    let ids: Vec<_> = found.iter().map(|row| row["id"].as_i64().unwrap()).collect();
    assert_eq!(ids, Vec::from_iter(1..=16));
}

#[test]
fn a_file_that_is_simply_gone_is_still_an_error() {
    let s = archived_shop();
    let remove = || fs::remove_file(&s.files("archive/main/items/data")[0]).unwrap();
    around(&s, "restore old", "restored", remove).exits(1).says("is missing");
}
