//! Policies with `tables`, and what `plan` and `status` print of many tables.

mod commands;
mod grants;
mod matching;
mod messages;
mod plans;

pub use grants::create_partitioned;
use serde_json::Value;

use crate::support::{Output, Sandbox};

/// Makes tables with the rows 1 and 2, which have expired, and 3, which has not.
pub fn create(sandbox: &Sandbox, tables: &[&str]) {
    for table in tables {
        sandbox.sql(&format!(
            "CREATE TABLE {table} (id INT PRIMARY KEY, person INT, created_at DATE);
             INSERT INTO {table} VALUES (1, 7, '2001-01-01'), (2, 8, '2020-01-01'), (3, 7, '2999-01-01')"
        ));
    }
}

/// Gives the policy `old` these entries in place of its table.
pub fn with_tables<'a>(sandbox: &'a Sandbox, entries: &[&str]) -> &'a Sandbox {
    sandbox.policy("table = ''").unset("policies.old.table");
    sandbox.policy(&format!("tables = {entries:?}"))
}

fn counts(sandbox: &Sandbox, tables: &[&str]) -> Vec<i64> {
    tables.iter().map(|table| sandbox.count(table)).collect()
}

/// One key of each line of JSON.
fn column(output: &Output, key: &str) -> Value {
    output.json_lines().iter().map(|line| line[key].clone()).collect()
}
