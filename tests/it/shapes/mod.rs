//! Schemas that are more than keyed tables with foreign keys to their parents.

mod polymorphic;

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

/// Replaces the policy file with what `init` drafts, with a retention of one year.
fn adopt_draft(sandbox: &Sandbox) -> String {
    let draft = sandbox.command("init").arg(&sandbox.url).run().exits(0).stdout;
    let mut file: toml::Table =
        draft.replace("retain = \"\"", "retain = \"1 year\"").parse().unwrap();
    for (_, database) in file["databases"].as_table_mut().unwrap() {
        *database =
            toml::Table::from_iter([("url".to_owned(), sandbox.url.as_str().into())]).into();
    }
    sandbox.write("ebbtide.toml", format!("state = 'state'\n{file}"));
    draft
}
