//! Dropping a partition as a unit.

mod returning;

use super::*;

each_server!(
    wholly_expired_partitions_are_dropped_and_the_rest_goes_by_batches,
    a_crash_at_any_step_of_a_drop_is_settled,
    a_row_that_must_stay_keeps_its_partition,
    an_insert_racing_the_detach_is_kept,
    a_long_query_sends_the_partition_to_batches,
    a_partition_whose_file_is_lost_is_not_dropped,
);

/// Ten rows in each of 2001, 2002, January 2003 and June 2003. The cutoff is March 2003.
fn partitioned(engine: Engine) -> Sandbox {
    let sandbox = Sandbox::new(engine);
    fill_partitions(&sandbox);
    sandbox
}

fn fill_partitions(sandbox: &Sandbox) {
    sandbox.sql(sandbox.engine.pick(
        "CREATE TABLE events (id int, created_at timestamptz, note text, PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);
         CREATE TABLE p1 PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2002-01-01');
         CREATE TABLE p2 PARTITION OF events FOR VALUES FROM ('2002-01-01') TO ('2003-01-01');
         CREATE TABLE p3 PARTITION OF events FOR VALUES FROM ('2003-01-01') TO (MAXVALUE)",
        "CREATE TABLE events (id INT, created_at DATETIME, note TEXT, PRIMARY KEY (id, created_at))
         PARTITION BY RANGE (TO_DAYS(created_at)) (PARTITION p1 VALUES LESS THAN (TO_DAYS('2002-01-01')),
           PARTITION p2 VALUES LESS THAN (TO_DAYS('2003-01-01')), PARTITION p3 VALUES LESS THAN MAXVALUE)",
        "",
    ));
    let dates = ["2001-05-05", "2002-05-05", "2003-01-05", "2003-06-05"];
    let rows: Vec<String> =
        (0..40).map(|n| format!("({}, '{}', 'old')", n + 1, dates[n / 10])).collect();
    sandbox.sql(&format!("INSERT INTO events VALUES {}", rows.join(",")));
    sandbox.unset("policies.old.retain").policy("before = '2003-03-01'\ndrop_partitions = true");
}

/// The table's partitions, and any private table left beside it.
fn parts(sandbox: &Sandbox) -> Vec<String> {
    let names = sandbox.engine.pick(
        "SELECT relname FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace ORDER BY 1",
        "SELECT COALESCE(PARTITION_NAME, TABLE_NAME) FROM information_schema.PARTITIONS WHERE TABLE_SCHEMA = DATABASE() ORDER BY 1",
        "",
    );
    sandbox.rows(names).concat()
}

fn wholly_expired_partitions_are_dropped_and_the_rest_goes_by_batches(engine: Engine) {
    for action in ["archive", "purge"] {
        let sandbox = partitioned(engine);
        sandbox
            .policy("drop_partitions = false")
            .ebbtide("plan")
            .exits(0)
            .says("p1, p2")
            .says("drop_partitions = true");
        let summary = sandbox.policy(&format!("drop_partitions = true\naction = '{action}'")).run();
        assert_eq!([&summary["deleted"], &summary["partitions_dropped"]], [30, 2]);
        assert_eq!((parts(&sandbox), sandbox.count("events")), (vec!["p3".to_owned()], 10));
        sandbox.ebbtide("verify").exits(0);
        if action == "archive" {
            sandbox.assert_each_event_once(40);
            assert_eq!(sandbox.ebbtide("restore old --json").exits(0).json()["restored"], 30);
        }
    }
}

fn a_partition_whose_file_is_lost_is_not_dropped(engine: Engine) {
    let sandbox = partitioned(engine);
    let run = held_at(&sandbox, "partition-archived");
    std::fs::remove_file(&sandbox.files("archive/main/events/data")[0]).unwrap();
    run.release("partition-archived");
    run.wait().exits(1).says("is missing");
    assert_eq!(sandbox.count("events"), 40);
    sandbox.run();
    sandbox.assert_each_event_once(40);
}

fn a_crash_at_any_step_of_a_drop_is_settled(engine: Engine) {
    let sandbox = partitioned(engine);
    for step in [
        "partition-logged",
        "partition-detached",
        "file-written",
        "partition-archived",
        "partition-dropped",
    ] {
        sandbox.command("run").crash_at(step).run().exits(137);
        sandbox.lose_state();
        sandbox.command("run").crash_at("settled").run().exits(137);
        sandbox.assert_each_event_once(40);
    }
    sandbox.run();
    assert_eq!(parts(&sandbox), ["p3"]);
    sandbox.assert_each_event_once(40);
    sandbox.ebbtide("verify").exits(0);
}

fn a_row_that_must_stay_keeps_its_partition(engine: Engine) {
    let sandbox = partitioned(engine);
    sandbox.sql("UPDATE events SET note = 'young' WHERE id = 15");
    sandbox
        .policy("where = \"note = 'old'\"")
        .ebbtide("hold add old --match id=5 --reason audit")
        .exits(0);
    // MySQL puts a zero date, which is no age, in the first partition.
    let ageless = engine.speaks_mysql().then(|| {
        sandbox.sql("SET sql_mode = ''; INSERT INTO events VALUES (41, '0000-00-00', 'old')")
    });
    let summary = sandbox.run();
    assert_eq!(
        [&summary["deleted"], &summary["partitions_dropped"], &summary["kept"]["held"]],
        [28, 0, 1]
    );
    assert_eq!(summary["kept"]["no_age"], ageless.unwrap_or(0));
    assert_eq!(sandbox.ints("SELECT id FROM events WHERE id <= 30 ORDER BY id"), [5, 15]);
}

fn an_insert_racing_the_detach_is_kept(engine: Engine) {
    let sandbox = partitioned(engine);
    sandbox.policy("where = \"note = 'old'\"");
    let mut run =
        sandbox.command("run").hold_at("partition-logged").hold_at("partition-detached").spawn();
    run.wait_at("partition-logged");
    sandbox.sql("INSERT INTO events VALUES (41, '2001-07-07', 'young')");
    run.release("partition-logged");
    run.wait_at("partition-detached");
    // On MySQL the partition is still there, empty, and takes this one.
    let late = sandbox.try_sql("INSERT INTO events VALUES (42, '2001-07-07', 'young')").unwrap_or(0)
        as i64;
    run.release("partition-detached");
    run.wait().exits(0);
    assert_eq!(
        (parts(&sandbox), sandbox.count("events WHERE note = 'young'")),
        (vec!["p1".to_owned(), "p3".to_owned()], 1 + late)
    );
    sandbox.assert_each_event_once(41 + late);
}

fn a_long_query_sends_the_partition_to_batches(engine: Engine) {
    let sandbox = partitioned(engine);
    sandbox.policy("before = '2002-03-01'");
    let report = sandbox.session();
    report.sql("BEGIN; SELECT count(*) FROM events");
    // The run ends while the query's transaction is open, so it did not queue for the lock.
    let summary = sandbox.ebbtide("run --json").exits(0).says("goes by batches").json();
    assert_eq!([&summary["deleted"], &summary["partitions_dropped"]], [10, 0]);
    assert_eq!(parts(&sandbox), ["p1", "p2", "p3"]);
}

on_engines!([mysql, mariadb]: partitions_that_come_round_again_or_hold_the_highest_id_go_by_batches);

fn partitions_that_come_round_again_or_hold_the_highest_id_go_by_batches(engine: Engine) {
    for (expression, bound, rows) in [
        ("MONTH", 2, "(1, '2001-01-05'), (2, '2009-09-09')"),
        ("YEAR", 2002, "(1, '2009-09-09'), (2, '2001-01-05')"),
    ] {
        let sandbox = Sandbox::new(engine);
        sandbox.sql(&format!(
            "CREATE TABLE events (id INT AUTO_INCREMENT, created_at DATETIME, PRIMARY KEY (id, created_at))
             PARTITION BY RANGE ({expression}(created_at)) (PARTITION p1 VALUES LESS THAN ({bound}), PARTITION p2 VALUES LESS THAN MAXVALUE);
             INSERT INTO events VALUES {rows}"
        ));
        let summary = sandbox
            .unset("policies.old.retain")
            .policy("before = '2003-03-01'\ndrop_partitions = true")
            .run();
        assert_eq!([&summary["deleted"], &summary["partitions_dropped"]], [1, 0]);
        sandbox.sql("INSERT INTO events (created_at) VALUES ('2010-10-10')");
        assert_eq!((parts(&sandbox).len(), sandbox.int("SELECT max(id) FROM events")), (2, 3));
    }
}

#[test]
fn a_partition_that_a_view_depends_on_goes_by_batches() {
    let sandbox = partitioned(Engine::Postgres);
    sandbox.sql("CREATE VIEW oldest AS SELECT * FROM p1");
    let summary = sandbox.run();
    assert_eq!([&summary["deleted"], &summary["partitions_dropped"]], [30, 1]);
    assert_eq!(parts(&sandbox), ["p1", "p3"]);
}

each_server!(
    a_partition_is_put_back_across_a_migration,
    a_partition_that_outlasts_the_run_goes_by_batches_next_time
);

fn a_partition_is_put_back_across_a_migration(engine: Engine) {
    let sandbox = partitioned(engine);
    sandbox.command("run").crash_at("partition-detached").run().exits(137);
    sandbox.sql("ALTER TABLE events ADD COLUMN extra INTEGER DEFAULT 7");
    sandbox.ebbtide("plan").exits(0).says("p1 may be detached");
    assert_eq!(sandbox.run()["deleted"], 30);
    assert_eq!(sandbox.archived("main/events", "extra"), [7; 30]);
    assert!(parts(&sandbox).iter().all(|part| part.starts_with('p')));
}

fn a_partition_that_outlasts_the_run_goes_by_batches_next_time(engine: Engine) {
    let sandbox = partitioned(engine);
    let mut run = sandbox.command("run --for 5s").hold_at("partition-archived").spawn();
    run.wait_at("partition-archived");
    let held = std::time::Instant::now();
    wait_until("the run's time to be up", || held.elapsed().as_secs() >= 5);
    run.release("partition-archived");
    run.wait().exits(3);
    sandbox.assert_each_event_once(40);
    let summary = sandbox.run();
    assert_eq!([&summary["deleted"], &summary["partitions_dropped"]], [30, 1]);
    sandbox.run();
    assert_eq!(parts(&sandbox), ["p3"]);
}

#[test]
fn a_galera_node_takes_batches_and_spares_open_transactions() {
    let server = Server::private(Engine::Mariadb, &["--galera"]);
    let sandbox = Sandbox::on(&server);
    fill_partitions(&sandbox);
    let application = sandbox.session();
    application.sql("BEGIN; INSERT INTO events VALUES (41, '2020-01-01', 'young')");
    let summary = sandbox.run();
    application.sql("COMMIT");
    assert_eq!([&summary["deleted"], &summary["partitions_dropped"]], [30, 0]);
    sandbox.assert_each_event_once(41);

    sandbox.ebbtide("plan").exits(0).says("partitions go by batches");
    let plan = sandbox.policy("drop_partitions = false").ebbtide("plan").exits(0);
    assert!(!plan.mentions("drop_partitions"), "{plan}");
}

#[test]
fn a_large_partition_is_detached_unread_only_where_its_bounds_decide() {
    let large = || {
        let sandbox = partitioned(Engine::Postgres);
        sandbox.sql(
            "INSERT INTO events SELECT n, '2001-06-06', 'old' FROM generate_series(101, 3100) n;
             CREATE INDEX ON events (created_at)",
        );
        sandbox.policy("action = 'purge'");
        sandbox
    };
    let sandbox = large();
    sandbox.command("run").crash_at("partition-dropped").run().exits(137);
    assert_eq!(sandbox.run()["deleted"], 20);
    sandbox.ebbtide("verify").exits(0);
    assert_eq!(large().run()["deleted"], 3_030);

    let sandbox = large();
    sandbox.ebbtide("hold add old --match id=200 --reason audit").exits(0);
    assert_eq!(sandbox.run()["partitions_dropped"], 1);
    assert_eq!(sandbox.ints("SELECT id FROM p1"), [200]);

    // The bounds that were read are no longer the partition's when it is detached.
    let sandbox = large();
    let run = held_at(&sandbox, "partition-logged");
    sandbox.sql(
        "DROP TABLE p2, p3; ALTER TABLE events DETACH PARTITION p1;
         INSERT INTO p1 VALUES (41, '2020-01-01', 'young');
         ALTER TABLE events ATTACH PARTITION p1 FOR VALUES FROM (MINVALUE) TO (MAXVALUE)",
    );
    run.release("partition-logged");
    run.wait().exits(0).says("its bounds have changed");
    assert_eq!(sandbox.ints("SELECT id FROM events"), [41]);
}

#[test]
fn a_run_checks_its_table_again_only_if_the_drop_has_changed_it() {
    for has_trigger in [false, true] {
        let sandbox = partitioned(Engine::Postgres);
        if has_trigger {
            sandbox.sql(
                "CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';
                 CREATE TRIGGER own AFTER DELETE ON p1 FOR EACH ROW EXECUTE FUNCTION nothing()",
            );
            sandbox.policy("allow_triggers = ['own']");
        }
        let output = sandbox.ebbtide("run --json").exits(0);
        let counts =
            ["deleted", "partitions_dropped", "retries"].map(|it| output.json()[it].clone());
        assert_eq!(counts, [30, 2, 0]);
        assert_eq!(output.mentions("checking the table again"), has_trigger, "{output}");
    }
}

/// With one row a page, the partition takes three windows of pages, and the worker counts the second.
#[test]
fn two_connections_check_every_row_of_a_detached_partition() {
    for (changed, dropped, deleted) in [(0, 2, 17_030), (12_000, 1, 17_029), (17_100, 1, 17_029)] {
        let sandbox = partitioned(Engine::Postgres);
        sandbox.sql(
            "ALTER TABLE p1 SET (fillfactor = 10);
             INSERT INTO events SELECT n, '2001-06-06', repeat('x', 500) FROM generate_series(101, 17100) n",
        );
        assert!(sandbox.int("SELECT pg_relation_size('p1') / 8192") > 16_384);
        sandbox.policy("action = 'purge'\nwhere = \"note <> 'keep'\"").throttle("workers = 2");
        let run = held_at(&sandbox, "partition-logged");
        sandbox.sql(&format!("UPDATE events SET note = 'keep' WHERE id = {changed}"));
        run.release("partition-logged");
        let summary = run.wait().exits(0).json();
        assert_eq!([&summary["partitions_dropped"], &summary["deleted"]], [dropped, deleted]);
        assert_eq!(sandbox.count("events WHERE note = 'keep'"), i64::from(changed > 0));
    }
}
