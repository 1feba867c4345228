//! A parent that points at its current child.

use super::*;

each_engine!(
    a_family_leaves_and_returns_with_its_pointer,
    a_pointer_into_another_family_keeps_that,
    a_partial_restore_fills_the_pointers_that_it_can
);

/// Ten runs, of which eight have expired, each with two states and a pointer to the second.
fn runs(engine: Engine, rule: &str) -> Sandbox {
    let s = Sandbox::new(engine);
    let key = format!("REFERENCES run_states (id) {rule}");
    let added = format!("ALTER TABLE runs ADD FOREIGN KEY (state_id) {key};");
    s.sql(&format!(
        "CREATE TABLE runs (id INTEGER PRIMARY KEY, clock BIGINT, state_id INTEGER {});
         CREATE TABLE run_states (id INTEGER PRIMARY KEY, run_id INTEGER,
                                  FOREIGN KEY (run_id) REFERENCES runs (id) {rule}); {}
         CREATE INDEX states_run ON run_states (run_id); CREATE INDEX runs_state ON runs (state_id);
         INSERT INTO runs VALUES {}; INSERT INTO run_states VALUES {};
         UPDATE runs SET state_id = id * 2 + 1",
        engine.pick("", "", &key),
        engine.pick(&*added, &added, ""),
        values(1..=10, |n| format!("{n}, {}, NULL", if n <= 8 { OLD } else { YOUNG })),
        values(2..=21, |n| format!("{n}, {}", n / 2)),
    ));
    by_clock(&s, "runs");
    s.policy("children = ['run_states']");
    s
}

fn a_family_leaves_and_returns_with_its_pointer(engine: Engine) {
    for (keys, rule) in [(PURGE, "ON DELETE SET NULL"), (FILES, ""), (INTO, "ON DELETE CASCADE")] {
        let s = runs(engine, rule);
        let before = ["runs", "run_states"].map(|table| contents(&s, table));
        s.policy(keys).batches_of(6);
        assert_eq!(s.ebbtide("plan --json").exits(0).json()["rows"], 8);
        crash_at(&s, "before-commit");
        assert_eq!(contents(&s, "runs"), before[0]);
        crash_at(&s, "committed");
        assert_eq!(s.run()["unlinked"], 0);
        assert_eq!((s.count("runs WHERE state_id > 0"), s.count("run_states")), (2, 4));
        if keys != PURGE {
            s.command("restore old --in-place").crash_at("restored").run().exits(137);
            s.ebbtide("restore old --in-place").exits(0);
            assert_eq!(["runs", "run_states"].map(|table| contents(&s, table)), before);
        }
    }
}

fn a_pointer_into_another_family_keeps_that(engine: Engine) {
    let s = runs(engine, "ON DELETE CASCADE");
    s.ebbtide("hold add old --match id=2 --reason case").exits(0);
    let summary = run_around(&s, "UPDATE runs SET state_id = 6 WHERE id = 10").exits(0).json();
    assert_eq!([&summary["kept"]["held"], &summary["kept"]["referenced"]], [1, 1]);
    assert_eq!(s.ints("SELECT state_id FROM runs ORDER BY id"), [5, 7, 19, 6]);
}

fn a_partial_restore_fills_the_pointers_that_it_can(engine: Engine) {
    for keys in [FILES, INTO] {
        let s = runs(engine, "");
        let column = "ALTER TABLE runs ADD previous INTEGER";
        let key = "REFERENCES runs (id)";
        s.sql(&match engine.speaks_mysql() {
            true => format!("{column}, ADD FOREIGN KEY (previous) {key}"),
            false => format!("{column} {key}"),
        });
        s.sql("UPDATE runs SET previous = id - 1 WHERE id IN (2, 3)");
        let before = ["runs", "run_states"].map(|table| contents(&s, table));
        s.policy(keys).policy("unlink = ['runs.previous']").run();

        let partial = s.ebbtide("restore old --in-place --match id=3").exits(5);
        assert!(!partial.mentions("turned down"));
        partial.says("runs with id = 3 is back, but previous is left NULL: the row that it references is not there");
        assert_eq!(s.rows("SELECT state_id, previous FROM runs WHERE id = 3"), [["7", "NULL"]]);
        assert_eq!(restore_and_release(&s, "--match id=3", 5)["incomplete"], 1);

        assert_eq!(s.run()["archived"], 1);
        assert_eq!(found(&s, "--match id=3"), 2);
        for _ in 0..2 {
            s.ebbtide("restore old --in-place").exits(0);
            assert_eq!(["runs", "run_states"].map(|table| contents(&s, table)), before);
        }
    }
}
