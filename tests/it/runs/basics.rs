use serde_json::json;

use super::*;

each_engine!(
    exactly_the_expired_half_is_archived_and_restored,
    exactly_the_expired_half_is_purged,
    duckdb_reads_the_same_values
);

/// `EBBTIDE_TEST_ROWS=1000000` runs these at full size.
fn rows() -> i64 {
    std::env::var("EBBTIDE_TEST_ROWS").map_or(12_000, |rows| rows.parse().unwrap())
}

fn exactly_the_expired_half_is_archived_and_restored(engine: Engine) {
    let (rows, half) = (rows(), rows() / 2);
    let sandbox = Sandbox::with_events(engine, rows as u64);
    sandbox.sql(&format!("CREATE TABLE original AS SELECT * FROM events WHERE id <= {half}"));
    let plan = sandbox.ebbtide("plan --json").exits(0).json();
    assert_eq!((&plan["rows"], &plan["index"]), (&json!(half), &json!("events_created")));
    assert!(sandbox.files("archive").is_empty() && sandbox.files("state").is_empty());

    let summary = sandbox.run();
    assert_eq!(
        [&summary["archived"], &summary["deleted"], &summary["unconfirmed"]],
        [half, half, 0]
    );
    assert_eq!((&summary["outcome"], &summary["reason"]), (&json!("complete"), &json!(null)));
    assert_eq!(
        (sandbox.count("events"), sandbox.int("SELECT min(id) FROM events")),
        (half, half + 1)
    );
    sandbox.assert_each_event_once(rows);

    for restored in [half, 0] {
        assert_eq!(sandbox.ebbtide("restore old --json").exits(0).json()["restored"], restored);
        assert_eq!(sandbox.count("events_restored"), half);
        assert_eq!(
            sandbox.count(
                "(SELECT * FROM original UNION SELECT * FROM events_restored) AS both_sides"
            ),
            half
        );
    }

    sandbox.ebbtide("verify").exits(0);
    let file = &sandbox.files("archive/main/events/data")[0];
    let mut bytes = std::fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(file, bytes).unwrap();
    sandbox.ebbtide("verify").exits(4).says(file.file_name().unwrap().to_str().unwrap());
}

fn exactly_the_expired_half_is_purged(engine: Engine) {
    let half = rows() / 2;
    let sandbox = Sandbox::with_events(engine, rows() as u64);
    sandbox.policy("action = 'purge'");
    let summary = sandbox.run();
    assert_eq!([&summary["archived"], &summary["deleted"]], [0, half]);
    assert_eq!(
        (sandbox.count("events"), sandbox.int("SELECT min(id) FROM events")),
        (half, half + 1)
    );
    assert!(sandbox.files("archive/main/events/data").is_empty());
    let seals = log_of(&sandbox).into_iter().filter(|entry| entry["event"] == "seal");
    assert_eq!(seals.map(|seal| seal["deleted"].as_i64().unwrap()).sum::<i64>(), half);
    sandbox.ebbtide("verify").exits(0);
}

fn duckdb_reads_the_same_values(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, rows() as u64);
    let totals =
        "count(*), sum(id), sum(account_id), count(score), sum(length(payload)), max(kind)";
    let expected = sandbox.rows(&format!("SELECT {totals} FROM events WHERE id <= {}", rows() / 2));
    let time =
        engine.pick("CAST(created_at AT TIME ZONE 'UTC' AS text)", "created_at", "created_at");
    let sample = sandbox
        .rows(&format!("SELECT amount, score, {time}, payload FROM events WHERE id = 1234"))
        .remove(0);
    sandbox.run();

    let files = "'main/events/data/**/*.parquet'";
    let found = sandbox.duckdb(&format!("SELECT {totals} FROM {files}"));
    assert_eq!(found, expected);
    let [amount, score, time, payload] = &sample[..] else { panic!("{sample:?}") };
    let same = format!(
        "amount = {amount} AND score = '{score}' AND CAST(created_at AS TIMESTAMP) = '{time}' AND payload = '{payload}'"
    );
    assert_eq!(sandbox.duckdb(&format!("SELECT id FROM {files} WHERE {same}")), [["1234"]]);
}

fn log_of(sandbox: &Sandbox) -> Vec<serde_json::Value> {
    let read = |file| serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    sandbox.files("archive/main/events/log").into_iter().map(read).collect()
}

#[test]
fn a_run_that_finds_nothing_writes_one_entry_and_gives_its_hash() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    let first = sandbox.run();
    let entries = log_of(&sandbox).len();
    let second = sandbox.run();
    assert_eq!((log_of(&sandbox).len(), &second["deleted"]), (entries + 1, &json!(0)));
    assert_eq!(log_of(&sandbox)[entries]["previous"], first["head"]);
    sandbox.ebbtide(&format!("verify --expect-head {}", second["head"].as_str().unwrap())).exits(0);
}

#[test]
fn the_demo_archives_verifies_and_its_suggestions_work() {
    let folder = tempfile::tempdir().unwrap();
    let demo = Command::new(folder.path(), "demo").run().exits(0).says("complete").says("Try next");
    let suggestions: Vec<&str> = demo
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("  ebbtide "))
        .filter(|line| !line.starts_with("init"))
        .collect();
    assert_eq!(suggestions.len(), 3);
    for suggestion in suggestions {
        Command::new(&folder.path().join("ebbtide-demo"), suggestion).run().exits(0);
    }
    Command::new(folder.path(), "demo ebbtide-demo").run().exits(2).says("not empty");
}

#[test]
fn a_dry_run_changes_nothing_and_is_never_taken_for_a_value() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.ebbtide("run --dry-run").exits(0).says("10 of events").says("DELETE FROM");
    for option in ["--for", "--config", "--metrics-file"] {
        sandbox.ebbtide(&format!("run {option} --dry-run")).exits(2);
    }
    assert_eq!(sandbox.count("events"), 20);
}

#[test]
fn one_policy_s_refusal_does_not_stop_the_next_and_sets_the_exit_code() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.configure("[policies.absent]\ndatabase = 'main'\ntable = 'absent'\naction = 'purge'\nwhere = 'id > 0'");
    let lines = sandbox.ebbtide("run absent old --json").exits(2).json_lines();
    let outcome = |policy: &str| {
        lines.iter().find(|line| line["policy"] == policy).unwrap()["outcome"].clone()
    };
    assert_eq!([outcome("absent"), outcome("old")], ["refused", "complete"]);
    assert_eq!(sandbox.count("events"), 10);
}

each_engine!(a_signal_finishes_the_batch_and_seals, limits_refuse_a_run_that_would_take_too_much);

fn a_signal_finishes_the_batch_and_seals(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    sandbox.batches_of(10);
    for (signal, left) in [("TERM", 180), ("INT", 160)] {
        let mut run = held_at(&sandbox, "before-commit@2");
        run.signal(signal);
        run.wait_for_log("sealing");
        run.release("before-commit@2");
        let summary = run.wait().exits(3).json();
        assert_eq!((&summary["reason"], &summary["deleted"]), (&json!("signal"), &json!(20)));
        assert_eq!(sandbox.count("events"), left);
        sandbox.assert_each_event_once(200);
    }
    assert_eq!(sandbox.run()["deleted"], 60);
}

#[test]
fn a_time_limit_stops_the_run_with_a_sealed_archive() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 2_000);
    sandbox.throttle("max_rows_per_second = 5");
    assert_eq!(sandbox.ebbtide("run --for 1s --json").exits(3).json()["reason"], "time_limit");
    sandbox.assert_each_event_once(2_000);
}

fn limits_refuse_a_run_that_would_take_too_much(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    for (limits, cause) in
        [("max_rows = 99", "max_rows"), ("max_rows = 100\nmax_share = 0.49", "max_share")]
    {
        sandbox.policy(limits);
        sandbox.ebbtide("plan").exits(2).says(cause);
        sandbox.ebbtide("run").exits(2).says(cause);
        assert_eq!(sandbox.count("events"), 200);
    }
    sandbox.policy("max_share = 0.5");
    assert_eq!(sandbox.run()["deleted"], 100);
}

#[test]
fn a_log_that_is_missing_or_left_behind_by_a_rename_is_refused() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.run();
    std::fs::rename(sandbox.path("archive"), sandbox.path("moved")).unwrap();
    sandbox.ebbtide("run").exits(2).says("legal holds");
    sandbox.configure("archive = 'moved'").run();
    sandbox.write("ebbtide.toml", sandbox.read("ebbtide.toml").replace("main", "renamed"));
    sandbox.ebbtide("run").exits(2).says("legal holds");
}

#[test]
fn a_large_run_says_that_disk_space_is_not_returned() {
    let sandbox = Sandbox::new(Engine::Postgres);
    sandbox.sql("CREATE TABLE marks (id int PRIMARY KEY); INSERT INTO marks SELECT generate_series(1, 100010)");
    sandbox.policy("action = 'purge'");
    assert!(
        !sandbox.policy_where("marks", "id <= 10").ebbtide("run").exits(0).mentions("disk space")
    );
    sandbox
        .policy_where("marks", "id > 10")
        .ebbtide("run")
        .exits(0)
        .says("disk space")
        .says("ebbtide reclaim old");
}

#[test]
fn a_sqlite_file_without_a_write_ahead_log_is_archived_with_no_retry() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    sandbox.sql("PRAGMA journal_mode = DELETE");
    sandbox.load_events(60_000);
    let summary = sandbox.run();
    assert_eq!([&summary["deleted"], &summary["retries"]], [30_000, 0]);
}

each_server!(one_match_among_a_million_rows_is_found_by_statements_over_bounded_ranges);

fn one_match_among_a_million_rows_is_found_by_statements_over_bounded_ranges(engine: Engine) {
    let sandbox = Sandbox::new(engine);
    let thousand: Vec<_> = (0..1000).map(|n| format!("({n})")).collect();
    sandbox.sql(&format!(
        "CREATE TABLE n (n int PRIMARY KEY); INSERT INTO n VALUES {};
         CREATE TABLE marks (id int PRIMARY KEY);
         INSERT INTO marks SELECT a.n * 1000 + b.n FROM n a, n b ORDER BY 1",
        thousand.join(",")
    ));
    sandbox.sql(engine.pick(
        "CREATE FUNCTION is_it(id int) RETURNS boolean LANGUAGE plpgsql AS $$
         DECLARE started text := statement_timestamp();
         BEGIN
           IF started IS DISTINCT FROM current_setting('seen.at', true) THEN
             PERFORM set_config('seen.at', started, false), set_config('seen.first', id::text, false);
           ELSIF abs(id - current_setting('seen.first')::int) > 100000 THEN
             RAISE 'one statement passed over too many rows';
           END IF;
           RETURN id = 777000;
         END $$",
        "CREATE FUNCTION is_it(id int) RETURNS boolean NO SQL
         BEGIN
           IF NOT @seen_at <=> NOW(6) THEN SET @seen_at = NOW(6), @seen_first = id;
           ELSEIF abs(id - @seen_first) > 100000 THEN
             SIGNAL SQLSTATE 'HY000' SET MESSAGE_TEXT = 'one statement passed over too many rows';
           END IF;
           RETURN id = 777000;
         END",
        "",
    ));
    sandbox.policy_where("marks", "CASE WHEN id % 1000 = 0 THEN is_it(id) END").run();
    assert_eq!(sandbox.archived("main/marks", "id"), [777_000]);
}
