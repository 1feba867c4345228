//! Schemas whose catalog misleads about what a DELETE does. Each is tried with the preflight
//! checks, and then without them, when only the server's count of changes stands in the way.

use super::*;
use crate::support::{Server, each_engine, each_server, on_engines};

each_engine!(
    the_count_of_changes_alone_stops_cascades_and_triggers,
    rows_that_reference_themselves_are_no_unexpected_change,
    allowed_triggers_may_insert_update_and_delete_and_plan_says_what_is_unchecked,
);
each_server!(a_cascade_is_counted_beside_an_allowed_trigger, partitioned_tables_are_counted_once);
on_engines!([mysql, mariadb]:
    keys_whose_names_compare_equal_keep_their_own_columns,
    a_parent_with_a_long_name_keeps_its_keys,
    only_the_first_matching_database_grant_counts,
    a_waiver_does_not_let_an_unseen_trigger_delete,
    a_batch_does_not_list_the_servers_foreign_keys,
    nothing_hides_a_cascade_that_is_added_mid_run,
    temporary_tables_and_further_triggers_are_no_unexpected_change,
);

fn run_unchecked(s: &Sandbox) -> Output {
    s.command("run --json").env("EBBTIDE_SKIP_CHECKS", "cascade,join,triggers").run()
}

/// Asserts that a run with no preflight checks stops, and leaves these tables as they were.
#[track_caller]
fn assert_the_count_stops_it(s: &Sandbox, tables: &[&str]) {
    let contents = || {
        tables
            .iter()
            .map(|it| s.rows(&format!("SELECT * FROM {it} ORDER BY 1")))
            .collect::<Vec<_>>()
    };
    let before = contents();
    let summary = run_unchecked(s).exits(1).says("was rolled back").json();
    assert_eq!(summary["reason"], "unexpected_changes");
    assert_eq!(contents(), before);
}

fn create_trigger(s: &Sandbox, name: &str, statement: &str) {
    s.sql(&s.engine.pick(
        format!(
            "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {statement}; RETURN NULL; END';
             CREATE TRIGGER {name} AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION {name}()"
        ),
        format!("CREATE TRIGGER {name} AFTER DELETE ON t FOR EACH ROW {statement}"),
        format!("CREATE TRIGGER {name} AFTER DELETE ON t BEGIN {statement}; END"),
    ));
}

fn create_other(s: &Sandbox) {
    s.sql(
        "CREATE TABLE other (id INTEGER PRIMARY KEY, n INTEGER); INSERT INTO other VALUES (7, 0)",
    );
}

fn create_kid(s: &Sandbox, rule: &str) {
    s.sql(&format!(
        "CREATE TABLE kid (id INTEGER PRIMARY KEY, t_id INTEGER, FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE {rule});
         INSERT INTO kid VALUES (1, 2)"
    ));
}

fn unchecked(s: &Sandbox) -> Vec<String> {
    let plan = s.ebbtide("plan --json").exits(0).json();
    let findings =
        plan["findings"].as_array().unwrap().iter().filter(|it| it["check"] == "changes");
    findings.map(|finding| finding["message"].as_str().unwrap().to_owned()).collect()
}

fn the_count_of_changes_alone_stops_cascades_and_triggers(engine: Engine) {
    let s = small_table(engine);
    assert!(
        unchecked(&s)
            .iter()
            .all(|it| engine == Engine::Mysql && it.ends_with("not check what triggers insert"))
    );
    for (rule, action) in [("CASCADE", "archive"), ("SET NULL", "archive"), ("CASCADE", "purge")] {
        create_kid(&s, rule);
        assert_the_count_stops_it(s.policy(&format!("action = '{action}'")), &["t", "kid"]);
        s.sql("DROP TABLE kid");
    }
    create_other(&s);
    create_trigger(
        &s,
        "wipe",
        engine.pick("TRUNCATE other", "DELETE FROM other", "DELETE FROM other"),
    );
    assert_the_count_stops_it(&s, &["t", "other"]);
    assert!(s.archived("main/t", "id").is_empty());

    s.policy("allow_triggers = ['wipe']\nwaive = ['changes']").ebbtide("plan").says("waived");
    assert_eq!(s.run()["deleted"], 2);
}

#[test]
fn postgres_counts_the_work_of_a_deferred_trigger() {
    let s = small_table(Engine::Postgres);
    create_other(&s);
    s.sql(
        "CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM other; RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER late AFTER DELETE ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION late()",
    );
    assert_the_count_stops_it(&s, &["t", "other"]);
}

#[test]
fn postgres_without_statistics_is_warned_of() {
    let s = small_table(Engine::Postgres);
    s.sql(&format!("ALTER DATABASE {} SET track_counts = off", s.database));
    s.ebbtide("plan").exits(0).says("does not check").says("track_counts");
    assert_eq!(s.run()["deleted"], 2);
}

fn rows_that_reference_themselves_are_no_unexpected_change(engine: Engine) {
    let s = Sandbox::new(engine);
    s.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, up INTEGER, FOREIGN KEY (up) REFERENCES t (id) ON DELETE SET NULL);
         CREATE TABLE kid (id INTEGER PRIMARY KEY, t_id INTEGER NOT NULL, twin INTEGER,
           FOREIGN KEY (t_id) REFERENCES t (id), FOREIGN KEY (twin) REFERENCES kid (id) ON DELETE SET NULL);
         CREATE INDEX kid_t ON kid (t_id);
         INSERT INTO t VALUES (1, 1); INSERT INTO kid VALUES (1, 1, NULL), (2, 1, 1);
         UPDATE kid SET twin = 2 WHERE id = 1",
    );
    assert_eq!(s.policy_where("t", "id > 0").policy("children = ['kid']").run()["deleted"], 1);
    assert_eq!(s.archived("main/kid", "id"), [1, 2]);
}

fn allowed_triggers_may_insert_update_and_delete_and_plan_says_what_is_unchecked(engine: Engine) {
    let s = small_table(engine);
    create_other(&s);
    s.policy("allow_triggers = ['adds', 'counts', 'removes']");
    let triggers = [
        ("adds", "INSERT INTO other VALUES (OLD.id, 0)"),
        ("counts", "UPDATE other SET n = n + 1"),
        ("removes", "DELETE FROM other WHERE id = 7"),
    ];
    for (id, (name, statement)) in (1..).zip(triggers) {
        create_trigger(&s, name, statement);
        assert_eq!(s.policy_where("t", &format!("id = {id}")).run()["deleted"], 1);
        assert!(unchecked(&s).concat().contains("triggers"));
    }
    assert_eq!(s.ints("SELECT id FROM other ORDER BY id"), [1, 2, 3]);
}

fn a_cascade_is_counted_beside_an_allowed_trigger(engine: Engine) {
    let s = small_table(engine);
    create_other(&s);
    create_kid(&s, "CASCADE");
    create_trigger(&s, "adds", "INSERT INTO other VALUES (OLD.id, 0)");
    // MariaDB and MySQL before 9.6 cannot tell the two apart, and must say so.
    s.policy("allow_triggers = ['adds']\nkeep_referenced_by = ['kid']");
    let is_unchecked = unchecked(&s).concat().contains("what foreign keys change");
    let has_setting = || !s.rows("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'").is_empty();
    assert_eq!(is_unchecked, engine.speaks_mysql() && !has_setting());
    if !is_unchecked {
        assert_the_count_stops_it(
            s.unset("policies.old.keep_referenced_by"),
            &["t", "kid", "other"],
        );
    }
}

fn nothing_hides_a_cascade_that_is_added_mid_run(engine: Engine) {
    let loops = |rule| {
        format!(
            "ALTER TABLE t ADD up INTEGER, ADD FOREIGN KEY (up) REFERENCES t (id) ON DELETE {rule}; UPDATE t SET up = id"
        )
    };
    let upsert = "CREATE TRIGGER adds AFTER DELETE ON t FOR EACH ROW INSERT INTO other VALUES (7, 0) ON DUPLICATE KEY UPDATE n = n + 1";
    for setup in [loops("CASCADE"), loops("SET NULL"), upsert.to_owned()] {
        let s = small_table(engine);
        create_other(&s);
        s.sql(&setup);
        s.policy("allow_triggers = ['adds']").batches_of(1);
        let mut run = s.command("run --json").hold_at("before-batch@2").spawn();
        run.wait_at("before-batch@2");
        create_kid(&s, "CASCADE");
        run.release("before-batch@2");
        assert_eq!(run.wait().exits(1).json()["reason"], "schema_changed", "{setup}");
        assert_eq!(s.count("kid"), 1);
    }
}

fn temporary_tables_and_further_triggers_are_no_unexpected_change(engine: Engine) {
    let s = small_table(engine);
    create_other(&s);
    s.sql("CREATE TABLE notes (id INTEGER); INSERT INTO other VALUES (8, 0), (9, 0)");
    s.sql(
        "CREATE FUNCTION most() RETURNS INTEGER READS SQL DATA
         RETURN (SELECT max(c) FROM (SELECT count(*) AS c FROM other GROUP BY n) g)",
    );
    assert_eq!(s.policy_where("t", "id = most()").run()["deleted"], 1);
    s.sql("CREATE TRIGGER sums AFTER INSERT ON notes FOR EACH ROW UPDATE other SET n = n + 1");
    create_trigger(&s, "adds", "INSERT INTO notes VALUES (OLD.id)");
    assert_eq!(
        s.policy_where("t", "id > 0").policy("allow_triggers = ['adds']").run()["deleted"],
        3
    );
}

#[test]
fn postgres_lets_a_referencing_tables_statement_trigger_fire_for_no_row() {
    let s = small_table(Engine::Postgres);
    create_kid(&s, "SET NULL");
    s.sql(
        "CREATE TABLE notes (n int);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO notes VALUES (1); RETURN NULL; END';
         CREATE TRIGGER note AFTER UPDATE ON kid EXECUTE FUNCTION note()",
    );
    assert_eq!(s.policy("keep_referenced_by = ['kid']").run()["deleted"], 1);
}

fn partitioned_tables_are_counted_once(engine: Engine) {
    let s = Sandbox::new(engine);
    s.sql(engine.pick(
        "CREATE TABLE t (id INTEGER PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF t DEFAULT",
        "CREATE TABLE t (id INTEGER PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 2",
        "",
    ));
    s.sql("INSERT INTO t VALUES (1), (2), (3), (4), (5), (6)");
    assert_eq!(s.policy_where("t", "id <= 3").batches_of(1).run()["deleted"], 3);
    create_other(&s);
    create_trigger(&s, "adds", "INSERT INTO other VALUES (OLD.id, 0)");
    assert_eq!(
        s.policy_where("t", "id > 3").policy("allow_triggers = ['adds']").run()["deleted"],
        3
    );
}

/// Parents `ann@x` and `bob@x`, each with two children that differ in letter case.
fn citext_out_of_sight() -> Sandbox {
    let s = Sandbox::new(Engine::Postgres);
    s.sql(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext;
         CREATE TABLE t (email ext.citext PRIMARY KEY);
         CREATE TABLE kid (id int PRIMARY KEY, email ext.citext NOT NULL REFERENCES t ON DELETE CASCADE);
         CREATE INDEX ON kid (email);
         INSERT INTO t VALUES ('ann@x'), ('Bob@x'), ('cy@x'), ('Di@x');
         INSERT INTO kid VALUES (1, 'ann@x'), (2, 'Ann@x'), (3, 'bob@x'), (4, 'Bob@x')",
    );
    s.policy_where("t", "true").policy("children = ['kid']");
    s
}

#[test]
fn postgres_joins_with_the_operator_of_the_keys_own_type() {
    let s = citext_out_of_sight();
    assert_the_count_stops_it(&s, &["t", "kid"]);
    assert_eq!(s.batches_of(1).run()["deleted"], 4);
    assert_eq!(s.archived("main/kid", "id"), [1, 2, 3, 4]);
    s.ebbtide("restore old --in-place").exits(0);
    assert_eq!([s.count("t"), s.count("kid")], [4, 4]);
}

#[test]
fn postgres_keeps_a_parent_that_is_referenced_in_another_letter_case() {
    let s = citext_out_of_sight();
    s.sql("DELETE FROM kid WHERE id IN (1, 4)");
    s.unset("policies.old.children").policy("keep_referenced_by = ['kid']");
    assert_eq!(s.run()["kept"]["referenced"], 2);
    assert_eq!(s.count("kid"), 2);
}

#[test]
fn postgres_names_the_grant_on_an_operators_schema() {
    let s = citext_out_of_sight();
    s.connect_by(&s.create_user().url);
    let plan = s.ebbtide("plan --json").exits(2).json();
    for grant in plan["grants"].as_array().unwrap() {
        s.sql(grant.as_str().unwrap());
    }
    assert_eq!(s.run()["deleted"], 4);
}

#[test]
fn mysql_refuses_a_key_that_matches_where_equality_does_not() {
    let s = Sandbox::new(Engine::Mysql);
    s.sql(
        "CREATE TABLE t (id char(8) PRIMARY KEY);
         CREATE TABLE kid (id int PRIMARY KEY, t_id varchar(8), FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE CASCADE);
         INSERT INTO t VALUES ('a'); SET foreign_key_checks = 0; INSERT INTO kid VALUES (1, 'a       ')",
    );
    refused(s.policy_where("t", "id <> ''").policy("children = ['kid']")).says("differ in type");
    // Whether the key takes the two for equal depends on the release.
    let output = run_unchecked(&s);
    assert_eq!(s.count("kid"), 1, "{output}");
}

fn keys_whose_names_compare_equal_keep_their_own_columns(engine: Engine) {
    let s = Sandbox::new(engine);
    // MySQL takes the two names for one, and allows only one of them in a database.
    let second = if engine == Engine::Mariadb { "é" } else { "f" };
    s.sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL UNIQUE);
         CREATE TABLE one (id int PRIMARY KEY, a int, b int, KEY (a, b), KEY (b, a),
           CONSTRAINT e FOREIGN KEY (a) REFERENCES t (id) ON DELETE CASCADE);
         CREATE TABLE two (id int PRIMARY KEY, a int, b int, KEY (a, b), KEY (b, a),
           CONSTRAINT `{second}` FOREIGN KEY (b) REFERENCES t (code) ON DELETE CASCADE);
         INSERT INTO t VALUES (1, 10), (2, 20);
         INSERT INTO one VALUES (1, 1, 20), (2, 2, 10); INSERT INTO two VALUES (1, 2, 10), (2, 1, 20)"
    ));
    assert_the_count_stops_it(s.policy_where("t", "id = 1"), &["t", "one", "two"]);
    s.policy("children = ['one', 'two']").run();
    for child in ["one", "two"] {
        assert_eq!(s.archived(&format!("main/{child}"), "id"), [1]);
        assert_eq!(s.ints(&format!("SELECT id FROM {child}")), [2]);
    }
}

fn a_parent_with_a_long_name_keeps_its_keys(engine: Engine) {
    let (s, parent) = (Sandbox::new(engine), "表".repeat(40));
    s.sql(&format!(
        "CREATE TABLE `{parent}` (id int PRIMARY KEY);
         CREATE TABLE kid (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES `{parent}` (id) ON DELETE CASCADE);
         INSERT INTO `{parent}` VALUES (1); INSERT INTO kid VALUES (1)"
    ));
    s.policy_where(&parent, "id > 0").policy("action = 'purge'");
    s.ebbtide("run").exits(2).says("kid references").says("CASCADE");
    assert_the_count_stops_it(&s, &["kid"]);
}

/// A trigger on `t` empties `other`. The account gets what `grants` gives it, and PROCESS.
fn trigger_behind_grants(s: &Sandbox, grants: impl Fn(&str, &str) -> String) {
    create_other(s);
    create_trigger(s, "wipe", "DELETE FROM other");
    let user = s.create_user();
    s.sql(&format!("GRANT PROCESS ON *.* TO {}; {}", user.name, grants(&s.database, &user.name)));
    s.connect_by(&user.url);
}

fn only_the_first_matching_database_grant_counts(engine: Engine) {
    let s = small_table(engine);
    trigger_behind_grants(&s, |database, user| {
        let pattern = &database[..database.len() - 1];
        format!(
            "GRANT SELECT, DELETE ON {database}.* TO {user}; GRANT TRIGGER ON `{pattern}%`.* TO {user}"
        )
    });
    refused(&s).says("trigger");
    assert_the_count_stops_it(&s, &["t", "other"]);
}

#[test]
fn mysql_partial_revokes_hide_a_trigger() {
    let s = Sandbox::on(&Server::private(Engine::Mysql, &["partial_revokes=ON"]));
    fill_small_table(&s);
    trigger_behind_grants(&s, |database, user| {
        format!(
            "GRANT SELECT, DELETE, TRIGGER ON *.* TO {user}; REVOKE TRIGGER ON {database}.* FROM {user}"
        )
    });
    refused(&s).says("cannot see whether t has delete triggers");
    assert_the_count_stops_it(&s, &["t", "other"]);
}

fn a_waiver_does_not_let_an_unseen_trigger_delete(engine: Engine) {
    let s = small_table(engine);
    trigger_behind_grants(&s, |database, user| {
        format!("GRANT SELECT, DELETE ON {database}.* TO {user}")
    });
    assert_ne!(s.policy("waive = ['triggers']").ebbtide("run").code, 0);
    assert_eq!([s.count("t"), s.count("other")], [4, 1]);
    assert_eq!(s.policy("allow_triggers = ['wipe']").run()["deleted"], 2);
}

fn a_batch_does_not_list_the_servers_foreign_keys(engine: Engine) {
    let s = Sandbox::on(&Server::private(engine, &["general_log=ON", "log_output=TABLE"]));
    s.load_events(200);
    assert_eq!(s.batches_of(2).run()["batches"], 50);
    let listings = s.count("mysql.general_log WHERE argument LIKE '%innodb%\\_foreign %'");
    assert!((1..10).contains(&listings), "{listings}");
}

#[test]
fn mariadb_batches_are_counted_while_others_read_the_process_list() {
    let s = Sandbox::on(&Server::private(Engine::Mariadb, &[]));
    s.load_events(6000);
    let is_over = std::sync::atomic::AtomicBool::new(false);
    let output = std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let session = s.session();
                while !is_over.load(std::sync::atomic::Ordering::Relaxed) {
                    session.sql(&"SHOW PROCESSLIST;".repeat(50));
                }
            });
        }
        let output = s.batches_of(1).policy("action = 'purge'").ebbtide("run --json");
        is_over.store(true, std::sync::atomic::Ordering::Relaxed);
        output
    });
    assert_eq!(output.exits(0).json()["deleted"], 3000);
}

#[test]
fn postgres_large_objects_refuse_an_archive_and_warn_of_a_purge() {
    let s = small_table(Engine::Postgres);
    s.sql("CREATE DOMAIN blob AS oid; ALTER TABLE t ADD body blob, ADD parts oid[], ADD class oid DEFAULT 1259");
    s.sql("SELECT lo_from_bytea(0, 'unrelated')");
    assert!(!s.ebbtide("plan").exits(0).mentions("large_objects"));
    s.sql("UPDATE t SET body = lo_from_bytea(0, 'one'), parts = ARRAY[lo_from_bytea(0, 'two')] WHERE id = 1");
    let output = refused(&s).says("t.body names large objects").says("t.parts names large objects");
    assert!(!output.mentions("t.class"));
    s.policy("action = 'purge'").ebbtide("run").exits(0).says("leaves their bytes");
}
