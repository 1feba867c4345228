//! `restore --dry-run`

use serde_json::json;

use super::*;

each_engine!(
    it_names_the_tables_and_counts_rows_that_were_archived_twice_once,
    it_foresees_taken_keys_unique_values_lost_parents_and_nulls,
);
each_server!(it_lists_every_missing_grant);

fn it_names_the_tables_and_counts_rows_that_were_archived_twice_once(engine: Engine) {
    let sandbox = shop(engine, "");
    sandbox.run();
    sandbox.sql("INSERT INTO orders VALUES (4, 'closed', '2001-01-01 00:00:00')");
    sandbox.run();
    sandbox.lose_state();
    sandbox.ebbtide("restore old --dry-run").exits(0).says("would create the table notes_restored");
    assert!(
        sandbox.try_sql("SELECT 1 FROM orders_restored").is_err()
            && !sandbox.path("state").exists()
    );
    let [dry, _] = restore_as_foreseen(&sandbox, "", 0);
    assert_eq!(dry["restored"], 10);
    assert_eq!(dry["creates"], json!(["orders_restored", "items_restored", "notes_restored"]));
    let [dry, _] = restore_as_foreseen(&sandbox, "", 0);
    assert_eq!(json!([dry["restored"], dry["creates"], dry["caveats"]]), json!([0, [], []]));
}

fn it_foresees_taken_keys_unique_values_lost_parents_and_nulls(engine: Engine) {
    let sandbox = Sandbox::new(engine);
    let define = |note: &str| {
        format!(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, code VARCHAR(9) UNIQUE, owner INTEGER, note VARCHAR(9) {note},
               FOREIGN KEY (owner) REFERENCES owners (id))"
        )
    };
    sandbox.sql(&format!(
        "CREATE TABLE owners (id INTEGER PRIMARY KEY); INSERT INTO owners VALUES (1), (2); {};
         INSERT INTO t VALUES (1, 'a', 1, ''), (2, 'b', 1, ''), (3, 'c', 2, ''), (4, 'd', NULL, NULL),
           (5, 'e', NULL, ''), (6, NULL, NULL, ''), (7, NULL, 1, ''), (8, 'h', 1, '')",
        define("")
    ));
    sandbox.policy_where("t", "id < 50").run();
    // A later row has the code of the fifth.
    sandbox.sql("INSERT INTO t VALUES (9, 'e', 1, '')");
    sandbox.run();
    sandbox.sql(&format!(
        "DROP TABLE t; {}; DELETE FROM owners WHERE id = 2;
         INSERT INTO t VALUES (1, 'new', 1, ''), (99, 'b', 1, ''), (8, 'h', 1, '')",
        define("NOT NULL")
    ));
    let [dry, _] = restore_as_foreseen(&sandbox, "--in-place", 5);
    assert_eq!(
        ["restored", "present", "conflicts", "failed"].map(|count| &dry[count]),
        [3, 1, 1, 4]
    );
    let problem =
        |column, reason, rows| json!({ "column": column, "reason": reason, "rows": rows });
    let expected = [
        problem("code", "duplicate", 2),
        problem("note", "null", 1),
        problem("owner", "no_parent", 1),
    ];
    assert_eq!(dry["problems"], json!(expected));
    assert_eq!(sandbox.ints("SELECT id FROM t ORDER BY id"), [1, 6, 7, 8, 9, 99]);

    sandbox.sql(&format!("DROP TABLE t; {}", define(", added INTEGER NOT NULL CHECK (added > 0)")));
    let [dry, _] = restore_as_foreseen(&sandbox, "--in-place", 5);
    assert_eq!(dry["problems"], json!([problem("added", "null", 9)]));
    assert_eq!(dry["caveats"].as_array().unwrap().len(), 1);
}

#[test]
fn after_a_crash_it_settles_nothing_and_counts_as_if_it_had() {
    let sandbox = shop(Engine::Sqlite, "");
    sandbox.batches_of(7).command("run").crash_at("checkpointed@3").run().exits(137);
    let taken = 20 - sandbox.count("orders");
    let [dry, _] = restore_as_foreseen(&sandbox, "--in-place", 0);
    assert!((1..10).contains(&taken));
    assert_eq!([&dry["restored"], &dry["present"]], [taken, 0]);
    assert_eq!(dry["caveats"].as_array().unwrap().len(), 1);
}

fn it_lists_every_missing_grant(engine: Engine) {
    let (sandbox, other) = (shop(engine, ""), shop(engine, ""));
    sandbox.run();
    other.sql("DELETE FROM notes; DELETE FROM items; DELETE FROM orders");
    let user = other.create_user();
    other.sql(&format!("GRANT SELECT ON orders TO {}", user.name));
    sandbox.configure(&format!("databases.other.url = '{}'", user.url));
    for (arguments, grants) in [("--to other --in-place", 3), ("--to other", engine.pick(1, 3, 0))]
    {
        let dry =
            sandbox.ebbtide(&format!("restore old {arguments} --dry-run --json")).exits(2).json();
        let refusal = sandbox.ebbtide(&format!("restore old {arguments}")).exits(2);
        let missing = dry["missing_grants"].as_array().unwrap();
        assert_eq!((missing.len(), &dry["restored"]), (grants, &json!(10)), "{dry}");
        for grant in missing.iter().map(|grant| grant.as_str().unwrap()) {
            assert!(refusal.mentions(grant));
            other.sql(grant);
        }
        restore_as_foreseen(&sandbox, arguments, 0);
    }
}
