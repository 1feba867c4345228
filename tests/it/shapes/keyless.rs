//! Tables with no key, and with identical rows.

use super::*;

each_engine!(
    twins_leave_and_return_exactly,
    crashes_leave_each_twin_once,
    a_twin_that_changes_or_arrives_is_archived_as_it_is,
    holds_and_limits_count_twins,
    init_drafts_a_table_with_no_key,
);
each_server!(
    a_twin_of_a_later_run_is_restored_too,
    rows_that_are_archived_again_return_once,
    an_index_with_nulls_and_letter_cases_is_walked_whole,
    a_locked_twin_waits,
    what_needs_a_key_is_refused,
);
on_engines!([mysql, mariadb]: with_no_index_the_remedy_adds_one, an_index_that_does_not_count_is_named, a_unique_history_would_drop_twins);

/// 90 expired rows and 30 young ones, mixed. Each has two twins, which lie far from it.
fn samples(engine: Engine, index: &str) -> Sandbox {
    let s = Sandbox::new(engine);
    let rows = values((0..120).map(|n| n % 40), |n| {
        format!("{}, {}, {n}", n % 4, if n % 4 == 3 { YOUNG } else { OLD + n / 8 })
    });
    s.sql(&format!("CREATE TABLE samples (item INTEGER, clock BIGINT, val DOUBLE PRECISION); INSERT INTO samples VALUES {rows}"));
    if engine != Engine::Sqlite && !index.is_empty() {
        s.sql(&format!("CREATE INDEX samples_index ON samples ({index})"));
    }
    by_clock(&s, "samples");
    s.batches_of(7);
    s
}

fn rows(s: &Sandbox, table: &str) -> Vec<Vec<String>> {
    contents(s, &format!("(SELECT item, clock, val FROM {table}) AS own"))
}

#[track_caller]
fn assert_restores(s: &Sandbox, wanted: &[Vec<String>]) {
    for _ in 0..2 {
        s.ebbtide("restore old --in-place").exits(0);
        assert_eq!(rows(s, "samples"), wanted);
    }
}

fn twins_leave_and_return_exactly(engine: Engine) {
    for (keys, index) in [(PURGE, "item"), (FILES, "item, clock"), (INTO, "clock")] {
        let s = samples(engine, index);
        let (before, old) =
            (rows(&s, "samples"), rows(&s, &format!("samples WHERE clock < {YOUNG}")));
        s.policy(keys);
        assert_eq!(s.ebbtide("plan --json").exits(0).json()["rows"], 90);
        let summary = s.run();
        assert_eq!([&summary["deleted"], &summary["retries"]], [90, 0]);
        assert_eq!(s.count("samples"), 30);
        if keys != PURGE {
            s.ebbtide("verify").exits(0);
            s.ebbtide("restore old").exits(0);
            assert_eq!(rows(&s, "samples_restored"), old);
            assert_restores(&s, &before);
        }
    }
}

fn crashes_leave_each_twin_once(engine: Engine) {
    for keys in [FILES, INTO] {
        let s = samples(engine, "clock, item");
        let before = rows(&s, "samples");
        s.policy(keys);
        for step in ["opened", "committed@2", "before-commit@2", "committed", "before-seal"] {
            crash_at(&s, step);
            if step != "committed" {
                s.lose_state();
            }
        }
        s.run();
        let archived = if keys == INTO {
            s.count("history")
        } else {
            s.archived("main/samples", "item").len() as i64
        };
        assert_eq!((archived, s.count("samples")), (90, 30));
        s.command("restore old --in-place").crash_at("restored@2").run().exits(137);
        assert_restores(&s, &before);
    }
}

fn a_twin_that_changes_or_arrives_is_archived_as_it_is(engine: Engine) {
    let s = samples(engine, "item, clock");
    let change = format!(
        "INSERT INTO samples VALUES (0, {OLD}, 0); UPDATE samples SET val = -1 WHERE val = 1;
         UPDATE samples SET clock = {YOUNG} WHERE val = 2"
    );
    assert_eq!(run_around(&s, &change).exits(0).json()["deleted"], 88);
    s.ebbtide("restore old").exits(0);
    let copies = [0, 1, -1, 2].map(|val| s.count(&format!("samples_restored WHERE val = {val}")));
    assert_eq!((copies, s.count("samples_restored")), ([4, 0, 3, 0], 88));
}

fn holds_and_limits_count_twins(engine: Engine) {
    let s = samples(engine, "clock");
    s.ebbtide("hold add old --match item=1 --reason case").exits(0);
    s.policy("max_share = 0.49").ebbtide("run").exits(2).says("60 of the 120 rows");
    let summary = s.policy("max_share = 0.5").run();
    assert_eq!([&summary["deleted"], &summary["kept"]["held"]], [60, 30]);
}

fn init_drafts_a_table_with_no_key(engine: Engine) {
    let s = samples(engine, "item, clock");
    adopt_draft(&s, "");
    assert_eq!(s.run()["archived"], 90);
}

fn a_twin_of_a_later_run_is_restored_too(engine: Engine) {
    for keys in [FILES, INTO] {
        let s = samples(engine, "clock");
        s.policy(keys).run();
        s.sql(&format!("INSERT INTO samples VALUES (0, {OLD}, 0)"));
        s.run();
        s.ebbtide("restore old").exits(0);
        assert_eq!(
            (s.count("samples_restored WHERE val = 0"), s.count("samples_restored")),
            (4, 91)
        );
    }
}

fn rows_that_are_archived_again_return_once(engine: Engine) {
    for keys in [FILES, INTO] {
        let s = samples(engine, "clock");
        let before = rows(&s, "samples");
        s.policy(keys).run();
        let hold = s.ebbtide("restore old --in-place --json").exits(0).json()["hold"].clone();
        s.ebbtide(&format!("hold release {} --reason done", hold.as_str().unwrap())).exits(0);
        assert_eq!(s.run()["archived"], 90);
        assert_restores(&s, &before);
    }
}

fn an_index_with_nulls_and_letter_cases_is_walked_whole(engine: Engine) {
    let s = Sandbox::new(engine);
    let hosts = ["NULL", "'a'", "'A'", "'a '", "'é'", "'e'", "'z'"];
    let rows = values(0..420, |n| {
        let port = if n % 3 == 0 { "NULL".to_owned() } else { (n % 3).to_string() };
        format!("{}, {port}, {}", hosts[n as usize % 7], if n % 5 == 0 { YOUNG } else { OLD })
    });
    s.sql(&format!(
        "CREATE TABLE hits (host VARCHAR(9), port INTEGER, clock BIGINT);
         CREATE INDEX hits_host ON hits (host, port DESC); INSERT INTO hits VALUES {rows}"
    ));
    let before = contents(&s, "hits");
    by_clock(&s, "hits");
    s.batches_of(10);
    crash_at(&s, "committed@3");
    let summary = s.run();
    assert_eq!((&summary["retries"], s.count("hits")), (&0.into(), 84));
    s.ebbtide("restore old --in-place").exits(0);
    assert_eq!(contents(&s, "hits"), before);
}

fn a_locked_twin_waits(engine: Engine) {
    let s = samples(engine, "item, clock");
    let application = s.session();
    application.sql(&format!(
        "BEGIN; SELECT * FROM samples WHERE item = 1 AND clock = {OLD} LIMIT 1 FOR UPDATE"
    ));
    let mut run = s.command("run --json").hold_at("before-recount").spawn();
    run.wait_at("before-recount");
    assert!((31..=36).contains(&s.count("samples")));
    application.sql("COMMIT");
    run.release("before-recount");
    assert_eq!(run.wait().exits(0).json()["deleted"], 90);
    assert_eq!(s.archived("main/samples", "item").len(), 90);
}

fn what_needs_a_key_is_refused(engine: Engine) {
    let s = samples(engine, "clock");
    s.sql("CREATE TABLE tags (item INTEGER PRIMARY KEY)");
    s.policy("children = [{ table = 'tags', on = { item = 'item' } }]");
    s.ebbtide("run").exits(2).says("could not name its parent");
    s.policy("children = []\naction = 'copy'").ebbtide("run").exits(2).says("a copy would miss");
    assert_eq!(s.count("samples"), 120);
}

fn with_no_index_the_remedy_adds_one(engine: Engine) {
    let s = samples(engine, "");
    s.ebbtide("run").exits(2).says("no index to walk it by").says("LOCK = NONE");
    let plan = s.ebbtide("plan --json").json();
    let finding =
        plan["findings"].as_array().unwrap().iter().find(|it| it["check"] == "key").unwrap();
    s.sql(finding["remedy"].as_str().unwrap().strip_prefix("Run: ").unwrap());
    assert_eq!(s.run()["archived"], 90);
}

fn an_index_that_does_not_count_is_named(engine: Engine) {
    let s = Sandbox::new(engine);
    s.sql("CREATE TABLE samples (clock BIGINT, a TEXT, b FLOAT, c ENUM('x'), KEY ia (a(2)), KEY ib (b), KEY ic (c))");
    by_clock(&s, "samples");
    let refusal = s.ebbtide("run").exits(2).says("ia holds only a prefix");
    refusal.says("ib starts with b, of type FLOAT").says("ic starts with c, of type ENUM");
}

fn a_unique_history_would_drop_twins(engine: Engine) {
    let s = samples(engine, "clock");
    s.sql(
        "CREATE TABLE history (item INTEGER, clock BIGINT, val DOUBLE, UNIQUE (item, clock, val))",
    );
    s.policy(INTO).ebbtide("run").exits(2).says("unique index");
}

/// The rewrite moves twins into the positions of the rows that a lost batch deleted.
#[test]
fn a_postgres_rewrite_after_a_crash_loses_no_twin() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql(&format!(
        "CREATE TABLE samples AS SELECT 1 AS item, {OLD} AS clock FROM generate_series(1, 30)"
    ));
    by_clock(&s, "samples");
    s.batches_of(10).throttle("workers = 1");
    crash_at(&s, "committed");
    s.sql("VACUUM FULL samples");
    let summary = s.run();
    assert_eq!([&summary["unconfirmed"], &summary["deleted"]], [30, 20]);
}

#[test]
fn postgres_partitions_with_no_key_share_positions() {
    for keys in [PURGE, FILES] {
        let s = Sandbox::new(Engine::Postgres);
        s.sql(&format!(
            "CREATE TABLE samples (item int, clock bigint, val int) PARTITION BY HASH (item);
             CREATE TABLE a PARTITION OF samples FOR VALUES WITH (MODULUS 2, REMAINDER 0);
             CREATE TABLE b PARTITION OF samples FOR VALUES WITH (MODULUS 2, REMAINDER 1);
             INSERT INTO samples SELECT n % 9, CASE WHEN n % 5 = 0 THEN {YOUNG} ELSE {OLD} END, 0
             FROM generate_series(1, 5000) n"
        ));
        let before = rows(&s, "samples");
        by_clock(&s, "samples");
        let summary = s.policy(keys).batches_of(333).run();
        assert_eq!([&summary["deleted"], &summary["retries"]], [4000, 0]);
        if keys != PURGE {
            assert_restores(&s, &before);
        }
    }
}
