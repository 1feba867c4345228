//! Live and archived rows together give the totals from before, whatever has happened since.

use super::*;

each_engine!(
    totals_outlast_schema_changes_and_restores,
    totals_hold_beside_a_run_and_after_a_kill,
    rows_in_a_history_table_count
);
each_server!(a_detached_partition_counts_once);

const TOTALS: &str = "SELECT count(*), count(DISTINCT id), CAST(sum(total) AS DECIMAL(12, 2)),
    (SELECT count(*) FROM items), (SELECT sum(quantity) FROM items i JOIN orders o ON o.id = order_id)
    FROM orders";
const FROM_BEFORE: &str = "40,40,830.00,80,860";

#[track_caller]
fn assert_totals(s: &Sandbox, step: &str) {
    assert_eq!(ask(s, "--live", TOTALS), FROM_BEFORE, "{step}");
}

fn release_holds(s: &Sandbox) {
    for hold in s.ebbtide("hold list --json").exits(0).json_lines() {
        s.ebbtide(&format!("hold release {} --reason done", hold["id"])).exits(0);
    }
}

fn totals_outlast_schema_changes_and_restores(engine: Engine) {
    let s = shop(engine);
    assert_totals(&s, "before any run");
    s.run();
    assert_totals(&s, "archived");
    assert_eq!(ask(&s, "", TOTALS), "10,10,57.50,20,65");

    s.sql("ALTER TABLE orders ADD COLUMN channel varchar(10) DEFAULT 'web'");
    s.sql(engine.pick(
        "ALTER TABLE orders ALTER total TYPE numeric; ALTER TABLE items ALTER quantity TYPE bigint",
        "ALTER TABLE orders MODIFY total decimal(14,3); ALTER TABLE items MODIFY quantity bigint",
        "ALTER TABLE items ADD COLUMN gift integer",
    ));
    assert_totals(&s, "altered");
    take_before(&s, 2003);
    s.run();
    assert_totals(&s, "archived again");

    s.ebbtide("restore old --in-place --match id=3 --match id=4 --match id=15").exits(0);
    assert_eq!(s.count("orders"), 23);
    assert_totals(&s, "restored");
    s.sql("UPDATE orders SET note = 'newest' WHERE id = 3");
    assert_totals(&s, "restored and changed");

    release_holds(&s);
    take_before(&s, 2004);
    s.run();
    assert_eq!(s.count("orders"), 10);
    assert_totals(&s, "archived twice");
    let versions = "SELECT note FROM orders WHERE id = 3 ORDER BY note";
    assert_eq!(ask(&s, "", versions), "newest");
    assert_eq!(ask(&s, "--all-versions", versions), "n3|newest");
    assert_eq!(ask_printed(&s, TOTALS), "30,30,472.50,60,495");

    s.sql("ALTER TABLE orders DROP COLUMN note");
    assert_totals(&s, "a column dropped");
    assert_eq!(ask(&s, "--live", "SELECT count(note), count(channel) FROM orders"), "30,32");
}

fn totals_hold_beside_a_run_and_after_a_kill(engine: Engine) {
    let s = shop(engine);
    s.batches_of(9);
    take_before(&s, 2004);
    for step in ["file-written", "opened", "before-commit@2", "committed@2", "seal-rewritten"] {
        let mut run = s.command("run").hold_at(step).spawn();
        run.wait_at(step);
        assert_totals(&s, &format!("beside {step}"));
        run.kill().exits(137);
        assert_totals(&s, &format!("killed at {step}"));
    }

    s.command("run").crash_at("settled").run().exits(137);

    // A whole run passes while the export is under way, and again between the export and the log.
    for (step, year) in [("sql-window@4", 2004), ("sql-exported", 2005)] {
        take_before(&s, year);
        let mut query = sql(&s, "--csv --live", TOTALS).hold_at(step).spawn();
        query.wait_at(step);
        s.sql("UPDATE orders SET note = 'changed'");
        s.run();
        query.release(step);
        assert_eq!(rows_of(query.wait()), FROM_BEFORE, "{step}");
    }
}

fn rows_in_a_history_table_count(engine: Engine) {
    let s = shop(engine);
    s.run();
    let history = Sandbox::new(engine);
    s.configure(&format!("databases.history.url = '{}'", history.url));
    s.policy("into = { database = 'history', table = 'old_orders' }");
    if engine != Engine::Sqlite {
        s.policy("waive = ['durability']");
    }
    take_before(&s, 2003);
    s.run();
    assert_eq!(ask(&s, "", TOTALS), "20,20,215.00,40,230");
    assert_totals(&s, "in files and in a table");
    s.ebbtide("restore old --in-place --match id=15").exits(0);
    assert_totals(&s, "restored");

    take_before(&s, 2004);
    s.batches_of(9).command("run").crash_at("committed").run().exits(137);
    assert_totals(&s, "killed");

    let printed = s.ebbtide("sql --print duckdb").exits(0);
    assert!(printed.stdout.contains("old_orders") && printed.stderr.contains("old_orders"));
    sql(&s, "--archive archive", TOTALS).run().exits(2).says("history");
}

fn a_detached_partition_counts_once(engine: Engine) {
    let s = Sandbox::new(engine);
    s.sql(engine.pick(
        "CREATE TABLE events (id int, created_at date, PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);
         CREATE TABLE p1 PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2002-01-01');
         CREATE TABLE p2 PARTITION OF events FOR VALUES FROM ('2002-01-01') TO (MAXVALUE)",
        "CREATE TABLE events (id INT, created_at DATE, PRIMARY KEY (id, created_at))
         PARTITION BY RANGE (TO_DAYS(created_at)) (PARTITION p1 VALUES LESS THAN (TO_DAYS('2002-01-01')),
           PARTITION p2 VALUES LESS THAN MAXVALUE)",
        "",
    ));
    s.sql("INSERT INTO events VALUES (1, '2001-01-01'), (2, '2001-02-02'), (4, '2003-03-03')");
    s.unset("policies.old.retain").policy("before = '2002-06-01'\ndrop_partitions = true");
    let totals = "SELECT count(*), sum(id) FROM events";

    let mut query = sql(&s, "--csv --live", totals).hold_at("sql-exported").spawn();
    query.wait_at("sql-exported");
    s.command("run").crash_at("partition-detached").run().exits(137);
    query.release("sql-exported");
    assert_eq!(rows_of(query.wait()), "3,7");
    for step in
        ["partition-logged", "partition-detached", "partition-archived", "partition-dropped"]
    {
        s.command("run").crash_at(step).run().exits(137);
        assert_eq!(ask(&s, "--live", totals), "3,7", "{step}");
    }
}

#[test]
fn a_reused_key_is_another_row() {
    let s = shop(Engine::Sqlite);
    s.run();
    s.sql("INSERT INTO orders VALUES (3, 1000, 'another', '2002-02-02 00:00:00')");
    let notes = "SELECT note FROM orders WHERE id = 3 ORDER BY note";
    assert_eq!(ask(&s, "--live", notes), "another|n3");
    take_before(&s, 2003);
    s.run();
    assert_eq!(ask(&s, "", notes), "another|n3");
}

#[test]
fn scattered_versions_are_left_out() {
    let s = Sandbox::with_events(Engine::Sqlite, 400);
    let totals = "SELECT count(*), count(DISTINCT id) FROM events";
    s.run();
    for _ in 0..2 {
        s.ebbtide("restore old --in-place --match kind=view").exits(0);
        assert_eq!(ask(&s, "--live", totals), "400,400");
        // DuckDB has its own use for this name.
        let _ = s.try_sql("ALTER TABLE events ADD COLUMN file_row_number integer");
        release_holds(&s);
        s.run();
        assert_eq!(ask_printed(&s, totals), "200,200");
    }
    assert_eq!(ask(&s, "--all-versions", totals), "300,200");
}
