//! A PostgreSQL parent with monthly heirs.

use super::*;

/// Both heirs have the ids 1 to 20, and the parent has a row of its own. The second heir has its
/// columns in another order.
fn monthly() -> Sandbox {
    let s = Sandbox::new(Engine::Postgres);
    s.sql(&format!(
        "CREATE TABLE logs (id int PRIMARY KEY, clock bigint NOT NULL);
         CREATE TABLE logs_01 (PRIMARY KEY (id)) INHERITS (logs);
         CREATE TABLE \"logs.02\" (clock bigint NOT NULL, id int PRIMARY KEY);
         ALTER TABLE \"logs.02\" INHERIT logs;
         INSERT INTO logs VALUES (1, {OLD} - 1);
         INSERT INTO logs_01 SELECT n, {OLD} FROM generate_series(1, 20) n;
         INSERT INTO \"logs.02\" SELECT CASE WHEN n <= 10 THEN {OLD} ELSE {YOUNG} END, n FROM generate_series(1, 20) n"
    ));
    by_clock(&s, "logs");
    s.batches_of(5);
    s
}

fn placed(s: &Sandbox) -> Vec<Vec<String>> {
    contents(s, "(SELECT tableoid::regclass::text, * FROM logs) AS own")
}

#[test]
fn one_postgres_policy_covers_the_heirs_and_restores_to_them() {
    for keys in [PURGE, FILES, INTO] {
        let s = monthly();
        let before = placed(&s);
        s.policy(keys).ebbtide("hold add old --match id=7 --reason case").exits(0);
        assert_eq!(s.ebbtide("plan --json").exits(0).json()["rows"], 29);
        crash_at(&s, "committed@2");
        s.lose_state();
        s.run();
        assert_eq!(s.count("logs"), 12);
        for _ in (0..2).filter(|_| keys != PURGE) {
            s.ebbtide("restore old --in-place").exits(0);
            assert_eq!(placed(&s), before);
        }
    }
}

#[test]
fn a_postgres_heir_with_more_columns_is_never_archived_without_them() {
    let s = monthly();
    let heir = format!(
        "CREATE TABLE wide (note text) INHERITS (logs); INSERT INTO wide VALUES (1, {OLD}, 'x')"
    );
    run_around(&s, &heir).exits(2).says("own columns an archive of logs would lose");
    assert_eq!(s.count("logs"), 42);
    assert_eq!(s.policy(PURGE).run()["deleted"], 32);
}

#[test]
fn init_drafts_each_postgres_heir_where_one_has_more_columns() {
    let s = monthly();
    s.sql(&format!(
        "CREATE TABLE wide (note text) INHERITS (logs); INSERT INTO wide VALUES (1, {OLD}, 'x')"
    ));
    s.ebbtide("run").exits(2).says("Replace this policy with one for each table");
    let draft = adopt_draft(&s, "");
    assert!(draft.contains("each heir needs a policy of its own"), "{draft}");
    assert_eq!(draft.matches("[policies.").count(), 3);
    s.ebbtide("run").exits(0);
    assert_eq!((s.count("logs"), s.count("ONLY logs")), (11, 1));
}

#[test]
fn a_hold_through_another_postgres_parent_refuses_the_run() {
    let s = monthly();
    s.sql("CREATE TABLE cases (id int); ALTER TABLE logs_01 INHERIT cases");
    hold_through(&s, "cases", 3);
    s.policy(PURGE).ebbtide("run old").exits(2).says("reaches by another name");
    assert_eq!(s.count("logs"), 41);
}

#[test]
fn a_postgres_key_that_cascades_from_an_heir_is_not_answered_with_children() {
    let s = monthly();
    s.sql("CREATE TABLE notes (log int REFERENCES logs_01 ON DELETE CASCADE)");
    let refusal = s.ebbtide("run").exits(2).says("logs has heirs, so it can have no children");
    assert!(!refusal.mentions("add: children"));
}

/// One equal row in the parent and in each of two heirs, archived by two runs.
fn scattered_twins(keys: &str) -> (Sandbox, Vec<Vec<String>>) {
    let s = Sandbox::new(Engine::Postgres);
    s.sql(&format!(
        "CREATE TABLE logs (id int, clock bigint); CREATE TABLE a (PRIMARY KEY (id)) INHERITS (logs);
         CREATE TABLE b () INHERITS (logs); INSERT INTO logs VALUES (1, {OLD}); INSERT INTO b VALUES (1, {OLD})"
    ));
    by_clock(&s, "logs");
    let mut before = placed(&s);
    s.policy(keys).run();
    s.sql(&format!("INSERT INTO a VALUES (1, {OLD})"));
    before.splice(0..0, placed(&s));
    s.run();
    (s, before)
}

#[test]
fn twins_in_different_postgres_heirs_all_return() {
    for keys in [FILES, INTO] {
        let (s, before) = scattered_twins(keys);
        assert_eq!(found(&s, ""), 3);
        for (choice, restored) in [("--run last", 1), ("", 2), ("", 0)] {
            for flag in ["--dry-run", ""] {
                let restore = format!("restore old --in-place --json {choice} {flag}");
                assert_eq!(s.ebbtide(&restore).exits(0).json()["restored"], restored);
            }
        }
        assert_eq!(placed(&s), before);
    }
}

#[test]
fn the_twin_of_a_dropped_postgres_heir_goes_to_the_parent() {
    let (s, _) = scattered_twins(FILES);
    s.sql("DROP TABLE b");
    for (flag, restored) in [("--dry-run", 3), ("", 3), ("", 0)] {
        let report = s.ebbtide(&format!("restore old --in-place --json {flag}")).exits(0).json();
        assert_eq!(report["restored"], restored);
    }
    assert_eq!((s.count("ONLY logs"), s.count("a")), (2, 1));
}

#[test]
fn duckdb_counts_the_twins_of_postgres_heirs() {
    let (s, _) = scattered_twins(FILES);
    restore_and_release(&s, "--run last", 0);
    assert_eq!(queried(&s, "--live", "SELECT count(*) FROM logs"), "3");
    s.run();
    assert_eq!(queried(&s, "", "SELECT count(*) FROM logs"), "3");
}

#[test]
fn init_drafts_a_postgres_parent_and_not_its_heirs() {
    let s = monthly();
    s.sql("ALTER TABLE logs RENAME clock TO created_at");
    assert_eq!(adopt_draft(&s, "").matches("[policies.").count(), 1);
    assert_eq!(s.run()["archived"], 31);
}
