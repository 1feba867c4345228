//! Foreign keys and triggers: nothing changes that the policy does not name.

use super::{apply_remedies, ids, refused, small_table};
use crate::support::*;

each_engine!(
    a_cascade_is_refused_until_the_policy_names_its_table,
    a_delete_trigger_is_refused_until_it_is_allowed,
    a_child_with_no_index_gets_the_statement_that_mends_it,
    a_join_to_columns_that_repeat_is_refused,
    a_cycle_is_refused_by_name,
    a_table_that_cascades_to_itself_keeps_its_referenced_rows,
);
each_server!(a_cascade_from_another_schema_is_refused);
on_engines!([postgres, sqlite]: a_row_that_a_trigger_keeps_is_never_counted);

fn add_child(s: &Sandbox, name: &str, parent: &str, rule: &str) {
    s.sql(&format!(
        "CREATE TABLE {name} (id INTEGER PRIMARY KEY, parent INTEGER UNIQUE,
           FOREIGN KEY (parent) REFERENCES {parent} (id) ON DELETE {rule})"
    ));
    s.sql(&format!("INSERT INTO {name} VALUES (10, 1)"));
}

fn a_cascade_is_refused_until_the_policy_names_its_table(engine: Engine) {
    let rules = ["CASCADE", "SET NULL", "SET DEFAULT"];
    // InnoDB has no SET DEFAULT.
    for rule in &rules[..engine.pick(3, 2, 3)] {
        let s = small_table(engine);
        add_child(&s, "kid", "t", rule);
        refused(&s)
            .says(&format!("kid references t with ON DELETE {rule}"))
            .says(r#"children = ["kid"]"#)
            .says(r#"keep_referenced_by = ["kid"]"#);
        assert_eq!(s.policy("keep_referenced_by = ['KID']").run()["kept"]["referenced"], 1);
        assert_eq!((ids(&s), s.count("kid WHERE parent = 1")), (vec![1, 3, 4], 1));
        refused(s.policy("children = ['kid']")).says("also in children");
        s.policy("keep_referenced_by = []").run();
        assert_eq!((ids(&s), s.archived("main/kid", "id")), (vec![3, 4], vec![10]));
    }
}

fn a_cascade_from_another_schema_is_refused(engine: Engine) {
    let s = small_table(engine);
    let other = format!("{}_other", s.database);
    s.sql(&format!("CREATE SCHEMA {other}"));
    add_child(
        &s,
        &format!("{other}.kid"),
        &format!("{}.t", engine.pick("public", &s.database, "")),
        "CASCADE",
    );
    refused(&s).says(&format!("{other}.kid references t"));
    s.policy(&format!("children = ['{other}.kid']")).run();
    assert_eq!(s.archived(&format!("main/{other}.kid"), "id"), [10]);
    s.sql(&format!("DROP TABLE {other}.kid; DROP SCHEMA {other}"));
}

pub fn add_audit_trigger(s: &Sandbox) {
    s.sql("CREATE TABLE gone (id INT)");
    let head = "CREATE TRIGGER note_it AFTER DELETE ON t FOR EACH ROW";
    let body = "BEGIN INSERT INTO gone VALUES (OLD.id);";
    s.sql(&match s.engine {
        Engine::Postgres => format!(
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ {body} RETURN OLD; END $$;
             {head} EXECUTE FUNCTION f()"
        ),
        _ => format!("{head} {body} END"),
    });
}

fn a_delete_trigger_is_refused_until_it_is_allowed(engine: Engine) {
    let s = small_table(engine);
    add_audit_trigger(&s);
    refused(&s).says(r#"allow_triggers = ["note_it"]"#);
    assert_eq!(s.policy("allow_triggers = ['note_it']").run()["deleted"], 2);
    assert_eq!(s.ints("SELECT id FROM gone ORDER BY id"), [1, 2]);
}

fn a_row_that_a_trigger_keeps_is_never_counted(engine: Engine) {
    for action in ["archive", "purge"] {
        let s = small_table(engine);
        let head = "CREATE TRIGGER spare BEFORE DELETE ON t FOR EACH ROW WHEN (OLD.id = 1)";
        s.sql(&match engine {
            Engine::Postgres => format!(
                "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
                 {head} EXECUTE FUNCTION f()"
            ),
            _ => format!("{head} BEGIN SELECT RAISE(IGNORE); END"),
        });
        refused(s.policy(&format!("action = '{action}'"))).says("spare");
        let summary = s.policy("allow_triggers = ['spare']").ebbtide("run --json").json();
        assert!(summary["deleted"] == 1 && summary["outcome"] != "complete", "{summary}");
        assert_eq!(ids(&s), [1, 3, 4]);
        assert!(!s.archived("main/t", "id").contains(&1));
    }
}

fn a_child_with_no_index_gets_the_statement_that_mends_it(engine: Engine) {
    let s = small_table(engine);
    s.sql("CREATE TABLE kid (id INT, parent INT); INSERT INTO kid VALUES (10, 1), (30, 3)");
    refused(s.policy("children = ['kid']")).says("no foreign key");
    s.policy("children = [{ table = 'kid', on = { parent = 'id' } }]");
    s.ebbtide("plan").exits(0).says("CREATE INDEX");
    apply_remedies(&s, "child_index");
    s.run();
    assert_eq!(s.ints("SELECT id FROM kid"), [30]);
}

fn a_join_to_columns_that_repeat_is_refused(engine: Engine) {
    let s = small_table(engine);
    s.sql("CREATE TABLE kid (state VARCHAR(20) PRIMARY KEY)");
    refused(s.policy("children = [{ table = 'kid', on = { state = 'state' } }]"))
        .says("not unique");
}

fn a_cycle_is_refused_by_name(engine: Engine) {
    let s = small_table(engine);
    add_child(&s, "kid", "t", "CASCADE");
    // A key that can be NULL would be cleared.
    s.sql(engine.pick(
        "ALTER TABLE t ADD latest INT NOT NULL DEFAULT 10 REFERENCES kid (id)",
        "ALTER TABLE t ADD latest INT NOT NULL DEFAULT 10, ADD FOREIGN KEY (latest) REFERENCES kid (id)",
        "PRAGMA foreign_keys = OFF; ALTER TABLE t ADD latest INT NOT NULL DEFAULT 10 REFERENCES kid (id)",
    ));
    refused(s.policy("children = ['kid']")).says("cycle: t -> kid -> t");
}

fn a_table_that_cascades_to_itself_keeps_its_referenced_rows(engine: Engine) {
    let s = Sandbox::new(engine);
    s.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, above INTEGER,
           FOREIGN KEY (above) REFERENCES t (id) ON DELETE CASCADE);
         INSERT INTO t VALUES (1, NULL), (2, NULL), (3, 1)",
    );
    assert_eq!(s.policy_where("t", "id < 3").run()["kept"]["referenced"], 1);
    assert_eq!(ids(&s), [1, 3]);
}

#[test]
fn a_cascade_or_trigger_on_one_postgres_partition_is_found() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (3);
         CREATE TABLE high PARTITION OF t DEFAULT; INSERT INTO t VALUES (1), (2), (3), (4);
         CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';
         CREATE TRIGGER tucked_away BEFORE DELETE ON high FOR EACH ROW EXECUTE FUNCTION f()",
    );
    add_child(&s, "kid", "low", "CASCADE");
    refused(s.policy_where("t", "id < 4")).says("tucked_away").says("kid references t");
    s.policy("allow_triggers = ['tucked_away']\nchildren = ['kid']").run();
    assert_eq!((ids(&s), s.archived("main/kid", "id")), (vec![4], vec![10]));
}
