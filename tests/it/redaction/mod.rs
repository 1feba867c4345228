//! `redact`: in the source under `action = "redact"`, and on the way into a copy.

mod copies;
mod in_place;
mod indexes;
mod refusals;

use crate::support::{Engine, Sandbox};

const SECRET: &str = "0123456789abcdef0123456789abcdef";
/// Of `ada@example.com` under [`SECRET`], from Python's `hmac`.
const ADA: &str = "h1:4fa45f31687f6557115cc24ab619a988";
const ALL_RULES: &str = "redact = { ip = 'null', name = { value = 'removed' }, email = 'hash', postcode = { keep_first = 3 } }";
/// The rules that the server applies by itself.
const PLAIN_RULES: &str =
    "redact = { ip = 'null', name = { value = 'removed' }, postcode = { keep_first = 3 } }";

/// A table `t` in which rows 1 to `old` have expired, and the next five have not. Each personal
/// value contains `secret`. The policy `old` has the action and no rules.
fn people(engine: Engine, action: &str, old: i64) -> Sandbox {
    let s = Sandbox::new(engine);
    let time = engine.pick("timestamp", "DATETIME", "DATETIME");
    s.sql(&format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, created_at {time} NOT NULL, ip VARCHAR(45),
            name VARCHAR(40), email VARCHAR(80), postcode VARCHAR(30), visits INTEGER NOT NULL);
         CREATE INDEX t_age ON t (created_at)"
    ));
    let row = |id: i64| {
        let year = if id <= old { 2001 } else { 2999 };
        format!(
            "({id}, '{year}-01-01 00:00:00', 'secret-ip{id}', 'secret name{id}', 'secret{id}@x', 'SW1 secret', 0)"
        )
    };
    s.sql(&format!("INSERT INTO t VALUES {}", Vec::from_iter((1..=old + 5).map(row)).join(", ")));
    s.write("privacy.key", format!("{SECRET}\n"));
    s.configure("privacy_key = 'privacy.key'").policy(&format!("table = 't'\naction = '{action}'"));
    s
}

fn rules<'a>(s: &'a Sandbox, redact: &str) -> &'a Sandbox {
    s.policy("redact = 0").policy(redact)
}

fn dump(s: &Sandbox, table: &str) -> Vec<Vec<String>> {
    s.rows(&format!(
        "SELECT id, created_at, ip, name, email, postcode, visits FROM {table} ORDER BY id"
    ))
}

/// The rows that still have their address.
fn intact(s: &Sandbox) -> Vec<i64> {
    s.ints("SELECT id FROM t WHERE ip IS NOT NULL ORDER BY id")
}

/// Searches the bytes of every file in the archive and the state folder.
#[track_caller]
fn assert_no_file_has(s: &Sandbox, text: &str) {
    for file in [s.files("archive"), s.files("state")].concat() {
        let content = std::fs::read(&file).unwrap();
        assert!(!String::from_utf8_lossy(&content).contains(text), "{} has {text}", file.display());
    }
}

fn log_entries(s: &Sandbox, event: &str) -> Vec<serde_json::Value> {
    let read =
        |file| serde_json::from_slice::<serde_json::Value>(&std::fs::read(file).unwrap()).ok();
    let entries = s.files("archive/main/t/log").into_iter().filter_map(read);
    entries.filter(|entry| entry["event"] == event).collect()
}
