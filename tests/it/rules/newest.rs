//! `keep_newest`: the newest rows of each group stay.

use super::*;
use crate::support::*;

each_engine!(
    exactly_the_rows_that_a_model_finds_surplus_go,
    rows_that_the_application_deletes_first_are_made_up_for,
    the_newest_work_with_families_holds_crashes_and_restores,
    text_is_ranked_by_its_instant_and_grouped_by_its_collation,
);
each_server!(
    a_delete_that_has_not_committed_is_made_up_for,
    each_row_that_a_batch_relies_on_is_locked_until_it_commits,
    plan_prints_the_grant_to_lock_the_newest,
);

/// Ids 1 to 8 are of hook 1 and 9 to 16 of no hook, from old to young. Three of each stay.
fn deliveries(engine: Engine) -> Sandbox {
    let row = |n: i64| format!("{}, {}", if n < 8 { "1" } else { "NULL" }, days_ago(100 - n));
    let s = table(
        engine,
        &format!("hook INTEGER, at {}", time_type(engine)),
        &Vec::from_iter((0..16).map(row)),
    );
    s.sql("CREATE INDEX by_hook ON t (hook, at)");
    s.policy("age_column = 'at'\nkeep_newest = { rows = 3, per = ['hook'] }");
    s
}

fn exactly_the_rows_that_a_model_finds_surplus_go(engine: Engine) {
    let seed = std::env::var("EBBTIDE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    // The rows to keep, the group, the index, and further keys.
    let cases = [
        (5, "'a'", "a, at", "age_column = 'at'"),
        (2, "'b', 'a'", "a, b, at", "age_column = 'at'\naction = 'purge'\nretain = '50 days'"),
        (4, "'a'", "a", "age_column = 'at'"),
        (55, "'b'", "b", "age_column = 'at'\naction = 'purge'"),
        (3, "'a'", "at", "action = 'purge'\nwhere = 't.id % 3 > 0'"),
        (60, "", "at", "age_column = 'at'\nwhere = 'id % 3 > 0'"),
        (1, "", "a", "action = 'purge'"),
    ];
    for (keep, per, index, keys) in cases {
        let is_in_order = random.bool();
        let mut maybe = |value: i64| (random.u8(..12) > 0).then_some(value);
        let rows: Vec<_> =
            (0..300).map(|n| (n, maybe(n * n % 7), maybe(n % 2), maybe(n))).collect();
        let age = |n: i64| if is_in_order { 101 - n / 6 * 2 } else { n * 7919 % 50 * 2 + 1 };
        let spelt = |value: Option<String>| value.unwrap_or("NULL".to_owned());
        let ages: Vec<_> = (0..102).map(days_ago).collect();
        let texts = rows.iter().map(|(_, a, b, at)| {
            let [a, b] = [a, b].map(|value| spelt(value.map(|it| it.to_string())));
            format!("{a}, {b}, {}", spelt(at.map(|n| ages[age(n) as usize].clone())))
        });
        let s = table(
            engine,
            &format!("a INTEGER, b INTEGER, at {}", time_type(engine)),
            &Vec::from_iter(texts),
        );
        s.sql(&format!("CREATE INDEX chosen ON t ({index})"));
        s.policy(keys).policy(&format!("keep_newest = {{ rows = {keep}, per = [{per}] }}"));
        s.batches_of(40).throttle("workers = 3");

        let by_age = keys.contains("age_column");
        let counted = rows.iter().filter(|(n, _, _, at)| {
            (at.is_some() || !by_age) && ((n + 1) % 3 > 0 || !keys.contains("where"))
        });
        let ranked: Vec<_> = counted
            .map(|(n, a, b, _)| {
                (
                    (a.filter(|_| per.contains('a')), b.filter(|_| per.contains('b'))),
                    (if by_age { -age(*n) } else { 0 }, n + 1),
                )
            })
            .collect();
        let surplus = ranked.iter().filter(|(group, rank)| {
            let newer = ranked.iter().filter(|other| other.0 == *group && other.1 > *rank);
            newer.count() >= keep && (-rank.0 > 50 || !keys.contains("retain"))
        });
        let surplus: Vec<_> = surplus.map(|(_, rank)| rank.1).collect();
        assert_eq!(s.ebbtide("plan --json").exits(0).json()["rows"], surplus.len(), "{keys}");
        s.run();
        assert_eq!(
            left(&s),
            Vec::from_iter((1..=300).filter(|id| !surplus.contains(id))),
            "{keys}"
        );
        assert_eq!(
            s.archived("main/t", "id"),
            if keys.contains("purge") { Vec::new() } else { surplus }
        );
    }
}

fn rows_that_the_application_deletes_first_are_made_up_for(engine: Engine) {
    for action in ["archive", "purge"] {
        let s = deliveries(engine);
        assert!(draft(&s).contains(r#"# keep_newest = { rows = 5, per = ["hook"] }"#));
        let mut run = s
            .policy(&format!("action = '{action}'"))
            .command("run --json")
            .hold_at("before-batch")
            .spawn();
        run.wait_at("before-batch");
        s.sql("DELETE FROM t WHERE id IN (7, 8, 14)");
        run.release("before-batch");
        assert_eq!(run.wait().exits(0).json()["kept"]["newest"], 6);
        assert_eq!(left(&s), [4, 5, 6, 13, 15, 16]);
        assert_eq!(s.archived("main/t", "id").len(), if action == "archive" { 7 } else { 0 });
    }
}

fn a_delete_that_has_not_committed_is_made_up_for(engine: Engine) {
    let s = deliveries(engine);
    let application = s.session();
    application.sql("BEGIN; DELETE FROM t WHERE id = 8; DELETE FROM t WHERE id = 15");
    let mut run = s.command("run").hold_at("before-recount").spawn();
    run.wait_at("before-recount");
    application.sql("COMMIT");
    run.release("before-recount");
    run.wait().exits(0);
    assert_eq!(left(&s), [5, 6, 7, 13, 14, 16]);
}

fn each_row_that_a_batch_relies_on_is_locked_until_it_commits(engine: Engine) {
    // Each way to judge a row: by its group's threshold, by itself, and in a table of one group.
    for (per, only, kept) in [
        ("'hook'", "hook = 1", 6..=8),
        ("'hook'", "hook IS NULL", 14..=16),
        ("", "id > 0", 14..=16),
    ] {
        let s = deliveries(engine);
        s.sql(&format!("DELETE FROM t WHERE ({only}) IS NOT TRUE; CREATE INDEX by_age ON t (at)"));
        s.policy(&format!("action = 'purge'\nkeep_newest.per = [{per}]")).batches_of(2);
        let mut run = s.command("run").hold_at("before-commit").spawn();
        run.wait_at("before-commit");
        let application = s.session();
        application.sql(engine.pick(
            "SET lock_timeout = 1",
            "SET innodb_lock_wait_timeout = 1",
            "",
        ));
        for id in kept {
            let error = application.try_sql(&format!("DELETE FROM t WHERE id = {id}")).unwrap_err();
            assert!(error.contains("timeout"), "{error}");
        }
        run.release("before-commit");
        run.wait().exits(0);
        assert_eq!(s.count("t"), 3);
    }
}

fn the_newest_work_with_families_holds_crashes_and_restores(engine: Engine) {
    for is_into in [false, true] {
        assert_works_with_the_rest(
            &deliveries(engine),
            is_into,
            &[1, 2, 3, 4, 5, 9, 10, 11, 12, 13],
        );
    }
}

fn text_is_ranked_by_its_instant_and_grouped_by_its_collation(engine: Engine) {
    let rows = [
        "'a', '2020-01-02T01:00:00+05:00'",
        "'A', '2020-01-01 22:00:00Z'",
        "'a', '2020-01-01T21:00:00Z'",
        "'a', 'junk'",
    ];
    let kind = engine.pick("citext", "VARCHAR(9)", "TEXT COLLATE NOCASE");
    let s = table(engine, "hook VARCHAR(9), at VARCHAR(40)", &rows);
    s.sql(engine.pick("CREATE EXTENSION citext", "SELECT 1", "SELECT 1"));
    s.sql(&format!(
        "ALTER TABLE t RENAME TO plain; CREATE TABLE t (id INTEGER PRIMARY KEY, hook {kind}, at VARCHAR(40));
         INSERT INTO t SELECT * FROM plain; CREATE INDEX by_hook ON t (hook, at)"
    ));
    s.policy(
        "age_column = 'at'\nage_format = 'iso8601'\nkeep_newest = { rows = 1, per = ['hook'] }",
    )
    .run();
    assert_eq!(left(&s), [2, 4]);
}

fn plan_prints_the_grant_to_lock_the_newest(engine: Engine) {
    let s = deliveries(engine);
    run_with_least_grants(&s);
    assert_eq!(s.count("t"), 6);
}

#[test]
fn a_rule_that_cannot_work_is_refused() {
    let s = deliveries(Engine::Sqlite);
    for (keys, cause) in [
        ("keep_newest.rows = 0", "from 1 to"),
        ("keep_newest = { rows = 3, per = ['id'] }", "a group of its own"),
        ("keep_newest.per = ['hok']", "no column hok"),
        ("keep_newest.per = ['hook']\ndrop_partitions = true", "while its partition"),
    ] {
        s.policy(keys).ebbtide("run").exits(2).says(cause);
    }
    s.policy("drop_partitions = false").sql("DROP INDEX by_hook");
    s.ebbtide("plan").exits(0).says("[group_index]");
    s.sql("WITH n (i) AS (SELECT 17 UNION ALL SELECT i + 1 FROM n WHERE i < 10001) INSERT INTO t (id) SELECT i FROM n");
    s.ebbtide("run").exits(2).says("CREATE INDEX").says("waive");
    assert_eq!(s.policy("waive = ['group_index']").run()["deleted"], 10);
}
