use super::*;

each_engine!(
    a_killed_restore_is_finished_without_duplicates,
    in_place_it_overwrites_nothing_and_a_hold_keeps_the_rows,
    an_insert_trigger_is_refused_unless_allowed_and_then_checked,
    an_archive_restores_to_another_database_with_no_policy_file,
);

fn a_killed_restore_is_finished_without_duplicates(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    let expired = contents(&sandbox, "events WHERE id <= 100");
    sandbox.run();
    sandbox.batches_of(10);
    sandbox.command("restore old").crash_at("restored@3").run().exits(137);
    let report = sandbox.ebbtide("restore old --json").exits(0).json();
    assert_eq!([&report["restored"], &report["present"]], [70, 30]);
    assert_eq!(contents(&sandbox, "events_restored"), expired);
}

fn in_place_it_overwrites_nothing_and_a_hold_keeps_the_rows(engine: Engine) {
    let sandbox = shop(engine, "");
    sandbox.run();
    sandbox.sql("INSERT INTO orders VALUES (4, 'newer', '2026-01-01 00:00:00')");
    let report = sandbox.ebbtide("restore old --in-place --json").exits(5).json();
    assert_eq!([&report["restored"], &report["conflicts"]], [9, 1]);
    // The old order's items do not attach to the new one.
    assert_eq!(
        (
            sandbox.text("SELECT status FROM orders WHERE id = 4"),
            sandbox.count("items WHERE order_id = 4")
        ),
        ("newer".to_owned(), 0)
    );

    let summary = sandbox.run();
    assert_eq!([&summary["deleted"], &summary["kept"]["held"]], [0, 9]);
    sandbox
        .ebbtide(&format!("hold release {} --reason done", report["hold"].as_str().unwrap()))
        .exits(0);
    assert_eq!(sandbox.run()["deleted"], 9);
    sandbox.ebbtide("restore old").exits(0);
    assert_eq!(
        ["orders", "items", "notes"].map(|table| sandbox.count(&format!("{table}_restored"))),
        [10, 20, 40]
    );
}

fn an_insert_trigger_is_refused_unless_allowed_and_then_checked(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 20);
    sandbox.run();
    sandbox.sql(engine.pick(
        "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF NEW.id = 3 THEN NEW.kind = 'x'; END IF; RETURN NEW; END $$;
         CREATE TRIGGER stamp BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION stamp()",
        "CREATE TRIGGER stamp BEFORE INSERT ON events FOR EACH ROW SET NEW.kind = IF(NEW.id = 3, 'x', NEW.kind)",
        "CREATE TRIGGER stamp AFTER INSERT ON events BEGIN UPDATE events SET kind = 'x' WHERE id = 3; END",
    ));
    sandbox.ebbtide("restore old --in-place").exits(2).says("stamp");
    assert_eq!(sandbox.count("events"), 10);
    let report =
        sandbox.ebbtide("restore old --in-place --allow-trigger stamp --json").exits(5).json();
    assert_eq!([&report["restored"], &report["failed"]], [9, 1]);
    assert_eq!(sandbox.count("events WHERE kind = 'x'"), 0);
}

fn an_archive_restores_to_another_database_with_no_policy_file(engine: Engine) {
    let (sandbox, other) = (Sandbox::with_events(engine, 200), Sandbox::new(engine));
    let logins = contents(&sandbox, "events WHERE id <= 100 AND kind IN ('login', 'view')");
    sandbox.run();
    sandbox.configure(&format!("databases.other.url = '{}'", other.url));
    sandbox.ebbtide("restore old --to other --match kind=login --before 2099-01-01").exits(0);
    assert_eq!(other.count("events_restored"), 25);
    sandbox.ebbtide("restore old --match colour=red").exits(2).says("colour");

    std::fs::remove_file(sandbox.path("ebbtide.toml")).unwrap();
    sandbox
        .command("restore main/events --archive archive --match kind=login --match KIND=view --to")
        .arg(&other.url)
        .run()
        .exits(0);
    assert_eq!(contents(&other, "events_restored"), logins);
}

#[test]
fn on_sqlite_a_row_returns_under_its_declared_key_and_not_its_rowid() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    sandbox.sql("CREATE TABLE t (id TEXT PRIMARY KEY, n INTEGER); INSERT INTO t VALUES ('a', 1), ('b', 1), ('c', 1)");
    sandbox.policy_where("t", "n = 1").run();
    sandbox.sql("INSERT INTO t VALUES ('x', 2), ('c', 2)");
    for done in ["restored", "present"] {
        let report = sandbox.ebbtide("restore old --in-place --json").exits(5).json();
        assert_eq!([&report[done], &report["conflicts"]], [2, 1]);
    }
    assert_eq!(contents(&sandbox, "t"), [["a", "1"], ["b", "1"], ["c", "2"], ["x", "2"]]);
}

#[test]
fn a_child_that_is_left_out_takes_only_the_tables_below_it_along() {
    for has_history in [false, true] {
        let sandbox = shop(Engine::Sqlite, "");
        sandbox.sql(
            "CREATE TABLE payments (id INTEGER PRIMARY KEY, order_id INTEGER REFERENCES orders (id));
             CREATE INDEX payments_order ON payments (order_id); INSERT INTO payments VALUES (1, 1);
             CREATE UNIQUE INDEX items_id ON items (id)",
        );
        sandbox.policy("children = ['items', 'notes', 'payments']");
        if has_history {
            archive_into_history(&sandbox, "orders");
        }
        sandbox.run();
        sandbox.sql("INSERT INTO items VALUES (20, 9, 1)");
        sandbox.ebbtide("restore old --in-place --match id=1").exits(5);
        let restored = |table: &str| sandbox.count(&format!("{table} WHERE order_id = 1"));
        assert_eq!(["items", "notes", "payments"].map(restored), [1, 0, 1]);
    }
}

#[test]
fn a_row_does_not_return_to_a_strangers_row_through_a_second_foreign_key() {
    for has_history in [false, true] {
        let sandbox = shop(Engine::Sqlite, "");
        sandbox.sql(
            "CREATE TABLE refunds (id INTEGER PRIMARY KEY,
               order_id INTEGER NOT NULL REFERENCES orders (id), item_id INTEGER REFERENCES items (id));
             CREATE INDEX refunds_order ON refunds (order_id);
             CREATE INDEX refunds_item ON refunds (item_id); CREATE UNIQUE INDEX items_id ON items (id);
             INSERT INTO refunds VALUES (1, 1, 1)",
        );
        sandbox.policy("children = ['items', 'notes', 'refunds']");
        if has_history {
            archive_into_history(&sandbox, "orders");
        }
        assert_eq!(sandbox.run()["outcome"], "complete");
        sandbox.sql("INSERT INTO items VALUES (20, 9, 1)");
        sandbox.ebbtide("restore old --in-place --match id=1").exits(5);
        assert_eq!(sandbox.count("refunds"), 0);

        sandbox.sql("DELETE FROM items WHERE line = 9");
        sandbox.ebbtide("restore old --in-place --match id=1").exits(0);
        assert_eq!(sandbox.count("refunds"), 1);
    }
}

each_server!(workers_share_a_restore_through_a_kill_and_a_row_that_is_turned_down);
fn workers_share_a_restore_through_a_kill_and_a_row_that_is_turned_down(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 4_000);
    let expected = contents(&sandbox, "events WHERE id <> 1400");
    sandbox.run();
    sandbox.sql("ALTER TABLE events ADD CONSTRAINT unwanted CHECK (id <> 1400)");
    sandbox.batches_of(300).throttle("workers = 2");
    let mut restore = sandbox.command("restore old --in-place").hold_at("restored").spawn();
    restore.wait_at("restored");
    // Both transactions of the first turn have committed.
    assert_eq!(sandbox.count("events"), 2_600);
    restore.kill();
    let report = sandbox.ebbtide("restore old --in-place --json").exits(5).json();
    assert_eq!([&report["restored"], &report["present"], &report["failed"]], [1_399, 600, 1]);
    assert_eq!(contents(&sandbox, "events"), expected);
}
