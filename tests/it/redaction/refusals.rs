//! What preflight and the policy file refuse, before any row is changed.

use super::in_place::add_trigger;
use super::*;
use crate::support::*;

each_engine!(
    what_would_go_wrong_is_refused,
    a_trigger_that_sets_the_age_is_refused_even_if_allowed,
    a_unique_index_takes_null_and_hash,
);
each_server!(a_partition_key_is_refused);

#[track_caller]
fn refuses(s: &Sandbox, redact: &str, cause: &str) {
    rules(s, &format!("redact = {{ {redact} }}")).ebbtide("run").exits(2).says(cause);
}

fn what_would_go_wrong_is_refused(engine: Engine) {
    let s = people(engine, "redact", 3);
    let stored = engine.pick("STORED", "VIRTUAL", "VIRTUAL");
    s.sql(&format!(
        "CREATE UNIQUE INDEX one_email ON t (email); CREATE UNIQUE INDEX one_ip ON t (ip);
         CREATE TABLE bans (ip VARCHAR(45), FOREIGN KEY (ip) REFERENCES t (ip) ON UPDATE CASCADE);
         ALTER TABLE t ADD shout VARCHAR(40) GENERATED ALWAYS AS (upper(name)) {stored};
         CREATE UNIQUE INDEX one_shout ON t (shout)"
    ));
    let before = dump(&s, "t");
    refuses(&s, "nothing = 'null'", "has no column nothing");
    refuses(&s, "ip = 'null', IP = 'hash'", "twice");
    refuses(&s, "id = { value = 0 }", "is part of the key");
    refuses(&s, "created_at = { value = '2000-01-01' }", "holds the row's age");
    refuses(&s, "ip = 'null'", "is referenced by bans");
    refuses(&s, "visits = 'null'", "is NOT NULL");
    refuses(&s, "visits = 'hash'", "cannot hold a hash");
    refuses(&s, "visits = { keep_first = 1 }", "cannot hold the start of a text");
    refuses(&s, "visits = { value = 'many' }", "cannot hold \"many\"");
    refuses(&s, "email = { value = 'x' }", "unique index one_email");
    refuses(&s, "email = { keep_first = 2 }", "unique index one_email");
    refuses(&s, "name = { value = 'x' }", "unique index one_shout");
    refuses(&s, "shout = 'null'", "is generated");
    if engine != Engine::Sqlite {
        refuses(&s, "postcode = 'hash'", "35 characters");
        refuses(&s, &format!("postcode = {{ value = '{}' }}", "x".repeat(31)), "cannot hold");
        refuses(&s, "visits = { value = 3000000000 }", "cannot hold");
    }
    assert_eq!(dump(&s, "t"), before);
}

fn a_trigger_that_sets_the_age_is_refused_even_if_allowed(engine: Engine) {
    let s = people(engine, "redact", 3);
    add_trigger(&s, "created_at", "CURRENT_TIMESTAMP");
    refuses(s.policy("allow_triggers = ['meddle']"), "ip = 'null'", "would reset its age");
}

fn a_unique_index_takes_null_and_hash(engine: Engine) {
    let s = people(engine, "redact", 3);
    s.sql(
        "CREATE UNIQUE INDEX one_email ON t (email); CREATE UNIQUE INDEX one_ip ON t (ip);
         CREATE UNIQUE INDEX with_key ON t (name, id)",
    );
    assert_eq!(rules(&s, ALL_RULES).run()["redacted"], 3);
}

fn a_partition_key_is_refused(engine: Engine) {
    let s = people(engine, "redact", 0);
    s.sql(engine.pick(
        "CREATE TABLE u (LIKE t) PARTITION BY LIST (name); CREATE TABLE u1 PARTITION OF u DEFAULT",
        "CREATE TABLE u (created_at DATETIME, name VARCHAR(9), KEY (created_at)) PARTITION BY KEY (name)",
        "",
    ));
    refuses(s.policy("table = 'u'"), "name = 'null'", "chooses the row's partition");
}

#[test]
fn postgres_types_rules_and_indexes_are_understood() {
    let s = people(Engine::Postgres, "redact", 3);
    s.sql(
        "CREATE DOMAIN short AS varchar(9); CREATE DOMAIN needed AS text NOT NULL; CREATE TYPE mood AS ENUM ('a');
         ALTER TABLE t ADD a short, ADD b needed DEFAULT '', ADD c mood, ADD d inet;
         CREATE UNIQUE INDEX one_email ON t (lower(email));
         CREATE UNIQUE INDEX one_name ON t (name) WHERE name <> 'removed'",
    );
    for redact in [
        "a = 'hash'",
        "a = { value = 'far too long' }",
        "b = 'null'",
        "c = { keep_first = 1 }",
        "c = { value = 'b' }",
        "d = 'hash'",
        "d = { value = 'x' }",
    ] {
        refuses(&s, redact, "cannot hold");
    }
    refuses(&s, "email = { value = 'x' }", "one_email");
    assert_eq!(rules(&s, PLAIN_RULES).run()["redacted"], 3);
    s.sql("CREATE RULE ignore AS ON UPDATE TO t DO INSTEAD NOTHING");
    refuses(&s, "ip = 'null'", "rewrites every UPDATE");
}

#[test]
fn a_system_versioned_table_is_refused_on_mariadb() {
    let s = people(Engine::Mariadb, "redact", 3);
    s.sql("ALTER TABLE t ADD SYSTEM VERSIONING");
    refuses(&s, "ip = 'null'", "a redacted value stays in its history");
}

#[test]
fn the_policy_file_says_what_is_wrong() {
    let s = people(Engine::Sqlite, "redact", 3);
    s.ebbtide("check").exits(2).says("`redact` is missing");
    refuses(&s, "", "must be 1 to");
    refuses(&s, "ip = 'blank'", "\"null\", \"hash\"");
    refuses(&s, "ip = { keep_frist = 3 }", "`keep_first`");
    refuses(&s, "ip = { keep_first = -1 }", "whole number");
    refuses(&s, "ip = { value = 'x', keep_first = 1 }", "not both");
    refuses(s.policy("children = ['kid']"), "ip = 'null'", "its own policy");
    s.unset("policies.old.children");
    refuses(s.policy("action = 'purge'"), "ip = 'null'", "action = \"redact\"");
    s.policy("action = 'redact'").write("privacy.key", "short secret");
    let output = rules(&s, ALL_RULES).ebbtide("run").exits(2).says("from 32");
    assert!(!output.mentions("short secret"));
    refuses(s.unset("privacy_key"), "email = 'hash'", "keygen --secret");
    assert_eq!(intact(&s).len(), 8);
}

#[test]
fn other_policies_on_the_table_are_compared() {
    let s = people(Engine::Sqlite, "redact", 3);
    let other = |keys: &str| {
        s.configure("policies.other = 0").configure(&format!(
            "[policies.other]\ndatabase = 'main'\ntable = 'T'\nretain = '1 year'\n{keys}"
        ))
    };
    rules(&s, ALL_RULES);
    let plan = other("action = 'archive'\nage_column = 'created_at'").ebbtide("plan old").exits(0);
    assert!(!plan.says("keeps its value in the copy").mentions("may purge"));
    other("action = 'purge'\nage_column = 'name'")
        .ebbtide("run old")
        .exits(2)
        .says("takes its age from t.name");
    let redact = "action = 'redact'\nage_column = 'created_at'\nredact.email";
    other(&format!("{redact} = {{ value = 'x' }}"))
        .ebbtide("run old")
        .exits(2)
        .says("by another rule");
    other(&format!("{redact} = 'null'")).ebbtide("run").exits(0);
}
