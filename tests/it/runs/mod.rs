//! The loop: faults, families, destinations and restore.

mod across_engines;
mod basics;
mod concurrency;
mod copies;
pub mod crashes;
mod cutoffs;
mod dry_restores;
mod durability;
mod families;
mod faults;
mod into;
mod lookup;
mod lost_copies;
mod partitions;
mod restore;
mod restore_holds;
mod schema_changes;
mod settling;
mod undo;
mod versions;
mod workers;
mod write_access;

use crate::support::*;

/// A table's rows, in an order that does not depend on how they are stored.
fn contents(sandbox: &Sandbox, from: &str) -> Vec<Vec<String>> {
    let mut rows = sandbox.rows(&format!("SELECT * FROM {from}"));
    rows.sort();
    rows
}

fn ids(range: std::ops::RangeInclusive<i64>) -> Vec<i64> {
    range.collect()
}

/// Runs a restore after its dry run, asserts that the two agree, and returns both reports.
#[track_caller]
fn restore_as_foreseen(sandbox: &Sandbox, arguments: &str, exit: i32) -> [serde_json::Value; 2] {
    let files = || {
        let paths = [sandbox.files("archive"), sandbox.files("state")].concat();
        paths.into_iter().map(|path| (std::fs::read(&path).unwrap(), path)).collect::<Vec<_>>()
    };
    let before = files();
    let dry =
        sandbox.ebbtide(&format!("restore old {arguments} --dry-run --json")).exits(exit).json();
    assert!(files() == before, "the dry run changed a file");
    let real = sandbox.ebbtide(&format!("restore old {arguments} --json")).exits(exit).json();
    for (key, value) in real.as_object().unwrap() {
        assert!(
            ["hold", "head"].contains(&key.as_str()) || dry[key] == *value,
            "{key}: {dry}\n{real}"
        );
    }
    [dry, real]
}

/// Starts a run that stands at a fail point.
fn held_at(sandbox: &Sandbox, step: &str) -> Process {
    let mut run = sandbox.command("run --json").hold_at(step).spawn();
    run.wait_at(step);
    run
}

/// Makes a change while a run stands between its copy and its first delete.
fn run_around(sandbox: &Sandbox, change: &str) -> Output {
    let run = held_at(sandbox, "before-batch");
    sandbox.sql(change);
    run.release("before-batch");
    run.wait()
}

/// 20 orders, of which the first 10 have expired, each with 2 items that have 2 notes each.
fn shop(engine: Engine, on_delete: &str) -> Sandbox {
    let sandbox = Sandbox::new(engine);
    let moment = engine.pick("timestamptz", "DATETIME", "TEXT");
    sandbox.sql(&format!(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, status VARCHAR(9), created_at {moment} NOT NULL);
         CREATE TABLE items (order_id INTEGER NOT NULL, line INTEGER NOT NULL, id INTEGER, PRIMARY KEY (order_id, line),
           FOREIGN KEY (order_id) REFERENCES orders (id) {on_delete});
         CREATE TABLE notes (id INTEGER PRIMARY KEY, order_id INTEGER, line INTEGER, body VARCHAR(9),
           FOREIGN KEY (order_id, line) REFERENCES items (order_id, line) {on_delete});
         CREATE INDEX notes_item ON notes (order_id, line)"
    ));
    let values =
        |count: i64, row: &dyn Fn(i64) -> String| (0..count).map(row).collect::<Vec<_>>().join(",");
    let orders = values(20, &|n| {
        format!("({}, 'closed', '{}-01-01 00:00:00')", n + 1, if n < 10 { 2001 } else { 2026 })
    });
    let items = values(40, &|n| format!("({}, {}, {})", n / 2 + 1, n % 2, n + 1));
    let notes = values(80, &|n| format!("({}, {}, {}, 'note')", n + 1, n / 4 + 1, n / 2 % 2));
    sandbox.sql(&format!("INSERT INTO orders VALUES {orders}; INSERT INTO items VALUES {items}; INSERT INTO notes VALUES {notes}"));
    sandbox
        .unset("policies.old.retain")
        .policy("table = 'orders'\nbefore = '2020-01-01'\nchildren = ['notes', 'items']");
    sandbox
}

/// Sends the policy's rows to `history` in the same database.
fn archive_into_history(sandbox: &Sandbox, table: &str) {
    sandbox.policy(&format!("into = {{ database = 'main', table = '{table}_history' }}"));
    waive_durability(sandbox);
}

/// The tests' servers never flush, which makes them fast.
fn waive_durability(sandbox: &Sandbox) {
    sandbox.policy("waive = ['durability']");
}
