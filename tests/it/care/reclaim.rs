use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use super::webhook::SECRET;
use crate::support::{Command, Engine, Sandbox, Server, each_engine, on_engines, wait_until};

const ROWS: i64 = 16_000;

/// A table whose older three quarters are gone.
fn purged(sandbox: Sandbox) -> Sandbox {
    sandbox.load_events(ROWS as u64);
    if sandbox.engine == Engine::Postgres {
        sandbox.sql("ALTER TABLE events SET (autovacuum_enabled = off)");
    }
    // InnoDB keeps a file about 8 MiB ahead of its rows, so a small one has little to return.
    if sandbox.engine.speaks_mysql() {
        sandbox.sql("ALTER TABLE events ADD extra text");
        sandbox.sql("UPDATE events SET extra = repeat('x', 4000) WHERE id <= 3000");
    }
    sandbox.sql(&format!("DELETE FROM events WHERE id <= {}", ROWS * 3 / 4));
    sandbox
}

fn with_repack(sandbox: Sandbox) -> Sandbox {
    if sandbox.engine == Engine::Postgres {
        sandbox.sql("CREATE EXTENSION pg_repack");
    }
    sandbox
}

fn file_bytes(sandbox: &Sandbox) -> i64 {
    let file = match sandbox.engine {
        Engine::Postgres => return sandbox.int("SELECT pg_total_relation_size('events')"),
        Engine::Sqlite => {
            sandbox.rows("PRAGMA wal_checkpoint(TRUNCATE)");
            sandbox.path("source.db")
        }
        _ => sandbox.server().folder().join(format!("data/{}/events.ibd", sandbox.database)),
    };
    file.metadata().unwrap().len() as i64
}

#[track_caller]
fn assert_returned(report: &Value, method: &str) {
    assert_eq!((&report["outcome"], &report["method"]), (&"reclaimed".into(), &method.into()));
    let figure = |key: &str| report[key].as_f64().unwrap();
    assert!(
        (0.8..2.0).contains(&(figure("returned_bytes") / figure("estimate_bytes"))),
        "{report}"
    );
}

each_engine!(a_repack_returns_its_estimate_and_keeps_every_write);
fn a_repack_returns_its_estimate_and_keeps_every_write(engine: Engine) {
    let sandbox = with_repack(purged(Sandbox::new(engine)));
    let before = file_bytes(&sandbox);
    let estimate = sandbox.ebbtide("reclaim --json").exits(0).json();
    assert_eq!((&estimate["outcome"], &estimate["bytes"]), (&"estimated".into(), &before.into()));
    assert_eq!(estimate["blocks"].is_string(), engine == Engine::Sqlite);
    assert!(estimate["message"].is_null() && estimate["free_bytes"].is_u64(), "{estimate}");
    sandbox.ebbtide("reclaim").exits(0).says("Nothing was changed");
    assert_eq!(file_bytes(&sandbox), before);

    let sum = "SELECT sum(account_id) FROM events";
    let (first, is_done, writer) = (sandbox.int(sum), AtomicBool::new(false), sandbox.session());
    let (output, writes) = std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            let write = |_| {
                std::thread::sleep(std::time::Duration::from_millis(20));
                writer.sql(&format!(
                    "UPDATE events SET account_id = account_id + 1 WHERE id = {ROWS}"
                ))
            };
            (0..).take_while(|_| !is_done.load(Ordering::Relaxed)).map(write).sum::<u64>()
        });
        let output = sandbox.ebbtide("reclaim --yes --json");
        is_done.store(true, Ordering::Relaxed);
        (output, writing.join().unwrap())
    });
    assert_eq!(output.stderr.contains("VACUUM blocks every writer"), engine == Engine::Sqlite);
    let report = output.exits(0).json();
    assert_returned(&report, engine.pick("pg_repack", "online_alter", "vacuum"));
    let shrunk = before - file_bytes(&sandbox);
    // The writer goes on after Ebbtide has measured, and makes InnoDB extend the file.
    let regrowth = engine.pick(200_000, 9 << 20, 200_000);
    assert!(shrunk.abs_diff(report["returned_bytes"].as_i64().unwrap()) < regrowth, "{report}");
    assert!(
        shrunk as f64 >= 0.8 * estimate["estimate_bytes"].as_f64().unwrap(),
        "{shrunk} of {estimate}"
    );
    assert_eq!((sandbox.count("events"), sandbox.int(sum)), (ROWS / 4, first + writes as i64));
    sandbox.ebbtide("reclaim --yes").exits(0).says("Nothing is worth doing");
    sandbox.run();
}

on_engines!([postgres, mysql, mariadb]: a_repack_gives_way_to_an_open_transaction);
fn a_repack_gives_way_to_an_open_transaction(engine: Engine) {
    let sandbox = with_repack(purged(Sandbox::new(engine)));
    let (before, application) = (file_bytes(&sandbox), sandbox.session());
    application.sql(&format!("BEGIN; UPDATE events SET kind = 'mine' WHERE id = {ROWS}"));
    sandbox.ebbtide("reclaim --yes").exits(2).says("open transaction");
    application.sql("COMMIT");
    assert_eq!((file_bytes(&sandbox), sandbox.count("events WHERE kind = 'mine'")), (before, 1));
}

#[test]
fn a_repack_keeps_runs_away_ends_no_session_and_leaves_no_trigger() {
    let sandbox = with_repack(purged(Sandbox::new(Engine::Postgres)));
    let triggers = || sandbox.count("pg_trigger WHERE tgname = 'repack_trigger'");
    let mut reclaim = sandbox.command("reclaim --yes").hold_at("reclaim-locked").spawn();
    reclaim.wait_at("reclaim-locked");
    sandbox.ebbtide("run").exits(3).says("another runner");

    // pg_repack waits for this transaction after its copy, and then meets the next one at its swap.
    let (old, application) = (sandbox.session(), sandbox.session());
    old.sql("BEGIN; SELECT txid_current()");
    reclaim.release("reclaim-locked");
    let copied = "pg_indexes WHERE schemaname = 'repack' AND tablename LIKE 'table%'";
    reclaim.wait_until("the copy", || sandbox.count(copied) > 0);
    application.sql("BEGIN; SELECT count(*) FROM events");
    old.sql("COMMIT");
    reclaim.wait_for_log("pg_repack gave up");
    assert_eq!(triggers(), 1);
    sandbox.sql(&format!("UPDATE events SET kind = 'not blocked' WHERE id = {ROWS}"));
    application.sql("COMMIT");
    reclaim.wait().exits(2).says("open transaction");
    assert_eq!((triggers(), sandbox.count(copied), sandbox.count("events")), (0, 0, ROWS / 4));
}

#[test]
fn a_repack_takes_odd_names_passwords_and_one_partition_at_a_time() {
    let sandbox = with_repack(Sandbox::new(Engine::Postgres));
    let (user, password) = (sandbox.create_user(), format!("{SECRET}/@ x"));
    sandbox.sql(&format!(
        r#"ALTER USER {} SUPERUSER PASSWORD '{password}';
           CREATE TABLE t (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);
           CREATE TABLE "Lo w';--" PARTITION OF t FOR VALUES FROM (0) TO (5000) WITH (autovacuum_enabled = off);
           CREATE TABLE high PARTITION OF t DEFAULT;
           INSERT INTO t SELECT n, repeat('x', 400) FROM generate_series(1, 10000) n;
           DELETE FROM t WHERE id < 4000"#,
        user.name
    ));
    sandbox.connect_by(&user.url.replace(&user.password, &format!("{SECRET}%2F%40%20x")));
    let output = sandbox.policy_where("t", "id < 0").ebbtide("reclaim --yes --json").exits(0);
    let reports = output.json_lines();
    assert_returned(&reports[0], "pg_repack");
    assert_eq!(
        (&reports[1]["table"], &reports[1]["outcome"]),
        (&"high".into(), &"not_worthwhile".into())
    );
    assert!(!output.mentions(SECRET));

    sandbox
        .sql("ALTER TABLE high SET (autovacuum_enabled = off); DELETE FROM high WHERE id < 9000");
    sandbox.write("password", &password);
    sandbox.connect_by(&user.url.replace(&format!(":{}", user.password), ""));
    sandbox.configure("databases.main.password_file = 'password'");
    assert_returned(&sandbox.ebbtide("reclaim --yes --json").exits(0).json_lines()[1], "pg_repack");
}

#[test]
fn postgres_alone_rebuilds_indexes_online_and_the_table_only_when_told_to_block() {
    // Another test's open transaction would keep the deleted rows.
    let sandbox = Sandbox::on(&Server::private(Engine::Postgres, &[]));
    sandbox.load_events(ROWS as u64);
    sandbox
        .sql("ALTER TABLE events SET (autovacuum_enabled = off); CREATE INDEX ON events (payload)");
    sandbox.sql("DELETE FROM events WHERE id % 4 <> 0");
    let user = sandbox.create_user();
    sandbox.sql(&format!("GRANT SELECT ON events TO {}", user.name));
    sandbox.connect_by(&user.url).ebbtide("reclaim --yes").exits(2).says("only its owner");

    // An interrupted REINDEX leaves no invalid index.
    let old = sandbox.session();
    old.sql(&format!("BEGIN; UPDATE events SET kind = 'mine' WHERE id = {ROWS}"));
    sandbox.connect_by(&sandbox.url);
    wait_until("a note", || sandbox.ebbtide("reclaim").mentions("has had a transaction open"));
    let mut reclaim = sandbox.command("reclaim --yes").spawn();
    let invalid = || sandbox.count("pg_index WHERE NOT indisvalid");
    reclaim.wait_until("the new indexes", || invalid() > 0);
    reclaim.signal("TERM");
    let dropping =
        "pg_stat_activity WHERE datname = current_database() AND query LIKE 'DROP INDEX%'";
    reclaim.wait_until("the tidying", || sandbox.count(dropping) > 0);
    old.sql("COMMIT");
    reclaim.wait().exits(3);
    assert_eq!(invalid(), 0);

    let report = sandbox.ebbtide("reclaim --yes --json").exits(0).says("CREATE EXTENSION").json();
    assert_returned(&report, "reindex");
    sandbox.ebbtide("reclaim").exits(0).says("VACUUM FULL").says("--allow-blocking");
    sandbox.ebbtide("reclaim --yes").exits(2).says("--allow-blocking");
    let report = sandbox.ebbtide("reclaim --yes --allow-blocking --json").exits(0).json();
    assert_returned(&report, "vacuum_full");
}

on_engines!([mysql, mariadb]: a_fulltext_index_blocks_and_a_missing_grant_is_named);
fn a_fulltext_index_blocks_and_a_missing_grant_is_named(engine: Engine) {
    let sandbox = purged(Sandbox::new(engine));
    let user = sandbox.create_user();
    sandbox.sql(&format!("GRANT SELECT, DELETE ON events TO {}", user.name));
    sandbox.connect_by(&user.url).ebbtide("reclaim").exits(0).says("events takes");
    sandbox.sql(&format!("GRANT PROCESS ON *.* TO {}", user.name));
    sandbox.connect_by(&user.url).ebbtide("reclaim --yes").exits(2).says("needs ALTER");

    sandbox.sql(
        "CREATE TABLE `a-b` (id int PRIMARY KEY, word varchar(9), body blob, FULLTEXT (word))",
    );
    sandbox.sql(
        "INSERT INTO `a-b` SELECT id, 'word', repeat('x', 3000) FROM events; DELETE FROM `a-b`",
    );
    sandbox.connect_by(&sandbox.url).policy_where("a-b", "id < 0");
    sandbox.ebbtide("reclaim --yes").exits(2).says("FULLTEXT").says("--allow-blocking");
    let report = sandbox.ebbtide("reclaim --yes --allow-blocking --json").exits(0).json();
    assert_returned(&report, "blocking_alter");
}

#[test]
fn a_rebuild_that_would_pass_max_lag_is_refused_unless_allowed() {
    let primary = Server::private(Engine::Mariadb, &[]);
    let replica = primary.replica(&[]);
    let sandbox = purged(Sandbox::on(&primary));
    sandbox.throttle("max_lag = '50ms'");
    sandbox.ebbtide("reclaim --yes").exits(2).says("reader of the binary log").says("--allow-lag");

    wait_until("the replica", || {
        let rows =
            replica.admin().try_rows(&format!("SELECT count(*) FROM {}.events", sandbox.database));
        rows.is_ok_and(|rows| rows[0][0] == (ROWS / 4).to_string())
    });
    sandbox.configure(&format!("databases.main.replicas = ['{}']", replica.url(&sandbox.database)));
    sandbox.ebbtide("reclaim --yes").exits(2).says("could fall about");
    let estimate = sandbox.throttle("max_lag = '1min'").ebbtide("reclaim --json").exits(0).json();
    assert!(estimate["message"].is_null(), "{estimate}");
    replica.admin().sql("STOP SLAVE");
    sandbox.ebbtide("reclaim --yes").exits(2).says("replica").says("--allow-lag");
    assert_returned(
        &sandbox.ebbtide("reclaim --yes --allow-lag --json").exits(0).json(),
        "online_alter",
    );
}

#[test]
fn sqlite_says_first_that_it_blocks_and_a_long_vacuum_needs_consent() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    sandbox.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, body blob);
         WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50000)
         INSERT INTO t SELECT i, zeroblob(950) FROM n;
         DELETE FROM t WHERE id % 4 = 0",
    );
    sandbox.policy_where("t", "id < 0").ebbtide("reclaim --yes").exits(2).says("--allow-blocking");
    sandbox.ebbtide("reclaim").says("each of these would be refused");
    let command = sandbox.command("reclaim --yes --allow-blocking");
    let mut reclaim = command.hold_at("reclaim-locked").spawn();
    reclaim.wait_at("reclaim-locked");
    assert!(reclaim.stdout().contains("VACUUM blocks every writer"));
    reclaim.release("reclaim-locked");
    reclaim.wait().exits(0).says("Returned 12.");
}

#[test]
fn sqlite_frees_pages_in_steps_where_it_can() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    sandbox.sql("PRAGMA auto_vacuum = INCREMENTAL; VACUUM");
    let sandbox = purged(sandbox);
    sandbox.configure("policies.twin = { database = 'main', table = 'events', action = 'purge', where = 'id < 0' }");
    let report = sandbox.ebbtide("reclaim --yes --json").exits(0).json();
    assert_returned(&report, "incremental_vacuum");
    assert!(report["blocks"].is_null());
    assert_eq!(sandbox.int("PRAGMA freelist_count"), 0);
}

#[test]
fn the_rowids_by_which_the_archive_knows_rows_are_never_changed() {
    let sandbox = purged(Sandbox::new(Engine::Sqlite));
    sandbox.sql("CREATE TABLE notes (body text); INSERT INTO notes (rowid, body) VALUES (7, 'a')");
    sandbox.ebbtide("reclaim").exits(0).says("renumbers the rowids of notes");
    sandbox.configure("policies.notes = { database = 'main', table = 'Notes', action = 'archive', where = 'body = 1' }");
    sandbox.ebbtide("reclaim old --yes --allow-blocking").exits(2).says("Create any index");
    sandbox.sql("CREATE INDEX any_index ON notes (body)");
    sandbox.ebbtide("reclaim old --yes").exits(0).says("Returned");
    assert_eq!(sandbox.ints("SELECT rowid FROM notes"), [7]);
}

#[test]
fn an_interrupted_run_is_settled_before_its_rows_move() {
    let sandbox = Sandbox::on(&Server::private(Engine::Postgres, &[]));
    sandbox.load_events(ROWS as u64);
    sandbox.sql("ALTER TABLE events DROP CONSTRAINT events_pkey, SET (autovacuum_enabled = off)");
    sandbox.batches_of(1000).command("run").crash_at("committed@6").run().exits(137);
    let report = sandbox.ebbtide("reclaim --yes --allow-blocking --json").exits(0).json();
    assert_returned(&report, "vacuum_full");
    sandbox.run();
    sandbox.assert_each_event_once(ROWS);
}

#[test]
fn a_disk_without_room_for_the_copy_is_refused() {
    let sandbox = purged(Sandbox::new(Engine::Sqlite));
    let size = (file_bytes(&sandbox) + (1 << 20)).to_string();
    let small = sandbox.path("small").display().to_string();
    std::fs::create_dir(&small).unwrap();
    sandbox.connect_by("sqlite:small/source.db");
    let mount =
        ["bwrap", "--unshare-user", "--dev-bind", "/", "/", "--size", &size, "--tmpfs", &small];
    let wrapper = [&mount[..], &["sh", "-c", r#"cp source.db small && exec "$@""#, "-"]].concat();
    Command::under(&wrapper, sandbox.folder(), "reclaim --yes").run().exits(2).says("of free disk");
}
