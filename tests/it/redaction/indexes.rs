//! With the index that `plan` asks for, a run does not read the rows that are done.

use super::*;
use crate::support::*;

each_engine!(
    the_index_that_plan_asks_for_is_used_until_the_rules_change,
    a_table_with_that_index_is_archived_and_restored,
);
each_server!(a_nightly_run_reads_only_what_is_left);
on_engines!([postgres, sqlite]: a_partial_index_of_ones_own_is_used);

fn create_pending_index(s: &Sandbox) {
    let plan = s.ebbtide("plan --json").exits(0).json();
    let mut findings = plan["findings"].as_array().unwrap().iter();
    let remedy =
        findings.find(|it| it["check"] == "age_index").unwrap()["remedy"].as_str().unwrap();
    let (statements, _) = remedy.strip_prefix("Run: ").unwrap().rsplit_once(';').unwrap();
    statements.split("; ").for_each(|statement| _ = s.sql(statement));
}

fn index(s: &Sandbox) -> String {
    s.ebbtide("plan --json").exits(0).json()["index"].as_str().unwrap().to_owned()
}

fn the_index_that_plan_asks_for_is_used_until_the_rules_change(engine: Engine) {
    let s = people(engine, "redact", 20);
    create_pending_index(rules(&s, ALL_RULES));
    assert!(index(&s).starts_with("ebbtide_pending_"));
    assert_eq!(s.run()["redacted"], 20);
    s.sql("UPDATE t SET name = 'secret again' WHERE id = 7");
    assert_eq!(s.run()["redacted"], 1);
    // That index has none of the rows that the new rule must change.
    rules(&s, "redact = { visits = { value = 5 } }");
    assert_eq!((index(&s).as_str(), s.run()["redacted"].as_u64()), ("t_age", Some(20)));
}

/// Without the index, these rows would not fit the first look, and further counts would follow.
fn a_nightly_run_reads_only_what_is_left(engine: Engine) {
    let s = people(engine, "redact", 6_000);
    create_pending_index(rules(&s, PLAIN_RULES));
    s.run();
    let proxy = Proxy::to(s.server().port);
    proxy.count("_verdict");
    assert_eq!(s.connect_by(&proxy.url(&s.url)).run()["redacted"], 0);
    assert_eq!(proxy.count("_verdict"), 1);
}

fn a_partial_index_of_ones_own_is_used(engine: Engine) {
    let s = people(engine, "redact", 2_000);
    rules(&s, "redact = { ip = 'null' }").run();
    s.sql(
        "CREATE INDEX named ON t (created_at) WHERE name IS NOT NULL;
         CREATE INDEX with_ip ON t (created_at) WHERE ip IS NOT NULL; ANALYZE t",
    );
    assert_eq!(index(&s), "with_ip");
    s.sql("UPDATE t SET ip = 'secret again' WHERE id = 7");
    assert_eq!(s.run()["redacted"], 1);
}

fn a_table_with_that_index_is_archived_and_restored(engine: Engine) {
    let s = people(engine, "redact", 5);
    create_pending_index(rules(&s, ALL_RULES));
    assert_eq!(s.policy("action = 'archive'").run()["archived"], 5);
    assert_eq!(s.ebbtide("restore old --in-place --json").exits(0).json()["restored"], 5);
}

#[test]
fn a_partitioned_table_gets_that_index_on_postgres() {
    let s = people(Engine::Postgres, "redact", 20);
    s.sql(
        "CREATE TABLE u (LIKE t INCLUDING ALL) PARTITION BY RANGE (id);
         CREATE TABLE u1 PARTITION OF u FOR VALUES FROM (0) TO (10); CREATE TABLE u2 PARTITION OF u DEFAULT;
         INSERT INTO u SELECT * FROM t",
    );
    create_pending_index(rules(&s, ALL_RULES).policy("table = 'u'"));
    assert!(index(&s).starts_with("ebbtide_pending_"));
    assert_eq!(s.run()["redacted"], 20);
}
