//! `plan`, `max_rows`, `max_share` and `tune` count all that a run removes, by any path.

use super::*;
use crate::support::{each_engine, each_server};

each_engine!(
    a_chain_counts_whole_against_the_limits,
    plan_counts_the_families_that_later_passes_free,
    rows_that_expire_in_mid_run_are_bounded_too,
    a_rule_that_reads_its_own_table_takes_only_its_first_match,
);
each_server!(tune_takes_no_more_than_it_said_from_a_partitioned_table);

/// Ids 1 to `rows`, each of which references the one before.
fn chain(engine: Engine, rows: i64) -> Sandbox {
    let s = Sandbox::new(engine);
    let values: Vec<_> = (2..=rows).map(|id| format!("({id}, {}, 'old')", id - 1)).collect();
    s.sql(&format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, up INTEGER, state VARCHAR(9), FOREIGN KEY (up) REFERENCES t (id));
         CREATE INDEX t_up ON t (up); INSERT INTO t VALUES (1, NULL, 'old'), {}",
        values.join(", ")
    ));
    s.policy_where("t", "state = 'old'");
    s
}

fn numbers(engine: Engine, rows: i64) -> Sandbox {
    let s = chain(engine, rows);
    s.sql("CREATE TABLE flat AS SELECT id, state FROM t; UPDATE t SET up = NULL; DROP TABLE t");
    s.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, state VARCHAR(9)); INSERT INTO t SELECT * FROM flat");
    s
}

fn a_chain_counts_whole_against_the_limits(engine: Engine) {
    let s = chain(engine, 20);
    for key in ["max_share = '25%'", "max_rows = 5"] {
        assert_eq!(s.policy(key).ebbtide("plan --json").exits(2).json()["rows"], 20);
        refused(&s).says("20 ");
    }
    assert_eq!(s.policy("max_share = 1.0\nmax_rows = 20").run()["deleted"], 20);
}

fn plan_counts_the_families_that_later_passes_free(engine: Engine) {
    let s = chain(engine, 9);
    // 9 goes and frees 8. A young row keeps 3 and all before it, and a child of no root keeps 5.
    s.sql(
        "CREATE TABLE kid (id INTEGER PRIMARY KEY, t_id INTEGER, cites INTEGER,
           FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE CASCADE, FOREIGN KEY (cites) REFERENCES t (id));
         CREATE INDEX kid_t ON kid (t_id); CREATE INDEX kid_cites ON kid (cites);
         INSERT INTO t VALUES (10, 3, 'new'), (11, NULL, 'old'), (12, NULL, 'old');
         INSERT INTO kid VALUES (1, 8, 11), (2, NULL, 5), (3, 11, 11), (4, 10, 12), (5, 4, NULL)",
    );
    let plan = s.policy("children = ['kid']").ebbtide("plan --json").exits(0).json();
    let summary = s.run();
    assert_eq!(ids(&s), [1, 2, 3, 4, 5, 10, 12]);
    assert_eq!((&plan["rows"], &plan["exact"]), (&summary["deleted"], &true.into()));
    assert_eq!(plan["kept"]["referenced"], summary["kept"]["referenced"]);
    assert_eq!(plan["children"][0]["rows"], summary["children"]["kid"]["deleted"]);
}

fn rows_that_expire_in_mid_run_are_bounded_too(engine: Engine) {
    for keys in ["action = 'purge'\nmax_rows = 25", "action = 'archive'\nmax_share = '25%'"] {
        let s = numbers(engine, 100);
        s.sql("UPDATE t SET state = 'new' WHERE id > 10");
        s.policy(keys).batches_of(7).throttle("workers = 3");
        let mut run = s.command("run --json").hold_at("before-recount").spawn();
        run.wait_at("before-recount");
        s.sql("UPDATE t SET state = 'old'");
        run.release("before-recount");
        let summary = run.wait().exits(5).json();
        assert_eq!((&summary["reason"], s.count("t")), (&"max_rows".into(), 75));
        s.ebbtide("verify").exits(0);
    }
}

fn a_rule_that_reads_its_own_table_takes_only_its_first_match(engine: Engine) {
    let rules = [
        ("archive", "id IN (SELECT id FROM (SELECT id FROM t ORDER BY id LIMIT 10) o)"),
        ("purge", "id IN (SELECT id FROM (SELECT id FROM t ORDER BY id LIMIT 10) o)"),
        ("purge", "id IN (SELECT id FROM oldest)"),
    ];
    for (action, rule) in rules {
        let s = numbers(engine, 60);
        s.sql("CREATE VIEW oldest AS SELECT id FROM t ORDER BY id LIMIT 10");
        s.policy_where("t", rule).policy(&format!("action = '{action}'")).batches_of(4);
        let plan = s.ebbtide("plan --json").exits(0).says("can change as rows go").json();
        assert_eq!((&plan["rows"], &s.run()["deleted"]), (&10.into(), &10.into()));
        assert_eq!(ids(&s), (11..=60).collect::<Vec<_>>());
    }
    let s = numbers(engine, 5);
    s.policy_where("t", "EXISTS (SELECT 1 FROM flat WHERE flat.id = t.id)");
    assert!(!s.ebbtide("plan").exits(0).mentions("can change as rows go"));
}

fn tune_takes_no_more_than_it_said_from_a_partitioned_table(engine: Engine) {
    let s = numbers(engine, 400);
    s.sql(engine.pick(
        "CREATE TABLE events (id int, created_at date, PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);
         CREATE TABLE old PARTITION OF events FOR VALUES FROM ('2001-01-01') TO ('2002-01-01')",
        "CREATE TABLE events (id int, created_at date, PRIMARY KEY (id, created_at)) PARTITION BY RANGE COLUMNS (created_at)
         (PARTITION old VALUES LESS THAN ('2002-01-01'), PARTITION rest VALUES LESS THAN (MAXVALUE))",
        "",
    ));
    s.sql("INSERT INTO events SELECT id, '2001-06-01' FROM t");
    s.unset("policies.old.where");
    s.policy(
        "table = 'events'\nage_column = 'created_at'\nretain = '90 days'\ndrop_partitions = true",
    );
    s.ebbtide("tune old --sizes 10,20 --batches 3").exits(2).says("up to 90 ");
    s.ebbtide("tune old --sizes 10,20 --batches 3 --yes").exits(0);
    assert!((310..400).contains(&s.count("events")));
}
