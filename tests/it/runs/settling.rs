//! Which copies stay when the application changes rows between a crash and the next run.

use std::fs;

use super::*;

fn crashed_after_two_batches(engine: Engine, has_history: bool) -> Sandbox {
    let sandbox = Sandbox::with_events(engine, 200);
    if has_history {
        archive_into_history(&sandbox, "events");
    }
    sandbox.batches_of(10).command("run").crash_at("committed@2").run().exits(137);
    sandbox.batches_of(100);
    sandbox
}

each_engine!(a_row_that_no_batch_reached_keeps_no_copy);
fn a_row_that_no_batch_reached_keeps_no_copy(engine: Engine) {
    for has_history in [false, true] {
        let sandbox = crashed_after_two_batches(engine, has_history);
        sandbox.sql("DELETE FROM events WHERE id IN (25, 96)");
        sandbox.sql("UPDATE events SET created_at = '2037-01-01 00:00:00' WHERE id = 97");
        assert_eq!(sandbox.run()["unconfirmed"], 10);
        sandbox.ebbtide("verify").exits(0);
        assert_eq!(
            sandbox.ebbtide("restore old --in-place --json").exits(0).json()["restored"],
            97
        );
        assert_eq!(sandbox.ints("SELECT id FROM events WHERE id IN (20, 25, 96)"), [20]);
    }
}

#[test]
fn without_the_checkpoint_store_every_copy_in_doubt_stays() {
    let sandbox = crashed_after_two_batches(Engine::Sqlite, false);
    sandbox.sql("DELETE FROM events WHERE id = 96");
    sandbox.lose_state();
    assert_eq!(sandbox.run()["unconfirmed"], 21);
    sandbox.assert_each_event_once(200);
}

#[test]
fn a_checkpoint_store_from_a_backup_costs_no_row() {
    for is_same_file in [true, false] {
        let sandbox = Sandbox::with_events(Engine::Sqlite, 200);
        sandbox.sql("CREATE TABLE saved AS SELECT * FROM events WHERE id BETWEEN 11 AND 35");
        let run = sandbox.batches_of(10).command("run").hold_at("checkpointed");
        let mut run = run.crash_at("committed@4").spawn();
        run.wait_at("checkpointed");
        let files = sandbox.files("state").into_iter();
        let backup: Vec<_> = files.map(|path| (fs::read(&path).unwrap(), path)).collect();
        run.release("checkpointed");
        run.wait().exits(137);
        if !is_same_file {
            // With most rows back, only the file's identity shows that the checkpoint is old.
            sandbox.sql("INSERT INTO events SELECT * FROM saved");
            fs::rename(sandbox.path("state"), sandbox.path("newer")).unwrap();
            fs::create_dir(sandbox.path("state")).unwrap();
        }
        backup.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        sandbox.run();
        sandbox.assert_each_event_once(200);
    }
}
