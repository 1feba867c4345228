//! Waits on locks, in both directions.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use super::{batches, finish, purging, start, wait_for_signal};
use crate::support::{Engine, Sandbox, Server, Session, each_server, on_engines};

each_server!(a_lock_wait_shrinks_the_batch, a_batch_gives_way_to_a_waiting_application);

/// The sizes of the first batch that ended this way, and of the next.
fn sizes_around(batches: &[Value], end: &str) -> (u64, u64) {
    let at = batches.iter().position(|batch| batch["end"] == end).expect("no batch ended that way");
    (batches[at]["size"].as_u64().unwrap(), batches[at + 1]["size"].as_u64().unwrap())
}

fn a_lock_wait_shrinks_the_batch(engine: Engine) {
    let sandbox = purging(engine, 4_000);
    let application = sandbox.session();
    application.sql("BEGIN");
    application.sql("UPDATE events SET kind = 'held' WHERE id = 700");
    let mut run = start(sandbox.throttle("max_batch = 200\nbatch_time = '10s'"));
    run.wait_for_log("LockWait");
    application.sql("COMMIT");
    let output = run.wait().exits(0);
    let batches = batches(&output.stderr);
    assert_eq!(sizes_around(&batches, "LockWait"), (200, 100));
    assert!(
        batches.iter().rev().take(4).any(|batch| batch["size"] == 200),
        "it grows back: {batches:?}"
    );
    assert_eq!(sandbox.count("events"), 2_000);
}

fn a_batch_gives_way_to_a_waiting_application(engine: Engine) {
    // Other tests that read InnoDB's lock tables would keep them from being refreshed.
    let server = Server::private(engine, &[]);
    let sandbox = Sandbox::on(&server);
    sandbox.load_events(400);
    // The first batch to reach row 50 stalls there, with the rows before it locked.
    sandbox.sql(engine.pick(
        "CREATE SEQUENCE tries;
         CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
           IF OLD.id = 50 THEN IF nextval(''tries'') = 1 THEN PERFORM pg_sleep(25); END IF; END IF;
           RETURN OLD;
         END';
         CREATE TRIGGER slow BEFORE DELETE ON events FOR EACH ROW EXECUTE FUNCTION slow()",
        "CREATE TRIGGER slow BEFORE DELETE ON events FOR EACH ROW
           IF OLD.id = 50 AND @tried IS NULL THEN SET @tried = 1; SET @slept = SLEEP(25); END IF",
        "",
    ));
    let mut run = start(sandbox.policy("action = 'purge'\nallow_triggers = ['slow']"));
    let stalled = engine.pick(
        "pg_stat_activity WHERE wait_event = 'PgSleep'",
        "information_schema.processlist WHERE state = 'User sleep'",
        "",
    );
    run.wait_until("the batch stalls", || sandbox.count(stalled) == 1);

    // Only a rollback leaves the row there to be updated.
    assert_eq!(sandbox.sql("UPDATE events SET created_at = now() WHERE id = 1"), 1);
    let output = run.wait().exits(0).says("giving way");
    let (before, after) = sizes_around(&batches(&output.stderr), "Interrupted");
    assert!(after <= before / 4, "{before}, then {after}");
    assert_eq!(sandbox.ints("SELECT id FROM events WHERE id <= 200"), [1]);
}

on_engines!([mysql, mariadb]: a_batch_gives_way_to_a_wait_through_a_secondary_index);
fn a_batch_gives_way_to_a_wait_through_a_secondary_index(engine: Engine) {
    let server = Server::private(engine, &[]);
    let sandbox = Sandbox::on(&server);
    sandbox.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, code INT UNIQUE, state CHAR(3));
         INSERT INTO t VALUES (1, 11, 'old'), (2, 12, 'old'), (3, 13, 'old')",
    );
    sandbox.sql(
        "CREATE TRIGGER slow BEFORE DELETE ON t FOR EACH ROW
         IF OLD.id = 3 AND @tried IS NULL THEN SET @tried = 1; SET @slept = SLEEP(25); END IF",
    );
    sandbox.policy_where("t", "state = 'old'");
    let mut run = start(sandbox.policy("action = 'purge'\nallow_triggers = ['slow']"));
    run.wait_until("the batch stalls", || {
        sandbox.count("information_schema.processlist WHERE state = 'User sleep'") == 1
    });

    // Only a rollback leaves the row there to be updated.
    assert_eq!(sandbox.sql("UPDATE t SET state = 'new' WHERE code = 11"), 1);
    run.wait().exits(0).says("giving way");
    assert_eq!(sandbox.ints("SELECT id FROM t"), [1]);
}

#[test]
fn another_sqlite_writer_gets_its_turn() {
    let sandbox = purging(Engine::Sqlite, 200_000);
    sandbox.sql("PRAGMA journal_mode = WAL");
    sandbox.sql("CREATE TABLE writes (oldest integer)");
    let is_over = AtomicBool::new(false);
    let summary = std::thread::scope(|scope| {
        let url = sandbox.url.clone();
        let is_over = &is_over;
        scope.spawn(move || {
            let writer = Session::new(&url);
            while !is_over.load(Ordering::Relaxed) {
                writer.sql("INSERT INTO writes SELECT min(id) FROM events");
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        });
        let output = sandbox.throttle("max_batch = 4000").ebbtide("run --json");
        is_over.store(true, Ordering::Relaxed);
        output.exits(0).json()
    });
    assert!(summary["throttled_ms"]["other_writers"].as_u64() > Some(0), "{summary}");
    let turns = sandbox.int("SELECT count(DISTINCT oldest) FROM writes");
    assert!(turns >= 8, "the writer got in between only {turns} batches");
}

#[test]
fn the_sqlite_log_stays_bounded_while_a_reader_pins_it() {
    let sandbox = purging(Engine::Sqlite, 100_000);
    sandbox.sql("PRAGMA journal_mode = WAL");
    sandbox.sql("PRAGMA wal_checkpoint(TRUNCATE)");
    let wal = format!("{}-wal", sandbox.text("SELECT file FROM pragma_database_list"));
    let reader = sandbox.session();
    reader.sql("BEGIN");
    assert_eq!(reader.count("events"), 100_000);
    let mut run = start(
        sandbox.throttle("max_wal_size = '1MiB'\nmax_batch = 200\nmax_rows_per_second = 4000"),
    );
    wait_for_signal(&sandbox, &mut run, "wal_size", true);
    assert!(std::fs::metadata(&wal).unwrap().len() < 8 << 20);
    assert!(sandbox.count("events") > 90_000);
    reader.sql("COMMIT");
    assert_eq!(finish(&sandbox, run)["deleted"], 50_000);
}
