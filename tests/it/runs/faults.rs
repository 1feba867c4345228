//! Cut connections, restarts, full disks, failing uploads and clones.

use super::*;

each_server!(
    a_connection_cut_around_commit_loses_nothing,
    a_commit_still_in_flight_is_waited_for,
    a_server_restart_is_ridden_out
);
each_engine!(a_full_disk_deletes_nothing_uncopied, a_clone_drops_no_copy_of_an_open_segment);

fn through_proxy(engine: Engine) -> (Sandbox, Proxy) {
    let sandbox = Sandbox::with_events(engine, 200);
    let proxy = Proxy::to(sandbox.server().port);
    sandbox.connect_by(&proxy.url(&sandbox.url)).batches_of(10);
    (sandbox, proxy)
}

fn a_connection_cut_around_commit_loses_nothing(engine: Engine) {
    for (cut, statement, unconfirmed) in
        [(Cut::After, "DELETE FROM", 0), (Cut::Before, "COMMIT", 0), (Cut::After, "COMMIT", 10)]
    {
        let (sandbox, proxy) = through_proxy(engine);
        let run = held_at(&sandbox, "before-batch@3");
        proxy.cut(cut, statement, 1);
        run.release("before-batch@3");
        let output = run.wait().exits(0).says("trying again in");
        let summary = output.json();
        assert_eq!(
            [&summary["deleted"], &summary["unconfirmed"]],
            [100 - unconfirmed, unconfirmed]
        );
        sandbox.assert_each_event_once(200);
    }
}

fn a_commit_still_in_flight_is_waited_for(engine: Engine) {
    let (sandbox, proxy) = through_proxy(engine);
    let mut run = held_at(&sandbox, "before-batch@3");
    proxy.cut(Cut::During, "COMMIT", 1);
    run.release("before-batch@3");
    // The rows look undeleted now. Settling before the old session has gone would drop their copies.
    run.wait_for_log("another runner holds");
    proxy.resume();
    run.wait().exits(0);
    assert_eq!(sandbox.count("events"), 100);
    sandbox.assert_each_event_once(200);
}

fn a_server_restart_is_ridden_out(engine: Engine) {
    let server = Server::private(engine, &[]);
    let sandbox = Sandbox::on(&server);
    sandbox.load_events(200);
    sandbox.batches_of(10);
    let mut run = held_at(&sandbox, "before-commit@3");
    server.stop();
    run.release("before-commit@3");
    run.wait_for_log("trying again in");
    server.start();
    run.wait().exits(0);
    sandbox.disconnect();
    assert_eq!(sandbox.count("events"), 100);
    sandbox.assert_each_event_once(200);
}

fn a_full_disk_deletes_nothing_uncopied(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 20_000);
    // No file may grow past 96 KiB: log entries fit, and the segment does not.
    let wrapper = ["bash", "-c", "trap '' XFSZ; ulimit -f 96; exec \"$@\"", "bash"];
    let summary = Command::under(&wrapper, sandbox.folder(), "run --json").run().exits(1).json();
    assert_eq!(summary["reason"], "storage");
    assert_eq!(sandbox.count("events"), 20_000);
    sandbox.run();
    sandbox.assert_each_event_once(20_000);
    sandbox.ebbtide("verify").exits(0);
}

#[test]
fn an_s3_upload_that_fails_or_only_says_so_loses_nothing() {
    for (cut, folder) in [(Cut::Before, "/data/"), (Cut::After, "/data/"), (Cut::After, "/log/")] {
        let sandbox = Sandbox::with_events(Engine::Sqlite, 200);
        let bucket = sandbox.archive_to_s3();
        let proxy = Proxy::to(bucket.port);
        let path = bucket.location().replace("s3:/", "PUT ") + "/main/events" + folder;
        proxy.cut(cut, &path, 1);
        sandbox
            .command("run")
            .env("AWS_ENDPOINT", format!("http://127.0.0.1:{}", proxy.port))
            .run()
            .exits(0);
        assert_eq!(proxy.cuts(), 1);
        sandbox.assert_each_event_once(200);
        sandbox.ebbtide("verify").exits(0);
    }
}

fn a_clone_drops_no_copy_of_an_open_segment(engine: Engine) {
    let (sandbox, clone) = (Sandbox::with_events(engine, 200), Sandbox::with_events(engine, 200));
    sandbox.command("run").crash_at("committed").run().exits(137);
    let deleted = 200 - sandbox.count("events");
    // The clone still has the identical rows, which would prove them undeleted on the same server.
    sandbox.lose_state();
    sandbox.connect_by(&clone.url).policy("where = 'id < 0'");
    assert_eq!(sandbox.run()["unconfirmed"], 100);
    assert!(deleted > 0);
    assert_eq!(sandbox.archived("main/events", "id"), ids(1..=100));
}

#[test]
fn a_cluster_refuses_a_change_of_node_while_a_segment_is_open() {
    let galera = [
        "wsrep_on=ON",
        "wsrep_provider=/usr/lib/galera/libgalera_smm.so",
        "wsrep_cluster_address=gcomm://",
        "wsrep_node_address=127.0.0.1",
        "wsrep_provider_options=gmcast.listen_addr=tcp://127.0.0.1:0;gcache.size=8M",
        "innodb_autoinc_lock_mode=2",
    ];
    let sandbox = Sandbox::on(&Server::private(Engine::Mariadb, &galera));
    sandbox.load_events(40);
    sandbox.ebbtide("plan").exits(0).says("one of several primaries");
    sandbox.command("run").crash_at("committed").run().exits(137);
    // A node is known by its address too.
    let other = Proxy::to(sandbox.server().port);
    sandbox.connect_by(&other.url(&sandbox.url));
    sandbox.ebbtide("run").exits(2).says("open on another node");
    sandbox.connect_by(&sandbox.url).run();
    sandbox.assert_each_event_once(40);
}
