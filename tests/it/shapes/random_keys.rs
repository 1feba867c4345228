//! Tables whose keys say nothing of where a row is stored, or of how old it is.

use super::{
    FILES, INTO, OLD, PURGE, YOUNG, assert_each_once, by_clock, contents, crash_at, run_around,
};
use crate::support::{Engine, Sandbox, on_engines, wait_until};

const ROWS: i64 = 12_000;

on_engines!([mysql, mariadb]: innodb_takes_random_keys_in_their_own_order);

/// `is_old` is a test of `n`, which counts the rows in the order in which they are stored.
fn scattered(is_old: &str) -> Sandbox {
    let sandbox = Sandbox::new(Engine::Postgres);
    sandbox.sql(&format!(
        "CREATE TABLE items (id uuid PRIMARY KEY, n int, clock bigint NOT NULL, note text)
            WITH (autovacuum_enabled = off);
         INSERT INTO items SELECT md5(n::text)::uuid, n, CASE WHEN {is_old} THEN {OLD} ELSE {YOUNG} END + n
            FROM generate_series(1, {ROWS}) n;
         CREATE INDEX by_age ON items (clock); ANALYZE items"
    ));
    by_clock(&sandbox, "items");
    sandbox.batches_of(1_000);
    sandbox
}

/// How many entries of the key's index were read, once the server has counted these deletes.
fn key_lookups(sandbox: &Sandbox, deleted: i64) -> i64 {
    wait_until("the server has counted", || {
        sandbox.int("SELECT n_tup_del FROM pg_stat_user_tables WHERE relname = 'items'") >= deleted
            && sandbox.count("pg_stat_activity WHERE datname = current_database()") == 1
    });
    sandbox.int("SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'items_pkey'")
}

#[test]
fn expired_rows_go_by_position_whether_they_lie_together_or_among_young_ones() {
    for (is_old, expired) in [("n <= 6000", 6_000), ("n % 6 = 0", 2_000)] {
        for keys in [PURGE, FILES, INTO] {
            let sandbox = scattered(is_old);
            assert_eq!(sandbox.policy(keys).run()["deleted"], expired);
            // Choosing the walk passes over 4,000 keys. Going by key would add two for each row.
            assert!(key_lookups(&sandbox, expired) < 4_000 + expired / 2, "{is_old}, {keys}");
            assert_eq!(sandbox.count("items"), ROWS - expired);
            assert_eq!(sandbox.count(&format!("items WHERE {is_old}")), 0);
        }
    }
}

#[test]
fn with_no_age_index_scattered_keys_are_walked_by_position_and_restored() {
    let sandbox = scattered("n % 2 = 0");
    sandbox.sql("DROP INDEX by_age");
    let before = contents(&sandbox, "items");
    sandbox.ebbtide("plan").exits(0).says("physical order").says("6,000");
    sandbox.run();
    assert_each_once(&sandbox, "items", ROWS);
    sandbox.ebbtide("restore old --in-place").exits(0);
    assert_eq!(contents(&sandbox, "items"), before);
}

#[test]
fn rows_that_move_or_change_after_their_copy_leave_once_and_as_they_were_last() {
    for change in [
        "UPDATE items SET note = note WHERE n % 500 = 0",
        "VACUUM FULL items",
        "CLUSTER items USING items_pkey",
        "UPDATE items SET note = 'changed' WHERE n IN (1, 5000)",
    ] {
        let sandbox = scattered("n <= 6000");
        run_around(&sandbox, change).exits(0);
        assert_each_once(&sandbox, "items", ROWS);
        let found = sandbox.ebbtide("find old --match n=5000").exits(0);
        assert_eq!(found.mentions("changed"), change.contains("changed"), "{found}");
    }
}

#[test]
fn a_young_row_that_takes_an_archived_rows_position_stays() {
    for keys in [PURGE, FILES] {
        let sandbox = scattered("n <= 6000");
        let change = format!("UPDATE items SET clock = {YOUNG} WHERE n IN (2, 3000)");
        assert_eq!(run_around(sandbox.policy(keys), &change).exits(0).json()["deleted"], 5_998);
        assert_eq!(sandbox.ints("SELECT n FROM items WHERE n <= 6000 ORDER BY n"), [2, 3000]);
    }
}

#[test]
fn a_crash_in_a_walk_by_position_loses_and_repeats_nothing() {
    let sandbox = scattered("n <= 6000");
    for step in ["opened", "before-commit@2", "committed@2", "before-seal"] {
        crash_at(&sandbox, step);
        sandbox.sql("VACUUM FULL items");
    }
    sandbox.run();
    assert_each_once(&sandbox, "items", ROWS);
}

#[test]
fn a_walk_by_position_spares_held_and_locked_rows() {
    for keys in [PURGE, FILES] {
        let sandbox = scattered("n <= 6000");
        sandbox.policy(keys).ebbtide("hold add old --match n=10 --reason test").exits(0);
        let application = sandbox.session();
        application.sql("BEGIN; SELECT 1 FROM items WHERE n = 2500 FOR UPDATE");
        assert_eq!(sandbox.ebbtide("run --json").exits(5).json()["kept"]["locked"], 1);
        assert_eq!(sandbox.ints("SELECT n FROM items WHERE n <= 6000 ORDER BY n"), [10, 2500]);
    }
}

#[test]
fn a_spared_row_that_moves_behind_the_recount_is_still_found() {
    let sandbox = Sandbox::new(Engine::Postgres);
    sandbox.sql(&format!(
        "CREATE TABLE items (id uuid PRIMARY KEY, n int, clock bigint NOT NULL, note text)
            WITH (autovacuum_enabled = off);
         INSERT INTO items SELECT md5(n::text)::uuid, n,
            CASE WHEN n <= 1000 OR n = 58000 THEN {OLD} ELSE {YOUNG} END FROM generate_series(1, 62000) n;
         DELETE FROM items WHERE n <= 500"
    ));
    sandbox.sql("VACUUM (INDEX_CLEANUP ON, ANALYZE) items");
    by_clock(&sandbox, "items");
    sandbox.policy(PURGE).ebbtide("plan").exits(0).says("physical order");
    let application = sandbox.session();
    application.sql("BEGIN; UPDATE items SET note = repeat('moved', 100) WHERE n = 58000");
    assert_eq!(application.count("items WHERE n = 58000 AND ctid < '(10,0)'"), 1);

    let mut run = sandbox.command("run --json").hold_at("recount-window").spawn();
    run.wait_at("recount-window");
    application.sql("COMMIT");
    run.release("recount-window");
    assert_eq!(run.wait().exits(0).json()["deleted"], 501);
}

fn innodb_takes_random_keys_in_their_own_order(engine: Engine) {
    for days in [90, 5_000] {
        let sandbox = Sandbox::with_events(engine, ROWS as u64);
        // A tenth of the rows is far older than the rest.
        sandbox.sql(
            "UPDATE events SET created_at = '2001-01-01' + INTERVAL id SECOND WHERE id % 10 = 0;
             UPDATE events SET id = 100000 + id * 7919 % 12007",
        );
        let expired = format!("events WHERE created_at < now() - INTERVAL {days} DAY");
        let ids = sandbox.ints(&format!("SELECT id FROM {expired} ORDER BY id"));
        let keys = if days == 90 { FILES } else { PURGE };
        sandbox.policy(&format!("{keys}\nretain = '{days} days'"));
        assert_eq!(sandbox.run()["deleted"], ids.len());
        assert_eq!(
            (sandbox.count(&expired), sandbox.count("events")),
            (0, ROWS - ids.len() as i64)
        );
        assert!(keys == PURGE || sandbox.archived("main/events", "id") == ids);
    }
}
