//! The ways to say which rows have expired, other than a plain date and period.

mod calendar;
mod formats;
pub mod ids;

use crate::support::{Engine, Sandbox};

/// A table `t` of an `id`, which counts from 1, and these columns. It has the policy `old`, with no rule yet.
fn table(engine: Engine, columns: &str, rows: &[impl AsRef<str>]) -> Sandbox {
    let s = Sandbox::new(engine);
    s.sql(&format!("CREATE TABLE t (id INTEGER PRIMARY KEY, {columns})"));
    let rows = rows.iter().zip(1..).map(|(row, id)| format!("({id}, {})", row.as_ref()));
    s.sql(&format!("INSERT INTO t VALUES {}", rows.collect::<Vec<_>>().join(", ")));
    s.policy("table = 't'").unset("policies.old.age_column").unset("policies.old.retain");
    s
}

fn left(s: &Sandbox) -> Vec<i64> {
    s.ints("SELECT id FROM t ORDER BY id")
}

/// A literal for the time so many days ago, in UTC.
fn days_ago(days: i64) -> String {
    let at = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days);
    at.strftime("'%F %T'").to_string()
}

fn time_type(engine: Engine) -> &'static str {
    engine.pick("timestamp", "DATETIME", "DATETIME")
}

/// What `init` drafts.
fn draft(s: &Sandbox) -> String {
    s.command("init").arg(&s.url).run().exits(0).stdout
}
