//! What `action = "redact"` changes, and all that it leaves alone.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::support::*;

each_engine!(
    each_rule_changes_only_expired_rows_and_only_once,
    a_crash_at_any_step_hashes_nothing_twice,
    holds_and_limits_bind_a_redaction,
    constants_of_every_type_are_stored_once,
    odd_names_and_a_composite_key_work,
    keep_newest_and_retain_from_choose_the_rows,
    a_trigger_that_undoes_the_change_fails_its_row,
    a_trigger_that_is_added_during_a_run_stops_it,
    a_table_with_no_key_is_redacted,
);
each_server!(
    the_key_never_reaches_the_server,
    a_locked_row_waits_and_its_new_value_is_the_one_hashed,
    the_grants_that_plan_prints_are_enough,
    a_partitioned_table_is_redacted,
);
on_engines!([mysql, mariadb]: a_self_updating_age_keeps_its_value, other_character_sets_work);

fn each_rule_changes_only_expired_rows_and_only_once(engine: Engine) {
    let s = people(engine, "redact", 250);
    s.sql(
        "UPDATE t SET email = 'ada@example.com', postcode = 'žluťoučký' WHERE id IN (1, 2);
         UPDATE t SET ip = NULL, name = NULL, email = NULL, postcode = NULL WHERE id = 3;
         UPDATE t SET name = NULL, email = NULL, postcode = 'N1' WHERE id = 4;
         UPDATE t SET ip = NULL, name = 'REMOVED', email = NULL, postcode = NULL WHERE id = 5;
         UPDATE t SET email = 'h1:Ada Lovelace, 12 St James Square' WHERE id = 6",
    );
    let before = dump(&s, "t");
    let plan = rules(&s, ALL_RULES).ebbtide("plan --json").exits(0).json();
    assert_eq!((&plan["rows"], &plan["action"]), (&249.into(), &"redact".into()));
    assert!(plan["sql"][0].as_str().unwrap().starts_with("UPDATE"));
    assert_eq!(dump(&s, "t"), before);

    let summary = s.run();
    assert_eq!((&summary["redacted"], &summary["deleted"]), (&249.into(), &0.into()));
    let after = dump(&s, "t");
    assert_eq!(after[0][2..6], ["NULL", "removed", ADA, "žlu"]);
    assert_eq!(after[1][4], ADA);
    assert_eq!(after[3][2..6], ["NULL", "NULL", "NULL", "N1"]);
    assert_eq!((&after[2], &*after[4][3]), (&before[2], "removed"));
    assert!(!after[5][4].contains("Ada"));
    assert_eq!(after[250..], before[250..]);
    assert!(after.iter().zip(&before).all(|(new, old)| new[..2] == old[..2] && new[6] == old[6]));
    assert_eq!(s.int("SELECT count(DISTINCT email) FROM t WHERE email LIKE 'h1:%'"), 246);

    s.lose_state();
    assert_eq!((s.run()["redacted"].as_u64(), dump(&s, "t")), (Some(0), after.clone()));
    // The application writes to an old row again, whose hash must stay.
    s.sql("UPDATE t SET ip = 'secret again' WHERE id = 1");
    s.ebbtide("run").exits(0).says("redacted 1 row");
    assert_eq!(dump(&s, "t"), after);

    let seals = log_entries(&s, "seal");
    assert_eq!(seals.iter().map(|seal| seal["redacted"].as_u64().unwrap()).sum::<u64>(), 250);
    assert!(seals.iter().all(|seal| seal["deleted"] == 0));
    assert_eq!(log_entries(&s, "open")[0]["rule"]["redact"]["postcode"]["keep_first"], 3);
    assert_no_file_has(&s, "secret");
    s.ebbtide("verify").exits(0);
    s.ebbtide("runs").exits(0).says("249 redacted");
    s.ebbtide("restore old").exits(2).says("cannot be restored");
}

fn a_crash_at_any_step_hashes_nothing_twice(engine: Engine) {
    let s = people(engine, "redact", 60);
    s.sql("UPDATE t SET email = 'ada@example.com'");
    rules(&s, ALL_RULES).batches_of(10).throttle("workers = 1");
    for (step, loses_state) in [
        ("opened", false),
        ("before-commit", false),
        ("committed", true),
        ("checkpointed", false),
        ("committed@2", false),
        ("before-seal", true),
    ] {
        s.command("run").crash_at(step).run().exits(137);
        // A row is redacted whole or not at all.
        assert_eq!(s.count("t WHERE ip IS NULL"), s.count(&format!("t WHERE email = '{ADA}'")));
        if loses_state {
            s.lose_state();
        }
    }
    s.run();
    assert_eq!(s.count(&format!("t WHERE email = '{ADA}' AND ip IS NULL")), 60);
    assert_eq!(intact(&s), [61, 62, 63, 64, 65]);
    s.ebbtide("verify").exits(0);
}

fn holds_and_limits_bind_a_redaction(engine: Engine) {
    let s = people(engine, "redact", 10);
    rules(&s, PLAIN_RULES).policy("where = 'id <> 9'\nmax_rows = 7");
    let hold = s.ebbtide("hold add old --match id=2 --reason r --json").exits(0).json();
    s.ebbtide("run").exits(2).says("max_rows");
    let summary = s.policy("max_rows = 8").run();
    assert_eq!((&summary["redacted"], &summary["kept"]["held"]), (&8.into(), &1.into()));
    assert_eq!(intact(&s)[..3], [2, 9, 11]);
    s.ebbtide(&format!("hold release {} --reason r", hold["id"].as_str().unwrap())).exits(0);
    assert_eq!(s.run()["redacted"], 1);
}

fn constants_of_every_type_are_stored_once(engine: Engine) {
    let s = people(engine, "redact", 2);
    let mut columns = vec![
        ("INTEGER", "7", "-1"),
        ("DECIMAL(8,2)", "1.25", "0"),
        ("FLOAT", "2.5", "1.1"),
        ("BOOLEAN", "true", "false"),
        ("DATE", "'1815-12-10'", "1900-01-01"),
        ("CHAR(8)", "'secret'", "'x'"),
        ("TEXT", "'secret'", "''"),
        ("TEXT", "'secret'", r#""it's \\ 100% ? \n 🐎""#),
        (engine.pick("bytea", "BLOB", "BLOB"), "'secret'", "'0x00ff'"),
    ];
    match engine {
        Engine::Postgres => {
            s.sql("CREATE TYPE mood AS ENUM ('a', 'b'); CREATE DOMAIN short AS varchar(9)");
            columns.extend([
                ("inet", "'10.0.0.1'", "'0.0.0.0'"),
                ("jsonb", "'[1]'", "'{\"a\":1}'"),
                ("json", "'[1]'", "'{}'"),
                ("mood", "'a'", "'b'"),
                ("short", "'secret'", "'gone'"),
                ("text[]", "'{a}'", "'{}'"),
                ("numeric", "5", "0"),
                ("timestamptz", "now()", "2000-01-01T00:00:00Z"),
            ]);
        }
        Engine::Sqlite => columns.push(("", "5", "'x'")),
        _ => columns.extend([
            ("JSON", "'[1]'", "'{\"a\":1}'"),
            ("ENUM('a', 'b')", "'a'", "'b'"),
            ("TIMESTAMP NULL", "NOW()", "2000-01-01T00:00:00Z"),
            ("TIME", "'10:00:00'", "'00:00:00'"),
        ]),
    }
    let mut redact = Vec::new();
    for (at, (declared, old, new)) in columns.iter().enumerate() {
        s.sql(&format!("ALTER TABLE t ADD c{at} {declared}"));
        s.sql(&format!("UPDATE t SET c{at} = {old} WHERE id <> 2"));
        redact.push(format!("c{at} = {{ value = {new} }}"));
    }
    let before = s.rows("SELECT * FROM t ORDER BY id");
    assert_eq!(rules(&s, &format!("redact = {{ {} }}", redact.join(", "))).run()["redacted"], 1);
    let after = s.rows("SELECT * FROM t ORDER BY id");
    assert!(after[0].iter().zip(&before[0]).skip(7).all(|(new, old)| new != old && new != "NULL"));
    assert_eq!((&after[1..], &*after[0][14]), (&before[1..], "it's \\ 100% ? \n 🐎"));
    assert_eq!(s.run()["redacted"], 0);
}

fn odd_names_and_a_composite_key_work(engine: Engine) {
    let s = people(engine, "redact", 0);
    let q = |name: &str| {
        if engine.speaks_mysql() { format!("`{name}`") } else { format!("\"{name}\"") }
    };
    let (mail, order) = (q("E-mail 名"), q("order"));
    s.sql(&format!(
        "CREATE TABLE u (a VARCHAR(9) NOT NULL, b INTEGER NOT NULL, {mail} CHAR(40), {order} CHAR(9), PRIMARY KEY (a, b));
         INSERT INTO u VALUES ('x''', 1, 'ada@example.com', 'ab cd'), ('x''', 2, 'bob', 'a'), ('y', 1, 'ada@example.com', 'abcd')"
    ));
    rules(&s, "redact = { 'e-mail 名' = ' HASH ', ORDER = { keep_first = 3 } }")
        .policy_where("u", "b = 1");
    assert_eq!(s.run()["redacted"], 2);
    let rows = s.rows(&format!("SELECT rtrim({mail}), rtrim({order}) FROM u ORDER BY a, b"));
    assert_eq!(rows, [[ADA, "ab"], ["bob", "a"], [ADA, "abc"]]);
    assert_eq!(s.run()["redacted"], 0);
}

fn keep_newest_and_retain_from_choose_the_rows(engine: Engine) {
    for redact in [PLAIN_RULES, ALL_RULES] {
        let s = people(engine, "redact", 10);
        s.sql(
            "UPDATE t SET visits = id % 2; CREATE INDEX t_group ON t (visits, created_at);
             CREATE TABLE tenants (id INTEGER PRIMARY KEY, days INTEGER); INSERT INTO tenants VALUES (0, 100), (1, 30000)",
        );
        rules(&s, redact).batches_of(2);
        s.policy("retain_from = { table = 'tenants', on = { visits = 'id' }, days = 'days' }")
            .run();
        assert_eq!(intact(&s), [1, 3, 5, 7, 9, 11, 12, 13, 14, 15]);
        s.unset("policies.old.retain_from").policy("keep_newest = { rows = 5, per = ['visits'] }");
        assert_eq!(s.run()["redacted"], 3);
        assert_eq!(intact(&s), [7, 9, 11, 12, 13, 14, 15]);
    }
}

/// Makes the trigger `meddle`, which sets a column of the updated row 2.
pub(super) fn add_trigger(s: &Sandbox, column: &str, value: &str) {
    s.sql(&s.engine.pick(
        format!(
            "CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF NEW.id = 2 THEN NEW.{column} := {value}; END IF; RETURN NEW; END $$;
             CREATE TRIGGER meddle BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION meddle()"
        ),
        format!("CREATE TRIGGER meddle BEFORE UPDATE ON t FOR EACH ROW SET NEW.{column} = IF(NEW.id = 2, {value}, NEW.{column})"),
        format!("CREATE TRIGGER meddle AFTER UPDATE ON t WHEN NEW.id = 2 BEGIN UPDATE t SET {column} = {value} WHERE id = 2; END"),
    ));
}

fn a_trigger_that_undoes_the_change_fails_its_row(engine: Engine) {
    let s = people(engine, "redact", 10);
    add_trigger(&s, "ip", "OLD.ip");
    rules(&s, PLAIN_RULES).ebbtide("run").exits(2).says("allow_triggers = [\"meddle\"]");
    let output = s.policy("allow_triggers = ['meddle']").ebbtide("run --json").exits(5);
    let summary = output.says("cannot be redacted").json();
    assert_eq!((&summary["redacted"], &summary["kept"]["failed"]), (&9.into(), &1.into()));
    assert_eq!(intact(&s)[..2], [2, 11]);
}

fn a_trigger_that_is_added_during_a_run_stops_it(engine: Engine) {
    let s = people(engine, "redact", 10);
    let mut run = rules(&s, PLAIN_RULES).command("run").hold_at("settled").spawn();
    run.wait_at("settled");
    add_trigger(&s, "visits", "99");
    run.release("settled");
    assert!(run.wait().mentions("meddle"));
    assert_eq!((intact(&s).len(), s.count("t WHERE visits = 99")), (15, 0));
}

fn a_table_with_no_key_is_redacted(engine: Engine) {
    let s = people(engine, "redact", 30);
    s.sql( "CREATE TABLE u (id INTEGER, created_at TIMESTAMP, ip TEXT, name TEXT, email TEXT, postcode TEXT, visits INTEGER);
         INSERT INTO u SELECT * FROM t WHERE id <= 30; INSERT INTO u SELECT * FROM u;
         CREATE INDEX u_age ON u (created_at, id)",
    );
    assert_eq!(rules(&s, PLAIN_RULES).policy("table = 'u'").batches_of(7).run()["redacted"], 60);
    assert_eq!((s.count("u WHERE ip IS NULL AND postcode = 'SW1'"), s.count("u")), (60, 60));
    // SQLite's rowid is a key.
    rules(&s, ALL_RULES).ebbtide("run").exits(engine.pick(2, 2, 0));
}

fn the_key_never_reaches_the_server(engine: Engine) {
    let s = people(engine, "redact", 3);
    s.sql("UPDATE t SET email = 'ada@example.com'");
    let proxy = Proxy::to(s.server().port);
    rules(&s, ALL_RULES).connect_by(&proxy.url(&s.url));
    let hidden = [SECRET, &hex::encode(SECRET), "ada@example.com"];
    hidden.iter().chain([&ADA]).for_each(|text| _ = proxy.count(text));
    for command in ["plan", "run"] {
        let output = s.command(command).env("EBBTIDE_LOG", "trace").run().exits(0);
        assert!(!hidden.iter().any(|text| output.mentions(text)));
    }
    assert!(proxy.count(ADA) > 0);
    for text in hidden {
        assert_eq!(proxy.count(text), 0);
        assert_no_file_has(&s, text);
    }
}

fn a_locked_row_waits_and_its_new_value_is_the_one_hashed(engine: Engine) {
    for redact in [PLAIN_RULES, ALL_RULES] {
        let s = people(engine, "redact", 10);
        let application = s.session();
        application.sql("BEGIN; UPDATE t SET email = 'ada@example.com', visits = 1 WHERE id = 4");
        let mut run = rules(&s, redact).command("run --json").hold_at("before-recount").spawn();
        run.wait_at("before-recount");
        assert_eq!(intact(&s)[..2], [4, 11]);
        application.sql("COMMIT");
        run.release("before-recount");
        assert_eq!(run.wait().exits(0).json()["redacted"], 10);
        let email = if redact == ALL_RULES { ADA } else { "ada@example.com" };
        assert_eq!(dump(&s, "t")[3][2..], ["NULL", "removed", email, "SW1", "1"]);
    }
}

fn the_grants_that_plan_prints_are_enough(engine: Engine) {
    let s = people(engine, "redact", 3);
    let user = s.create_user();
    s.sql(&format!("GRANT SELECT ON t TO {}", user.name));
    let plan = rules(&s, ALL_RULES).connect_by(&user.url).ebbtide("plan --json").exits(2).json();
    for grant in plan["grants"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()) {
        assert!(!grant.contains("DELETE"), "{grant}");
        s.sql(grant);
    }
    assert_eq!(s.run()["redacted"], 3);
}

fn a_partitioned_table_is_redacted(engine: Engine) {
    let s = people(engine, "redact", 20);
    s.sql(engine.pick(
        "CREATE TABLE u (LIKE t INCLUDING ALL) PARTITION BY RANGE (id);
         CREATE TABLE u1 PARTITION OF u FOR VALUES FROM (0) TO (10); CREATE TABLE u2 PARTITION OF u DEFAULT",
        "CREATE TABLE u LIKE t; ALTER TABLE u PARTITION BY HASH (id) PARTITIONS 2",
        "",
    ));
    s.sql("INSERT INTO u SELECT * FROM t");
    s.policy("table = 'u'");
    for redact in [PLAIN_RULES, ALL_RULES] {
        assert_eq!(rules(&s, redact).run()["redacted"], 20);
    }
    assert_eq!(s.count("u WHERE ip IS NULL AND email LIKE 'h1:%'"), 20);
}

fn a_self_updating_age_keeps_its_value(engine: Engine) {
    let s = people(engine, "redact", 3);
    s.sql("ALTER TABLE t MODIFY created_at DATETIME NOT NULL ON UPDATE CURRENT_TIMESTAMP");
    for redact in [PLAIN_RULES, ALL_RULES] {
        assert_eq!(rules(&s, redact).run()["redacted"], 3);
        assert_eq!(s.count("t WHERE created_at = '2001-01-01'"), 3);
    }
}

fn other_character_sets_work(engine: Engine) {
    let s = people(engine, "redact", 1);
    s.sql(
        "ALTER TABLE t MODIFY name VARCHAR(40) CHARSET latin1, MODIFY email VARCHAR(80) CHARSET utf16,
            MODIFY postcode VARCHAR(30) CHARSET cp1250;
         UPDATE t SET email = 'ada@example.com', postcode = 'žluťoučký'",
    );
    rules(&s, &ALL_RULES.replace("removed", "effacé")).run();
    assert_eq!(dump(&s, "t")[0][3..6], ["effacé", ADA, "žlu"]);
    assert_eq!(s.run()["redacted"], 0);
}

#[test]
fn a_trigger_that_resets_the_age_unseen_is_rolled_back() {
    let s = people(Engine::Postgres, "redact", 3);
    s.sql(
        "CREATE FUNCTION touched(r t) RETURNS t LANGUAGE plpgsql AS $$ BEGIN r.created_at := now(); RETURN r; END $$;
         CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN touched(NEW); END $$;
         CREATE TRIGGER touch BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION touch()",
    );
    let before = dump(&s, "t");
    rules(&s, PLAIN_RULES)
        .policy("allow_triggers = ['touch']")
        .ebbtide("run")
        .exits(1)
        .says("reset its age");
    assert_eq!(dump(&s, "t"), before);
}

#[test]
fn keygen_writes_a_private_secret_and_never_overwrites() {
    let s = people(Engine::Sqlite, "redact", 1);
    let output = s.ebbtide("keygen --secret new.key").exits(0);
    let secret = s.read("new.key");
    assert_eq!(hex::decode(secret.trim()).unwrap().len(), 32);
    assert!(!output.mentions(secret.trim()) && !s.path("new.key.pub").exists());
    assert_eq!(s.path("new.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    s.ebbtide("keygen --secret new.key").exits(2).says("exists");
    assert_eq!(s.read("new.key"), secret);
    s.sql("UPDATE t SET email = 'ada@example.com'");
    rules(&s, ALL_RULES).configure("privacy_key = 'new.key'").run();
    let hash = s.text("SELECT email FROM t WHERE id = 1");
    assert!(hash.starts_with("h1:") && hash != ADA);
}

#[test]
fn old_values_do_not_stay_in_the_free_space_of_a_sqlite_file() {
    let s = people(Engine::Sqlite, "redact", 5);
    s.sql("PRAGMA secure_delete = ON; DELETE FROM t WHERE id > 5; PRAGMA wal_checkpoint(TRUNCATE)");
    let has_secret =
        || String::from_utf8_lossy(&std::fs::read(s.path("source.db")).unwrap()).contains("secret");
    assert!(has_secret());
    rules(&s, ALL_RULES).run();
    s.sql("PRAGMA wal_checkpoint(TRUNCATE)");
    assert!(!has_secret());
}

each_server!(no_write_of_a_busy_application_is_lost);
fn no_write_of_a_busy_application_is_lost(engine: Engine) {
    let s = people(engine, "redact", 300);
    s.sql("UPDATE t SET email = 'ada@example.com'");
    let mut run =
        rules(&s, ALL_RULES).batches_of(20).throttle("workers = 2").command("run").spawn();
    let mut writes = 0;
    while run.is_running() {
        writes +=
            s.sql(&format!("UPDATE t SET visits = visits + 1 WHERE id = {}", 1 + writes * 7 % 300));
    }
    run.wait();
    s.run();
    assert_eq!(s.int("SELECT sum(visits) FROM t"), writes as i64);
    assert_eq!(s.count(&format!("t WHERE email = '{ADA}' AND ip IS NULL")), 300);
}
