//! `pause`, `resume`, `throttle` and `status`, against a running process.

use super::{finish, purging, sizes, start, status, wait_for_signal};
use crate::support::{
    Engine, Sandbox, Server, Session, each_engine, each_server, project_file, wait_until,
};

each_engine!(a_pause_stops_a_run_between_batches_until_it_is_lifted);
each_server!(a_pause_outlasts_the_servers_idle_timeout, workers_change_while_a_run_goes_on);

fn a_pause_stops_a_run_between_batches_until_it_is_lifted(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 4_000);
    sandbox.throttle("max_rows_per_second = 20\nmax_pause = '30s'");
    let mut run = start(&sandbox);
    run.wait_until("some rows are gone", || sandbox.count("events") < 4_000);
    let progress = wait_for_signal(&sandbox, &mut run, "max_rows_per_second", false);
    assert_eq!(progress["batch_size"], 4);
    sandbox.ebbtide("status").exits(0).says("running").says("20 rows a second").says("rows/s");

    sandbox.ebbtide("pause old").exits(0).says(&format!("Acknowledged by process {}", run.id()));
    let left = sandbox.count("events");
    assert_eq!(sandbox.ebbtide("throttle --max-batch 3 --json").json()["acknowledged"], true);
    assert_eq!(status(&sandbox)["state"], "paused");
    assert_eq!(sandbox.count("events"), left);

    sandbox.ebbtide("resume").exits(0).says("Acknowledged").says("max_batch = 3");
    run.wait_until("it goes on", || sandbox.count("events") < left);
    assert!(finish(&sandbox, run)["throttled_ms"]["operator"].as_u64().unwrap() > 0);
    sandbox.assert_each_event_once(4_000);
    assert_eq!(status(&sandbox)["state"], "idle");
}

#[test]
fn orders_reach_a_run_on_another_host_through_s3() {
    let sandbox = purging(Engine::Sqlite, 4_000);
    let _bucket = sandbox.throttle("max_rows_per_second = 20").archive_to_s3();
    let mut run = start(&sandbox);
    wait_for_signal(&sandbox, &mut run, "max_rows_per_second", false);
    sandbox.configure("state = 'another-hosts-state'");
    sandbox.ebbtide("pause").exits(0).says("Acknowledged");
    sandbox.ebbtide("resume").exits(0).says("Acknowledged");
    assert_eq!(finish(&sandbox, run)["deleted"], 2_000);
}

#[test]
fn orders_outlive_a_runner_and_its_state_and_then_expire() {
    let sandbox = purging(Engine::Sqlite, 200);
    sandbox.ebbtide("pause").exits(0).says("No runner is at work");
    sandbox.ebbtide("throttle --max-batch 7").exits(0);
    sandbox.ebbtide("throttle --max-rows-per-second 1 --for 1s").exits(0).says("max_batch = 7");
    sandbox.lose_state();
    sandbox.throttle("max_pause = '100ms'");
    assert_eq!(sandbox.ebbtide("run --json --for 1s").exits(3).json()["reason"], "time_limit");
    assert_eq!(sandbox.count("events"), 200);

    sandbox.ebbtide("pause --for 1s").exits(0);
    let output = start(&sandbox).wait().exits(0);
    assert_eq!(sizes(&output.stderr).into_iter().max(), Some(7));
    sandbox.ebbtide("throttle --clear").exits(0);
    assert_eq!(status(&sandbox)["overrides"], serde_json::json!({}));
}

#[test]
fn orders_of_the_first_format_are_obeyed_and_unreadable_ones_stop_the_run() {
    let sandbox = purging(Engine::Sqlite, 20);
    let folder = "archive/main/events/control/throttle/old";
    std::fs::create_dir_all(sandbox.path(folder)).unwrap();
    for name in ["pause.json", "overrides.json", "status.json"] {
        let fixture = std::fs::read(project_file("tests/fixtures/control").join(name)).unwrap();
        sandbox.write(&format!("{folder}/{name}"), fixture);
    }
    let status = status(&sandbox);
    assert_eq!(status["pause"]["by"], "dba@db1");
    assert_eq!(
        status["overrides"],
        serde_json::json!({ "max_batch": { "value": 3, "until": null } })
    );
    assert!(status["runner"].is_null(), "a status that old is a dead runner's");

    sandbox.write(&format!("{folder}/pause.json"), r#"{"version":2}"#);
    sandbox.ebbtide("run").exits(1).says("newer release");
    assert_eq!(sandbox.count("events"), 20);
    sandbox.ebbtide("resume").exits(0);
    assert_eq!(sizes(&start(&sandbox).wait().exits(0).stderr)[0], 3);
}

#[test]
fn a_wrong_order_is_a_usage_error() {
    let sandbox = purging(Engine::Sqlite, 20);
    for arguments in [
        "throttle",
        "throttle --workers 9",
        "throttle --max-rows-per-second 0",
        "throttle --clear --max-batch 5",
        "pause --for 30",
        "pause odl",
        "pause --database other",
    ] {
        sandbox.ebbtide(arguments).exits(2);
    }
    assert!(sandbox.files("archive").is_empty());
}

#[test]
fn status_shows_the_last_runs_the_next_one_and_where_the_backlog_is_going() {
    let sandbox = purging(Engine::Postgres, 4_000);
    sandbox.policy("schedule = '0 2 * * *'").throttle("max_rows_per_second = 100");
    sandbox.ebbtide("status").exits(0).says("idle").says("T02:00:00Z");
    let run_a_little = || {
        let mut run = start(&sandbox);
        run.wait_for_log("\"size\"");
        run.terminate().exits(3);
        sandbox.sql("ANALYZE events");
        status(&sandbox)["backlog_trend"].take()
    };
    run_a_little();
    sandbox.sql("UPDATE events SET created_at = '2001-01-01' WHERE id <= 3500; ANALYZE events");
    assert_eq!(run_a_little(), "growing");
    sandbox.sql("DELETE FROM events WHERE id <= 2500; ANALYZE events");
    assert_eq!(run_a_little(), "shrinking");
    sandbox.unset("throttle.max_rows_per_second").run();
    let status = status(&sandbox);
    assert_eq!((&status["backlog"], &status["backlog_trend"]), (&0.into(), &"clear".into()));
    assert_eq!(status["last_runs"][0]["outcome"], "complete");
    sandbox.ebbtide("status").exits(0).says("stopped (signal)").says("complete, ");
}

fn a_pause_outlasts_the_servers_idle_timeout(engine: Engine) {
    let server = Server::private(engine, &[]);
    let sandbox = Sandbox::on(&server);
    sandbox.load_events(2_000);
    let user = sandbox.create_user();
    sandbox.sql(&match engine {
        Engine::Postgres => format!(
            "ALTER ROLE {0} SUPERUSER; ALTER ROLE {0} SET idle_session_timeout = '1s'",
            user.name
        ),
        _ => format!("GRANT ALL ON *.* TO {}; SET GLOBAL wait_timeout = 1", user.name),
    });
    sandbox.connect_by(&user.url).throttle("max_rows_per_second = 20");
    let mut run = start(&sandbox);
    run.wait_for_log("\"size\"");
    sandbox.ebbtide("pause").exits(0).says("Acknowledged");

    let idler = Session::new(&user.url);
    let id = idler.int(engine.pick("SELECT pg_backend_pid()", "SELECT CONNECTION_ID()", ""));
    let sessions =
        engine.pick("pg_stat_activity WHERE pid", "information_schema.processlist WHERE id", "");
    wait_until("the server ends an idle session", || {
        sandbox.count(&format!("{sessions} = {id}")) == 0
    });
    let open = engine.pick(
        "pg_stat_activity WHERE state = 'idle in transaction'",
        "information_schema.innodb_trx",
        "",
    );
    assert_eq!(sandbox.count(open), 0);

    sandbox.ebbtide("resume").exits(0);
    assert_eq!(finish(&sandbox, run)["retries"], 0);
    sandbox.assert_each_event_once(2_000);
}

fn workers_change_while_a_run_goes_on(engine: Engine) {
    let sandbox = purging(engine, 20_000);
    sandbox.throttle("max_batch = 1");
    let sessions = || {
        sandbox.count(engine.pick(
            "pg_stat_activity WHERE datname = current_database()",
            "information_schema.processlist WHERE db = DATABASE()",
            "",
        ))
    };
    sandbox.ebbtide("pause").exits(0);
    let mut run = start(&sandbox);
    assert_eq!(wait_for_signal(&sandbox, &mut run, "operator", true)["workers"], 1);
    sandbox.ebbtide("throttle --workers 4").exits(0).says("Acknowledged");
    assert_eq!(status(&sandbox)["progress"]["workers"], 4);
    let before = sessions();
    sandbox.ebbtide("resume").exits(0);
    run.wait_until("more connections delete", || sessions() >= before + 3);
    assert_eq!(finish(&sandbox, run)["deleted"], 10_000);
}
