use std::fs::File;
use std::time::{Duration, SystemTime};

use crate::support::{Engine, Sandbox, wait_until};

#[test]
fn the_check_follows_the_last_run() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.ebbtide("status --check").exits(0);
    sandbox.policy("where = 'nonsense > 0'").ebbtide("run").exits(2);
    sandbox
        .ebbtide("status --check")
        .exits(5)
        .says("check: policy old on main: its last run was refused");
    assert!(sandbox.ebbtide("status --json").exits(0).json()["problem"].is_string());
    sandbox.unset("policies.old.where").run();
    assert!(sandbox.ebbtide("status --check --json").exits(0).json()["problem"].is_null());

    sandbox.ebbtide("status --check nobody").exits(2);
    sandbox.policy("table = 'missing'").ebbtide("status --check").exits(5).says("no table");
}

#[test]
fn a_policy_that_misses_its_schedule_is_overdue() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.policy("schedule = '0 2 * * *'").ebbtide("status --check").exits(0);
    let written = SystemTime::now() - Duration::from_hours(26);
    File::open(sandbox.path("ebbtide.toml")).unwrap().set_modified(written).unwrap();
    sandbox.ebbtide("status --check").exits(5).says("overdue");
    sandbox.run();
    sandbox.ebbtide("status --check").exits(0);
    sandbox.policy("schedule = 'every 1s'");
    wait_until("a missed run", || {
        std::thread::sleep(Duration::from_millis(500));
        sandbox.ebbtide("status --check").code == 5
    });
}

#[test]
fn a_run_that_leaves_old_rows_is_overdue() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 200);
    sandbox.batches_of(10);
    let mut run = sandbox.command("run").hold_at("committed@2").spawn();
    run.wait_at("committed@2");
    run.signal("TERM");
    run.wait_for_log("finishing the batch");
    run.release("committed@2");
    run.wait().exits(3);
    sandbox.ebbtide("status --check").exits(5).says("left rows that expired");
}
