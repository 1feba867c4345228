//! What a command costs as the fleet grows.

use super::Agent;
use crate::support::{Command, Engine, Proxy, Sandbox, wait_until};

const TABLES: usize = 3;

/// The lookups that `status`, `report`, `pause` and the agent's start make in the bucket.
fn lookups(shards: usize) -> Vec<usize> {
    let host = Sandbox::new(Engine::Sqlite);
    let proxy = Proxy::to(host.archive_to_s3().port);
    let databases: Vec<_> = (0..shards).map(|_| Sandbox::new(Engine::Sqlite)).collect();
    let names: Vec<_> = (0..shards).map(|number| format!("shard{number}")).collect();
    host.unset("policies.old");
    for (name, database) in names.iter().zip(&databases) {
        host.configure(&format!("databases.{name}.url = '{}'", database.url));
        for table in 0..TABLES {
            database.sql(&format!("CREATE TABLE t{table} (id INTEGER PRIMARY KEY)"));
            host.configure(&format!(
                "[policies.p{table}]\ndatabase = {names:?}\ntable = 't{table}'\naction = 'purge'\n\
                 where = 'id > 0'\nschedule = '0 0 29 2 *'"
            ));
        }
    }
    host.ebbtide("run").exits(0);

    let counted =
        |command: Command| command.env("AWS_ENDPOINT", format!("http://127.0.0.1:{}", proxy.port));
    let so_far = || proxy.count("HEAD") + proxy.count("list-type=2");
    let mut totals = vec![so_far()];
    for arguments in ["status", "report --json", "pause"] {
        counted(host.command(arguments)).run().exits(0);
        totals.push(so_far());
    }
    let agent = Agent::start_with(&host, counted);
    wait_until("every history to be read", || {
        agent.process.stderr().matches("the next run is at").count() == shards * TABLES
    });
    totals.push(so_far());
    totals.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[test]
fn lookups_in_s3_grow_no_faster_than_the_fleet() {
    let (small, large) = (lookups(1), lookups(3));
    let is_linear = |(small, large): (&usize, &usize)| *small > 0 && *large <= 3 * small;
    assert!(small.iter().zip(&large).all(is_linear), "{small:?}, then {large:?}");
}

#[test]
fn nine_policies_on_a_thousand_shards_are_checked_in_100_megabytes() {
    let host = Sandbox::new(Engine::Sqlite);
    let names: Vec<_> = (0..1024).map(|number| format!("shard{number}")).collect();
    let mut file = "archive = 'archive'\n".to_owned();
    file.extend(names.iter().map(|name| format!("databases.{name}.url = 'sqlite:{name}.db'\n")));
    file.extend((0..9).map(|table| {
        format!(
            "[policies.p{table}]\ndatabase = {names:?}\ntable = 't{table}'\naction = 'purge'\nwhere = 'id > 0'\n"
        )
    }));
    host.write("ebbtide.toml", file);
    let check =
        Command::under(&["prlimit", "--data=100000000", "--core=0"], host.folder(), "check");
    // Each thread's stack counts against the limit.
    let output = check.env("TOKIO_WORKER_THREADS", "2").run().exits(0);
    assert_eq!(output.stdout.lines().count(), 9 * 1024 + 1);
}
