//! Which tables a pattern takes, and which it never does.

use serde_json::json;

use super::{column, counts, create, with_tables};
use crate::support::{Engine, Sandbox, each_engine, each_server, on_engines};

each_engine!(each_match_has_its_own_log_and_a_newcomer_is_announced);
fn each_match_has_its_own_log_and_a_newcomer_is_announced(engine: Engine) {
    let s = Sandbox::new(engine);
    create(&s, &["log_b", "log_a", "log_keep", "logs", "audit"]);
    s.sql("CREATE VIEW log_view AS SELECT * FROM logs");
    with_tables(&s, &["LOG_*", "audit", "log_b"]).policy("exclude = ['log_keep', 'log_kep']");
    let plan =
        s.ebbtide("plan").exits(0).says("log_kep in `exclude` of policy old matches no table");
    plan.says("left out log_keep in main").says("Total: 3 tables, 3 ready. They would take 6 rows");

    let first = s.ebbtide("run --json").exits(0).says("log_a newly matches LOG_* of policy old");
    assert_eq!(column(&first, "policy"), json!(["old/audit", "old/log_b", "old/log_a"]));
    assert_eq!(counts(&s, &["log_a", "log_b", "audit", "log_keep", "logs"]), [1, 1, 1, 3, 3]);
    assert_eq!(s.archived("main/log_a", "id"), [1, 2]);
    let entries = s.files("archive/main/log_a/log");
    let last = std::fs::read_to_string(entries.last().unwrap()).unwrap();
    assert!(last.contains(r#""pattern":"LOG_*""#) && last.contains("newly_matches"), "{last}");

    create(&s, &["log_c"]);
    let second = s.ebbtide("run --json").exits(0);
    assert_eq!(column(&second, "newly_matches"), json!([null, null, null, "LOG_*"]));
    assert!(second.mentions("log_c newly matches") && !second.mentions("log_a newly"), "{second}");
    s.ebbtide("verify").exits(0);

    s.write("ebbtide.toml", s.read("ebbtide.toml").replace("policies.old", "policies.new"));
    s.ebbtide("plan new/log_a").exits(0).says("and policy old/log_a ran on it last");
}

each_engine!(history_and_restored_tables_are_never_matched);
fn history_and_restored_tables_are_never_matched(engine: Engine) {
    let s = Sandbox::new(engine);
    create(&s, &["log_a", "log_b", "log_a_past"]);
    s.sql("DELETE FROM log_a_past WHERE id < 3; UPDATE log_a_past SET created_at = '2001-01-01'");
    with_tables(&s, &["log_*"]).policy("into = { database = 'main', table = '{table}_past' }");
    s.policy("waive = ['durability']").ebbtide("run").exits(0);
    s.ebbtide("restore old/log_b").exits(0);
    let kept = ["log_a_past", "log_b_past", "log_b_restored"];
    assert_eq!(counts(&s, &kept), [3, 2, 2]);

    // Only the archive now knows which tables were destinations.
    s.unset("policies.old.into").policy("action = 'purge'");
    s.lose_state();
    assert_eq!(column(&s.ebbtide("run --json").exits(0), "table"), json!(["log_a", "log_b"]));
    assert_eq!(counts(&s, &kept), [3, 2, 2]);
    let plan = s.ebbtide("plan").exits(0).says("log_b_past in main, since it is a history table");
    plan.says("log_b_restored in main, since it holds restored rows");
    assert!(!s.ebbtide("verify").exits(0).mentions(".history"));

    with_tables(&s, &["log_*_restored"]).ebbtide("run").exits(0);
    assert_eq!(counts(&s, &kept), [3, 2, 0]);
}

each_server!(each_tenant_loses_only_its_own_children);
fn each_tenant_loses_only_its_own_children(engine: Engine) {
    let s = Sandbox::new(engine);
    let tenants = ["a", "b"].map(|tenant| format!("{}_{tenant}", s.database));
    let items = "(id INT PRIMARY KEY, parent INT)";
    for prefix in ["".to_owned(), format!("{}.", tenants[0]), format!("{}.", tenants[1])] {
        if let Some(schema) = prefix.strip_suffix('.') {
            s.sql(&format!("CREATE SCHEMA {schema}"));
        }
        create(&s, &[&format!("{prefix}orders")]);
        s.sql(&format!("CREATE TABLE {prefix}items {items}"));
        s.sql(&format!("INSERT INTO {prefix}items VALUES (1, 1), (2, 3)"));
    }
    let rule = format!(
        "tables = ['{}_?.orders']\nchildren = [{{ table = 'items', on = {{ parent = 'id' }} }}]",
        s.database
    );
    with_tables(&s, &[]).policy(&rule).ebbtide("run").exits(0);
    assert_eq!(counts(&s, &["orders", "items"]), [3, 2]);
    for tenant in &tenants {
        assert_eq!(s.ints(&format!("SELECT id FROM {tenant}.items")), [2]);
        assert_eq!(s.archived(&format!("main/{tenant}.items"), "id"), [1]);
    }

    // A tenant leaves, and one person's rows are then erased from its archive too.
    let drop_schema = |name| format!("DROP SCHEMA {name} {}", engine.pick("CASCADE", "", ""));
    s.sql(&drop_schema(&tenants[0]));
    s.ebbtide("keygen --secret privacy.key").exits(0);
    s.configure(&format!(
        "privacy_key = 'privacy.key'\n[[subjects.person]]\ndatabase = 'main'\ncolumn = 'person'\n{rule}"
    ));
    s.ebbtide("subject erase person=7 --reason request --yes").exits(0);
    assert_eq!(counts(&s, &["orders", &format!("{}.orders", tenants[1])]), [3, 0]);
    for tenant in &tenants {
        assert_eq!(s.archived(&format!("main/{tenant}.orders"), "id"), [2]);
    }
    s.sql(&drop_schema(&tenants[1]));
}

#[test]
fn a_table_that_the_file_treats_otherwise_is_left_to_that_rule() {
    let s = Sandbox::new(Engine::Sqlite);
    create(&s, &["log_a", "log_audit", "log_lines"]);
    let own = "database = 'main'\nage_column = 'created_at'";
    with_tables(&s, &["log_*"]).configure(&format!(
        "[policies.audit]\n{own}\ntable = 'LOG_AUDIT'\naction = 'archive'\nbefore = 2010-01-01
        children = [{{ table = 'log_lines', on = {{ id = 'id' }} }}]
        [policies.export]\n{own}\ntable = 'log_a'\naction = 'copy'\nretain = '1 day'"
    ));
    let plan = s.ebbtide("plan").exits(0).says("log_audit in main, since policy audit names it");
    plan.says("log_lines in main, since it is a child in policy audit");
    s.ebbtide("run").exits(0);
    assert_eq!(counts(&s, &["log_a", "log_audit", "log_lines"]), [1, 2, 2]);

    create(&s, &["log_b"]);
    s.configure(&format!(
        "[policies.short]\n{own}\ntables = ['*_b']\naction = 'purge'\nretain = '1 day'"
    ));
    s.ebbtide("run").exits(2).says("policies old and short both match log_b");
    assert_eq!(s.count("log_b"), 3);
}

#[test]
fn a_partition_is_not_matched_and_neither_is_a_table_of_another_schema() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql(
        "CREATE TABLE whole (id INT, created_at DATE) PARTITION BY RANGE (created_at);
         CREATE TABLE log_part PARTITION OF whole DEFAULT; CREATE SCHEMA other",
    );
    create(&s, &["other.log_a"]);
    let refusal = with_tables(&s, &["log_*"]).ebbtide("run").exits(2);
    refusal.says("no table of main matches log_*").says("its rows are part of whole");

    // The search path leads to the other table of that name.
    create(&s, &["log_a"]);
    s.sql(&format!("ALTER DATABASE {} SET search_path = other, public", s.database));
    with_tables(&s, &["public.log_*"]).ebbtide("run").exits(0);
    assert_eq!(counts(&s, &["public.log_a", "other.log_a"]), [1, 3]);
}

#[test]
fn two_tables_never_share_a_history_table() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql("CREATE SCHEMA t1; CREATE SCHEMA t2");
    create(&s, &["t1.log", "t2.log"]);
    with_tables(&s, &["t?.log"]).policy("waive = ['durability']");
    s.policy("into = { database = 'main', table = '{table}_past' }");
    s.ebbtide("run").exits(2).says("t1.log and t2.log would both fill log_past");
    s.policy("into.table = '{schema}.{table}_past'").ebbtide("run").exits(0);
    assert_eq!(counts(&s, &["t1.log_past", "t2.log_past"]), [2, 2]);
}

on_engines!([postgres, sqlite]: a_minimum_binds_every_match_whichever_policy_takes_it);
fn a_minimum_binds_every_match_whichever_policy_takes_it(engine: Engine) {
    let s = Sandbox::new(engine);
    create(&s, &["log_a", "log_b", "log_c"]);
    s.sql("UPDATE log_b SET created_at = CURRENT_DATE WHERE id = 2");
    with_tables(&s, &["log_*"]).policy("keep_at_least = '10 years'").configure(
        "[policies.all]\ndatabase = 'main'\ntable = 'log_b'\naction = 'purge'\nwhere = 'id > 0'",
    );
    assert_eq!(s.ebbtide("run all --json").exits(0).json()["kept"]["minimum"], 2);
    s.ebbtide("run old").exits(0);

    // The other tables have the same columns, and still do not pass for this one renamed.
    s.sql("DROP TABLE log_a");
    assert!(!s.ebbtide("plan old").exits(0).mentions("keep_at_least"));
    assert_eq!(s.ebbtide("approve --json").exits(0).stdout, "");
    s.policy("keep_at_least = '1 year'");
    let waiting = s.ebbtide("approve old --json");
    assert_eq!(waiting.json_lines().len(), 3, "{waiting}");
    assert_eq!(s.ebbtide("approve 'old/*_a' --json").json()["policy"], "old/log_a");
}

#[test]
fn a_database_out_of_reach_fails_its_run_and_leaves_its_archive_readable() {
    let s = Sandbox::new(Engine::Sqlite);
    create(&s, &["log_a", "log_b"]);
    with_tables(&s, &["log_*"]).ebbtide("run").exits(0);
    s.connect_by("sqlite:missing.db");
    s.ebbtide("check").exits(0).says("old: archive log_* in main");
    let run = s.ebbtide("run --json").exits(2).says("missing.db");
    assert_eq!(column(&run, "policy"), json!(["old"]));
    let status = s.ebbtide("status --json").exits(0).says("cannot list the tables of main");
    assert_eq!(column(&status, "state"), json!(["idle", "idle"]));
    assert_eq!(s.ebbtide("find old/log_b --json").exits(0).json_lines().len(), 2);
}

#[test]
fn a_policys_exclusions_add_to_those_of_the_defaults() {
    let s = Sandbox::new(Engine::Sqlite);
    create(&s, &["log_a", "log_b", "log_c"]);
    with_tables(&s, &["log_*"])
        .policy("exclude = ['log_a']")
        .configure("defaults.exclude = ['log_b']");
    s.ebbtide("run").exits(0);
    assert_eq!(counts(&s, &["log_a", "log_b", "log_c"]), [3, 3, 1]);
    s.policy("exclude = false").ebbtide("run").exits(0);
    assert_eq!(counts(&s, &["log_a", "log_b"]), [1, 1]);
}
