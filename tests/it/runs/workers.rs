use super::*;

each_server!(
    one_and_four_workers_take_the_same_rows_across_huge_gaps,
    a_server_that_grants_few_connections_gets_fewer_workers
);

fn one_and_four_workers_take_the_same_rows_across_huge_gaps(engine: Engine) {
    for (action, workers) in [("archive", 1), ("archive", 4), ("purge", 4)] {
        let sandbox = Sandbox::with_events(engine, 6_000);
        sandbox.sql("UPDATE events SET id = id * 800000000 WHERE id > 1000; UPDATE events SET created_at = '2099-01-01 00:00:00' WHERE id % 7 = 0");
        let expired = sandbox
            .ints("SELECT id FROM events WHERE id <= 2400000000000 AND id % 7 <> 0 ORDER BY id");
        sandbox
            .policy(&format!("action = '{action}'"))
            .throttle(&format!("workers = {workers}\nmax_batch = 100"));
        // While one batch stands still, only other workers can finish the next ones.
        let mut run = held_at(&sandbox, "before-batch");
        if workers > 1 {
            run.wait_until("other workers to commit", || sandbox.count("events") < 5_800);
        }
        run.release("before-batch");
        assert_eq!(run.wait().exits(0).json()["deleted"], expired.len());
        assert_eq!(sandbox.count("events") as usize, 6_000 - expired.len());
        assert_eq!(sandbox.count("events WHERE id <= 2400000000000 AND id % 7 <> 0"), 0);
        assert!(action == "purge" || sandbox.archived("main/events", "id") == expired);
    }
}

fn a_server_that_grants_few_connections_gets_fewer_workers(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 2_000);
    let user = sandbox.create_user();
    let name = &user.name;
    sandbox.sql(&engine.pick(
        format!("GRANT ALL ON events TO {name}; ALTER ROLE {name} CONNECTION LIMIT 3"),
        format!("GRANT ALL ON {}.* TO {name}; GRANT PROCESS ON *.* TO {name}; ALTER USER {name} WITH MAX_USER_CONNECTIONS 3", sandbox.database),
        String::new(),
    ));
    sandbox.connect_by(&user.url).throttle("workers = 4\nmax_batch = 50");
    sandbox.ebbtide("run").exits(0).says("fewer workers");
    sandbox.assert_each_event_once(2_000);
}

on_engines!([mysql, mariadb]: a_worker_never_meets_the_locks_of_its_neighbour);

fn a_worker_never_meets_the_locks_of_its_neighbour(engine: Engine) {
    for (is_young, expired) in [("1 = 0", 20_000), ("id % 8 = 1", 17_500)] {
        let sandbox = Sandbox::with_events(engine, 20_000);
        sandbox.sql(&format!("UPDATE events SET created_at = '2037-01-01' WHERE {is_young}"));
        sandbox.policy("action = 'purge'\nretain = '1 day'");
        let summary = sandbox.throttle("workers = 4\nmax_batch = 50").run();
        assert_eq!([&summary["deleted"], &summary["retries"]], [expired, 0]);
    }
}
