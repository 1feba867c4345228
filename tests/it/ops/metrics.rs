use std::fs::File;
use std::io::Read;
use std::net::TcpStream;
use std::process::Command;

use super::{Agent, sample};
use crate::support::{Engine, Sandbox, project_file, tool, wait_until};

const DAY: f64 = 86_400.0;

fn lint(sandbox: &Sandbox, page: &str) {
    sandbox.write("page", page);
    let page = File::open(sandbox.path("page")).unwrap();
    tool(Command::new("promtool").args(["check", "metrics"]).stdin(page));
}

#[test]
fn a_run_that_cannot_keep_up_raises_the_overdue_metric() {
    let sandbox = Sandbox::with_events(Engine::Postgres, 2000);
    sandbox.policy("schedule = 'every 1s'").throttle("max_rows_per_second = 1");
    let agent = Agent::start(&sandbox);
    wait_until("the first batch", || agent.metric("ebbtide_rows_deleted_total") > Some(0.0));
    // The oldest rows are 400 days old, and the retention is 90.
    let overdue = agent.metric("ebbtide_overdue_seconds").unwrap();
    assert!((309.0 * DAY..312.0 * DAY).contains(&overdue), "{overdue}");
    wait_until("it to grow", || agent.metric("ebbtide_overdue_seconds") > Some(overdue));
    assert_eq!(agent.metric("ebbtide_last_success"), Some(0.0));
    assert!(agent.metric("ebbtide_backlog_rows") > Some(0.0));
    wait_until("the limit to be named", || agent.metric("ebbtide_throttle_limit").is_some());
    lint(&sandbox, &agent.metrics());

    sandbox.unset("throttle");
    agent.process.signal("HUP");
    agent.wait_for_run("complete");
    let page = agent.metrics();
    assert_eq!(sample(&page, "ebbtide_overdue_seconds"), Some(0.0));
    assert_eq!(sample(&page, "ebbtide_rows_archived_total"), Some(1000.0));
    assert!(sample(&page, "ebbtide_batch_duration_seconds_count") > Some(1.0));
    assert!(sample(&page, "ebbtide_connection_wait_seconds_total") > Some(0.0));
}

#[test]
fn overdue_grows_while_runs_cannot_even_look() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.policy("schedule = 'every 1s'");
    let agent = Agent::start(&sandbox);
    agent.wait_for_run("complete");
    sandbox.sql("ALTER TABLE events RENAME TO moved");
    agent.wait_for_run("refused");
    wait_until("overdue to grow", || agent.metric("ebbtide_overdue_seconds") > Some(0.0));
}

#[test]
fn the_endpoints_only_read_and_idle_clients_are_sent_away() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    let agent = Agent::start(&sandbox);
    assert!(agent.request("GET /healthz").starts_with("HTTP/1.1 200"));
    assert!(agent.request("POST /metrics").starts_with("HTTP/1.1 405"));
    assert!(agent.request("GET /ebbtide.toml").starts_with("HTTP/1.1 404"));
    let mut idle: Vec<_> = (0..40).map(|_| TcpStream::connect(&agent.address).unwrap()).collect();
    assert_eq!(idle[39].read(&mut [0]).unwrap(), 0);

    sandbox.configure(&format!("agent.listen = '{}'", agent.address));
    sandbox.ebbtide("agent").exits(2).says("cannot listen");
}

#[test]
fn nothing_listens_unless_it_is_configured() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    let mut agent = sandbox.command("agent").spawn();
    agent.wait_for_log("policies on a schedule");
    let tcp_sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    for entry in std::fs::read_dir(format!("/proc/{}/fd", agent.id())).unwrap() {
        let target = std::fs::read_link(entry.unwrap().path()).unwrap_or_default();
        if let Some(inode) = target.to_str().unwrap().strip_prefix("socket:[") {
            assert!(!tcp_sockets.contains(&format!(" {} ", inode.trim_end_matches(']'))));
        }
    }
    assert!(!agent.terminate().exits(0).mentions("http://"));
}

#[test]
fn the_metrics_file_keeps_the_last_success_through_failed_runs() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    let file = sandbox.read("ebbtide.toml").replace("policies.old", r#"policies.'a "b" \ {c}'"#);
    sandbox.write("ebbtide.toml", file);
    sandbox.ebbtide("run --metrics-file run.prom").exits(0);
    let page = sandbox.read("run.prom");
    lint(&sandbox, &page);
    let deleted = r#"ebbtide_rows_deleted_total{policy="a \"b\" \\ {c}",database="main"}"#;
    assert_eq!(sample(&page, deleted), Some(10.0));
    let success = sample(&page, "ebbtide_last_success");
    assert!(success > Some(0.0));

    sandbox.sql("DROP TABLE events");
    for _ in 0..2 {
        sandbox.ebbtide("run --metrics-file run.prom").exits(2);
        let page = sandbox.read("run.prom");
        lint(&sandbox, &page);
        assert_eq!(sample(&page, "ebbtide_last_success"), success);
        assert_eq!(sample(&page, "ebbtide_last_run_exit_code"), Some(2.0));
    }
}

#[test]
fn the_alert_rules_fire_when_they_should() {
    let cases = project_file("tests/it/ops/alerts.yml");
    tool(Command::new("promtool").args(["test", "rules"]).arg(cases));
}

#[test]
fn the_alert_rules_and_the_manual_name_the_metrics_that_exist() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.policy("schedule = 'every 1s'\nkeep_archive = '5 years'");
    sandbox.ebbtide("keygen --secret privacy.key").exits(0);
    sandbox.configure(
        "privacy_key = 'privacy.key'
         subjects.customer = [{ database = 'main', table = 'events', column = 'account_id' }]",
    );
    let agent = Agent::start(&sandbox);
    wait_until("a run and its expiry", || agent.metric("ebbtide_expire_success").is_some());
    wait_until("the check for erased people", || agent.metric("ebbtide_erasure_check").is_some());
    let page = agent.metrics();
    let read = |path| std::fs::read_to_string(project_file(path)).unwrap();
    let (rules, manual) = (read("config/alerts.yml"), read("docs/operating.md"));
    let words = rules.split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("ebbtide_")) {
        assert!(sample(&page, name).is_some(), "{name} is not served");
    }
    for line in page.lines().filter_map(|line| line.strip_prefix("# TYPE ebbtide_")) {
        let name = line.split(' ').next().unwrap();
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}

#[test]
fn the_agent_counts_redacted_rows_apart_from_deleted_ones() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.policy("schedule = 'every 1s'\naction = 'redact'\nredact.payload = { value = '' }");
    let agent = Agent::start(&sandbox);
    agent.wait_for_run("complete");
    let page = agent.metrics();
    assert_eq!(sample(&page, "ebbtide_rows_redacted_total"), Some(10.0));
    assert_eq!(sample(&page, "ebbtide_rows_deleted_total"), Some(0.0));
    assert_eq!(sample(&page, "ebbtide_overdue_seconds"), Some(0.0));
}
