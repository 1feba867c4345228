//! A crash at each step of the protocol, and at random.

use super::*;

each_engine!(
    a_crash_at_any_step_leaves_each_row_in_one_place,
    twenty_random_kills_leave_each_row_in_one_place,
    a_killed_purge_is_finished_and_logged
);

pub const STEPS: [&str; 11] = [
    "locked",
    "announced",
    "file-written",
    "opened",
    "before-batch@2",
    "before-commit@2",
    "committed@2",
    "checkpointed@2",
    // These three come while the run before is settled, which has copies to drop.
    "seal-rewritten",
    "seal-logged",
    "settled",
];

fn a_crash_at_any_step_leaves_each_row_in_one_place(engine: Engine) {
    for keeps_state in [true, false] {
        let sandbox = Sandbox::with_events(engine, 400);
        for (index, step) in STEPS.into_iter().chain(["before-seal", "before-recount"]).enumerate()
        {
            sandbox.throttle(&format!("max_batch = {}", 7 + index));
            if step == "before-recount" {
                sandbox.sql("UPDATE events SET created_at = '2001-01-01 00:00:00' WHERE id = 400");
            }
            sandbox.command("run").crash_at(step).run().exits(137);
            let mut safe = sandbox.archived("main/events", "id");
            safe.extend(sandbox.ints("SELECT id FROM events"));
            assert!((1..=400).all(|id| safe.contains(&id)), "a row is lost after {step}");
            sandbox.ebbtide("verify").exits(0);
            if !keeps_state {
                sandbox.lose_state();
            }
        }
        sandbox.run();
        assert_eq!(sandbox.count("events"), 199);
        sandbox.assert_each_event_once(400);
        sandbox.ebbtide("verify").exits(0);
    }
}

/// Kills runs at seeded moments of their work, and sometimes takes the state folder too.
pub fn kill_at_random(sandbox: &Sandbox, kills: usize, mut check: impl FnMut()) {
    let mut dice = fastrand::Rng::with_seed(7);
    for _ in 0..kills {
        // The rate keeps work left for every kill, on a machine of any speed.
        let (batch, workers) = (dice.u32(3..20), dice.u32(1..4));
        sandbox.throttle(&format!(
            "max_batch = {batch}\nworkers = {workers}\nmax_rows_per_second = 600"
        ));
        let step = ["locked", "settled", "before-batch"][dice.usize(..3)];
        let mut run = sandbox.command("run").hold_at(step).hold_at("before-batch@9").spawn();
        run.wait_at(step);
        run.release(step);
        // Not a wait for anything: it chooses the moment of the kill.
        std::thread::sleep(std::time::Duration::from_micros(dice.u64(0..60_000)));
        run.kill().exits(137);
        check();
        if dice.u8(..3) == 0 {
            sandbox.lose_state();
        }
    }
    sandbox.unset("throttle");
}

fn twenty_random_kills_leave_each_row_in_one_place(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 8_000);
    kill_at_random(&sandbox, 20, || ());
    assert!(sandbox.count("events") < 8_000);
    sandbox.run();
    assert_eq!(sandbox.count("events"), 4_000);
    sandbox.assert_each_event_once(8_000);
    sandbox.ebbtide("verify").exits(0);
}

fn a_killed_purge_is_finished_and_logged(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    sandbox.policy("action = 'purge'").batches_of(10);
    sandbox.command("run").crash_at("checkpointed@3").run().exits(137);
    assert_eq!(sandbox.run()["deleted"], 70);
    let entries = sandbox
        .files("archive/main/events/log")
        .into_iter()
        .map(|file| std::fs::read(file).unwrap());
    let entries = entries.map(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).unwrap());
    let seals: Vec<_> = entries
        .filter(|entry| entry["event"] == "seal")
        .map(|seal| (seal["deleted"].as_i64(), seal["exact"].as_bool()))
        .collect();
    assert_eq!(seals, [(Some(30), Some(false)), (Some(70), Some(true))]);
}

each_cloud!(random_kills_in_a_bucket_leave_each_row_in_one_place);
fn random_kills_in_a_bucket_leave_each_row_in_one_place(cloud: Cloud) {
    let sandbox = Sandbox::with_events(Engine::Postgres, 3_000);
    sandbox.archive_to(Bucket::create(cloud));
    survives_random_kills(&sandbox);
}

#[test]
fn random_kills_in_an_encrypted_archive_leave_each_row_in_one_place() {
    survives_random_kills(Sandbox::with_events(Engine::Postgres, 3_000).encrypt_with("a.key"));
}

#[test]
fn a_crash_at_any_step_of_an_encrypted_archive_leaves_each_row_in_one_place() {
    for into in [false, true] {
        let sandbox = Sandbox::with_events(Engine::Sqlite, 400);
        sandbox.encrypt_with("a.key").batches_of(7);
        if into {
            sandbox.policy("into = { database = 'main', table = 'history' }");
        }
        let is_reached = |step: &&str| !into || !["file-written", "seal-rewritten"].contains(step);
        for step in STEPS.into_iter().filter(is_reached) {
            sandbox.command("run").crash_at(step).run().exits(137);
            sandbox.ebbtide("verify").exits(0);
        }
        sandbox.run();
        let kept = match into {
            true => sandbox.ints("SELECT id FROM history ORDER BY id"),
            false => sandbox.archived("main/events", "id"),
        };
        assert_eq!((kept, sandbox.count("events")), (ids(1..=200), 200));
        sandbox.ebbtide("verify").exits(0);
    }
}

fn survives_random_kills(sandbox: &Sandbox) {
    kill_at_random(sandbox, 8, || ());
    sandbox.lose_state();
    sandbox.run();
    sandbox.assert_each_event_once(3_000);
    sandbox.ebbtide("verify").exits(0);
    assert_eq!(sandbox.ebbtide("restore old --json").exits(0).json()["restored"], 1_500);
}

#[test]
fn the_checkpoint_store_keeps_the_counts_exact_across_a_crash() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 200);
    sandbox.batches_of(10);
    sandbox.command("run").crash_at("checkpointed@2").run().exits(137);
    let summary = sandbox.run();
    assert_eq!([&summary["deleted"], &summary["unconfirmed"]], [80, 0]);
}
