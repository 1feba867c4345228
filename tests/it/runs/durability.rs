//! No row is deleted on the strength of a copy that may not be on disk.

use super::*;

#[test]
fn a_failed_flush_of_a_folder_deletes_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let library = scratch.path().join("failing_flush.so");
    let source = project_file("tests/it/runs/failing_flush.c");
    tool(
        std::process::Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]),
    );
    // The log's folder is flushed when it is made, after `announce` and after `open`.
    for (folder, flush) in [("log", "2"), ("log", "3"), ("data", "1")] {
        let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
        let run =
            sandbox.command("run --json").env("LD_PRELOAD", &library).env("FAILING_FLUSH", flush);
        let run = run.env("FAILING_FOLDER", sandbox.path("archive/main/events").join(folder));
        assert_eq!(run.run().exits(1).json()["reason"], "storage");
        assert_eq!(sandbox.count("events"), 20);
        sandbox.run();
        sandbox.assert_each_event_once(20);
        sandbox.ebbtide("verify").exits(0);
    }
}

fn archive_into(sandbox: &Sandbox, url: &str) {
    sandbox.configure(&format!("databases.history.url = '{url}'"));
    sandbox.policy("into = { database = 'history', table = 'history' }");
}

each_server!(a_destination_that_never_flushes_needs_a_waiver);
fn a_destination_that_never_flushes_needs_a_waiver(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 20);
    archive_into(&sandbox, &sandbox.url);
    for command in ["plan", "run"] {
        sandbox.ebbtide(command).exits(2).says(engine.pick("fsync = off", "nosync", ""));
    }
    assert_eq!(sandbox.count("events"), 20);
    waive_durability(&sandbox);
    assert_eq!(sandbox.run()["deleted"], 10);
    let last = std::fs::read(sandbox.files("archive/main/events/log").pop().unwrap()).unwrap();
    let last: serde_json::Value = serde_json::from_slice(&last).unwrap();
    assert_eq!(last["waived"], serde_json::json!(["durability"]));
}

on_engines!([mysql, mariadb]: a_destination_that_flushes_late_is_waited_for);
fn a_destination_that_flushes_late_is_waited_for(engine: Engine) {
    let server = Server::private(engine, &["innodb_flush_method=fsync"]);
    let history = Sandbox::on(&server);
    let position = || -> u64 {
        let status = history.rows("SHOW ENGINE INNODB STATUS").remove(0).remove(2);
        let rest = status.split_once("Log flushed up to").unwrap().1;
        rest.split_whitespace().next().unwrap().parse().unwrap()
    };
    let user = history.create_user();
    history.sql(&format!("GRANT SELECT, INSERT, DELETE, CREATE ON history TO {}", user.name));
    // The second account may not ask for a flush, and waits for the server's own. So does the first
    // on MariaDB, which ignores the request under this setting.
    let rarely = if engine == Engine::Mariadb { 3 } else { 2700 };
    for (url, setting, seconds) in [(&history.url, 0, rarely), (&user.url, 2, 1)] {
        let sandbox = Sandbox::with_events(engine, 200);
        archive_into(&sandbox, url);
        history.sql(&format!(
            "DROP TABLE IF EXISTS history;
             SET GLOBAL innodb_flush_log_at_trx_commit = {setting}, GLOBAL innodb_flush_log_at_timeout = {seconds}"
        ));
        if engine == Engine::Mysql && *url == user.url {
            sandbox.ebbtide("run").exits(2).says("GRANT PROCESS");
            history.sql(&format!("GRANT PROCESS ON *.* TO {}", user.name));
        }
        let mut run = sandbox.command("run").hold_at("announced").hold_at("before-batch").spawn();
        run.wait_at("announced");
        history.sql("FLUSH LOCAL ENGINE LOGS");
        let before = position();
        run.release("announced");
        run.wait_at("before-batch");
        let written = history.int("SELECT sum(length(payload)) FROM history") as u64;
        assert!(position() >= before + written, "the rows are not on disk");
        run.release("before-batch");
        run.wait().exits(0);
    }
}

#[test]
fn a_destination_that_stops_flushing_gets_no_further_segment() {
    let server = Server::private(Engine::Postgres, &["fsync=on"]);
    let (sandbox, history) = (Sandbox::with_events(Engine::Postgres, 20), Sandbox::on(&server));
    archive_into(&sandbox, &history.url);
    let run = held_at(&sandbox, "announced");
    history.sql("ALTER SYSTEM SET fsync = off");
    history.sql("SELECT pg_reload_conf()");
    wait_until("a new session to see it", || history.session().text("SHOW fsync") == "off");
    run.release("announced");
    run.wait().exits(2).says("fsync = off");
    assert_eq!(sandbox.count("events"), 20);
}

#[test]
fn plan_warns_of_an_archive_in_memory() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    sandbox.configure(&format!("archive = '{}/not/yet/made'", folder.path().display()));
    sandbox.ebbtide("plan").exits(0).says("on tmpfs");
}

#[test]
fn the_units_cannot_write_to_folders_that_vanish_with_them() {
    for unit in ["systemd/ebbtide.service", "systemd/ebbtide-run@.service"] {
        let text = std::fs::read_to_string(project_file(unit)).unwrap();
        assert!(text.contains("\nReadOnlyPaths=/tmp /var/tmp -/dev/shm\n"), "{unit}");
    }
}
