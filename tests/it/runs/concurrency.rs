//! The application at work beside a run.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

each_engine!(
    a_row_updated_after_its_copy_is_archived_as_updated,
    a_row_that_stops_matching_stays_and_leaves_the_archive,
    a_row_inserted_into_a_copied_range_is_not_deleted_unarchived,
    a_second_runner_stops_and_says_who_holds_the_table,
    a_reused_key_keeps_and_restores_both_versions,
    a_row_that_cannot_be_deleted_is_isolated,
);
each_server!(
    concurrent_updates_are_neither_lost_nor_deadlocked,
    a_locked_row_stays_and_the_rest_goes,
    a_frozen_agent_loses_its_row_locks,
);

fn a_row_updated_after_its_copy_is_archived_as_updated(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    let summary = run_around(&sandbox, "UPDATE events SET account_id = -7 WHERE id IN (5, 100)")
        .exits(0)
        .json();
    assert_eq!(summary["deleted"], 100);
    assert_eq!(sandbox.archived("main/events", "account_id")[..2], [-7, -7]);
    sandbox.assert_each_event_once(200);
}

fn a_row_that_stops_matching_stays_and_leaves_the_archive(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    run_around(&sandbox, "UPDATE events SET created_at = '2099-01-01 00:00:00' WHERE id = 5")
        .exits(0);
    assert_eq!(sandbox.ints("SELECT id FROM events WHERE id <= 100"), [5]);
    sandbox.assert_each_event_once(200);
    sandbox.ebbtide("verify").exits(0);
}

fn a_row_inserted_into_a_copied_range_is_not_deleted_unarchived(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    sandbox.sql(
        "CREATE TABLE late AS SELECT * FROM events WHERE id = 30; DELETE FROM events WHERE id = 30",
    );
    run_around(&sandbox, "INSERT INTO events SELECT * FROM late").exits(0);
    assert_eq!(sandbox.archived("main/events", "id"), ids(1..=100));
}

fn concurrent_updates_are_neither_lost_nor_deadlocked(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 3_000);
    sandbox.sql("UPDATE events SET account_id = 0");
    sandbox.throttle("max_batch = 40\nworkers = 2");
    let is_done = AtomicBool::new(false);
    let updates = std::thread::scope(|scope| {
        let application = scope.spawn(|| {
            let (session, mut dice, mut updates) =
                (sandbox.session(), fastrand::Rng::with_seed(1), 0);
            while !is_done.load(Ordering::SeqCst) {
                // Two rows just ahead of the run, against key order: the makings of a deadlock.
                let first = session.int("SELECT min(id) FROM events") + dice.i64(0..60);
                session.sql("BEGIN");
                for id in [first + 20, first] {
                    updates += session.sql(&format!(
                        "UPDATE events SET account_id = account_id + 1 WHERE id = {id}"
                    ));
                }
                session.sql("COMMIT");
            }
            updates
        });
        let run = sandbox.ebbtide("run");
        is_done.store(true, Ordering::SeqCst);
        assert!([0, 3, 5].contains(&run.code), "{run}");
        application.join().unwrap()
    });
    sandbox.run();
    let archived: i64 = sandbox.archived("main/events", "account_id").iter().sum();
    assert!(archived > 0);
    assert_eq!(archived + sandbox.int("SELECT sum(account_id) FROM events"), updates as i64);
    sandbox.assert_each_event_once(3_000);
}

fn a_second_runner_stops_and_says_who_holds_the_table(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    let first = held_at(&sandbox, "before-batch");
    let second = sandbox.ebbtide("run --json").exits(3).says("another runner holds events: ");
    assert_eq!(second.json()["reason"], "busy");
    first.release("before-batch");
    assert_eq!(first.wait().exits(0).json()["deleted"], 100);
}

fn a_locked_row_stays_and_the_rest_goes(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 400);
    let application = sandbox.session();
    application.sql("BEGIN; UPDATE events SET kind = 'held' WHERE id = 77; UPDATE events SET kind = 'young' WHERE id = 201");
    let summary = sandbox.ebbtide("run --json").exits(5).json();
    assert_eq!([&summary["deleted"], &summary["kept"]["locked"]], [199, 1]);
    assert_eq!(summary["reason"], "rows_locked");
    application.sql("COMMIT");
    sandbox.assert_each_event_once(400);
    assert_eq!(sandbox.run()["deleted"], 1);
}

fn a_row_that_cannot_be_deleted_is_isolated(engine: Engine) {
    for action in ["archive", "purge"] {
        let sandbox = Sandbox::with_events(engine, 200);
        // Row 31 fails for good. On the servers, row 64 fails once, as a deadlock's victim does.
        sandbox.sql(engine.pick(
            "CREATE SEQUENCE tries;
             CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               IF OLD.id = 31 THEN RAISE 'no'; END IF;
               IF OLD.id = 64 THEN IF nextval('tries') = 1 THEN RAISE deadlock_detected; END IF; END IF;
               RETURN OLD; END $$;
             CREATE TRIGGER guard BEFORE DELETE ON events FOR EACH ROW EXECUTE FUNCTION guard()",
            "CREATE TRIGGER guard BEFORE DELETE ON events FOR EACH ROW BEGIN
               IF OLD.id = 31 THEN SIGNAL SQLSTATE '45000'; END IF;
               IF OLD.id = 64 AND @tried IS NULL THEN SET @tried = 1; SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213; END IF;
             END",
            "CREATE TRIGGER guard BEFORE DELETE ON events WHEN OLD.id = 31 BEGIN SELECT RAISE(ABORT, 'no'); END",
        ));
        sandbox.policy(&format!("allow_triggers = ['guard']\naction = '{action}'"));
        let summary = sandbox.ebbtide("run --json").exits(5).json();
        assert_eq!([&summary["deleted"], &summary["kept"]["failed"]], [99, 1]);
        assert_eq!(sandbox.ints("SELECT id FROM events WHERE id <= 100"), [31]);
        if action == "archive" {
            sandbox.assert_each_event_once(200);
        }
    }
}

fn a_frozen_agent_loses_its_row_locks(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    let run = held_at(&sandbox, "before-commit");
    run.signal("STOP");
    // This waits for the row's lock, which only the server can take away from the frozen agent.
    sandbox.sql(engine.pick("SET lock_timeout = '45s'", "SET innodb_lock_wait_timeout = 45", ""));
    assert_eq!(sandbox.sql("UPDATE events SET account_id = -1 WHERE id = 1"), 1);
    run.release("before-commit");
    run.signal("CONT");
    run.wait().exits(0);
    assert_eq!(sandbox.archived("main/events", "account_id")[0], -1);
    assert_eq!(sandbox.count("events"), 100);
}

fn a_reused_key_keeps_and_restores_both_versions(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 20);
    sandbox.sql("CREATE TABLE reborn AS SELECT * FROM events WHERE id = 3; UPDATE reborn SET kind = 'reborn'");
    // Nothing records that the first version was deleted, so only the rule for reused keys keeps it.
    sandbox.command("run").crash_at("committed").run().exits(137);
    sandbox.lose_state();
    sandbox.sql("INSERT INTO events SELECT * FROM reborn");
    assert_eq!(sandbox.run()["unconfirmed"], 10);
    sandbox.ebbtide("restore old").exits(0);
    assert_eq!(
        sandbox.rows("SELECT kind FROM events_restored WHERE id = 3 ORDER BY kind"),
        [["reborn"], ["refund"]]
    );
}
