//! What one node of a cluster can show. `clusters.rs` has three.

use super::*;

on_engines!([mysql, mariadb]: transactions_shrink_to_what_the_cluster_takes, a_commit_that_a_cut_off_node_denies_keeps_its_copies);

pub fn cluster_option(engine: Engine) -> &'static str {
    if engine == Engine::Mysql { "--group" } else { "--galera" }
}

/// The limit is lifted whenever the test itself writes.
fn transactions_shrink_to_what_the_cluster_takes(engine: Engine) {
    let server = Server::private(engine, &[cluster_option(engine)]);
    let set = |setting: &str, to: u32| server.admin().sql(&format!("SET GLOBAL {setting} = {to}"));
    let limits: &[_] = match engine {
        Engine::Mysql => &[("group_replication_transaction_size_limit", 30_000, 0)],
        _ => &[("wsrep_max_ws_rows", 100, 0), ("wsrep_max_ws_size", 30_000, 1 << 30)],
    };
    for &(setting, low, high) in limits {
        let [files, table] = [(); 2].map(|()| Sandbox::on(&server));
        files.load_events(1_600);
        table.load_events(1_600);
        let has_giant = low > 100;
        if has_giant {
            files.sql("ALTER TABLE events ADD large MEDIUMTEXT; UPDATE events SET large = REPEAT('x', 90000) WHERE id = 9");
        }
        set(setting, low);

        // Even `min_batch` gives way.
        let run = files.throttle("min_batch = 400").ebbtide("run --json");
        if has_giant {
            run.exits(5).says(setting);
            assert_eq!(files.ints("SELECT id FROM events WHERE id <= 800"), [9]);
        } else {
            assert!(run.exits(0).json()["retries"].as_u64().unwrap() <= 8);
        }
        files.assert_each_event_once(1_600);
        files.ebbtide("restore old").exits(0);
        assert_eq!(files.count("events_restored"), 800 - i64::from(has_giant));

        // Settling has to take hundreds of copies out again, and so has the erasure.
        table.policy(INTO_HISTORY).command("run").crash_at("committed").run().exits(137);
        table.run();
        assert_moved(&table, 1_600);
        table.ebbtide("erase old --before 2100-01-01 --reason asked --yes").exits(0);
        assert_eq!(table.count("history"), 0);
        set(setting, high);
    }
}

/// The proxy has a commit succeed and report a conflict, on a node that seems to have lost its place.
fn a_commit_that_a_cut_off_node_denies_keeps_its_copies(engine: Engine) {
    let s = Sandbox::on(&Server::private(engine, &[cluster_option(engine)]));
    s.load_events(40);
    let proxy = Proxy::to(s.server().port);
    proxy.rewrite("COMMIT; SET", "COMMIT; SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213; SET");
    proxy.rewrite("SHOW GLOBAL STATUS LIKE 'wsrep_cluster_conf_id'", "SELECT '', UUID()");
    proxy.rewrite("get_communication_protocol()", "get_communication_protocol(1)");
    let summary = s.connect_by(&proxy.url(&s.url)).batches_of(20).run();
    s.assert_each_event_once(40);
    assert_eq!(summary["unconfirmed"], 20);
}

#[test]
fn a_primary_of_a_mysql_group_is_no_replica() {
    let server = Server::private(Engine::Mysql, &["--group"]);
    let s = Sandbox::on(&server);
    let User { name, url, .. } = s.create_user();
    s.sql(&format!("GRANT ALL ON {}.* TO {name}; GRANT PROCESS ON *.* TO {name}", s.database));
    s.connect_by(&url);
    primary_keys::assert_tables_can_be_created(&s);
    let grant = "GRANT SELECT ON performance_schema.replication_group_member_stats";
    let plan = s.ebbtide("plan").exits(0).says("in a Group Replication cluster").says(grant);
    assert!(!plan.mentions("several primaries"), "{plan}");

    s.throttle("max_flow_control = '50%'\nmax_pause = '1s'");
    s.sql("UPDATE events SET created_at = '2001-01-01' WHERE id = 40");
    s.ebbtide("run").exits(5).says("cannot read the signal flow_control");
    s.sql(&format!("GRANT SELECT ON performance_schema.* TO {name}"));
    s.ebbtide("plan").exits(0).says("flow control is watched");

    // The member's word on a commit that it turned down must count without any grant.
    s.sql("ALTER TABLE events ADD large TEXT; ALTER TABLE history ADD large TEXT");
    s.sql("UPDATE events SET large = REPEAT('x', 60000) WHERE id = 40");
    s.sql("SET GLOBAL group_replication_transaction_size_limit = 30000");
    s.throttle("max_pause = '1min'").ebbtide("run").exits(5).says("turned it down");

    s.sql("CREATE TABLE bare AS SELECT * FROM events LIMIT 0; CREATE INDEX by_id ON bare (id)");
    s.policy("into.table = 'bare'").ebbtide("run").exits(2).says("has no primary key");
    s.unset("policies.old.into")
        .policy("table = 'bare'")
        .ebbtide("run")
        .exits(2)
        .says("bare has no primary key");
}
