//! Schemas that are more than keyed tables with foreign keys to their parents.

mod chains;
mod inheritance;
mod keyless;
mod keyless_by_age;
mod large_objects;
mod pointers;
mod polymorphic;
mod random_keys;
mod random_schemas;
mod twins;

use crate::support::*;

/// A table's rows, in an order that does not depend on how they are stored.
fn contents(sandbox: &Sandbox, from: &str) -> Vec<Vec<String>> {
    let mut rows = sandbox.rows(&format!("SELECT * FROM {from}"));
    rows.sort();
    rows
}

/// The rows of an INSERT.
fn values(numbers: impl IntoIterator<Item = i64>, row: impl Fn(i64) -> String) -> String {
    numbers.into_iter().map(|n| format!("({})", row(n))).collect::<Vec<_>>().join(", ")
}

/// The ways to remove rows, as keys of the policy. The tests' servers never flush.
const PURGE: &str = "action = 'purge'";
const FILES: &str = "action = 'archive'";
const INTO: &str = "into = { database = 'main', table = 'history' }\nwaive = ['durability']";

/// Makes a change while a run stands between its copy and its first delete.
fn run_around(sandbox: &Sandbox, change: &str) -> Output {
    let mut run = sandbox.command("run --json").hold_at("before-batch").spawn();
    run.wait_at("before-batch");
    sandbox.sql(change);
    run.release("before-batch");
    run.wait()
}

fn crash_at(sandbox: &Sandbox, step: &str) {
    sandbox.command("run").crash_at(step).run().exits(137);
}

/// Restores in place, and releases the hold so that the next run takes the rows again.
#[track_caller]
fn restore_and_release(sandbox: &Sandbox, arguments: &str, code: i32) -> serde_json::Value {
    let report =
        sandbox.ebbtide(&format!("restore old --in-place --json {arguments}")).exits(code).json();
    let hold = report["hold"].as_str().unwrap();
    sandbox.ebbtide(&format!("hold release {hold} --reason done")).exits(0);
    report
}

/// How many rows `find` prints.
#[track_caller]
fn found(sandbox: &Sandbox, arguments: &str) -> usize {
    sandbox.ebbtide(&format!("find old --csv {arguments}")).exits(0).stdout.lines().count() - 1
}

/// The one value that `sql` prints.
#[track_caller]
fn queried(sandbox: &Sandbox, flags: &str, query: &str) -> String {
    let output = sandbox.command(&format!("sql --csv {flags}")).arg(query).run().exits(0);
    output.stdout.lines().nth(1).unwrap().to_owned()
}

/// Adds the policy `other` on a table, and holds the row with that id through it.
fn hold_through(sandbox: &Sandbox, table: &str, id: i64) {
    sandbox.configure(&format!(
        "[policies.other]\ndatabase = 'main'\ntable = '{table}'\naction = 'purge'\nwhere = 'id < 0'"
    ));
    sandbox.ebbtide(&format!("hold add other --match id={id} --reason case")).exits(0);
}

/// Replaces the policy file with what `init` drafts, with a retention of one year.
fn adopt_draft(sandbox: &Sandbox, options: &str) -> String {
    let draft = sandbox.command(&format!("init {options}")).arg(&sandbox.url).run().exits(0).stdout;
    let mut file: toml::Table =
        draft.replace("retain = \"\"", "retain = \"1 year\"").parse().unwrap();
    for (_, database) in file["databases"].as_table_mut().unwrap() {
        *database =
            toml::Table::from_iter([("url".to_owned(), sandbox.url.as_str().into())]).into();
    }
    sandbox.write("ebbtide.toml", format!("state = 'state'\n{file}"));
    draft
}

/// Ages, as Unix seconds, that a retention of up to 20 years has and has not passed.
const OLD: i64 = 1_000_000_000;
const YOUNG: i64 = 2_100_000_000;

fn by_clock(sandbox: &Sandbox, table: &str) {
    sandbox
        .policy(&format!("table = '{table}'\nage_column = 'clock'\nage_format = 'unix_seconds'"));
}

/// Each `n` from 1 to `rows` is in the table or its files once, and no expired row is left.
#[track_caller]
fn assert_each_once(sandbox: &Sandbox, table: &str, rows: i64) {
    let mut numbers = sandbox.archived(&format!("main/{table}"), "n");
    numbers.extend(sandbox.ints(&format!("SELECT n FROM {table}")));
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(1..=rows));
    assert_eq!(sandbox.count(&format!("{table} WHERE clock < {YOUNG}")), 0);
    sandbox.ebbtide("verify").exits(0);
}

/// The sum of a field over the seals in a table's log.
fn sealed(sandbox: &Sandbox, table: &str, field: &str) -> u64 {
    let entries = sandbox.files(format!("archive/main/{table}/log")).into_iter();
    let entries =
        entries.map(|path| serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap());
    let seals = entries.filter(|entry: &serde_json::Value| entry["event"] == "seal");
    seals.filter_map(|seal| seal[field].as_u64()).sum()
}

/// Connects as a new account that has only the grants that `plan` lists.
fn connect_with_planned_grants(sandbox: &Sandbox, table: &str) {
    let user = sandbox.create_user();
    // MySQL lets no account in that has no grant in the database.
    sandbox.sql(&format!("GRANT SELECT ON {table} TO {}", user.name));
    sandbox.connect_by(&user.url);
    // MySQL shows more of the schema with each grant.
    for _ in 0..4 {
        let plan = sandbox.ebbtide("plan --json").json();
        let remedies =
            plan["findings"].as_array().unwrap().iter().filter(|it| it["check"] == "grants");
        let remedies = remedies.filter_map(|it| it["remedy"].as_str()?.strip_prefix("Run: "));
        let grants = plan["grants"].as_array().unwrap().iter().filter_map(|it| it.as_str());
        grants.chain(remedies).for_each(|grant| _ = sandbox.sql(grant));
    }
}
