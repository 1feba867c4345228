//! Accounts with few grants: what they cannot see is refused, and what `plan` asks for is enough.

use super::{apply_remedies, ids, refused, small_table};
use crate::support::*;

each_server!(
    the_grants_that_plan_prints_are_enough,
    a_missing_grant_is_refused_with_its_statement,
    dropping_partitions_asks_for_its_own_grants
);
on_engines!([mysql, mariadb]:
    a_cascade_that_the_account_cannot_see_is_refused,
    a_trigger_that_the_account_cannot_see_is_refused,
    a_column_that_the_account_cannot_read_is_refused,
);

fn the_grants_that_plan_prints_are_enough(engine: Engine) {
    for keys in ["action = 'archive'", "action = 'purge'", "action = 'copy'", "children = ['kid']"]
    {
        let s = small_table(engine);
        if keys.starts_with("children") {
            for table in ["kid", "outsider"] {
                s.sql(&format!(
                    "CREATE TABLE {table} (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id))"
                ));
            }
            s.sql("INSERT INTO kid VALUES (1); INSERT INTO outsider VALUES (3)");
        }
        let plan = s.policy(keys).ebbtide("plan --json").exits(0).json();
        let user = s.create_user();
        for grant in plan["grants"].as_array().unwrap() {
            let (grant, _admin) = grant.as_str().unwrap().rsplit_once(" TO ").unwrap();
            assert!(keys.starts_with("children") || !grant.contains("UPDATE"), "{grant}");
            s.sql(&format!("{grant} TO {}", user.name));
        }
        s.connect_by(&user.url).ebbtide("plan").exits(0);
        s.run();
        assert_eq!(s.count("t"), if keys.contains("copy") { 4 } else { 2 }, "{keys}");
    }
}

/// Connects as a new account with these privileges on `t`.
fn connect_with(s: &Sandbox, privileges: &str) -> User {
    let user = s.create_user();
    s.sql(&format!("GRANT {privileges} ON t TO {}", user.name));
    s.connect_by(&user.url);
    user
}

fn a_missing_grant_is_refused_with_its_statement(engine: Engine) {
    let s = small_table(engine);
    let user = connect_with(&s, "SELECT");
    if engine.speaks_mysql() {
        s.sql(&format!("GRANT PROCESS ON *.* TO {}", user.name));
    }
    refused(&s).says("GRANT DELETE ON");
    for check in &["grants", "triggers"][..engine.pick(1, 2, 0)] {
        apply_remedies(&s, check);
    }
    s.run();
    assert_eq!(ids(&s), [3, 4]);
}

fn dropping_partitions_asks_for_its_own_grants(engine: Engine) {
    let s = Sandbox::new(engine);
    s.sql(&format!(
        "CREATE TABLE t (id INT, created_at DATE, PRIMARY KEY (id, created_at)) PARTITION BY {}",
        engine.pick(
            "RANGE (created_at); CREATE TABLE early PARTITION OF t
               FOR VALUES FROM (MINVALUE) TO ('2002-01-01');
             CREATE TABLE late PARTITION OF t FOR VALUES FROM ('2002-01-01') TO (MAXVALUE)",
            "RANGE COLUMNS (created_at) (PARTITION early VALUES LESS THAN ('2002-01-01'),
               PARTITION late VALUES LESS THAN (MAXVALUE))",
            ""
        )
    ));
    s.sql("INSERT INTO t VALUES (1, '2001-01-01'), (2, '2999-01-01')");
    let user = connect_with(&s, "SELECT, DELETE, TRIGGER");
    if engine.speaks_mysql() {
        s.sql(&format!("GRANT PROCESS ON *.* TO {}", user.name));
    }
    refused(s.policy("table = 't'\ndrop_partitions = true")).says("may not drop partitions");
    apply_remedies(&s, "grants");
    s.run();
    assert_eq!((ids(&s), s.archived("main/t", "id")), (vec![2], vec![1]));
    s.try_sql(engine.pick("TABLE early", "SELECT 1 FROM t PARTITION (early)", "")).unwrap_err();
}

fn a_cascade_that_the_account_cannot_see_is_refused(engine: Engine) {
    let s = small_table(engine);
    s.sql("CREATE TABLE kid (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)");
    let user = connect_with(&s, "SELECT, DELETE, TRIGGER");
    // Some MySQL versions show InnoDB's list of keys to every account.
    let output = refused(&s);
    let blind = !output.mentions("kid references t");
    if blind || engine == Engine::Mariadb {
        output.says("GRANT PROCESS").says(r#"waive = ["foreign_keys"]"#);
    }
    s.sql(&format!("GRANT PROCESS ON *.* TO {}", user.name));
    refused(&s).says("kid references t with ON DELETE CASCADE");

    s.sql(&format!("REVOKE PROCESS ON *.* FROM {}; DROP TABLE kid", user.name));
    assert_eq!(s.policy("waive = ['foreign_keys']").run()["deleted"], 2);
    let entries =
        s.files("archive/main/t/log").into_iter().map(|it| std::fs::read_to_string(it).unwrap());
    let logged = |entry: String| entry.split_whitespace().collect::<String>();
    assert_eq!(entries.map(logged).any(|it| it.contains(r#""waived":["foreign_keys"]"#)), blind);
}

fn a_trigger_that_the_account_cannot_see_is_refused(engine: Engine) {
    let s = small_table(engine);
    super::relations::add_audit_trigger(&s);
    let user = connect_with(&s, "SELECT, DELETE");
    s.sql(&format!("GRANT PROCESS ON *.* TO {}", user.name));
    refused(&s).says("GRANT TRIGGER");
    grant_trigger_through_a_role(&s, &user);
    let output = refused(&s).says("note_it");
    assert!(!output.mentions("GRANT TRIGGER"), "{output}");
}

/// No table of `information_schema` shows what a role adds.
fn grant_trigger_through_a_role(s: &Sandbox, user: &User) {
    let (name, to) = (&user.name, if s.engine == Engine::Mariadb { "FOR" } else { "TO" });
    s.sql(&format!(
        "CREATE ROLE r{name}; GRANT TRIGGER ON t TO r{name}; GRANT r{name} TO {name};
         SET DEFAULT ROLE r{name} {to} {name}"
    ));
}

fn a_column_that_the_account_cannot_read_is_refused(engine: Engine) {
    let s = small_table(engine);
    let user = connect_with(&s, "SELECT (id), DELETE, TRIGGER");
    s.sql(&format!("GRANT PROCESS ON *.* TO {}", user.name));
    refused(s.policy_where("t", "id = 1")).says("GRANT SELECT ON");
    s.sql("ALTER TABLE t MODIFY state VARCHAR(20) INVISIBLE");
    refused(&s).says("GRANT SELECT ON");
}
