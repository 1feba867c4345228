//! The signals that are one number: undo history, active sessions and the user's probe.

use super::{batches, finish, purging, start, wait_for_signal};
use crate::support::{Engine, Sandbox, Server, Session, each_engine, each_server, on_engines};

each_engine!(a_probe_slows_and_pauses_the_run_and_may_not_write);
each_server!(load_on_the_server_holds_the_run_back);
on_engines!([postgres, mysql]: only_a_configured_signal_pauses_the_run_for_want_of_a_grant);

fn a_probe_slows_and_pauses_the_run_and_may_not_write(engine: Engine) {
    let sandbox = purging(engine, 20_000);
    sandbox.sql("CREATE TABLE queue (depth integer); INSERT INTO queue VALUES (11)");
    sandbox.throttle(
        "probe = 'DELETE FROM queue'\nmax_probe = 10\nmax_pause = '300ms'\nmax_batch = 2",
    );
    sandbox.ebbtide("run").exits(5).says("probe");
    assert_eq!(sandbox.count("queue"), 1);

    sandbox.throttle("probe = 'SELECT depth FROM queue;'\nmax_pause = '1h'");
    sandbox.ebbtide("plan").exits(0).says("the probe reads 11");
    let mut run = start(&sandbox);
    run.wait_for_log("the probe is 11 (max_probe is 10)");
    sandbox.sql("UPDATE queue SET depth = NULL");
    run.wait_until("it is blind", || sandbox.ebbtide("status").mentions("returned NULL"));
    assert_eq!(sandbox.count("events"), 20_000);
    sandbox.sql("UPDATE queue SET depth = 9");
    wait_for_signal(&sandbox, &mut run, "probe", false);
    sandbox.sql("UPDATE queue SET depth = 0");
    assert!(finish(&sandbox, run)["throttled_ms"]["probe"].as_u64() > Some(0));
}

/// These signals are of the whole server, which must therefore be the test's own.
fn load_on_the_server_holds_the_run_back(engine: Engine) {
    // By default MySQL takes minutes to show that an idle server's history has been purged.
    let eager: &[&str] =
        if engine == Engine::Mysql { &["innodb_purge_rseg_truncate_frequency=1"] } else { &[] };
    let server = Server::private(engine, eager);
    active_sessions_pause_the_run_but_its_own_do_not(&server);
    if engine.speaks_mysql() {
        growing_undo_history_slows_and_then_pauses_the_run(&server);
    }
}

fn active_sessions_pause_the_run_but_its_own_do_not(server: &Server) {
    let (engine, sandbox) = (server.engine, Sandbox::on(server));
    sandbox.load_events(4_000);
    sandbox
        .policy("action = 'purge'")
        .throttle("max_active_sessions = 2\nworkers = 4\nmax_batch = 10");
    let gate = sandbox.session();
    let lock = engine.pick("SELECT pg_advisory_lock(1)", "SELECT GET_LOCK('gate', 100)", "");
    gate.sql(lock);
    for _ in 0..3 {
        let url = sandbox.url.clone();
        std::thread::spawn(move || Session::new(&url).try_sql(lock));
    }
    let waiting = engine.pick(
        "pg_locks WHERE NOT granted",
        "information_schema.processlist WHERE state = 'User lock'",
        "",
    );
    crate::support::wait_until("three sessions are active", || sandbox.count(waiting) == 3);
    let mut run = start(&sandbox);
    run.wait_for_log("max_active_sessions is 2");
    assert_eq!(sandbox.count("events"), 4_000);
    drop(gate);
    let output = run.wait().exits(0);
    assert_eq!(output.stderr.matches("paused: ").count(), 1, "{}", output.stderr);
}

fn growing_undo_history_slows_and_then_pauses_the_run(server: &Server) {
    let sandbox = Sandbox::on(server);
    sandbox.load_events(10_000);
    let snapshot = sandbox.session();
    snapshot.sql("START TRANSACTION WITH CONSISTENT SNAPSHOT");
    sandbox
        .policy("action = 'purge'")
        .throttle("max_history_length = 400\nmax_batch = 1\nmax_rows_per_second = 400");
    let mut run = start(&sandbox);
    wait_for_signal(&sandbox, &mut run, "history_length", true);
    assert!(batches(&run.stderr()).iter().any(|batch| batch["signal"] == "history_length"));
    assert!(sandbox.count("events") > 8_500);
    snapshot.sql("COMMIT");
    assert_eq!(finish(&sandbox, run)["deleted"], 5_000);
}

#[test]
fn an_old_snapshot_does_not_make_each_batch_pass_over_the_dead_rows_again() {
    let sandbox = purging(Engine::Postgres, 20_000);
    let snapshot = sandbox.session();
    snapshot.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 FROM events LIMIT 1");
    assert_eq!(sandbox.throttle("max_batch = 100").run()["deleted"], 10_000);
    // Starting each of the 100 batches from the front would read 500,000 index entries.
    let figure = |sql| sandbox.int(sql);
    crate::support::wait_until("the server has counted", || {
        figure("SELECT n_tup_del FROM pg_stat_user_tables WHERE relname = 'events'") == 10_000
    });
    let read = figure(
        "SELECT sum(idx_tup_read)::bigint FROM pg_stat_user_indexes WHERE relname = 'events'",
    );
    assert!((10_000..200_000).contains(&read), "{read}");
}

fn only_a_configured_signal_pauses_the_run_for_want_of_a_grant(engine: Engine) {
    let sandbox = purging(engine, 200);
    let user = sandbox.create_user();
    sandbox.sql(&format!("GRANT ALL ON {} TO {}", engine.pick("events", "*", ""), user.name));
    let grant = engine.pick("GRANT pg_read_all_stats TO", "GRANT PROCESS ON *.* TO", "");
    sandbox
        .connect_by(&user.url)
        .policy("action = 'copy'")
        .throttle("max_active_sessions = 500\nmax_pause = '500ms'");
    sandbox.ebbtide("run").exits(5).says(grant);

    sandbox
        .unset("throttle.max_active_sessions")
        .policy("action = 'purge'")
        .throttle("max_rows_per_second = 100");
    if engine == Engine::Mysql {
        sandbox.sql(&format!("GRANT PROCESS ON *.* TO {}", user.name));
        sandbox
            .ebbtide("run")
            .exits(0)
            .says("GRANT SELECT ON performance_schema.data_lock_waits TO");
    } else {
        assert!(!sandbox.ebbtide("run").exits(0).mentions("GRANT"));
    }
}

#[test]
fn a_backlog_of_the_wal_archive_pauses_the_run() {
    let server = Server::private(Engine::Postgres, &["archive_mode=on"]);
    let sandbox = Sandbox::on(&server);
    sandbox.load_events(20);
    sandbox.sql("SELECT pg_switch_wal()");
    let user = sandbox.create_user();
    sandbox.sql(&format!("GRANT ALL ON events TO {}", user.name));
    sandbox.connect_by(&user.url).throttle("max_wal_archive_backlog = '1KiB'");
    sandbox.ebbtide("plan").exits(0).says("GRANT pg_monitor TO");
    sandbox.sql(&format!("GRANT pg_monitor TO {}", user.name));
    let mut run = start(&sandbox);
    run.wait_for_log("max_wal_archive_backlog is");
    assert_eq!(sandbox.count("events"), 20);
    sandbox.sql("ALTER SYSTEM SET archive_command = 'true'");
    sandbox.sql("SELECT pg_reload_conf()");
    assert_eq!(run.wait().exits(0).json()["deleted"], 10);
}
