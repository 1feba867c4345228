//! `action = "copy"`

use super::*;

each_engine!(a_stopped_copy_resumes_in_key_order_and_deletes_nothing);
each_server!(a_copy_reads_from_a_replica);

fn copied_ids(sandbox: &Sandbox) -> Vec<i64> {
    let parts = sandbox
        .files("archive/main/events/copies")
        .into_iter()
        .map(|file| std::fs::read_to_string(file).unwrap());
    let id = |line: &str| {
        serde_json::from_str::<serde_json::Value>(line).unwrap()["id"].as_i64().unwrap()
    };
    parts.flat_map(|part| part.lines().map(id).collect::<Vec<_>>()).collect()
}

fn stop_in_the_first_part(sandbox: &Sandbox) -> Output {
    let mut run = held_at(sandbox, "announced");
    run.signal("TERM");
    run.wait_for_log("sealing");
    run.release("announced");
    run.wait().exits(3)
}

fn a_stopped_copy_resumes_in_key_order_and_deletes_nothing(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 400);
    sandbox.sql("UPDATE events SET created_at = '2001-01-01 00:00:00' WHERE id = 150");
    sandbox.policy("action = 'copy'\nformat = 'jsonl'").throttle("max_batch = 10");
    let first = stop_in_the_first_part(&sandbox).json()["copied"].as_i64().unwrap();
    sandbox.command("run").crash_at("announced").run().exits(137);
    let summary = sandbox.run();
    assert_eq!([&summary["copied"], &summary["deleted"]], [200 - first, 0]);
    assert!((1..200).contains(&first));
    assert_eq!((copied_ids(&sandbox), sandbox.count("events")), (ids(1..=200), 400));
    assert_eq!(std::fs::read_dir(sandbox.path("archive/main/events/copies")).unwrap().count(), 1);
    sandbox.ebbtide("verify").exits(0);
}

fn a_copy_reads_from_a_replica(engine: Engine) {
    let primary = Server::private(engine, &[]);
    let sandbox = Sandbox::on(&primary);
    sandbox.load_events(200);
    let replica = primary.replica(&[]);
    let url = replica.url(&sandbox.database);
    wait_until("the replica to catch up", || {
        Session::new(&url)
            .try_rows("SELECT count(*) FROM events")
            .is_ok_and(|rows| rows == [["200"]])
    });
    sandbox.connect_by(&url).policy("action = 'copy'\nformat = 'jsonl'").run();
    assert_eq!(copied_ids(&sandbox), ids(1..=100));
}

#[test]
fn a_resumed_copy_still_reports_the_row_that_it_left_out() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 400);
    sandbox.sql("UPDATE events SET payload = zeroblob(70000000) WHERE id = 1");
    sandbox.policy("action = 'copy'\nformat = 'jsonl'").throttle("max_batch = 10");
    stop_in_the_first_part(&sandbox);
    assert_eq!(sandbox.ebbtide("run --json").exits(5).json()["kept"]["failed"], 1);
    assert_eq!(copied_ids(&sandbox), ids(2..=200));
}
