//! `unlink`: references that are cleared in the rows that stay.

use super::*;

each_engine!(
    a_chain_leaves_with_its_references_in_any_order_of_keys,
    a_chain_survives_crashes_and_restores_whole,
    a_row_restored_without_what_it_references_is_reported,
    a_circle_leaves_too,
    a_held_row_is_never_changed,
    a_reference_from_another_table_is_cleared,
    a_row_that_arrives_in_a_chain_keeps_its_reference,
    what_cannot_be_unlinked_is_refused,
    init_proposes_unlink,
);
each_server!(a_locked_row_holds_up_the_rest_of_its_chain, the_planned_grants_are_enough_to_unlink);
on_engines!([mysql, mariadb]: clearing_a_reference_leaves_the_row_s_time_alone);

/// Each state points at the one before. All but the last have expired.
fn chain(engine: Engine, length: i64, id: fn(i64) -> i64, rule: &str) -> Sandbox {
    let s = Sandbox::new(engine);
    let rows = values(1..=length, |n| {
        let previous = if n == 1 { "NULL".to_owned() } else { id(n - 1).to_string() };
        format!("{}, {previous}, {}", id(n), if n < length { OLD } else { YOUNG })
    });
    s.sql(&format!(
        "CREATE TABLE states (id INTEGER PRIMARY KEY, previous INTEGER, clock BIGINT,
                              FOREIGN KEY (previous) REFERENCES states (id) {rule});
         CREATE INDEX states_previous ON states (previous); INSERT INTO states VALUES {rows}"
    ));
    by_clock(&s, "states");
    s.policy("unlink = ['states.previous']");
    s
}

fn a_chain_leaves_with_its_references_in_any_order_of_keys(engine: Engine) {
    let ids: [fn(i64) -> i64; 3] = [|n| n, |n| 500 - n, |n| n * 37 % 211];
    for (id, (keys, rule)) in ids.into_iter().zip([
        (PURGE, ""),
        (INTO, "ON DELETE CASCADE"),
        (FILES, "ON DELETE SET NULL"),
    ]) {
        let s = chain(engine, 150, id, rule);
        let before = contents(&s, &format!("states WHERE clock = {OLD}"));
        s.policy(keys).batches_of(40);
        assert_eq!(s.ebbtide("plan --json").exits(0).json()["rows"], 149);
        let summary = s.run();
        assert_eq!([&summary["deleted"], &summary["unlinked"], &summary["retries"]], [149, 1, 0]);
        assert_eq!(
            (s.count("states WHERE previous IS NULL"), sealed(&s, "states", "unlinked")),
            (1, 1)
        );
        if keys != PURGE {
            s.ebbtide("restore old --in-place").exits(0);
            assert_eq!(contents(&s, &format!("states WHERE clock = {OLD}")), before);
        }
    }
}

fn a_chain_survives_crashes_and_restores_whole(engine: Engine) {
    let s = chain(engine, 30, |n| n, "");
    let before = contents(&s, "states WHERE id < 30");
    s.batches_of(4);
    for step in ["checkpointed", "before-commit@2", "committed", "before-seal"] {
        crash_at(&s, step);
    }
    s.run();
    assert_eq!((s.archived("main/states", "id").len(), sealed(&s, "states", "unlinked")), (29, 1));

    s.command("restore old --in-place").crash_at("restored").run().exits(137);
    assert_eq!(s.ebbtide("restore old --in-place --json").exits(0).json()["conflicts"], 0);
    assert_eq!(contents(&s, "states WHERE id < 30"), before);
    assert_eq!(s.ebbtide("restore old --in-place --json").exits(0).json()["present"], 29);
}

fn a_row_restored_without_what_it_references_is_reported(engine: Engine) {
    let s = chain(engine, 10, |n| n, "");
    s.run();
    let report =
        s.ebbtide("restore old --in-place --match id=4 --match id=5 --json").exits(5).json();
    assert_eq!([&report["restored"], &report["failed"]], [2, 1]);
    assert_eq!(
        s.rows("SELECT id, previous FROM states WHERE id < 10 ORDER BY id"),
        [["4", "NULL"], ["5", "4"]]
    );
    s.ebbtide("restore old --in-place").exits(0);
    assert_eq!(s.int("SELECT previous FROM states WHERE id = 4"), 3);
}

fn a_circle_leaves_too(engine: Engine) {
    for batch in [50, 4] {
        let s = chain(engine, 12, |n| n, "");
        s.sql("UPDATE states SET previous = 11 WHERE id = 1");
        let summary = s.batches_of(batch).run();
        assert_eq!(summary["deleted"], 11);
        assert_eq!(summary["unlinked"], if batch == 50 { 1 } else { 2 });
    }
}

fn a_held_row_is_never_changed(engine: Engine) {
    let s = chain(engine, 10, |n| n, "");
    s.ebbtide("hold add old --match id=5 --reason case").exits(0);
    let summary = s.run();
    assert_eq!([&summary["kept"]["held"], &summary["kept"]["referenced"]], [1, 1]);
    assert_eq!(
        s.rows("SELECT id, previous FROM states ORDER BY id"),
        [["4", "NULL"], ["5", "4"], ["10", "NULL"]]
    );
}

fn add_pins(s: &Sandbox) {
    s.sql(
        "CREATE TABLE pins (id INTEGER PRIMARY KEY, state INTEGER,
                            FOREIGN KEY (state) REFERENCES states (id) ON DELETE CASCADE);
         INSERT INTO pins VALUES (1, 1), (2, 1), (3, 5), (4, 10)",
    );
    s.policy("unlink = ['states.previous', 'pins.State']");
}

fn a_reference_from_another_table_is_cleared(engine: Engine) {
    let s = chain(engine, 10, |n| n, "");
    add_pins(&s);
    s.configure(
        "[policies.pins]\ndatabase = 'main'\ntable = 'pins'\naction = 'purge'\nwhere = 'id < 0'",
    );
    let hold = s.ebbtide("hold add pins --match id=1 --reason case --json").exits(0).json();
    s.ebbtide("run old").exits(2).says("`unlink` would change");
    s.ebbtide(&format!("hold release {} --reason over", hold["id"].as_str().unwrap())).exits(0);

    s.batches_of(2).ebbtide("run old").exits(0).says("unlinked     4 references");
    assert_eq!((s.count("pins"), s.ints("SELECT state FROM pins WHERE state > 0")), (4, vec![10]));
}

fn a_row_that_arrives_in_a_chain_keeps_its_reference(engine: Engine) {
    let s = chain(engine, 10, |n| n, "");
    let change = format!("INSERT INTO states VALUES (20, 4, {OLD}), (21, 6, {YOUNG})");
    let summary = run_around(&s, &change).exits(0).json();
    assert_eq!([&summary["deleted"], &summary["unlinked"]], [10, 2]);
    s.ebbtide("restore old").exits(0);
    assert_eq!(s.ints("SELECT id FROM states_restored WHERE previous IS NULL"), [1]);
}

fn a_locked_row_holds_up_the_rest_of_its_chain(engine: Engine) {
    let s = chain(engine, 10, |n| n, "");
    let application = s.session();
    application.sql("BEGIN; SELECT id FROM states WHERE id = 5 FOR UPDATE");
    let mut run = s.command("run --json").hold_at("before-recount").spawn();
    run.wait_at("before-recount");
    assert_eq!(s.count("states WHERE id <= 5"), 5);
    application.sql("COMMIT");
    run.release("before-recount");
    assert_eq!(run.wait().exits(0).json()["unlinked"], 1);
    assert_eq!(s.count("states"), 1);
}

fn what_cannot_be_unlinked_is_refused(engine: Engine) {
    let s = chain(engine, 5, |n| n, "");
    for (name, cause) in [
        ("previous", "TABLE.COLUMN"),
        ("states.nothing", "no column nothing"),
        ("states.id", "cannot be set to NULL"),
        ("states.clock", "has no foreign key"),
    ] {
        s.policy(&format!("unlink = ['{name}']")).ebbtide("run").exits(2).says(cause);
    }
    s.policy("unlink = ['states.previous']\nwhere = 'previous IS NULL'");
    s.ebbtide("run").exits(2).says("could make other rows expire");

    s.unset("policies.old.where");
    let head = "CREATE TRIGGER noted AFTER UPDATE ON states FOR EACH ROW";
    s.sql(&engine.pick(
        format!("CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'; {head} EXECUTE FUNCTION f()"),
        format!("{head} SET @noted = 1"),
        format!("{head} BEGIN SELECT 1; END"),
    ));
    s.ebbtide("run").exits(2).says("when a reference is cleared");
    assert_eq!(s.policy("allow_triggers = ['noted']").run()["deleted"], 4);
}

fn the_planned_grants_are_enough_to_unlink(engine: Engine) {
    let s = chain(engine, 10, |n| n, "");
    add_pins(&s);
    connect_with_planned_grants(&s, "states");
    assert_eq!(s.run()["unlinked"], 4);
}

fn clearing_a_reference_leaves_the_row_s_time_alone(engine: Engine) {
    let s = chain(engine, 5, |n| n, "");
    s.sql(
        "ALTER TABLE states ADD changed DATETIME DEFAULT '2001-01-01' ON UPDATE CURRENT_TIMESTAMP",
    );
    s.run();
    s.ebbtide("restore old --in-place").exits(0);
    assert_eq!(s.count("states WHERE changed = '2001-01-01'"), 5);
}

fn init_proposes_unlink(engine: Engine) {
    let s = chain(engine, 5, |n| n, "");
    s.sql("ALTER TABLE states RENAME COLUMN clock TO created_at");
    assert!(adopt_draft(&s).contains("unlink = [\"states.previous\"]"));
}
