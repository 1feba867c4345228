//! Tables and servers that cannot be deleted from safely.

use super::{apply_remedies, fill_small_table, ids, refused, small_table};
use crate::support::*;

each_engine!(a_view_is_refused, plan_shows_every_finding_at_once);
each_server!(a_replica_can_be_copied_but_not_deleted_from);
on_engines!([mysql, mariadb]: a_table_with_no_transactions_is_refused);

fn a_view_is_refused(engine: Engine) {
    let s = small_table(engine);
    s.sql("CREATE VIEW v AS SELECT * FROM t");
    refused(s.policy("table = 'v'")).says("v is a view");
    refused(s.policy("table = 'nothing'")).says("no table nothing");
}

fn plan_shows_every_finding_at_once(engine: Engine) {
    let s = small_table(engine);
    super::relations::add_audit_trigger(&s);
    s.policy("age_column = 'born'\nretain = '1 year'\nwaive = ['trigers']\nwhere = 'staet = 1'");
    s.configure(
        "[policies.sweep]\ndatabase = 'main'\ntable = 'T'\naction = 'purge'\nwhere = 'id = 1'",
    );
    let plan = s.ebbtide("plan old --json").exits(2).says("may purge rows of t first").json();
    let found = |check: &str| {
        let mut findings = plan["findings"].as_array().unwrap().iter();
        findings.find(|finding| finding["check"] == check).map(|finding| finding["level"].clone())
    };
    for check in ["age_column", "waive", "where", "triggers"] {
        assert_eq!(found(check).unwrap(), "refusal");
    }
    assert_eq!(found("overlap").unwrap(), "warning");
}

fn a_replica_can_be_copied_but_not_deleted_from(engine: Engine) {
    let primary = Server::private(engine, &[]);
    let s = Sandbox::on(&primary);
    fill_small_table(&s);
    let replica = primary.replica(&[]);
    let url = replica.url(&s.database);
    wait_until("the replica has the rows", || {
        Session::new(&url).try_rows("SELECT id FROM t").is_ok_and(|rows| rows.len() == 4)
    });
    s.connect_by(&url);
    if engine.speaks_mysql() {
        replica.admin().sql("SET GLOBAL read_only = 0");
        refused(&s).says("is a replica of another server");
        replica.admin().sql("SET GLOBAL read_only = 1");
    }
    refused(&s).says("is a replica");
    s.policy("action = 'copy'\nformat = 'jsonl'").run();
    let copies = s.files("archive/main/t/copies").into_iter();
    let copied: String = copies
        .filter(|file| file.extension().is_some_and(|it| it == "jsonl"))
        .map(|file| std::fs::read_to_string(file).unwrap())
        .collect();
    assert_eq!(copied.lines().count(), 2);
}

fn a_table_with_no_transactions_is_refused(engine: Engine) {
    let s = small_table(engine);
    s.sql("ALTER TABLE t ENGINE = MyISAM");
    refused(&s).says("MyISAM").says("ENGINE = InnoDB");
    if engine == Engine::Mariadb {
        s.sql("ALTER TABLE t ENGINE = Aria");
        refused(&s).says("Aria");
        s.sql("ALTER TABLE t ENGINE = InnoDB, ADD SYSTEM VERSIONING");
        refused(&s).says("system-versioned");
    }
}

#[test]
fn postgres_rules_and_inheritance_are_refused() {
    let s = small_table(Engine::Postgres);
    s.sql("CREATE RULE soft AS ON DELETE TO t DO INSTEAD NOTHING");
    s.sql("CREATE TABLE heir (extra text) INHERITS (t)");
    refused(&s).says("rule soft").says("inherited by heir");
}

#[test]
fn postgres_row_security_is_refused_and_not_taken_for_an_empty_table() {
    let s = small_table(Engine::Postgres);
    let user = s.create_user();
    s.sql(&format!("GRANT ALL ON t TO {}; ALTER TABLE t ENABLE ROW LEVEL SECURITY", user.name));
    refused(s.connect_by(&user.url)).says("row-level security").says("BYPASSRLS");
    s.sql(&format!("ALTER ROLE {} BYPASSRLS", user.name));
    assert_eq!(s.run()["deleted"], 2);
}

#[test]
fn a_published_postgres_table_needs_a_replica_identity() {
    let s = small_table(Engine::Postgres);
    s.sql("ALTER TABLE t REPLICA IDENTITY NOTHING; CREATE PUBLICATION everything FOR ALL TABLES");
    refused(&s).says("REPLICA IDENTITY");
    apply_remedies(&s, "replica_identity");
    s.run();
    assert_eq!(ids(&s), [3, 4]);
}
