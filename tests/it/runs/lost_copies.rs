//! A destination that loses a segment's copies, or can no longer keep them, in mid-run.

use std::fs;

use super::*;

/// Makes a change between the first batch and the second, which must not delete anything.
#[track_caller]
fn assert_stops_after(sandbox: &Sandbox, table: &str, left: i64, change: impl FnOnce()) -> Output {
    let run = held_at(sandbox, "before-batch@2");
    change();
    run.release("before-batch@2");
    let output = run.wait().exits(1);
    assert_eq!(sandbox.count(table), left, "{output}");
    output
}

fn events_into_history(engine: Engine) -> Sandbox {
    let sandbox = Sandbox::with_events(engine, 200);
    archive_into_history(sandbox.batches_of(10), "events");
    sandbox
}

each_engine!(a_table_that_loses_its_rows_stops_the_next_batch, so_does_a_childs_table);
fn a_table_that_loses_its_rows_stops_the_next_batch(engine: Engine) {
    let empty = "CREATE TABLE empty_copy AS SELECT * FROM events_history WHERE id < 0";
    let rename = "ALTER TABLE empty_copy RENAME TO events_history";
    for change in [
        engine.pick("TRUNCATE", "TRUNCATE", "DELETE FROM").to_owned() + " events_history",
        "DELETE FROM events_history WHERE id = 15".to_owned(),
        "UPDATE events_history SET kind = 'masked'".to_owned(),
        "DROP TABLE events_history".to_owned(),
        format!("{empty}; DROP TABLE events_history; {rename}"),
        format!("{empty}; ALTER TABLE events_history RENAME TO aside; {rename}"),
    ] {
        let sandbox = events_into_history(engine);
        let output = assert_stops_after(&sandbox, "events", 190, || _ = sandbox.sql(&change));
        assert_eq!(output.json()["reason"], "damage", "{change}");
        sandbox.batches_of(100).run();
        assert_eq!(sandbox.count("events_history WHERE id > 10 AND kind <> 'masked'"), 90);
    }
}

fn so_does_a_childs_table(engine: Engine) {
    let sandbox = shop(engine, "");
    archive_into_history(sandbox.batches_of(7), "orders");
    assert_stops_after(&sandbox, "notes", 76, || _ = sandbox.sql("DELETE FROM notes_history"))
        .says("notes_history");
}

each_server!(a_table_that_becomes_unfit_stops_the_next_batch);
fn a_table_that_becomes_unfit_stops_the_next_batch(engine: Engine) {
    let postgres = ["ALTER amount TYPE numeric(10,0)", "SET UNLOGGED"];
    for change in engine.pick(postgres, ["MODIFY amount DECIMAL(10,0)", "ENGINE = MyISAM"], [""; 2])
    {
        let sandbox = events_into_history(engine);
        let alter = format!("ALTER TABLE events_history {change}");
        assert_stops_after(&sandbox, "events", 190, || _ = sandbox.sql(&alter));
        sandbox.ebbtide("run").exits(2).says("events_history");
    }
}

each_engine!(a_harmless_change_of_the_table_is_checked_and_the_run_goes_on);
fn a_harmless_change_of_the_table_is_checked_and_the_run_goes_on(engine: Engine) {
    let sandbox = events_into_history(engine);
    run_around(&sandbox, "ALTER TABLE events_history ADD extra INTEGER").exits(0).says("altered");
    assert_eq!(sandbox.ints("SELECT id FROM events_history ORDER BY id"), ids(1..=100));
    sandbox.ebbtide("verify").exits(0);
}

#[test]
fn a_sqlite_destination_that_is_removed_stops_the_next_batch() {
    let sandbox = events_into_history(Engine::Sqlite);
    sandbox.write("history.db", "");
    sandbox
        .configure("databases.history.url = 'sqlite:history.db'")
        .policy("into.database = 'history'");
    let remove = || fs::remove_file(sandbox.path("history.db")).unwrap();
    assert_stops_after(&sandbox, "events", 190, remove).says("removed or replaced");
}

#[test]
fn a_file_or_a_folder_that_is_lost_stops_the_next_batch_until_it_is_back() {
    for (lost, stand_in) in
        [("archive", false), ("archive", true), ("log", false), ("file", false), ("file", true)]
    {
        let sandbox = Sandbox::with_events(Engine::Sqlite, 200);
        let (mut path, aside) = (sandbox.path("archive"), sandbox.path("aside"));
        let output = assert_stops_after(sandbox.batches_of(10), "events", 190, || {
            match lost {
                "log" => path.push("main/events/log"),
                "file" => path = sandbox.files("archive/main/events/data").remove(0),
                _ => {}
            }
            fs::rename(&path, &aside).unwrap();
            match (lost, stand_in) {
                ("file", true) => {
                    fs::write(&path, vec![0; fs::read(&aside).unwrap().len()]).unwrap()
                }
                (_, true) => fs::create_dir_all(&path).unwrap(),
                _ => {}
            }
        });
        assert_eq!(output.json()["reason"], "damage");
        if path.is_dir() {
            fs::remove_dir_all(&path).unwrap();
        }
        fs::rename(&aside, &path).unwrap();
        sandbox.run();
        sandbox.assert_each_event_once(200);
        sandbox.ebbtide("verify").exits(0);
    }
}

#[test]
fn an_identical_copy_of_a_file_will_do() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 200);
    let run = held_at(&sandbox, "before-batch");
    let file = sandbox.files("archive/main/events/data").remove(0);
    fs::copy(&file, sandbox.path("copy")).unwrap();
    fs::rename(sandbox.path("copy"), &file).unwrap();
    run.release("before-batch");
    run.wait().exits(0);
    sandbox.assert_each_event_once(200);
}

each_engine!(a_table_that_is_lost_between_two_segments_stops_the_next_batch);
fn a_table_that_is_lost_between_two_segments_stops_the_next_batch(engine: Engine) {
    for change in ["DELETE FROM events_history", "DROP TABLE events_history"] {
        let sandbox = Sandbox::with_events(engine, 20);
        archive_into_history(&sandbox, "events");
        let run = held_at(&sandbox, "before-recount");
        sandbox.sql(change);
        sandbox.sql("UPDATE events SET created_at = '2001-01-01 00:00:00' WHERE id = 20");
        run.release("before-recount");
        run.wait().exits(1).says("has lost rows that this run moved to it");
        assert_eq!(sandbox.count("events"), 10);
    }
}
