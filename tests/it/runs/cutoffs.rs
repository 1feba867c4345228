//! Which cutoff a run uses, across stops and as time moves.

use super::*;

each_engine!(
    a_retention_lengthened_before_the_resume_applies,
    a_resumed_run_is_complete_only_against_a_fresh_cutoff,
    rows_crossing_a_moving_clause_are_not_lost
);

fn stop_after_one_batch(sandbox: &Sandbox) -> serde_json::Value {
    sandbox.throttle("max_batch = 10");
    let mut run = held_at(sandbox, "committed");
    run.signal("TERM");
    run.wait_for_log("sealing");
    run.release("committed");
    run.wait().exits(3).json()
}

fn a_retention_lengthened_before_the_resume_applies(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    stop_after_one_batch(&sandbox);
    sandbox.policy("retain = '2 years'");
    assert_eq!(sandbox.run()["deleted"], 0);
    assert_eq!(sandbox.count("events"), 190);
    sandbox.assert_each_event_once(200);
}

fn a_resumed_run_is_complete_only_against_a_fresh_cutoff(engine: Engine) {
    for keeps_index in [true, false] {
        let sandbox = Sandbox::with_events(engine, 200);
        if !keeps_index {
            sandbox.sql(engine.pick(
                "DROP INDEX events_created",
                "DROP INDEX events_created ON events",
                "DROP INDEX events_created",
            ));
        }
        let cutoff: jiff::Timestamp =
            stop_after_one_batch(&sandbox)["cutoff"].as_str().unwrap().parse().unwrap();
        // This row is too young for the stopped pass, and past its last key.
        let spelt = cutoff.strftime(engine.pick("%F %T+00", "%F %T", "%F %T"));
        sandbox.sql(&format!("INSERT INTO events VALUES (999, 1, 'late', 0, 0, '', '{spelt}')"));
        wait_until("the row to expire", || sandbox.ebbtide("plan --json").json()["rows"] == 91);
        let output = sandbox.ebbtide("run --json").exits(0).says("resuming");
        assert_eq!(output.json()["deleted"], 91);
        assert_eq!(sandbox.count("events WHERE id = 999"), 0);
    }
}

fn rows_crossing_a_moving_clause_are_not_lost(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    let now = engine.pick("now()", "NOW(6)", "strftime('%Y-%m-%d %H:%M:%f', 'now')");
    sandbox.policy_where("events", &format!("created_at < {now}"));
    sandbox.sql("UPDATE events SET created_at = '2099-01-01 00:00:00' WHERE id % 3 = 0");
    let run = held_at(&sandbox, "before-batch");
    let soon = engine.pick(
        "now() + interval '0.3 s'",
        "NOW(6) + INTERVAL 300000 MICROSECOND",
        "strftime('%Y-%m-%d %H:%M:%f', 'now', '+0.3 seconds')",
    );
    sandbox.sql(&format!("UPDATE events SET created_at = {soon} WHERE id % 3 = 0"));
    wait_until("the rows to cross the line", || {
        sandbox.count(&format!("events WHERE created_at >= {now}")) == 0
    });
    run.release("before-batch");
    run.wait().exits(0);
    assert_eq!(sandbox.archived("main/events", "id"), ids(1..=200));
}
