//! What the chat channel and `status --check` hear of a policy with many tables.

use super::{create, with_tables};
use crate::care::webhook::Webhook;
use crate::support::{Engine, Sandbox, wait_until};

fn notifying() -> (Sandbox, Webhook) {
    let (s, chat) = (Sandbox::new(Engine::Sqlite), Webhook::start());
    create(&s, &["log_a", "log_b", "log_c"]);
    let keys = format!("[notify]\nurl = '{}'\non = ['failed', 'refused', 'recovered']", chat.url);
    with_tables(&s, &["log_*"]).configure(&keys);
    (s, chat)
}

#[test]
fn each_outage_of_the_database_is_told_and_fails_the_check() {
    let (s, chat) = notifying();
    s.ebbtide("run").exits(0);
    for _ in 0..2 {
        s.connect_by("sqlite:missing.db").ebbtide("status --check").exits(0);
        s.ebbtide("run").exits(2);
        s.ebbtide("run").exits(2);
        s.ebbtide("status --check").exits(5).says("old/log_b on main: its last run was refused");
        s.connect_by(&s.url).ebbtide("run").exits(0);
        s.ebbtide("status --check").exits(0);
    }
    assert_eq!(chat.events(), ["refused", "recovered", "refused", "recovered"]);
    s.sql("DROP TABLE log_a; DROP TABLE log_b; DROP TABLE log_c");
    for policies in ["", "'old/*'"] {
        s.ebbtide(&format!("status --check {policies}")).exits(5).says("it matches no table");
    }
}

#[test]
fn one_mistake_on_many_tables_takes_two_messages() {
    let (s, chat) = notifying();
    s.ebbtide("run").exits(0);
    s.policy("age_column = 'missing'").ebbtide("run").exits(2);
    s.ebbtide("run").exits(2);
    let text = chat.last()["text"].as_str().unwrap().to_owned();
    assert!(text.contains("2 more tables") && text.contains("old/log_b, old/log_c"), "{text}");
    s.policy("age_column = 'created_at'").ebbtide("run").exits(0);
    assert_eq!(chat.events(), ["refused", "refused", "recovered", "recovered"]);
    let head = &chat.last()["heads"]["old/log_c"];
    s.ebbtide(&format!("verify old/log_c --expect-head {head}")).exits(0);
}

#[test]
fn a_first_run_announces_no_table_and_an_agent_announces_one_that_it_missed() {
    let (s, chat) = notifying();
    s.sql("CREATE TABLE log_d (id INT PRIMARY KEY)");
    s.ebbtide("run").exits(2);
    assert_eq!(chat.events(), ["refused"]);
    s.sql("DROP TABLE log_d");
    create(&s, &["log_e"]);
    let agent = s.policy("schedule = '0 0 1 1 *'").command("agent").spawn();
    wait_until("the announcement", || chat.events().len() == 2);
    agent.terminate().exits(0);
    assert!(chat.last()["text"].as_str().unwrap().contains("log_e in main newly matches"));
}
