//! Every command works on the tables of a pattern, and on the archive of one that is gone.

use serde_json::{Value, json};

use super::{column, counts, create, with_tables};
use crate::support::{Engine, Sandbox, each_engine, on_engines, wait_until};

/// `log_a` and `log_b` are archived, and `log_a` is then dropped.
fn with_one_gone(engine: Engine) -> (Sandbox, Value) {
    let s = Sandbox::new(engine);
    create(&s, &["log_a", "log_b", "other"]);
    let runs = column(&with_tables(&s, &["log_*"]).ebbtide("run --json").exits(0), "run");
    s.sql("DROP TABLE log_a");
    s.lose_state();
    (s, runs)
}

each_engine!(the_archive_of_a_dropped_table_stays_under_its_policy);
fn the_archive_of_a_dropped_table_stays_under_its_policy(engine: Engine) {
    let (s, runs) = with_one_gone(engine);
    let json = |command: &str| s.ebbtide(&format!("{command} --json")).exits(0);
    assert_eq!(column(&json("run"), "table"), json!(["log_b"]));
    s.ebbtide("plan old/log_a").exits(2).says("has no table log_a");
    assert_eq!(column(&json("status 'o*'"), "state"), json!(["idle", "gone"]));
    json("status --check");
    json("reclaim");
    assert_eq!(column(&json("runs old/log_a"), "run"), json!([runs[0]]));
    assert_eq!(column(&json("find old --match person=7"), "_table"), json!(["log_b", "log_a"]));
    assert_eq!(column(&json("find old --live --match id=3"), "_table"), json!(["log_b"]));
    assert_eq!(json("verify old").json()["tables"].as_array().unwrap().len(), 2);
    assert_eq!(json("coverage").json()["uncovered"][0]["table"], "other");
    let report = json("report").json();
    let met =
        report["policies"].as_array().unwrap().iter().map(|it| json!([it["table"], it["met"]]));
    assert_eq!(Value::from_iter(met), json!([["log_b", true], ["log_a", true]]));

    let undone = json(&format!("restore old --run {}", runs[0]));
    assert_eq!(column(&undone, "policy"), json!(["old/log_a"]));
    assert_eq!(column(&json("restore old --match id=2"), "restored"), json!([1, 0]));
    assert_eq!(counts(&s, &["log_a_restored", "log_b_restored"]), [2, 1]);

    json("erase old --match person=8 --reason request --yes");
    assert_eq!(s.archived("main/log_a", "id"), [1]);
    s.policy("keep_archive = '10 years'");
    assert_eq!(column(&json("expire --yes"), "rows"), json!([1, 1]));
    json("verify");
}

on_engines!([postgres, sqlite]: a_hold_on_the_policy_binds_all_its_tables_and_stops_a_newcomer);
fn a_hold_on_the_policy_binds_all_its_tables_and_stops_a_newcomer(engine: Engine) {
    let (s, _) = with_one_gone(engine);
    let add = |policy: &str| {
        let command = format!("hold add {policy} --match person=7 --reason case --json");
        s.ebbtide(&command).exits(0).json()
    };
    let release = |hold: &Value| s.ebbtide(&format!("hold release {} --reason over", hold["id"]));
    // A hold on the archive of one table is no reason to refuse those that look like it.
    let on_gone = add("old/log_a");
    s.ebbtide("run").exits(0);
    release(&on_gone).exits(0);

    create(&s, &["log_c"]);
    let first = add("old");
    assert_eq!(first["tables"], json!(["main/log_b", "main/log_c", "main/log_a"]));
    assert_eq!(s.ebbtide("hold list old/log_c --json").exits(0).json()["id"], first["id"]);
    create(&s, &["log_d"]);
    s.ebbtide("run").exits(2).says("on every table of policy old, and log_d matched later");
    assert_eq!(counts(&s, &["log_c", "log_d"]), [2, 3]);
    s.policy("keep_archive = '1 year'").ebbtide("expire old/log_a --yes").exits(0);
    assert_eq!(s.archived("main/log_a", "id"), [1]);

    let second = add("old");
    release(&first).exits(0);
    s.sql("DROP TABLE log_b");
    s.ebbtide("run").exits(0);
    assert_eq!(counts(&s, &["log_c", "log_d"]), [2, 2]);
    release(&second).exits(0);
    s.ebbtide("run").exits(0);
    assert_eq!(counts(&s, &["log_c", "log_d"]), [1, 1]);
    s.ebbtide("verify").exits(0);
}

#[test]
fn the_agent_takes_up_a_new_table_and_expires_the_archive_of_a_dropped_one() {
    let s = Sandbox::new(Engine::Postgres);
    create(&s, &["log_a", "log_b"]);
    with_tables(&s, &["log_*"]).policy("schedule = 'every 1s'\nkeep_archive = '15 years'");
    s.ebbtide("expire --yes").exits(0);
    s.ebbtide("run old/log_a").exits(0);
    s.sql("DROP TABLE log_a");

    let chat = crate::care::webhook::Webhook::start();
    s.configure(&format!("notify.url = '{}'", chat.url));
    let mut agent = s.command("agent --json").spawn();
    agent.wait_until("the first table", || s.count("log_b") == 1);
    create(&s, &["log_c"]);
    agent.wait_for_log("log_c in main newly matches log_* of policy old");
    agent.wait_until("the new table", || s.count("log_c") == 1);
    wait_until("the expiry", || column(&s.ebbtide("find old/log_a --json"), "id") == json!([2]));
    let output = agent.terminate().exits(0);
    // The policy had not run on log_b when the agent started.
    assert_eq!(chat.events(), ["new_table"; 2]);
    assert!(output.json_lines().iter().all(|run| run["policy"] != "old/log_a"), "{output}");
}

#[test]
fn policies_run_in_the_order_of_their_files() {
    let s = Sandbox::new(Engine::Sqlite);
    create(&s, &["a", "b", "c", "d"]);
    std::fs::create_dir(s.path("conf.d")).unwrap();
    s.write("conf.d/2.toml", "[policies.second]\ntable = 'a'");
    s.write("conf.d/1.toml", "[policies.z]\ntables = ['[bc]']");
    s.write(
        "ebbtide.toml",
        "archive = 'archive'\ninclude = ['conf.d/*.toml']\ndatabases.main.url = 'sqlite:source.db'
        [defaults]\ndatabase = 'main'\naction = 'purge'\nage_column = 'created_at'\nretain = '1 year'
        [policies.main]\ntable = 'd'",
    );
    let run = s.ebbtide("run second 'z/*' main --json").exits(0);
    assert_eq!(column(&run, "table"), json!(["d", "b", "c", "a"]));
    s.write("conf.d/2.toml", "[policies.second]\ntable = 'a'\nretain = 'soon'");
    s.ebbtide("run").exits(2).says("conf.d/2.toml, line 3");
}

#[test]
fn a_newcomer_is_stopped_whichever_policy_meets_it_and_whatever_its_policy_is_called() {
    let s = Sandbox::new(Engine::Sqlite);
    create(&s, &["log_a", "log_b"]);
    with_tables(&s, &["log_*"]).ebbtide("hold add 'old/*' --match person=7 --reason case").exits(0);
    create(&s, &["log_c"]);
    s.configure(
        "[policies.blank]\ndatabase = 'main'\ntable = 'log_c'\naction = 'redact'\nwhere = 'id > 0'
        redact = { person = 'null' }",
    );
    s.ebbtide("run blank").exits(2).says("log_c matched later");
    s.write("ebbtide.toml", s.read("ebbtide.toml").replace("policies.old", "policies.logs"));
    s.ebbtide("run logs").exits(2).says("log_c matched later");
    assert_eq!(counts(&s, &["log_a", "log_b", "log_c"]), [2, 2, 3]);
    assert_eq!(s.ints("SELECT person FROM log_c ORDER BY id"), [7, 8, 7]);
}

fn with_subject(s: &Sandbox) -> &Sandbox {
    s.ebbtide("keygen --secret privacy.key").exits(0);
    s.configure(
        "privacy_key = 'privacy.key'
        [[subjects.person]]\ndatabase = 'main'\ntables = ['log_*']\ncolumn = 'person'",
    )
}

#[test]
fn a_hold_on_a_person_stops_a_table_that_matches_later() {
    let s = Sandbox::new(Engine::Sqlite);
    create(&s, &["log_a"]);
    with_subject(with_tables(&s, &["log_*"]));
    let hold = || s.ebbtide("subject hold person=7 --reason case --json").exits(0).json();
    let first = hold();
    create(&s, &["log_b"]);
    s.ebbtide("run").exits(2).says("on every table of subject person, and log_b matched later");
    assert_eq!(counts(&s, &["log_a", "log_b"]), [2, 3]);
    hold();
    s.ebbtide(&format!("hold release {} --reason again", first["id"])).exits(0);
    s.ebbtide("run").exits(0);
    assert_eq!(s.ints("SELECT id FROM log_b ORDER BY id"), [1, 3]);
}

each_engine!(a_held_table_that_is_rotated_keeps_its_rows);
fn a_held_table_that_is_rotated_keeps_its_rows(engine: Engine) {
    let s = Sandbox::new(engine);
    create(&s, &["log_a"]);
    let hold = |policy: &str| {
        s.ebbtide(&format!("hold add {policy} --match person=7 --reason case --json"))
            .exits(0)
            .json()
    };
    with_tables(&s, &["log_*"]);
    let first = hold("old/log_a");
    create(&s, &["log_b"]);
    s.ebbtide("run").exits(0);

    s.sql("ALTER TABLE log_a RENAME TO log_before");
    s.sql("CREATE TABLE log_a (id INT, person INT, created_at DATE, CONSTRAINT again PRIMARY KEY (id))");
    s.ebbtide("run old/log_before").exits(2).says("which was replaced or rebuilt");
    with_tables(&s, &["log_before", "log_b"]).ebbtide("run old/log_b").exits(0);
    s.ebbtide("run old/log_before").exits(2).says("log_before has its columns");
    hold("old/log_before");
    s.ebbtide(&format!("hold release {} --reason moved", first["id"])).exits(0);
    s.ebbtide("run").exits(0);
    assert_eq!(s.ints("SELECT id FROM log_before ORDER BY id"), [1, 3]);
}

#[test]
fn the_archive_of_a_table_that_became_a_partition_is_still_reached() {
    let s = Sandbox::new(Engine::Postgres);
    create(&s, &["log_a"]);
    with_subject(with_tables(&s, &["log_*"])).ebbtide("run").exits(0);
    s.sql(
        "CREATE TABLE log_all (id INT PRIMARY KEY, person INT, created_at DATE) PARTITION BY RANGE (id);
         ALTER TABLE log_all ATTACH PARTITION log_a DEFAULT",
    );
    let hold = s.ebbtide("subject hold person=8 --reason case --json").exits(0).json();
    s.ebbtide("run").exits(0);
    s.ebbtide(&format!("hold release {} --reason over", hold["id"])).exits(0);
    assert_eq!(s.ebbtide("find old/log_a --json").exits(0).json_lines().len(), 2);
    s.ebbtide("subject erase person=7 --reason request --yes").exits(0);
    assert_eq!((s.archived("main/log_a", "id"), s.count("log_all")), (vec![2], 0));
}

#[test]
fn a_vacuum_of_sqlite_does_not_hide_a_rotation() {
    let s = Sandbox::new(Engine::Sqlite);
    create(&s, &["junk", "log_a"]);
    with_tables(&s, &["log_*"]).ebbtide("hold add old/log_a --reason case").exits(0);
    let first_page = || s.int("SELECT rootpage FROM sqlite_schema WHERE name = 'log_a'");
    let before = first_page();
    s.sql("ALTER TABLE log_a RENAME TO log_before; DROP TABLE junk");
    create(&s, &["log_a"]);
    s.sql("VACUUM");
    assert_eq!(first_page(), before);
    s.ebbtide("run old/log_before").exits(2).says("which was replaced or rebuilt");
}

#[test]
fn a_hold_on_a_pattern_names_the_tables_that_it_leaves_out() {
    let s = Sandbox::new(Engine::Sqlite);
    create(&s, &["log_a", "log_b"]);
    with_tables(&s, &["log_*"]).configure(
        "policies.own = { database = 'main', table = 'log_b', action = 'purge', where = 'id > 0' }",
    );
    let added = s.ebbtide("hold add old --reason case").exits(0);
    added.says("the hold is not on log_b, since policy own names it");
}
