use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::Agent;
use crate::support::{Engine, Sandbox, each_engine, wait_until};

const OFTEN: &str = "schedule = 'every 1s'";

/// A daily schedule whose time of day is this far from now.
fn daily(from_now: SignedDuration) -> (String, Timestamp) {
    let time = Timestamp::now() + from_now;
    (format!("schedule = '{}'", time.strftime("%S %M %H * * *")), time)
}

fn started(run: &serde_json::Value) -> Timestamp {
    run["started"].as_str().unwrap().parse().unwrap()
}

each_engine!(a_schedule_fires_again_and_again);
fn a_schedule_fires_again_and_again(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    sandbox.policy(OFTEN);
    let agent = Agent::start(&sandbox);
    assert_eq!(agent.wait_for_run("complete")["archived"], 100);
    sandbox.sql("UPDATE events SET created_at = '2020-01-01 00:00:00' WHERE id = 150");
    wait_until("a later run", || sandbox.count("events") == 99);
    agent.process.terminate().exits(0);
    sandbox.assert_each_event_once(200);
}

#[test]
fn a_new_policy_waits_for_its_time_and_one_without_a_schedule_never_runs() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.policy(&daily(SignedDuration::from_hours(12)).0);
    sandbox.configure("policies.by-hand = { database = 'main', table = 'events', action = 'purge', where = 'id > 0' }");
    let mut agent = Agent::start(&sandbox);
    agent.process.wait_for_log("the next run is at");
    assert_eq!(agent.process.terminate().exits(0).says("no schedule").stdout, "");
    assert_eq!(sandbox.count("events"), 20);
}

#[test]
fn a_run_missed_while_no_agent_was_up_is_made_up_once() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.run();
    let (schedule, missed) = daily(SignedDuration::from_secs(1));
    sandbox.policy(&format!("{schedule}\nretain = '1 day'")).lose_state();
    wait_until("the scheduled time to pass", || Timestamp::now() > missed);
    let tomorrow = Some((missed.as_second() + 86_400) as f64);

    for runs in [1, 0] {
        let agent = Agent::start(&sandbox);
        wait_until("tomorrow's run to be next", || {
            agent.metric("ebbtide_last_success") >= Some(missed.as_second() as f64)
                && agent.metric("ebbtide_next_run") == tomorrow
        });
        assert_eq!(agent.process.terminate().exits(0).json_lines().len(), runs);
        assert_eq!(sandbox.count("events"), 0);
    }
}

#[test]
fn a_reload_is_taken_or_rejected_whole() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.policy(OFTEN);
    let mut agent = Agent::start(&sandbox);
    agent.wait_for_run("complete");

    sandbox.policy("retain = '1 day'\nretian = 1");
    agent.process.signal("HUP");
    agent.process.wait_for_log("the reload was rejected");
    assert_eq!(agent.metric("ebbtide_reload_success"), Some(0.0));
    sandbox.sql("UPDATE events SET created_at = '2020-01-01 00:00:00' WHERE id = 20");
    wait_until("the old policy to run again", || sandbox.count("events") < 10);
    assert_eq!(sandbox.count("events"), 9);

    sandbox.unset("policies.old.retian");
    agent.process.signal("HUP");
    wait_until("the new policy to run", || sandbox.count("events") == 0);
    assert_eq!(agent.metric("ebbtide_reload_success"), Some(1.0));
    agent.process.terminate().exits(0).says("retian");
}

#[test]
fn a_reload_that_lengthens_the_retention_stops_the_run_in_progress() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 200);
    sandbox.policy(OFTEN).batches_of(10);
    let mut agent = Agent::start_with(&sandbox, |agent| agent.hold_at("committed@2"));
    agent.process.wait_at("committed@2");
    sandbox.policy("retain = '10 years'");
    agent.process.signal("HUP");
    agent.process.wait_for_log("reloaded");
    agent.process.release("committed@2");

    assert_eq!(agent.wait_for_run("complete")["deleted"], 0);
    assert!(sandbox.count("events") >= 180);
    agent.process.terminate().exits(0);
    sandbox.assert_each_event_once(200);
}

#[test]
fn termination_seals_and_the_next_agent_resumes_without_waiting() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 200);
    sandbox.policy(OFTEN).batches_of(10);
    let mut agent = Agent::start_with(&sandbox, |agent| agent.hold_at("committed@2"));
    agent.process.wait_at("committed@2");
    agent.process.signal("TERM");
    wait_until("the drain", || agent.request("GET /healthz").starts_with("HTTP/1.1 503"));
    agent.process.release("committed@2");
    assert_eq!(agent.process.wait().exits(0).json()["reason"], "signal");
    sandbox.assert_each_event_once(200);

    sandbox.policy(&daily(SignedDuration::from_hours(12)).0);
    Agent::start(&sandbox).wait_for_run("complete");
    assert_eq!(sandbox.count("events"), 100);
}

#[test]
fn policies_on_one_database_take_turns_and_none_overlaps_itself() {
    let sandbox = Sandbox::with_events(Engine::Postgres, 40);
    sandbox.sql("CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes SELECT id FROM events");
    sandbox.policy(OFTEN).throttle("max_rows_per_second = 10").configure(&format!(
        "[policies.notes]\ndatabase = 'main'\ntable = 'notes'\naction = 'purge'\nwhere = 'id > 20'\n{OFTEN}"
    ));
    let agent = Agent::start(&sandbox);
    wait_until("both to run twice", || agent.runs().len() >= 4);
    let runs = agent.process.terminate().exits(0).json_lines();

    assert_eq!((sandbox.count("events"), sandbox.count("notes")), (20, 20));
    for pair in runs.windows(2) {
        let length = Duration::from_millis(pair[0]["elapsed_ms"].as_u64().unwrap());
        assert!(started(&pair[0]) + length <= started(&pair[1]), "{pair:?}");
    }
}

#[test]
fn a_failing_policy_backs_off_and_recovers() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    sandbox.policy(OFTEN);
    let agent = Agent::start(&sandbox);
    wait_until("two refusals", || agent.runs().len() >= 2);
    let runs = agent.runs();
    assert!(started(&runs[0]) + Duration::from_secs(2) <= started(&runs[1]), "{runs:?}");
    assert_eq!(agent.metric("ebbtide_last_run_exit_code"), Some(2.0));
    assert!(agent.request("GET /healthz").starts_with("HTTP/1.1 200"));

    sandbox.load_events(20);
    agent.process.signal("HUP");
    wait_until("the mended policy to run", || sandbox.count("events") == 10);
}

#[test]
fn the_archive_expires_once_its_period_is_approved() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.policy(&format!("{OFTEN}\nkeep_archive = '1 year'"));
    let agent = Agent::start(&sandbox);
    wait_until("the first try", || agent.metric("ebbtide_expire_success") == Some(0.0));
    agent.process.terminate().exits(0).says("expire --yes");
    assert_eq!(sandbox.archived("main/events", "id").len(), 10);

    sandbox.ebbtide("expire --yes").exits(0);
    sandbox.sql("UPDATE events SET created_at = datetime('now', '-2 years') WHERE id = 11");
    sandbox.sql("UPDATE events SET created_at = datetime('now', '-100 days') WHERE id = 12");
    let agent = Agent::start(&sandbox);
    wait_until("the expiry", || agent.metric("ebbtide_expire_success") == Some(1.0));
    agent.process.terminate().exits(0);
    assert_eq!((sandbox.count("events"), sandbox.archived("main/events", "id")), (8, vec![12]));
}

#[test]
fn systemd_hears_of_readiness_liveness_reloads_and_the_end() {
    let sandbox = Sandbox::with_events(Engine::Sqlite, 20);
    sandbox.policy(OFTEN);
    let socket = UnixDatagram::bind(sandbox.path("notify")).unwrap();
    socket.set_nonblocking(true).unwrap();
    let hear = |text: &str| {
        wait_until(text, || {
            let mut message = [0; 512];
            std::iter::from_fn(|| {
                let length = socket.recv(&mut message).ok()?;
                Some(String::from_utf8_lossy(&message[..length]).contains(text))
            })
            .any(|heard| heard)
        });
    };
    let command = sandbox.command("agent").env("NOTIFY_SOCKET", sandbox.path("notify"));
    let agent = command.env("WATCHDOG_USEC", "900000").spawn();
    ["READY=1", "WATCHDOG=1", "WATCHDOG=1"].into_iter().for_each(hear);
    agent.signal("HUP");
    ["RELOADING=1", "READY=1"].into_iter().for_each(hear);
    agent.signal("TERM");
    hear("STOPPING=1");
    agent.wait().exits(0);
}
