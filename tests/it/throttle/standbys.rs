//! PostgreSQL's standbys and slots, which nobody has to list.

use std::process::{Child, Command, Stdio};

use super::{finish, start, status, wait_for_signal};
use crate::support::{Engine, Sandbox, Server, wait_until};

fn slow_purge(server: &Server) -> Sandbox {
    let sandbox = Sandbox::on(server);
    sandbox.load_events(4_000);
    sandbox.policy("action = 'purge'").throttle("max_rows_per_second = 20");
    sandbox
}

#[test]
fn a_standby_that_is_not_listed_is_found_and_its_loss_pauses_the_run() {
    let primary = Server::private(Engine::Postgres, &[]);
    let sandbox = slow_purge(&primary);
    let standby = primary.replica(&["cluster_name=reports"]);
    let mut run = start(&sandbox);
    run.wait_until("lag is measured", || status(&sandbox)["progress"]["lag_ms"].is_u64());
    standby.kill();
    run.wait_for_log("standby reports at 127.0.0.1 has disconnected");
    wait_for_signal(&sandbox, &mut run, "lag", true);
    standby.start();
    run.wait_for_log("resumed after");
    assert_eq!(finish(&sandbox, run)["deleted"], 2_000);
}

#[test]
fn a_delayed_standby_can_be_left_out_and_a_hidden_one_is_a_warning() {
    let primary = Server::private(Engine::Postgres, &[]);
    let sandbox = slow_purge(&primary);
    let _standby = primary.replica(&["cluster_name=delayed", "recovery_min_apply_delay=1h"]);
    wait_until("it streams", || {
        sandbox.count("pg_stat_replication WHERE replay_lsn IS NOT NULL") == 1
    });
    sandbox.sql("CREATE TABLE written_since (id integer)");
    sandbox.unset("throttle.max_rows_per_second").throttle("max_pause = '1500ms'");
    sandbox.ebbtide("run").exits(5).says("standby delayed");
    assert_eq!(sandbox.count("events"), 4_000);
    assert_eq!(sandbox.throttle("ignore_standbys = ['delayed']").run()["deleted"], 2_000);

    let user = sandbox.create_user();
    sandbox.sql(&format!("GRANT ALL ON events TO {}", user.name));
    sandbox.sql("UPDATE events SET created_at = '2001-01-01'");
    sandbox.connect_by(&user.url).unset("throttle.ignore_standbys");
    // A limit that the user set may not go unread.
    let plan = sandbox.throttle("max_lag = '2s'").ebbtide("plan --json").exits(0).json();
    assert!(plan["grants"].to_string().contains("GRANT pg_read_all_stats TO"), "{plan}");
    sandbox.ebbtide("run").exits(5);
    sandbox.unset("throttle.max_lag");
    sandbox.ebbtide("plan").exits(0).says("GRANT pg_read_all_stats TO");
    sandbox.ebbtide("run").exits(0).says("GRANT pg_read_all_stats TO");
}

/// A client of the replication protocol, ended when dropped.
struct Receiver(Child);

impl Drop for Receiver {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn the_loss_of_a_backup_or_a_logical_consumer_does_not_pause_the_run() {
    let primary = Server::private(Engine::Postgres, &["wal_level=logical"]);
    let sandbox = slow_purge(&primary);
    sandbox.sql("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')");
    sandbox.sql("CREATE PUBLICATION nothing");
    let programs = sandbox.text("SELECT setting FROM pg_config WHERE name = 'BINDIR'");
    let receive = |program: &str, arguments: &str| {
        let mut command = Command::new(format!("{programs}/{program}"));
        command.args(["-d", &sandbox.url]).args(arguments.split(' ')).current_dir(sandbox.folder());
        Receiver(command.stdout(Stdio::null()).spawn().unwrap())
    };
    let receivers = [
        receive(
            "pg_recvlogical",
            "-S feed --start -s 1 -F 1 -f feed.out -o proto_version=1 -o publication_names=nothing",
        ),
        receive("pg_basebackup", "-D - -F tar -X none -c fast -r 32k"),
        receive("pg_receivewal", "-D . --synchronous"),
    ];
    wait_until("all three stream", || {
        sandbox.count("pg_stat_replication WHERE state IN ('streaming', 'backup')") == 3
    });
    let mut run = start(&sandbox);
    run.wait_until("rows go", || sandbox.count("events") < 3_980);
    drop(receivers);
    let left = sandbox.count("events");
    run.wait_until("rows still go", || sandbox.count("events") < left - 20);
    assert!(!run.stderr().contains("paused"));
    finish(&sandbox, run);
}

#[test]
fn a_slot_that_falls_behind_pauses_the_run() {
    let primary = Server::private(Engine::Postgres, &[]);
    let sandbox = slow_purge(&primary);
    sandbox.sql("SELECT pg_create_physical_replication_slot('forgotten', true)");
    sandbox.sql("CREATE TABLE filler AS SELECT generate_series(1, 100000)");
    let mut run = start(sandbox.throttle("max_slot_backlog = '1MB'"));
    let progress = wait_for_signal(&sandbox, &mut run, "slot_backlog", true);
    assert!(progress["limit"].as_str().unwrap().contains("slot forgotten"), "{progress}");
    assert_eq!(sandbox.count("events"), 4_000);
    sandbox.sql("SELECT pg_drop_replication_slot('forgotten')");
    assert_eq!(finish(&sandbox, run)["deleted"], 2_000);
}

#[test]
fn a_lag_limit_pauses_the_run_while_the_log_position_cannot_be_read() {
    let sandbox = super::purging(Engine::Postgres, 20);
    let user = sandbox.create_user();
    sandbox.sql(&format!(
        "GRANT ALL ON events TO {}; REVOKE EXECUTE ON FUNCTION pg_current_wal_flush_lsn() FROM PUBLIC",
        user.name
    ));
    sandbox.connect_by(&user.url).throttle("max_lag = '2s'\nmax_pause = '500ms'");
    sandbox.ebbtide("run").exits(5).says("pg_current_wal_flush_lsn");
    assert_eq!(sandbox.count("events"), 20);

    let plan = sandbox.ebbtide("plan --json").exits(0).says("a run would pause").json();
    sandbox.sql(plan["grants"].as_array().unwrap().last().unwrap().as_str().unwrap());
    assert_eq!(sandbox.unset("throttle.max_pause").run()["deleted"], 10);
}
