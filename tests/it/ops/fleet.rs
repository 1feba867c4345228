use super::Agent;
use crate::support::{Engine, Sandbox, wait_until};

#[test]
fn two_agents_share_eight_shards_on_s3_and_one_outlives_the_other() {
    let engines = [Engine::Postgres, Engine::Mariadb].into_iter().cycle();
    let shards: Vec<_> = engines.take(8).map(|engine| Sandbox::with_events(engine, 200)).collect();
    let names: Vec<_> = (0..shards.len()).map(|number| format!("shard{number}")).collect();
    let first_host = Sandbox::new(Engine::Sqlite);
    first_host.archive_to_s3();
    for (name, shard) in names.iter().zip(&shards) {
        first_host.configure(&format!("databases.{name}.url = '{}'", shard.url));
    }
    first_host.policy(&format!("database = {names:?}\nschedule = 'every 2s'"));
    first_host.throttle("max_batch = 10\nmax_rows_per_second = 50");
    let second_host = Sandbox::new(Engine::Sqlite);
    second_host.write("ebbtide.toml", first_host.read("ebbtide.toml"));

    let mut doomed = Agent::start_with(&first_host, |agent| agent.hold_at("committed@3"));
    doomed.process.wait_at("committed@3");
    let survivor = Agent::start(&second_host);
    survivor.wait_for_run("busy");
    doomed.process.kill().exits(137);

    wait_until("the survivor to complete every shard", || {
        let runs = survivor.runs();
        let completed = |name: &String| {
            runs.iter().any(|run| run["database"] == **name && run["outcome"] == "complete")
        };
        names.iter().all(completed)
    });
    survivor.process.terminate().exits(0);
    second_host.ebbtide("verify").exits(0);
    for (name, shard) in names.iter().zip(&shards) {
        assert_eq!(first_host.archived(&format!("{name}/events"), "id"), Vec::from_iter(1..=100));
        assert_eq!(shard.ints("SELECT id FROM events ORDER BY id"), Vec::from_iter(101..=200));
    }
}

#[test]
fn an_agent_that_stands_by_reports_the_success_of_the_runner() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.policy("schedule = 'every 1s'");
    let mut runner = sandbox.command("run").hold_at("before-seal").spawn();
    runner.wait_at("before-seal");
    let agent = Agent::start(&sandbox);
    agent.wait_for_run("busy");
    assert_eq!(agent.metric("ebbtide_last_run_exit_code"), None);

    runner.release("before-seal");
    runner.wait().exits(0);
    wait_until("the news", || agent.metric("ebbtide_last_success") > Some(0.0));
    assert_eq!(agent.metric("ebbtide_rows_deleted_total"), Some(0.0));
}
