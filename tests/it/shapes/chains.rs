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
    a_generated_column_cannot_bring_an_unlinked_one_into_the_rule,
    a_generated_column_follows_its_reference_through_holds_and_restores,
    a_column_that_is_referenced_cannot_be_unlinked,
    a_circle_that_stays_is_told_of_unlink,
    a_repeated_restore_leaves_the_application_s_null,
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
    assert_eq!([&report["restored"], &report["incomplete"], &report["failed"]], [2, 1, 0]);
    assert_eq!(
        s.rows("SELECT id, previous FROM states WHERE id < 10 ORDER BY id"),
        [["4", "NULL"], ["5", "4"]]
    );
    s.ebbtide("restore old --in-place --dry-run")
        .exits(0)
        .says("1 with a NULL reference to fill in");
    s.ebbtide("restore old --in-place").exits(0).says("1 with a NULL reference filled in");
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
    assert!(adopt_draft(&s, "").contains("unlink = [\"states.previous\"]"));
}

/// Three expired states. `first` and `at` are generated from the reference.
fn generated_chain(engine: Engine) -> Sandbox {
    let s = Sandbox::new(engine);
    s.sql(&format!(
        "CREATE TABLE states (id INTEGER PRIMARY KEY, previous INTEGER, clock BIGINT,
           is_first INTEGER GENERATED ALWAYS AS (CASE WHEN previous IS NULL THEN 1 ELSE 0 END) STORED,
           stamp BIGINT GENERATED ALWAYS AS (CASE WHEN previous IS NULL THEN {OLD} ELSE {YOUNG} END) STORED,
           FOREIGN KEY (previous) REFERENCES states (id));
         CREATE INDEX states_previous ON states (previous);
         INSERT INTO states (id, previous, clock) VALUES (1, NULL, {OLD}), (2, 1, {OLD}), (3, 2, {OLD})"
    ));
    by_clock(&s, "states");
    s.policy("unlink = ['states.previous']");
    s
}

fn a_generated_column_cannot_bring_an_unlinked_one_into_the_rule(engine: Engine) {
    let s = generated_chain(engine);
    s.sql("CREATE TABLE periods (id INTEGER PRIMARY KEY, days INTEGER)");
    for (key, value) in [
        ("where", "'is_first = 1'"),
        ("keep_newest", "{ rows = 1, per = ['is_first'] }"),
        ("retain_from", "{ table = 'periods', on = { is_first = 'id' }, days = 'days' }"),
        ("age_column", "'stamp'"),
    ] {
        let refusal = s.policy(&format!("{key} = {value}")).ebbtide("run").exits(2);
        refusal.says("is generated from it, and the policy's rule uses it");
        s.unset(&format!("policies.old.{key}"));
    }
    assert_eq!(s.count("states"), 3);
}

fn a_generated_column_follows_its_reference_through_holds_and_restores(engine: Engine) {
    let s = generated_chain(engine);
    let before = contents(&s, "states");
    assert_eq!(s.run()["deleted"], 3);
    for _ in 0..2 {
        restore_and_release(&s, "", 0);
        assert_eq!(contents(&s, "states"), before);
    }
    s.ebbtide("hold add old --match is_first=0 --reason case").exits(0);
    assert_eq!(s.run()["deleted"], 0);
    assert_eq!(contents(&s, "states"), before);
}

fn a_column_that_is_referenced_cannot_be_unlinked(engine: Engine) {
    let s = chain(engine, 3, |n| n, "");
    s.sql(
        "CREATE UNIQUE INDEX states_once ON states (previous);
         CREATE TABLE marks (state INTEGER, CONSTRAINT marks_state FOREIGN KEY (state) REFERENCES states (previous) ON UPDATE CASCADE)",
    );
    let key = engine.pick("marks_state", "marks_state", "the key on state");
    s.ebbtide("run").exits(2).says(&format!("marks references it ({key})"));
}

fn a_circle_that_stays_is_told_of_unlink(engine: Engine) {
    let s = chain(engine, 4, |n| n, "");
    s.sql("DELETE FROM states WHERE id = 4; UPDATE states SET previous = 3 WHERE id = 1");
    s.unset("policies.old.unlink").ebbtide("plan").says("unlink = [\"states.previous\"]");
}

fn a_repeated_restore_leaves_the_application_s_null(engine: Engine) {
    let s = chain(engine, 4, |n| n, "");
    let before = contents(&s, "states WHERE id < 4");
    s.run();
    s.ebbtide("restore old --in-place").exits(0);
    s.sql("UPDATE states SET previous = NULL");
    for flag in ["--dry-run", ""] {
        let report = s.ebbtide(&format!("restore old --in-place --json {flag}")).json();
        assert_eq!([&report["present"], &report["conflicts"]], [1, 2]);
    }
    assert_eq!(s.count("states WHERE previous IS NULL"), 4);

    // Rows that leave and return once more still get their references after a kill.
    s.sql("DELETE FROM states WHERE id < 4");
    s.command("restore old --in-place").crash_at("restored").run().exits(137);
    s.ebbtide("restore old --in-place").exits(0);
    assert_eq!(contents(&s, "states WHERE id < 4"), before);
    s.sql("UPDATE states SET previous = NULL");
    s.ebbtide("restore old --in-place").exits(5);
}

/// One expired state, and a table `uses` whose rows 1 and 2 name it.
fn used_state(uses: &str) -> Sandbox {
    let s = Sandbox::new(Engine::Postgres);
    s.sql(&format!(
        "CREATE TABLE states (id int PRIMARY KEY, clock bigint); INSERT INTO states VALUES (1, {OLD}); {uses}"
    ));
    by_clock(&s, "states");
    s.policy("unlink = ['uses.state']");
    s
}

const PARTITIONED: &str =
    "CREATE TABLE uses (id int, state int REFERENCES states) PARTITION BY RANGE (id);
    CREATE TABLE part PARTITION OF uses DEFAULT; INSERT INTO uses VALUES (1, 1), (2, 1)";
const INHERITED: &str =
    "CREATE TABLE uses (id int, state int REFERENCES states); CREATE TABLE part () INHERITS (uses);
    INSERT INTO uses VALUES (1, 1); INSERT INTO part VALUES (2, 1)";

#[test]
fn a_hold_on_a_postgres_partition_or_heir_refuses_unlink() {
    for uses in [PARTITIONED, INHERITED] {
        let s = used_state(uses);
        hold_through(&s, "part", 2);
        s.ebbtide("run old").exits(2).says("whose rows `unlink` would change");
        assert_eq!(s.count("uses WHERE state = 1"), 2);
    }
}

#[test]
fn unlink_clears_postgres_partitions_and_not_heirs() {
    for (uses, cleared) in [(PARTITIONED, 2), (INHERITED, 1)] {
        let s = used_state(uses);
        assert_eq!(s.run()["unlinked"], cleared);
        assert_eq!(s.count("part WHERE state = 1"), 2 - cleared);
    }
}
