use super::webhook::{SECRET, Webhook};
use crate::ops::Agent;
use crate::support::{Engine, Sandbox, wait_until};

const WITH_RECOVERY: &str = "on = ['failed', 'Refused', 'stuck', 'recovered']";

fn notifying(keys: &str) -> (Sandbox, Webhook) {
    let (sandbox, chat) = (Sandbox::with_events(Engine::Sqlite, 20), Webhook::start());
    sandbox.configure(&format!("[notify]\nurl = '{}'\n{keys}", chat.url));
    (sandbox, chat)
}

fn text(message: &serde_json::Value) -> &str {
    message["text"].as_str().unwrap()
}

#[test]
fn a_failure_is_told_once_and_so_is_its_end() {
    let (sandbox, chat) = notifying(WITH_RECOVERY);
    sandbox.run();
    sandbox.policy("age_column = 'missing'");
    let refused = sandbox.ebbtide("run --json").exits(2).json();
    let message = chat.last();
    assert!(chat.requests()[0].head.contains("content-type: application/json"));
    assert!(text(&message).contains("policy `old` on `main` was refused"), "{message}");
    assert!(text(&message).contains("missing"), "{message}");
    assert!(text(&message).contains(refused["head"].as_str().unwrap()));
    assert_eq!(message["summary"], refused);

    sandbox.ebbtide("run").exits(2);
    sandbox.lose_state();
    sandbox.ebbtide("run").exits(2);
    assert_eq!(chat.events(), ["refused"]);

    sandbox.policy("age_column = 'created_at'\nwhere = 'nonsense > 0'").ebbtide("run").exits(2);
    sandbox.unset("policies.old.where");
    let recovered = sandbox.run();
    sandbox.run();
    assert_eq!(chat.events(), ["refused", "refused", "recovered"]);
    let head = chat.last()["head"].as_str().unwrap().to_owned();
    assert_eq!(head, recovered["head"]);
    sandbox.ebbtide(&format!("verify --expect-head {head}")).exits(0);

    sandbox.policy("where = 'nonsense > 0'").ebbtide("run").exits(2);
    assert_eq!(chat.events().len(), 4);
}

#[test]
fn on_chooses_the_messages() {
    let (sandbox, chat) = notifying("");
    sandbox.policy("where = 'nonsense > 0'").ebbtide("run").exits(2);
    sandbox.policy("where = 'id < 4'").run();
    assert_eq!(chat.events(), ["refused"]);

    sandbox.configure("notify.on = ['complete', 'stopped']");
    sandbox.policy("where = 'nonsense > 0'").ebbtide("run").exits(2);
    sandbox.unset("policies.old.where").ebbtide("run --for 1ms").exits(3);
    sandbox.run();
    assert_eq!(chat.events(), ["refused", "stopped", "complete"]);
    assert!(text(&chat.last()).contains("It archived and deleted 7 rows."));
    sandbox.ebbtide("run --dry-run").exits(0);
    assert_eq!(chat.events().len(), 3);
}

#[test]
fn a_broken_archive_is_told_once_too() {
    let (sandbox, chat) = notifying("");
    sandbox.write("archive", "a file in the folder's place");
    for _ in 0..2 {
        assert_ne!(sandbox.ebbtide("run").code, 0);
    }
    assert_eq!(chat.requests().len(), 1);
}

#[test]
fn a_message_is_tried_again_until_it_is_taken() {
    let (sandbox, chat) = notifying("on = 'complete'");
    chat.answer(&["hang up", "429 Too Many Requests\r\nRetry-After: 1", "503 Unavailable"]);
    assert!(!sandbox.ebbtide("run").exits(0).mentions("not sent"));
    assert_eq!(chat.events(), ["complete"; 4]);
}

#[test]
fn a_dead_endpoint_changes_no_outcome_and_the_next_run_makes_up_for_it() {
    let (sandbox, chat) = notifying("on = ['complete', 'refused']");
    chat.answer(&["hang up"; 4]);
    assert!(!sandbox.ebbtide("run").exits(0).says("was not sent").mentions(SECRET));
    sandbox.assert_each_event_once(20);

    chat.answer(&["404 Not Found"]);
    sandbox.policy("where = 'nonsense > 0'");
    assert!(!sandbox.ebbtide("run").exits(2).says("404").mentions(SECRET));
    assert_eq!(chat.requests().len(), 5);
    sandbox.ebbtide("run").exits(2);
    assert_eq!(chat.requests().len(), 6);

    sandbox.unset("notify.url").configure("notify.url_env = 'CHAT_URL'");
    sandbox.unset("policies.old.where").ebbtide("run").exits(0).says("CHAT_URL");
    for file in [sandbox.files("archive"), sandbox.files("state")].concat() {
        assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(SECRET));
    }
}

#[test]
fn names_stay_text_and_no_row_is_quoted() {
    let (sandbox, chat) = notifying("");
    let name = r#"policies."<!channel> @all `x` \"&""#;
    sandbox.policy("where = 'nonsense > 0'");
    let file = sandbox.read("ebbtide.toml");
    sandbox.write("ebbtide.toml", file.replace("policies.old", name));
    sandbox.ebbtide("run").exits(2);
    assert!(text(&chat.last()).contains("`&lt;!channel&gt; @\u{200b}all 'x' \"&amp;`"));
    assert_eq!(chat.last()["policy"], "<!channel> @all `x` \"&");

    let sandbox = Sandbox::with_events(Engine::Postgres, 20);
    sandbox.configure(&format!("notify.url = '{}'", chat.url));
    sandbox.sql("UPDATE events SET kind = CASE id WHEN 5 THEN 'Ada Lovelace' ELSE '1' END");
    sandbox.policy("where = 'kind::int > 0'").ebbtide("run").exits(1).says("Lovelace");
    assert_eq!(chat.events(), ["refused", "failed"]);
    assert!(!chat.last().to_string().contains("Lovelace"), "{}", chat.last());
}

#[test]
fn the_test_message_goes_once_and_its_failure_is_plain() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    sandbox.ebbtide("notify --test").exits(2).says("[notify]");
    let chat = Webhook::start();
    sandbox.write("chat.url", format!("\u{feff}{}\r\n", chat.url));
    sandbox.configure("notify.url_file = 'chat.url'");
    assert_eq!(sandbox.ebbtide("notify --test --json").exits(0).json()["sent"], true);
    assert_eq!(chat.events(), ["test"]);
    for answer in ["500 Oops", "302 Found\r\nLocation: /elsewhere", "hang up"] {
        chat.answer(&[answer]);
        let output = sandbox.command("notify --test").env("EBBTIDE_LOG", "debug").run();
        assert!(!output.exits(1).says("not sent").mentions(SECRET));
    }
    assert_eq!(chat.requests().len(), 4);
    sandbox.ebbtide("notify").exits(2).says("--test");
    sandbox.ebbtide("notify --test --ping").exits(2).says("ping_url");
}

#[test]
fn a_wrong_section_is_refused_without_its_url() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    let file = sandbox.read("ebbtide.toml");
    for (keys, complaint) in [
        ("url = 'chat.example/SECRET'", "http://"),
        ("ping_url = 'ping.example/SECRET'", "http://"),
        ("url_env = 'https://chat.example/SECRET'", "variable's name"),
        ("url = 'https://chat.example/SECRET'\nurl_env = 'A'", "not both"),
        ("url_env = 'A'\non = ['failure']", "one of: failed"),
        ("ping_url_env = 'A'\non = ['failed']", "is needed"),
        ("hook = 'https://chat.example/SECRET'", "unknown key"),
        ("", "is needed"),
    ] {
        sandbox
            .write("ebbtide.toml", format!("{file}\n[notify]\n{}", keys.replace("SECRET", SECRET)));
        assert!(!sandbox.ebbtide("check").exits(2).says(complaint).mentions(SECRET));
    }
}

#[test]
fn the_ping_is_sent_only_when_every_policy_completed() {
    let (sandbox, watchdog) = (Sandbox::with_events(Engine::Sqlite, 20), Webhook::start());
    sandbox.configure(&format!("notify.ping_url = '{}'", watchdog.url)).run();
    assert!(watchdog.requests()[0].head.starts_with("get /hooks/"));
    sandbox.configure(
        "policies.broken = { database = 'main', table = 'none', action = 'purge', where = 'id > 0' }",
    );
    sandbox.ebbtide("run").exits(2);
    assert_eq!(watchdog.requests().len(), 1);
    sandbox.ebbtide("notify --test --ping").exits(0);
    assert_eq!(watchdog.requests().len(), 2);
}

#[test]
fn the_agent_tells_of_failure_recovery_and_its_own_troubles() {
    let ((sandbox, chat), watchdog) = (notifying(WITH_RECOVERY), Webhook::start());
    sandbox.configure(&format!("notify.ping_url = '{}'", watchdog.url));
    sandbox.policy("schedule = 'every 1s'").sql("ALTER TABLE events RENAME TO moved");
    let mut agent = Agent::start(&sandbox);
    wait_until("two refusals", || agent.process.stdout().lines().count() >= 2);
    assert!(watchdog.requests().is_empty());
    sandbox.sql("ALTER TABLE moved RENAME TO events");
    agent.process.signal("HUP");
    wait_until("the recovery", || chat.requests().len() == 2 && !watchdog.requests().is_empty());

    sandbox.policy("retian = 1");
    agent.process.signal("HUP");
    agent.process.wait_for_log("the reload was rejected");
    sandbox.unset("policies.old.retian").unset("policies.old.schedule");
    agent.process.signal("HUP");
    agent.process.wait_for_log("no schedule");
    agent.process.terminate().exits(0);
    assert_eq!(chat.events(), ["refused", "recovered", "reload_rejected", "unscheduled"]);
    assert!(text(&chat.last()).contains("old on main"));
}

#[test]
fn the_agent_goes_on_while_its_endpoint_is_silent() {
    let (sandbox, chat) = notifying("on = 'complete'");
    chat.answer(&["silence"; 100]);
    sandbox.policy("schedule = 'every 1s'");
    let agent = Agent::start(&sandbox);
    wait_until("more runs than tries", || {
        let tries = chat.requests().len();
        tries > 0 && agent.process.stdout().lines().count() > tries + 1
    });
    agent.process.terminate().exits(0).says("not sent in time");
}
