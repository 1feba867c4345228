//! `status` shows every run that did not complete, and why.

use serde_json::Value;

use super::Agent;
use crate::support::{Engine, Sandbox, User, each_engine, each_server, wait_until};

each_engine!(a_refusal_shows_above_the_complete_run);
each_server!(a_failed_login_shows_and_is_retried_before_the_next_scheduled_time);

fn last_runs(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.ebbtide("status --json").exits(0).json()["last_runs"].as_array().unwrap().clone()
}

fn outcomes(runs: &[Value]) -> Vec<&str> {
    runs.iter().map(|run| run["outcome"].as_str().unwrap()).collect()
}

fn a_refusal_shows_above_the_complete_run(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 20);
    sandbox.run();
    sandbox.sql(engine.pick(
        "CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';
         CREATE TRIGGER newcomer AFTER DELETE ON events FOR EACH ROW EXECUTE FUNCTION pass()",
        "CREATE TRIGGER newcomer AFTER DELETE ON events FOR EACH ROW SET @seen = 1",
        "CREATE TRIGGER newcomer AFTER DELETE ON events BEGIN SELECT 1; END",
    ));
    sandbox.ebbtide("run").exits(2);
    sandbox.lose_state();
    sandbox.ebbtide("status").exits(0).says("refused").says("trigger newcomer");
    sandbox.policy("allow_triggers = ['newcomer']").run();
    assert_eq!(outcomes(&last_runs(&sandbox)), ["complete", "refused", "complete"]);
    sandbox.ebbtide("verify").exits(0);
}

fn set_password(sandbox: &Sandbox, user: &User, password: &str) {
    let phrase = sandbox.engine.pick("PASSWORD", "IDENTIFIED BY", "");
    sandbox.sql(&format!("ALTER USER {} {phrase} '{password}'", user.name));
}

fn a_failed_login_shows_and_is_retried_before_the_next_scheduled_time(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 20);
    let user = sandbox.create_user();
    sandbox.sql(&format!("GRANT ALL ON {} TO {}", engine.pick("events", "*.*", ""), user.name));
    sandbox.connect_by(&user.url).run();
    set_password(&sandbox, &user, "changed");

    // Its one time of the day falls after that run.
    let time = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(1);
    sandbox.policy(&format!("schedule = '{}'", time.strftime("%S %M %H * * *")));
    let agent = Agent::start(&sandbox);
    agent.wait_for_run("refused");
    let shown = sandbox.ebbtide("status").exits(0).says("refused").says(&user.name);
    assert!(!shown.mentions(&user.password), "{shown}");
    wait_until("an early retry", || {
        agent.metric("ebbtide_next_run") < Some(time.as_second() as f64 + 3600.0)
    });
    set_password(&sandbox, &user, &user.password);
    agent.wait_for_run("complete");
}

#[test]
fn a_failed_run_has_its_cause_and_no_value_of_a_row() {
    let sandbox = Sandbox::new(Engine::Postgres);
    sandbox
        .sql("CREATE TABLE t (id int PRIMARY KEY, name text); INSERT INTO t VALUES (1, 'Annabel')");
    sandbox.policy_where("t", "name::int > 0").policy("action = 'purge'");
    sandbox.ebbtide("run").exits(1);
    let runs = last_runs(&sandbox);
    assert_eq!(outcomes(&runs), ["failed"]);
    assert!(runs[0]["message"].to_string().contains("invalid input syntax"), "{runs:?}");
    for file in sandbox.files("archive") {
        assert!(!std::fs::read_to_string(file).unwrap().contains("Annabel"));
    }
}
