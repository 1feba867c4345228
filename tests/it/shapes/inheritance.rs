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
fn init_drafts_a_postgres_parent_and_not_its_heirs() {
    let s = monthly();
    s.sql("ALTER TABLE logs RENAME clock TO created_at");
    assert_eq!(adopt_draft(&s).matches("[policies.").count(), 1);
    assert_eq!(s.run()["archived"], 31);
}
