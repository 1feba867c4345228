//! PostgreSQL tables with no key, whose age index shows where the expired rows are.

use super::*;

const ROWS: i64 = 12_000;
/// Tests of `n`, which counts the rows as they are stored, and how many rows pass each.
const TOGETHER: (&str, i64) = ("n BETWEEN 3001 AND 9000", 6_000);
const SPREAD: (&str, i64) = ("n % 3 = 0", 4_000);
const SCATTERED: (&str, i64) = ("n % 12 = 0", 1_000);

/// Many rows share each age, and those of one age lie far apart unless all lie together.
fn samples(is_old: &str) -> Sandbox {
    let s = Sandbox::new(Engine::Postgres);
    let age = if is_old == TOGETHER.0 { "n / 100" } else { "n % 7" };
    s.sql(&format!(
        "CREATE TABLE samples (n int, clock bigint, note text) WITH (autovacuum_enabled = off);
         INSERT INTO samples SELECT n, CASE WHEN {is_old} THEN {OLD} ELSE {YOUNG} END + {age}
            FROM generate_series(1, {ROWS}) n;
         CREATE INDEX by_age ON samples (clock); ANALYZE samples"
    ));
    by_clock(&s, "samples");
    s.batches_of(150);
    s
}

/// The rows that scans of the table's pages have read, once every other session has reported.
fn rows_scanned(s: &Sandbox) -> i64 {
    s.disconnect();
    wait_until("the other sessions have ended", || {
        s.count("pg_stat_activity WHERE datname = current_database()") == 1
    });
    s.int("SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 'samples'")
}

#[test]
fn expired_rows_leave_and_return_wherever_they_lie() {
    for (is_old, expired) in [TOGETHER, SPREAD, SCATTERED] {
        for keys in [PURGE, FILES, INTO] {
            let s = samples(is_old);
            let before = contents(&s, "samples");
            let plan = s.policy(keys).ebbtide("plan --json").exits(0).json();
            assert_eq!((&plan["rows"], &plan["index"]), (&expired.into(), &"by_age".into()));
            let summary = s.run();
            assert_eq!([&summary["deleted"], &summary["retries"]], [expired, 0]);
            assert_eq!(s.count(&format!("samples WHERE NOT ({is_old})")), ROWS - expired);
            if keys != PURGE {
                s.ebbtide("restore old --in-place").exits(0);
                assert_eq!(contents(&s, "samples"), before);
            }
        }
    }
}

#[test]
fn a_run_with_nothing_to_do_does_not_read_the_table() {
    let s = samples("false");
    let before = rows_scanned(&s);
    assert_eq!(s.run()["deleted"], 0);
    assert_eq!(rows_scanned(&s), before);
    s.sql("DROP INDEX by_age");
    s.run();
    assert!(rows_scanned(&s) >= before + ROWS);
}

#[test]
fn rows_that_move_or_change_after_their_copy_leave_once() {
    for (is_old, _) in [TOGETHER, SCATTERED] {
        for change in [
            "UPDATE samples SET note = 'changed' WHERE n % 600 = 0",
            "CLUSTER samples USING by_age",
        ] {
            let s = samples(is_old);
            run_around(&s, change).exits(0);
            assert_each_once(&s, "samples", ROWS);
            let found = s.ebbtide("find old --match n=6000").exits(0);
            assert_eq!(found.mentions("changed"), change.contains("changed"), "{found}");
        }
    }
}

#[test]
fn young_rows_that_take_the_listed_positions_stay() {
    let s = samples(SCATTERED.0);
    let summary = run_around(s.policy(PURGE), "CLUSTER samples USING by_age").exits(0).json();
    assert_eq!(summary["deleted"], SCATTERED.1);
    assert_eq!(s.count("samples WHERE n % 12 > 0"), ROWS - SCATTERED.1);
}

#[test]
fn crashes_lose_and_repeat_nothing() {
    for (is_old, _) in [TOGETHER, SCATTERED] {
        let s = samples(is_old);
        for step in ["opened", "before-commit@2", "committed@2", "before-seal"] {
            crash_at(&s, step);
        }
        s.run();
        assert_each_once(&s, "samples", ROWS);
    }
}

#[test]
fn held_and_locked_rows_stay() {
    for keys in [PURGE, FILES] {
        let s = samples(SCATTERED.0);
        s.policy(keys).ebbtide("hold add old --match n=12 --reason test").exits(0);
        let application = s.session();
        application.sql("BEGIN; SELECT 1 FROM samples WHERE n = 2400 FOR UPDATE");
        assert_eq!(s.ebbtide("run --json").exits(5).json()["kept"]["locked"], 1);
        assert_eq!(s.ints("SELECT n FROM samples WHERE n % 12 = 0 ORDER BY n"), [12, 2400]);
    }
}

#[test]
fn redaction_takes_each_expired_row_once() {
    for (is_old, expired) in [TOGETHER, SCATTERED] {
        let s = samples(is_old);
        s.sql("UPDATE samples SET note = 'personal'");
        s.policy("action = 'redact'\nredact = { note = 'null' }");
        if expired == SCATTERED.1 {
            s.sql(
                "DROP INDEX by_age; CREATE INDEX pending ON samples (clock) WHERE note IS NOT NULL",
            );
            assert_eq!(s.ebbtide("plan --json").exits(0).json()["index"], "pending");
        }
        assert_eq!([&s.run()["redacted"], &s.run()["redacted"]], [expired, 0]);
        assert_eq!(s.count(&format!("samples WHERE (note IS NULL) <> ({is_old})")), 0);
    }
}

#[test]
fn an_index_whose_ages_are_mostly_equal_is_not_walked() {
    let (oldest, commonest) = ("n <= 5001", "n > 6000");
    for (is_equal, analysis) in [(oldest, "SELECT 1"), (commonest, "ANALYZE samples")] {
        let s = samples("true");
        let age = if is_equal == oldest { OLD - 1 } else { OLD + 9 };
        s.sql(&format!("UPDATE samples SET clock = {age} WHERE {is_equal}; {analysis}"));
        let plan = s.ebbtide("plan --json").exits(0).says("rows share one value of clock").json();
        assert!(plan["index"].is_null(), "{plan}");
        s.run();
        assert_each_once(&s, "samples", ROWS);
    }
}

/// The recount's first window would end among the rows of the last age, and the rewrite moves the
/// one that was locked to a lower position.
#[test]
fn a_row_that_a_rewrite_moves_during_the_recount_is_still_found() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql(&format!(
        "CREATE TABLE samples (n int, clock bigint) WITH (autovacuum_enabled = off);
         INSERT INTO samples SELECT n, {OLD} + least(n, 59000) FROM generate_series(1, 62000) n;
         CREATE INDEX ON samples (clock)"
    ));
    by_clock(&s, "samples");
    s.policy(PURGE).policy("where = 'n <= 10000 OR n = 62000'");
    let application = s.session();
    application.sql("BEGIN; SELECT 1 FROM samples WHERE n = 62000 FOR UPDATE");
    let mut run = s.command("run --json").hold_at("recount-window").spawn();
    run.wait_at("recount-window");
    application.sql("COMMIT");
    s.sql("VACUUM FULL samples");
    run.release("recount-window");
    assert_eq!(run.wait().exits(0).json()["deleted"], 10_001);
}

#[test]
fn the_commonest_age_is_read_in_any_type() {
    for (kind, old, young, format) in [
        ("date", "2001-01-01", "2999-01-01", ""),
        ("timestamptz(3)", "2001-01-01 10:00:00.5+02", "infinity", ""),
        ("numeric(14, 3)", "1000000000.25", "4000000000", "age_format = 'unix_seconds'"),
        (
            "text COLLATE \"C\"",
            "01ARZ3NDEKTSV4RRFFQ69G5FAV",
            "03ARZ3NDEKTSV4RRFFQ69G5FAV",
            "age_format = 'ulid'",
        ),
    ] {
        let s = Sandbox::new(Engine::Postgres);
        s.sql(&format!(
            "CREATE TABLE events (created_at {kind}); CREATE INDEX by_age ON events (created_at);
             INSERT INTO events SELECT '{old}' FROM generate_series(1, 30);
             INSERT INTO events SELECT '{young}' FROM generate_series(1, 10); ANALYZE events"
        ));
        assert_eq!(s.policy(format).ebbtide("plan --json").exits(0).json()["index"], "by_age");
        assert_eq!((s.run()["archived"].as_i64(), s.count("events")), (Some(30), 10), "{kind}");
    }
}
