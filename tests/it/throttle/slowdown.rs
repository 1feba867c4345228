//! `max_slowdown`. It watches the whole server, which must therefore be the test's own.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{batches, logging, start, status, wait_for_signal};
use crate::support::{Engine, Sandbox, Server, each_server};

each_server!(max_slowdown_follows_the_application);

fn max_slowdown_follows_the_application(engine: Engine) {
    let server =
        Server::private(engine, &["performance_schema=ON"][..usize::from(engine == Engine::Mysql)]);
    alone_it_costs_nothing(&server);
    a_budget_that_cannot_be_met_leaves_a_floor(&server);
    archiving_copying_and_restoring_are_paced(&server);
    an_account_that_cannot_see_is_cautious_and_told_the_grant(&server);
}

fn budgeted(server: &Server, rows: u64) -> Sandbox {
    let sandbox = Sandbox::on(server);
    sandbox.load_events(rows);
    sandbox.throttle("max_slowdown = 2\nworkers = 2");
    sandbox.disconnect();
    sandbox
}

/// Runs `work` beside an application whose statements take `usual` seconds, or `slowed` seconds
/// just after a row has been deleted.
fn beside_application<T>(
    sandbox: &Sandbox,
    (usual, slowed): (f64, f64),
    work: impl FnOnce() -> T,
) -> T {
    struct Ending<'a>(&'a AtomicBool);
    impl Drop for Ending<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (has_begun, is_over) = (AtomicBool::new(false), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _ending = Ending(&is_over);
        scope.spawn(|| {
            let (session, mut first) = (sandbox.session(), "1".to_owned());
            let sleep = sandbox.engine.pick("pg_sleep", "SLEEP", "");
            while !is_over.load(Ordering::Relaxed) {
                let row = session.rows(&format!(
                    "SELECT id, {sleep}(CASE WHEN id = {first} THEN {usual} ELSE {slowed} END)
                     FROM (SELECT min(id) AS id FROM events) AS lowest"
                ));
                first.clone_from(&row[0][0]);
                has_begun.store(true, Ordering::Relaxed);
            }
        });
        crate::support::wait_until("the application is at work", || {
            has_begun.load(Ordering::Relaxed)
        });
        work()
    })
}

fn alone_it_costs_nothing(server: &Server) {
    let sandbox = budgeted(server, 20_000);
    let output = start(&sandbox).wait().exits(0);
    assert_eq!(
        output.json()["slowdown"],
        serde_json::json!({ "max_slowdown": 2.0, "measured": null, "at_floor_ms": 0 })
    );
    assert!(batches(&output.stderr).iter().all(|batch| batch["signal"] != "slowdown"), "{output}");
}

fn a_budget_that_cannot_be_met_leaves_a_floor(server: &Server) {
    let sandbox = budgeted(server, 100_000);
    sandbox.unset("throttle.max_slowdown").policy("action = 'purge'");
    sandbox.throttle("max_rows_per_second = 1000");
    // Its statements are so few that more than 1% are slow, however far apart the batches are.
    let summary = beside_application(&sandbox, (0.03, 0.3), || {
        let mut run = start(&sandbox);
        wait_for_signal(&sandbox, &mut run, "max_rows_per_second", false);
        sandbox.ebbtide("throttle --max-slowdown 2x").exits(0).says("max_slowdown = 2");
        run.wait_for_log("max_slowdown and the run's deadline conflict");
        // The figure covers only recent statements, so one reading may not show it.
        run.wait_until("status shows the slowdown", || {
            status(&sandbox)["progress"]["slowdown"].as_f64() > Some(2.0)
        });
        let before = status(&sandbox);
        assert_eq!(before["overrides"]["max_slowdown"]["value"], 2.0);
        run.wait_until("it goes on", || {
            status(&sandbox)["progress"]["rows"] != before["progress"]["rows"]
        });
        sandbox.ebbtide("throttle --max-slowdown off --max-rows-per-second 10000000").exits(0);
        run.wait().exits(0).json()
    });
    assert_eq!(summary["deleted"], 50_000);
    assert!(summary["slowdown"]["at_floor_ms"].as_u64() >= Some(5_000), "{summary}");
    assert!(summary["throttled_ms"]["slowdown"].as_u64() > Some(0), "{summary}");
}

fn archiving_copying_and_restoring_are_paced(server: &Server) {
    let sandbox = budgeted(server, 4_000);
    sandbox.unset("throttle.max_slowdown");
    sandbox.throttle("windows = [{ days = 'mon-sun', max_slowdown = 3 }]");
    sandbox.configure("[policies.all]\ndatabase = 'main'\ntable = 'events'\naction = 'copy'");
    beside_application(&sandbox, (0.003, 0.003), || {
        for command in ["run all", "run old", "restore old"] {
            let output = logging(&sandbox, command).run().exits(0);
            // Without a budget, the first batch has 500 rows.
            let batches = batches(&output.stderr);
            assert!(batches[0]["size"].as_u64() < Some(400), "{output}");
            assert!(batches.iter().any(|batch| batch["signal"] == "slowdown"), "{output}");
        }
    });
    sandbox.assert_each_event_once(4_000);
    assert_eq!(sandbox.count("events_restored"), 2_000);
}

fn an_account_that_cannot_see_is_cautious_and_told_the_grant(server: &Server) {
    let sandbox = budgeted(server, 400);
    let user = sandbox.create_user();
    sandbox.sql(&format!(
        "GRANT ALL ON {} TO {}",
        server.engine.pick("events", "*", ""),
        user.name
    ));
    sandbox.connect_by(&user.url).policy("action = 'copy'");
    beside_application(&sandbox, (0.003, 0.003), || {
        sandbox.ebbtide("run").exits(0).says("cautious rate").says("GRANT ");
        let plan = sandbox.ebbtide("plan --json").exits(0).says("cautious rate").json();
        plan["grants"]
            .as_array()
            .unwrap()
            .iter()
            .for_each(|it| _ = sandbox.sql(it.as_str().unwrap()));
        sandbox.ebbtide("plan").exits(0).says("the application's latency is watched");
        assert!(!sandbox.ebbtide("run").exits(0).mentions("cautious rate"));
    });
}

#[test]
fn a_run_that_is_out_of_time_says_that_the_budget_and_the_deadline_conflict() {
    let sandbox = budgeted(&Server::shared(Engine::Postgres), 40_000);
    sandbox.policy("action = 'purge'").throttle("max_batch = 1");
    let output = beside_application(&sandbox, (0.003, 0.12), || sandbox.ebbtide("run --for 6s"));
    output.exits(3).says("max_slowdown = 2 and the run's deadline conflict");
}

#[test]
fn a_factor_that_cannot_be_kept_is_refused() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 2);
    for factor in ["1", "0.5", "-2", "nan", "'fast'"] {
        sandbox
            .throttle(&format!("max_slowdown = {factor}"))
            .ebbtide("check")
            .exits(2)
            .says("max_slowdown");
    }
    sandbox
        .throttle("max_slowdown = ' 1.5X'")
        .ebbtide("plan")
        .exits(0)
        .says("SQLite shows no latency");
    sandbox.ebbtide("throttle --max-slowdown 1").exits(2).says("not a factor");
}
