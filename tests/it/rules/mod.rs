//! The ways to say which rows have expired, other than a plain date and period.

mod calendar;
mod formats;
pub mod ids;
mod newest;
mod periods;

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

/// Gives each row of `t` a child, sends the policy's rows to a table or to files, and holds row 1.
/// A run that crashes and one that finishes must then take exactly the other rows of `expired`.
fn assert_works_with_the_rest(s: &Sandbox, is_into: bool, expired: &[i64]) {
    let (all, taken) = (left(s), &expired[1..]);
    assert_eq!(expired[0], 1);
    s.sql(
        "CREATE TABLE notes (id INTEGER PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id));
         INSERT INTO notes SELECT id FROM t",
    );
    s.policy("children = ['notes']").batches_of(2);
    if is_into {
        s.policy("into = { database = 'main', table = 't_old' }\nwaive = ['durability']");
    }
    s.ebbtide("hold add old --match id=1 --reason r").exits(0);
    s.policy(&format!("max_rows = {}", taken.len() - 1)).ebbtide("run").exits(2).says("max_rows");
    s.policy(&format!("max_rows = {}", taken.len()));
    s.command("run").crash_at("committed").run().exits(137);
    assert_eq!(s.run()["kept"]["held"], 1);
    let copies = if is_into {
        s.ints("SELECT id FROM t_old ORDER BY id")
    } else {
        s.archived("main/t", "id")
    };
    assert_eq!((copies, s.count("notes") as usize), (taken.to_vec(), all.len() - taken.len()));
    s.ebbtide("restore old --in-place").exits(0);
    s.run();
    assert_eq!((left(s), s.count("notes") as usize), (all.clone(), all.len()));
}

/// Runs the policy as a new account that has only the grants that `plan` prints.
fn run_with_least_grants(s: &Sandbox) {
    let user = s.create_user();
    // MySQL hides a table from an account that has no grant on it.
    for table in ["t", "tenants"].into_iter().filter(|_| s.engine.speaks_mysql()) {
        let _ = s.try_sql(&format!("GRANT REFERENCES ON {table} TO {}", user.name));
    }
    let plan = s.connect_by(&user.url).ebbtide("plan --json").exits(2).json();
    for grant in plan["grants"].as_array().unwrap() {
        s.sql(grant.as_str().unwrap());
    }
    s.run();
}
