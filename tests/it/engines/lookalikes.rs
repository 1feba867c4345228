//! Schemas that would be read in one way by us and in another by their owner.

use crate::support::*;

each_engine!(a_key_whose_columns_compare_differently_is_refused, dates_spelt_as_digits_are_refused);

fn a_key_whose_columns_compare_differently_is_refused(engine: Engine) {
    let sandbox = Sandbox::new(engine);
    let (parent, child) =
        engine.pick(("char(5)", "text"), ("ENUM('a','b')", "ENUM('b','a')"), ("TEXT", "INTEGER"));
    sandbox.sql(&format!(
        "CREATE TABLE k (id {parent} NOT NULL PRIMARY KEY);
         CREATE TABLE kc (p {child} NOT NULL PRIMARY KEY, FOREIGN KEY (p) REFERENCES k (id) ON DELETE CASCADE)"
    ));
    sandbox.policy_where("k", "id IS NOT NULL");
    for key in ["children", "keep_referenced_by"] {
        sandbox
            .policy(&format!("{key} = ['kc']"))
            .ebbtide("run")
            .exits(2)
            .says("differ in type or collation");
        sandbox.unset(&format!("policies.old.{key}"));
    }
}

fn dates_spelt_as_digits_are_refused(engine: Engine) {
    let sandbox = Sandbox::new(engine);
    sandbox.sql("CREATE TABLE events (id INTEGER PRIMARY KEY, created_at INTEGER); INSERT INTO events VALUES (1, 20261224), (2, 20261225)");
    sandbox.policy("age_format = 'unix_seconds'").ebbtide("run").exits(2).says("20261225");
    assert_eq!(sandbox.count("events"), 2);
}
