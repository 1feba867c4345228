//! What `plan` and `status` print.

use super::{column, create, with_tables};
use crate::support::{
    Engine, Output, Proxy, Sandbox, Server, each_engine, each_server, on_engines, wait_until,
};

/// The first word of each line of the table that the output starts with.
fn listed(output: &Output) -> Vec<&str> {
    let rows = output.stdout.lines().skip(1).take_while(|line| !line.is_empty());
    rows.filter_map(|line| line.split(' ').next()).collect()
}

#[test]
fn each_table_has_a_line_with_refusals_first_and_each_remedy_once() {
    let s = Sandbox::new(Engine::Sqlite);
    create(&s, &["log_a", "log_b", "log_c"]);
    with_tables(&s, &["log_*"]).throttle("windows = [{ days = 'sun', max_batch = 5 }]");
    s.ebbtide("run").exits(0);
    s.sql("ALTER TABLE log_b RENAME created_at TO at; ALTER TABLE log_c RENAME created_at TO at");
    s.ebbtide("run").exits(2);

    for (command, code, total) in [
        ("plan", 2, "Total: 3 tables, 1 ready, 2 not."),
        ("status", 0, "Total: 3 tables, 2 refused, 1 complete."),
    ] {
        let output = s.ebbtide(command).exits(code).says(total);
        assert_eq!(listed(&output), ["old/log_b", "old/log_c", "old/log_a"], "{output}");
        assert_eq!(output.stdout.matches("has no column created_at").count(), 1, "{output}");
        assert!(!output.mentions("SELECT"), "{output}");
    }
    s.ebbtide("plan").says("sun 00:00-24:00 UTC: max_batch = 5 (all 3 tables)");
    assert!(!s.ebbtide("plan old/log_a").exits(0).says("windows  sun").mentions("SELECT"));
    s.ebbtide("plan --sql").exits(2).says("DELETE FROM `log_a`");
    assert_eq!(s.ebbtide("status --details").stdout.matches("next run").count(), 3);
}

on_engines!([postgres, mariadb]: the_statements_of_a_partition_drop_are_those_that_a_run_sends);
fn the_statements_of_a_partition_drop_are_those_that_a_run_sends(engine: Engine) {
    let s = Sandbox::new(engine);
    super::grants::create_partitioned(&s, "events");
    let proxy = Proxy::to(s.server().port);
    s.policy("drop_partitions = true").connect_by(&proxy.url(&s.url));
    let plan = s.ebbtide("plan --json").exits(0).json();
    s.ebbtide("plan").says(engine.pick("DETACH PARTITION", "EXCHANGE PARTITION", ""));
    let statements = plan["partitions"][0]["sql"].as_array().unwrap();
    assert!(statements.len() >= 4, "{plan}");
    // The private table's name is drawn anew for each drop.
    let starts =
        statements.iter().map(|it| it.as_str().unwrap().split("_ebbtide_").next().unwrap());
    assert!(starts.clone().all(|start| proxy.count(start) == 0));
    assert_eq!(s.run()["partitions_dropped"], 1);
    starts.for_each(|start| assert!(proxy.count(start) > 0, "{start} was not sent"));
}

each_engine!(a_forecast_counts_the_rows_and_bytes_of_a_later_day);
fn a_forecast_counts_the_rows_and_bytes_of_a_later_day(engine: Engine) {
    let s = Sandbox::with_events(engine, 2000);
    s.sql(engine.pick("ANALYZE events", "ANALYZE TABLE events", "SELECT 1"));
    let plan = |as_of: &str| s.ebbtide(&format!("plan --json --as-of {as_of}")).exits(0).json();
    let (soon, later) = (plan("+1s"), plan("2900-01-01"));
    assert_eq!((soon["rows"].as_u64(), later["rows"].as_u64()), (Some(1000), Some(2000)));
    assert_eq!(later["cutoff"], "2899-10-03T00:00:00Z");
    let [half, all] = [&soon, &later].map(|plan| plan["bytes"].as_u64().unwrap());
    assert!(half == all / 2 && (2000 * 50..2000 * 2000).contains(&all), "{half} of {all}");
    assert_eq!(s.count("events"), 2000);
    s.ebbtide("plan --as-of soon").exits(2).says("+30d");
}

#[test]
fn a_forecast_moves_holds_minimums_and_each_tenants_period() {
    let s = Sandbox::new(Engine::Sqlite);
    s.sql(
        "CREATE TABLE events (id INT PRIMARY KEY, tenant INT, created_at DATE);
         CREATE TABLE tenants (id INT PRIMARY KEY, days INT);
         INSERT INTO tenants VALUES (1, 100), (2, 1000);
         INSERT INTO events VALUES (1, 1, date('now')), (2, 2, date('now')), (3, 1, '2001-01-01')",
    );
    s.policy("retain_from = { table = 'tenants', on = { tenant = 'id' }, days = 'days' }");
    s.policy(
        "action = 'purge'\nkeep_at_least = '200 days'\nmax_rows = 1\nwhere = \"id < unixepoch()\"",
    );
    s.ebbtide("hold add old --match id=3 --reason case --until 2500-01-01").exits(0);
    let plan = |as_of: &str| s.ebbtide(&format!("plan --json --as-of {as_of}")).exits(0);
    let rows = ["+150d", "+300d", "+3y", "2501-01-01"].map(|it| plan(it).json()["rows"].clone());
    assert_eq!(rows, [0, 1, 2, 3]);
    plan("+3y").says("reads the database's own clock").says("max_rows");
}

#[test]
fn the_tables_of_a_pattern_share_their_connections() {
    let s = Sandbox::new(Engine::Postgres);
    let names: Vec<String> = (0..12).map(|n| format!("log_{n}")).collect();
    create(&s, &Vec::from_iter(names.iter().map(String::as_str)));
    let plan = with_tables(&s, &["log_*"]).ebbtide("plan --json").exits(0);
    assert_eq!(column(&plan, "rows"), serde_json::json!(vec![2; 12]));
    let here = "WHERE datname = current_database()";
    wait_until("its sessions have ended", || s.count(&format!("pg_stat_activity {here}")) == 1);
    assert!((2..12).contains(&s.int(&format!("SELECT sessions FROM pg_stat_database {here}"))));
}

each_server!(the_connections_that_plan_one_table_can_plan_them_all);

fn the_connections_that_plan_one_table_can_plan_them_all(engine: Engine) {
    plan_with_connections(engine, 1, "");
    let into = "into = { database = 'main', table = 'h_{table}' }\nwaive = ['durability']";
    plan_with_connections(engine, 2, into);
}

fn plan_with_connections(engine: Engine, limit: u8, keys: &str) {
    let s = Sandbox::new(engine);
    create(&s, &["log_a", "log_b", "log_c"]);
    let user = s.create_user();
    let (name, database) = (&user.name, &s.database);
    s.sql(&engine.pick(
        format!(
            "GRANT ALL ON log_a, log_b, log_c TO {name}; GRANT CREATE ON SCHEMA public TO {name};
             ALTER ROLE {name} CONNECTION LIMIT {limit}"
        ),
        format!(
            "GRANT ALL ON {database}.* TO {name}; GRANT PROCESS ON *.* TO {name};
             ALTER USER {name} WITH MAX_USER_CONNECTIONS {limit}"
        ),
        String::new(),
    ));
    with_tables(s.connect_by(&user.url), &["log_*"]).policy(keys);
    let plan = s.ebbtide("plan --json").exits(0);
    assert_eq!(column(&plan, "rows"), serde_json::json!([2, 2, 2]));
}

/// The first table is read in UTC, and the second's `where` needs the server's zone.
#[test]
fn one_tables_zone_does_not_pass_to_the_next() {
    let server = Server::private(Engine::Mariadb, &["default_time_zone=+05:00"]);
    let s = Sandbox::on(&server);
    for (table, seen) in [("log_a", "DATETIME"), ("log_b", "TIMESTAMP")] {
        s.sql(&format!(
            "CREATE TABLE {table} (id INT PRIMARY KEY, created_at TIMESTAMP NULL, seen {seen} NULL);
             SET time_zone = '+05:00';
             INSERT INTO {table} VALUES (1, '2001-01-01', '2020-01-01 02:00'),
                (2, '2001-01-01', '2020-01-02 02:00'), (3, NULL, NULL)"
        ));
    }
    with_tables(&s, &["log_*"]).policy("where = \"seen < '2020-01-02'\"");
    assert_eq!(column(&s.ebbtide("plan --json").exits(0), "rows"), serde_json::json!([1, 1]));
}
