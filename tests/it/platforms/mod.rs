//! Where databases live: logins, managed services, clusters and old releases.

mod aurora;
mod clusters;
mod encodings;
mod kinds;
mod limited;
mod logins;
mod one_node;
mod primary_keys;
mod publications;
mod systemd;

use serde_json::Value;

use crate::support::*;

const INTO_HISTORY: &str =
    "into = { database = 'main', table = 'history' }\nwaive = ['durability']";

fn ids(range: std::ops::RangeInclusive<i64>) -> Vec<i64> {
    range.collect()
}

/// Asserts that the lower half of the events is in `history`, and the rest in `events`, each once.
#[track_caller]
fn assert_moved(s: &Sandbox, rows: i64) {
    assert_eq!(s.ints("SELECT id FROM history ORDER BY id"), ids(1..=rows / 2));
    assert_eq!(s.ints("SELECT id FROM events ORDER BY id"), ids(rows / 2 + 1..=rows));
    s.ebbtide("verify").exits(0);
}

fn held_at(s: &Sandbox, step: &str) -> Process {
    let mut run = s.command("run --json").hold_at(step).spawn();
    run.wait_at(step);
    run
}

/// Waits until the signal has paused the run, and returns the words for it.
#[track_caller]
fn wait_for_pause(s: &Sandbox, run: &mut Process, signal: &str) -> String {
    let mut progress = Value::Null;
    run.wait_until(&format!("a pause for {signal}"), || {
        progress = s.ebbtide("status --json").json()["progress"].take();
        progress["signal"] == signal && progress["paused"] == true
    });
    progress["limit"].as_str().unwrap().to_owned()
}

/// Connects through a proxy, behind which MySQL or MariaDB seems to have these variables too.
fn with_variables(s: &Sandbox, variables: &[(&str, &str)]) -> Proxy {
    let proxy = Proxy::to(s.server().port);
    let rows: String =
        variables.iter().map(|(name, to)| format!("; SELECT '{name}', '{to}'")).collect();
    proxy.rewrite("'show_gipk_in_create_table_and_information_schema')", &format!("''){rows}"));
    s.connect_by(&proxy.url(&s.url));
    proxy
}

/// Replaces one of PostgreSQL's own functions, in the sandbox's database alone.
fn replace_function(s: &Sandbox, name: &str, returns: &str, body: &str) {
    s.sql(&format!(
        "ALTER FUNCTION pg_catalog.{name}() RENAME TO real_{name};
         CREATE FUNCTION pg_catalog.{name}() RETURNS {returns} LANGUAGE plpgsql AS $$BEGIN {body}; END$$"
    ));
}
