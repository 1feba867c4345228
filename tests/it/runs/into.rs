//! Archiving into a table.

use super::crashes::kill_at_random;
use super::*;

each_engine!(
    rows_move_into_a_new_table_and_verify_and_restore,
    crashes_leave_each_row_in_the_source_or_the_table,
    a_family_moves_into_tables_through_random_kills,
    columns_are_mapped_by_name_and_a_lossy_one_is_refused,
    a_taken_key_is_never_overwritten,
    the_source_by_another_address_is_refused,
);

fn rows_move_into_a_new_table_and_verify_and_restore(engine: Engine) {
    let (sandbox, history) = (Sandbox::with_events(engine, 200), Sandbox::new(engine));
    let expired = contents(&sandbox, "events WHERE id <= 100 AND id <> 9");
    sandbox
        .configure(&format!("databases.history.url = '{}'", history.url))
        .policy("into = { database = 'history', table = 'events' }");
    waive_durability(&sandbox);
    sandbox.ebbtide("plan").exits(0).says("creates the table events");
    run_around(&sandbox, "UPDATE events SET created_at = '2099-01-01 00:00:00' WHERE id = 9")
        .exits(0);
    assert_eq!(contents(&history, "events"), expired);
    assert!(
        sandbox.files("archive/main/events/data").is_empty()
            && sandbox.files("archive/main/events/control/ledgers").is_empty()
    );
    sandbox.ebbtide("verify").exits(0);
    sandbox.ebbtide("restore old").exits(0);
    assert_eq!(contents(&sandbox, "events_restored"), expired);

    history.sql("UPDATE events SET kind = 'edited' WHERE id = 50");
    sandbox.ebbtide("verify").exits(4).says("events");
    // The table that a run creates has no unique key.
    history.sql("INSERT INTO events SELECT * FROM events");
}

fn crashes_leave_each_row_in_the_source_or_the_table(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    archive_into_history(&sandbox, "events");
    sandbox.throttle("max_batch = 9");
    let steps = [
        "announced",
        "opened",
        "before-commit@2",
        "committed@2",
        "seal-rewritten",
        "checkpointed@2",
        "before-seal",
    ];
    for (index, step) in steps.into_iter().enumerate() {
        sandbox.command("run").crash_at(step).run().exits(137);
        assert_eq!(
            sandbox.count("(SELECT id FROM events UNION SELECT id FROM events_history) AS safe"),
            200,
            "{step}"
        );
        if index % 2 == 1 {
            sandbox.lose_state();
        }
    }
    sandbox.run();
    assert_eq!(sandbox.ints("SELECT id FROM events_history ORDER BY id"), ids(1..=100));
    sandbox.ebbtide("verify").exits(0);
}

fn a_family_moves_into_tables_through_random_kills(engine: Engine) {
    let sandbox = shop(engine, "");
    super::families::enlarge(&sandbox);
    archive_into_history(&sandbox, "orders");
    let tables = ["orders", "items", "notes"];
    let before = tables.map(|table| contents(&sandbox, table));
    kill_at_random(&sandbox, 6, || ());
    sandbox.run();
    assert_eq!(
        tables.map(|table| contents(
            &sandbox,
            &format!("{table} UNION ALL SELECT * FROM {table}_history")
        )),
        before
    );
    sandbox.ebbtide("verify").exits(0);
    sandbox.ebbtide("restore old --in-place --match id=3").exits(0);
    assert_eq!(tables.map(|table| sandbox.count(table)), [11, 22, 44]);
}

fn columns_are_mapped_by_name_and_a_lossy_one_is_refused(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 20);
    archive_into_history(&sandbox, "events");
    let (moment, coarse) = engine.pick(
        ("timestamptz", "timestamptz(0)"),
        ("DATETIME(6)", "DATETIME"),
        ("TEXT", "INTEGER"),
    );
    let (money, number) = engine.pick(
        ("NUMERIC(14,4)", "DOUBLE PRECISION"),
        ("DECIMAL(14,4)", "DOUBLE"),
        ("REAL", "REAL"),
    );
    let columns = format!(
        "created_at {moment}, payload TEXT, extra INTEGER DEFAULT 7, score {number}, amount {money}, kind VARCHAR(20), account_id BIGINT, id BIGINT"
    );
    let mut flaws = vec![
        ("created_at", columns.replacen(moment, coarse, 1)),
        ("kind", columns.replace("kind", "sort")),
    ];
    if engine != Engine::Sqlite {
        flaws.extend([
            ("kind", columns.replace("(20)", "(4)")),
            ("amount", columns.replace("14,4", "14,1")),
        ]);
    }
    for (column, flawed) in flaws {
        sandbox.sql(&format!("CREATE TABLE events_history ({flawed})"));
        sandbox.ebbtide("plan").exits(2).says(column);
        sandbox.ebbtide("run").exits(2).says(column);
        sandbox.sql("DROP TABLE events_history");
    }
    sandbox.sql(&format!(
        "CREATE TABLE events_history ({columns}); CREATE TABLE original AS SELECT * FROM events"
    ));
    sandbox.run();
    let same = "h.id = o.id AND h.amount = o.amount AND h.created_at = o.created_at AND h.account_id = o.account_id AND h.extra = 7";
    assert_eq!(sandbox.count(&format!("events_history h JOIN original o ON {same}")), 10);
    sandbox.ebbtide("verify").exits(0);
}

fn a_taken_key_is_never_overwritten(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 20);
    archive_into_history(&sandbox, "events");
    sandbox.sql(engine.pick(
        "CREATE TABLE events_history (LIKE events INCLUDING ALL)",
        "CREATE TABLE events_history LIKE events",
        "CREATE TABLE events_history (id INTEGER PRIMARY KEY, account_id INTEGER, kind TEXT, amount REAL, score REAL, payload TEXT, created_at TEXT)",
    ));
    // Row 1 is there already, key 2 is taken, and row 3 would break another unique key.
    sandbox.sql(
        "CREATE UNIQUE INDEX history_account ON events_history (account_id);
         INSERT INTO events_history SELECT * FROM events WHERE id <= 3;
         UPDATE events_history SET kind = 'other' WHERE id = 2; UPDATE events_history SET id = 333 WHERE id = 3",
    );
    let summary = sandbox.ebbtide("run --json").exits(5).json();
    assert_eq!([&summary["deleted"], &summary["kept"]["failed"]], [8, 2]);
    assert_eq!(sandbox.ints("SELECT id FROM events WHERE id <= 10 ORDER BY id"), [2, 3]);
    assert_eq!(
        (
            sandbox.count("events_history"),
            sandbox.text("SELECT kind FROM events_history WHERE id = 2")
        ),
        (10, "other".to_owned())
    );
}

fn the_source_by_another_address_is_refused(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 20);
    let proxy = (engine != Engine::Sqlite).then(|| Proxy::to(sandbox.server().port));
    std::os::unix::fs::symlink(sandbox.path("source.db"), sandbox.path("alias.db")).unwrap();
    let alias =
        proxy.as_ref().map_or("sqlite:alias.db".to_owned(), |proxy| proxy.url(&sandbox.url));
    sandbox
        .configure(&format!("databases.alias.url = '{alias}'"))
        .policy("into = { database = 'alias', table = 'events' }");
    waive_durability(&sandbox);
    sandbox.ebbtide("run").exits(2).says("the source table itself");
    sandbox.sql("CREATE VIEW mirror AS SELECT * FROM events");
    sandbox
        .policy("into = { database = 'alias', table = 'mirror' }")
        .ebbtide("run")
        .exits(2)
        .says("mirror");
    assert_eq!(sandbox.count("events"), 20);
}

on_engines!([mysql, mariadb, sqlite]: a_batch_past_the_packet_or_bind_limit_is_split);

fn a_batch_past_the_packet_or_bind_limit_is_split(engine: Engine) {
    let server =
        engine.speaks_mysql().then(|| Server::private(engine, &["max_allowed_packet=262144"]));
    let sandbox = server.as_ref().map_or_else(|| Sandbox::new(engine), Sandbox::on);
    sandbox.load_events(12_000);
    archive_into_history(&sandbox, "events");
    sandbox.run();
    assert_eq!(sandbox.count("events_history"), 6_000);
}

#[test]
fn a_destination_that_holds_the_source_as_a_part_is_refused() {
    let sandbox = Sandbox::new(Engine::Postgres);
    sandbox.sql(
        "CREATE TABLE whole (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE part PARTITION OF whole DEFAULT;
         CREATE TABLE elder (id int PRIMARY KEY); CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (elder);
         INSERT INTO part VALUES (1); INSERT INTO heir VALUES (1)",
    );
    waive_durability(&sandbox);
    for (source, destination) in [("part", "whole"), ("heir", "elder")] {
        sandbox
            .policy_where(source, "id > 0")
            .policy(&format!("into = {{ database = 'main', table = '{destination}' }}"));
        sandbox.ebbtide("run").exits(2).says("the source table itself");
        assert_eq!(sandbox.count(source), 1);
    }
}

on_engines!([mysql, mariadb]: a_writable_replica_of_the_source_is_refused);

fn a_writable_replica_of_the_source_is_refused(engine: Engine) {
    let primary = Server::private(engine, &[]);
    let sandbox = Sandbox::on(&primary);
    sandbox.load_events(20);
    let replica = primary.replica(&[]);
    replica.admin().sql("SET GLOBAL read_only = 0");
    let url = replica.url(&sandbox.database);
    wait_until("the replica to catch up", || {
        Session::new(&url)
            .try_rows("SELECT count(*) FROM events")
            .is_ok_and(|rows| rows == [["20"]])
    });
    sandbox
        .configure(&format!("databases.mirror.url = '{url}'"))
        .policy("into = { database = 'mirror', table = 'events' }");
    waive_durability(&sandbox);
    sandbox.ebbtide("run").exits(2).says("replicates from another");
    assert_eq!(sandbox.count("events"), 20);
}

each_engine!(a_table_restores_across_reused_keys_and_dropped_columns);

fn a_table_restores_across_reused_keys_and_dropped_columns(engine: Engine) {
    let sandbox = Sandbox::new(engine);
    sandbox.sql(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, buyer VARCHAR(9), note VARCHAR(9));
         CREATE TABLE tags (order_id INTEGER, tag VARCHAR(9), FOREIGN KEY (order_id) REFERENCES orders (id));
         CREATE INDEX tags_order ON tags (order_id)",
    );
    sandbox.policy_where("orders", "id > 0").policy("children = ['tags']");
    archive_into_history(&sandbox, "orders");
    for buyer in ["alice", "bob", "bob"] {
        sandbox.sql(&format!("INSERT INTO orders VALUES (1, '{buyer}', 'kept'); INSERT INTO tags VALUES (1, '{buyer}'), (1, '{buyer}')"));
        sandbox.run();
    }
    for (selector, code, buyer) in [("--match buyer=alice", 0, "alice"), ("", 5, "bob")] {
        sandbox.ebbtide(&format!("restore old --in-place {selector}")).exits(code);
        assert_eq!(
            sandbox.rows("SELECT buyer, tag FROM orders JOIN tags ON order_id = id"),
            [[buyer; 2]; 2]
        );
        sandbox.sql("DELETE FROM tags; DELETE FROM orders");
    }

    for hold in sandbox.ebbtide("hold list --json").exits(0).json_lines() {
        sandbox
            .ebbtide(&format!("hold release {} --reason done", hold["id"].as_str().unwrap()))
            .exits(0);
    }
    sandbox.sql("ALTER TABLE orders DROP COLUMN note; INSERT INTO orders VALUES (2, 'carol')");
    sandbox.run();
    sandbox.ebbtide("restore old").exits(0);
    assert_eq!(
        sandbox.rows("SELECT buyer, note FROM orders_restored ORDER BY buyer"),
        [["alice", "kept"], ["bob", "kept"], ["carol", "NULL"]]
    );
}

#[test]
fn settling_keeps_a_copy_that_another_policy_has_relied_on() {
    let sandbox = shop(Engine::Postgres, "");
    archive_into_history(&sandbox, "orders");
    sandbox.sql("CREATE TABLE notes_history (LIKE notes INCLUDING ALL)");
    let mut run = sandbox.command("run").hold_at("before-batch").crash_at("before-seal").spawn();
    run.wait_at("before-batch");
    sandbox.sql("UPDATE orders SET created_at = '2026-01-01' WHERE id = 1");
    run.release("before-batch");
    run.wait().exits(137);
    sandbox.configure(
        "[policies.notes]\nwaive = ['durability']\ndatabase = 'main'\ntable = 'notes'\naction = 'archive'\nwhere = 'id = 1'\n\
         into = { database = 'main', table = 'notes_history' }",
    );
    sandbox.ebbtide("run notes").exits(0);
    sandbox.ebbtide("run old").exits(0);
    assert_eq!(
        [sandbox.count("notes WHERE id = 1"), sandbox.count("notes_history WHERE id = 1")],
        [0, 1]
    );
}

each_engine!(sealing_never_deletes_an_older_row_that_others_hang_from);

fn sealing_never_deletes_an_older_row_that_others_hang_from(engine: Engine) {
    let sandbox = orders_with_tags(engine, "INTEGER");
    sandbox.sql(&format!(
        "CREATE TABLE orders_history (own {}, id INTEGER NOT NULL UNIQUE, buyer VARCHAR(9));
         CREATE TABLE tags_history (order_id INTEGER, tag VARCHAR(9),
           FOREIGN KEY (order_id) REFERENCES orders_history (id) ON DELETE CASCADE);
         INSERT INTO orders VALUES (1, 'alice'); INSERT INTO tags VALUES (1, 'alice')",
        engine.pick("serial PRIMARY KEY", "serial PRIMARY KEY", "INTEGER PRIMARY KEY")
    ));
    sandbox.run();
    sandbox.sql("INSERT INTO orders VALUES (1, 'bob'), (2, 'carol')");
    run_around(&sandbox, "UPDATE orders SET buyer = 'stays' WHERE id = 2").exits(5);
    assert_eq!(contents(&sandbox, "tags_history"), [["1", "alice"]]);
    assert_eq!(sandbox.rows("SELECT buyer FROM orders_history"), [["alice"]]);
}

fn orders_with_tags(engine: Engine, key: &str) -> Sandbox {
    let sandbox = Sandbox::new(engine);
    sandbox.sql(&format!(
        "CREATE TABLE orders (id {key} NOT NULL PRIMARY KEY, buyer VARCHAR(9));
         CREATE TABLE tags (order_id {key}, tag VARCHAR(9), FOREIGN KEY (order_id) REFERENCES orders (id));
         CREATE INDEX tags_order ON tags (order_id)"
    ));
    sandbox.policy_where("orders", "buyer <> 'stays'").policy("children = ['tags']");
    archive_into_history(&sandbox, "orders");
    sandbox
}

#[test]
fn a_child_is_restored_only_with_the_very_parent_that_it_left_with() {
    let sandbox = orders_with_tags(Engine::Postgres, "text");
    sandbox.sql("INSERT INTO orders VALUES ('aB', 'a'), ('Ab', 'b'), ('c', 'c'); INSERT INTO tags SELECT * FROM orders");
    sandbox.run();
    sandbox.sql("INSERT INTO orders VALUES ('Ab', 'stays'), ('c', 'stays'); UPDATE orders_history SET buyer = 'edited' WHERE id = 'c'");
    let report = sandbox.ebbtide("restore old --in-place --json").exits(5).json();
    assert_eq!([&report["restored"], &report["conflicts"], &report["missing"]], [1, 1, 1]);
    assert_eq!(contents(&sandbox, "tags"), [["aB", "a"]]);
}

#[test]
fn a_child_that_spells_its_parents_key_otherwise_is_restored_with_it() {
    let sandbox = orders_with_tags(Engine::Mysql, "VARCHAR(9)");
    sandbox.sql("INSERT INTO orders VALUES ('josé', 'a'); INSERT INTO tags VALUES ('josé', 'a'), ('jose', 'b')");
    sandbox.run();
    sandbox.ebbtide("restore old --match buyer=a").exits(0);
    assert_eq!(sandbox.count("tags_restored"), 2);
}

#[test]
fn a_restore_never_calls_itself_complete_without_an_open_segments_rows() {
    let sandbox = Sandbox::with_events(Engine::Postgres, 20);
    archive_into_history(&sandbox, "events");
    let run = held_at(&sandbox, "before-seal");
    sandbox.ebbtide("restore old").exits(3).says("unfinished run");
    run.kill();
    assert_eq!(sandbox.ebbtide("restore old --json").exits(0).json()["restored"], 10);
}

#[test]
fn a_column_may_be_renamed_in_the_source_and_its_history() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    archive_into_history(&sandbox, "events");
    sandbox.run();
    sandbox.sql(
        "ALTER TABLE events RENAME kind TO sort; ALTER TABLE events_history RENAME kind TO sort",
    );
    sandbox.ebbtide("verify").exits(0);
    sandbox.ebbtide("restore old --in-place --rename-column kind=sort").exits(0);
    assert_eq!(sandbox.count("events WHERE sort IS NOT NULL"), 20);
}

#[test]
fn lists_of_long_keys_are_cut_to_the_packet_limit() {
    let sandbox = Sandbox::on(&Server::private(Engine::Mariadb, &["max_allowed_packet=262144"]));
    sandbox.sql(
        "CREATE TABLE t (id VARCHAR(700) PRIMARY KEY, n INTEGER);
         INSERT INTO t SELECT concat(seq, repeat('x', 690)), seq FROM seq_1_to_3000",
    );
    archive_into_history(sandbox.policy_where("t", "n % 3 = 0"), "t");
    assert_eq!(sandbox.run()["deleted"], 1_000);
    sandbox.ebbtide("restore old --in-place").exits(0);
    assert_eq!(sandbox.count("t"), 3_000);
}

#[test]
fn a_name_that_postgres_would_cut_is_refused() {
    let sandbox = Sandbox::with_events(Engine::Postgres, 20);
    archive_into_history(&sandbox, &"x".repeat(60));
    sandbox.ebbtide("run").exits(2).says("63 bytes");
}

#[test]
fn a_stray_copy_in_a_history_table_is_not_restored() {
    let sandbox = orders_with_tags(Engine::Sqlite, "TEXT COLLATE NOCASE");
    sandbox.sql("INSERT INTO orders VALUES ('A', 'ann'); INSERT INTO tags VALUES ('a', 'once')");
    sandbox.run();
    sandbox.sql("INSERT INTO tags_history SELECT * FROM tags_history");
    sandbox.ebbtide("restore old --match id=a").exits(0);
    assert_eq!(sandbox.rows("SELECT order_id, tag FROM tags_restored"), [["a", "once"]]);
}
