//! The table changing under a run.

use super::*;

each_engine!(
    a_column_added_mid_run_is_archived_from_then_on,
    old_and_new_files_restore_across_a_renamed_column,
    a_cascade_added_mid_run_stops_it,
    a_table_swapped_mid_run_is_checked_again,
);

fn change_after_two_batches(engine: Engine, change: &str) -> (Sandbox, Output) {
    let sandbox = Sandbox::with_events(engine, 100);
    sandbox.batches_of(10);
    let run = held_at(&sandbox, "before-batch@3");
    sandbox.sql(change);
    run.release("before-batch@3");
    let output = run.wait();
    (sandbox, output)
}

fn a_column_added_mid_run_is_archived_from_then_on(engine: Engine) {
    let (sandbox, output) = change_after_two_batches(
        engine,
        "ALTER TABLE events ADD COLUMN extra INTEGER NOT NULL DEFAULT 7",
    );
    output.exits(0);
    sandbox.assert_each_event_once(100);
    sandbox.ebbtide("restore old").exits(0);
    assert_eq!(
        [
            sandbox.count("events_restored WHERE extra IS NULL"),
            sandbox.count("events_restored WHERE extra = 7")
        ],
        [20, 30]
    );
    sandbox.ebbtide("restore old --in-place").exits(0);
    assert_eq!(sandbox.count("events WHERE extra = 7"), 100);
}

fn old_and_new_files_restore_across_a_renamed_column(engine: Engine) {
    let (sandbox, output) =
        change_after_two_batches(engine, "ALTER TABLE events RENAME COLUMN kind TO sort");
    output.exits(0);
    sandbox.assert_each_event_once(100);
    sandbox.ebbtide("restore old").exits(0);
    assert_eq!(
        sandbox.rows("SELECT count(kind), count(sort) FROM events_restored"),
        [["20", "30"]]
    );
    sandbox.ebbtide("restore old --in-place").exits(2).says("--rename-column");
    sandbox.ebbtide("restore old --in-place --rename-column kind=sort").exits(0);
    assert_eq!(sandbox.int("SELECT count(sort) FROM events"), 100);
}

fn a_cascade_added_mid_run_stops_it(engine: Engine) {
    let change = "CREATE TABLE marks (event_id BIGINT PRIMARY KEY, FOREIGN KEY (event_id) REFERENCES events (id) ON DELETE CASCADE);
                  INSERT INTO marks VALUES (25)";
    let (sandbox, output) = change_after_two_batches(engine, change);
    assert_eq!(output.exits(1).says("marks").json()["reason"], "schema_changed");
    assert_eq!([sandbox.count("marks"), sandbox.count("events")], [1, 80]);
    sandbox.assert_each_event_once(100);
}

fn a_table_swapped_mid_run_is_checked_again(engine: Engine) {
    let change = format!(
        "CREATE TABLE fresh (id BIGINT PRIMARY KEY, created_at {} NOT NULL, note VARCHAR(9));
         INSERT INTO fresh SELECT id, created_at, 'new' FROM events;
         ALTER TABLE events RENAME TO stale; ALTER TABLE fresh RENAME TO events",
        engine.pick("timestamptz", "DATETIME(6)", "TEXT")
    );
    let (sandbox, output) = change_after_two_batches(engine, &change);
    output.exits(0);
    assert_eq!([sandbox.count("stale"), sandbox.count("events")], [80, 50]);
    sandbox.ebbtide("restore old").exits(0);
    assert_eq!(
        sandbox.rows("SELECT count(payload), count(note) FROM events_restored"),
        [["20", "30"]]
    );
}
