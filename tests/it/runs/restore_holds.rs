//! The hold of `restore --in-place` keeps the restored rows, and no others.

use super::*;

fn holds(sandbox: &Sandbox) -> Vec<String> {
    let listed = sandbox.ebbtide("hold list --json").exits(0).json_lines();
    listed.iter().map(|hold| hold["id"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn restore(sandbox: &Sandbox, arguments: &str, code: i32) -> Vec<String> {
    let report = sandbox.ebbtide(&format!("restore old --in-place --json {arguments}"));
    Vec::from_iter(report.exits(code).json()["hold"].as_str().map(str::to_owned))
}

each_server!(an_account_that_cannot_insert_leaves_no_hold);
fn an_account_that_cannot_insert_leaves_no_hold(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 20);
    sandbox.run();
    let user = sandbox.create_user();
    sandbox.sql(&format!("GRANT SELECT, DELETE ON events TO {}", user.name));
    let refused = sandbox.connect_by(&user.url).ebbtide("restore old --in-place");
    assert_eq!(holds(&sandbox), [""; 0]);
    sandbox.sql(refused.exits(2).stderr.split_once("Run: ").unwrap().1);
    assert_eq!(restore(&sandbox, "", 0), holds(&sandbox));
    assert_eq!(sandbox.count("events"), 20);
}

#[test]
fn a_restore_that_brings_no_row_back_leaves_no_hold() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.run();
    sandbox.sql("CREATE TRIGGER no BEFORE INSERT ON events BEGIN SELECT RAISE(ABORT, 'no'); END");
    for (arguments, code) in [("--allow-trigger no", 5), ("--allow-trigger no --match id=99", 0)] {
        assert_eq!((restore(&sandbox, arguments, code), holds(&sandbox)), (vec![], vec![]));
    }
}

#[test]
fn a_repeated_restore_goes_on_holding_a_row_that_was_edited() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 40);
    sandbox.policy_where("events", "id <= 20").run();
    sandbox.batches_of(5).command("restore old --in-place").crash_at("restored").run().exits(137);
    assert_eq!(sandbox.sql("UPDATE events SET payload = 'edited' WHERE id = 1"), 1);
    restore(&sandbox, "", 5);
    assert_eq!(sandbox.run()["deleted"], 0);
}

#[test]
fn a_restore_that_is_killed_or_repeated_leaves_one_hold() {
    for has_age in [true, false] {
        let sandbox = Sandbox::with_events(Engine::Sqlite, 40);
        if !has_age {
            sandbox.policy_where("events", "id <= 20");
        }
        sandbox.run();
        for step in ["restored", "restored@2"] {
            sandbox.batches_of(5).command("restore old --in-place").crash_at(step).run().exits(137);
            assert_eq!((holds(&sandbox).len(), &sandbox.run()["deleted"]), (1, &0.into()));
        }
        let first = restore(&sandbox, "", 0);
        assert_eq!([restore(&sandbox, "", 0), holds(&sandbox)], [first.clone(), first.clone()]);
        let longer = restore(&sandbox, "--hold-for 90days", 0);
        assert!(longer != first && longer == holds(&sandbox));
        assert_eq!(sandbox.run()["kept"]["held"], 20);
    }
}

each_engine!(under_a_where_clause_only_the_restored_rows_are_held);
fn under_a_where_clause_only_the_restored_rows_are_held(engine: Engine) {
    let (moment, bytes) =
        engine.pick(("timestamptz", "bytea"), ("DATETIME(3)", "VARBINARY(9)"), ("TEXT", "BLOB"));
    let blob =
        |n: i64| engine.pick(format!("'\\xff0{n}'"), format!("X'ff0{n}'"), format!("X'ff0{n}'"));
    let sandbox = Sandbox::new(engine);
    sandbox.sql(&format!(
        "CREATE TABLE t (name VARCHAR(9) NOT NULL, at {moment} NOT NULL, tag {bytes} NOT NULL,
           n INTEGER NOT NULL, done INTEGER, PRIMARY KEY (name, at, tag, n))"
    ));
    let insert = |n: i64, done: i64| {
        let at = format!("2001-01-0{n} 10:00:00.250");
        sandbox
            .sql(&format!("INSERT INTO t VALUES ('o''k {n}', '{at}', {}, {n}, {done})", blob(n)));
    };
    (1..=3).for_each(|n| insert(n, 1));
    sandbox.policy_where("t", "done > 0").run();
    // Another row has taken the key of the third.
    insert(3, 2);
    assert_eq!(restore(&sandbox, "", 5), holds(&sandbox));
    insert(4, 1);
    assert_eq!(sandbox.run()["deleted"], 2);
    assert_eq!(sandbox.ints("SELECT n FROM t ORDER BY n"), [1, 2]);
}

#[test]
fn under_an_age_and_a_clause_an_old_row_that_matches_later_is_not_held() {
    for has_history in [false, true] {
        let sandbox = shop(Engine::Sqlite, "");
        if has_history {
            archive_into_history(&sandbox, "orders");
        }
        sandbox.sql("UPDATE orders SET status = 'open' WHERE id = 5");
        sandbox.policy("where = \"status = 'closed'\"").run();
        restore(&sandbox, "", 0);
        sandbox.sql("UPDATE orders SET status = 'closed'");
        let summary = sandbox.run();
        assert_eq!([&summary["deleted"], &summary["kept"]["held"]], [1, 9]);
    }
}

#[test]
fn a_persons_hold_is_neither_reused_nor_released() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.policy_where("events", "id <= 10").run();
    let add = "hold add old --match id=1 --reason 'restored in place' --until";
    sandbox
        .command(add)
        .arg((jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1)).to_string())
        .run()
        .exits(0);
    let own = holds(&sandbox);
    let restored = restore(&sandbox, "", 0);
    assert_eq!(holds(&sandbox), [own, restored].concat());
}

#[test]
fn too_many_keys_leave_the_selector_held_and_a_warning() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    sandbox.sql(
        "CREATE TABLE t (id TEXT NOT NULL PRIMARY KEY);
         WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 10002)
         INSERT INTO t SELECT id FROM n",
    );
    sandbox.policy_where("t", "id > 0").run();
    sandbox
        .ebbtide("restore old --in-place")
        .exits(0)
        .says("also keeps rows that were not restored");
    assert_eq!(sandbox.run()["kept"]["held"], 10_002);
}
