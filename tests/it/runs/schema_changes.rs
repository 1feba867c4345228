//! The table changing under a run.

use super::*;

each_engine!(
    a_column_added_mid_run_is_archived_from_then_on,
    old_and_new_files_restore_across_a_renamed_column,
    a_cascade_added_mid_run_stops_it,
    a_table_swapped_mid_run_is_checked_again,
);

on_engines!([mysql, mariadb]:
    a_table_that_loses_its_transactions_mid_run_loses_no_row,
    a_rollback_that_warns_is_checked_against_the_table,
);

fn a_table_that_loses_its_transactions_mid_run_loses_no_row(engine: Engine) {
    let changes = [
        "ALTER TABLE events ENGINE = MyISAM",
        "CREATE TABLE fresh LIKE events; ALTER TABLE fresh ENGINE = MyISAM;
         INSERT INTO fresh SELECT * FROM events; RENAME TABLE events TO stale, fresh TO events",
    ];
    for change in changes {
        let (sandbox, output) = change_after_two_batches(engine, change);
        assert_eq!(output.exits(1).says("MyISAM").json()["reason"], "schema_changed");
        assert_eq!(sandbox.count("events"), 80);
        sandbox.assert_each_event_once(100);
    }
}

/// An allowed trigger writes to a table with no transactions, so every rollback warns.
fn a_rollback_that_warns_is_checked_against_the_table(engine: Engine) {
    let options = if engine == Engine::Mysql {
        &["skip_log_bin=1", "gtid_mode=OFF", "enforce_gtid_consistency=OFF"][..]
    } else {
        &[]
    };
    let sandbox = Sandbox::on(&Server::private(engine, options));
    sandbox.load_events(100);
    sandbox.sql("CREATE TABLE notes (id BIGINT) ENGINE = MyISAM");
    sandbox.sql(
        "CREATE TRIGGER noted AFTER DELETE ON events FOR EACH ROW BEGIN INSERT INTO notes VALUES (OLD.id);
         IF OLD.id = 7 THEN SIGNAL SQLSTATE '45000'; END IF; END",
    );
    let summary =
        sandbox.policy("allow_triggers = ['noted']").ebbtide("run --json").exits(5).json();
    assert_eq!((&summary["deleted"], &summary["kept"]["failed"]), (&49.into(), &1.into()));
    sandbox.assert_each_event_once(100);
}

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
