use std::process::Command;

use serde_json::{Value, json};

use crate::ops::Agent;
use crate::support::{Engine, Sandbox, project_file, tool, wait_until};

#[test]
fn every_query_parses_and_names_metrics_that_the_agent_serves() {
    let dashboard = std::fs::read(project_file("config/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_slice(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert!(queries.len() > 10);

    let sandbox = Sandbox::with_events(Engine::Sqlite, 40);
    let rule = |query: &&str| {
        let query = query.replace("$__rate_interval", "5m").replace("$__range", "7d");
        json!({ "record": "panel", "expr": query })
    };
    let rules =
        json!({ "groups": [{ "name": "all", "rules": Vec::from_iter(queries.iter().map(rule)) }] });
    sandbox.write("rules.yml", rules.to_string());
    tool(Command::new("promtool").args(["check", "rules"]).arg(sandbox.path("rules.yml")));

    sandbox.policy("schedule = 'every 1s'").batches_of(5).throttle("max_rows_per_second = 20");
    let agent = Agent::start(&sandbox);
    wait_until("a run", || agent.metric("ebbtide_last_run_exit_code").is_some());
    let words = queries.iter().flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '_'));
    for name in words.filter(|word| word.starts_with("ebbtide_")) {
        assert!(agent.metric(name).is_some(), "{name} is not served");
    }
}
