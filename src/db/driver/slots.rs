//! The names behind slot locks, which keep two runners off one table.

use crate::model::schema::TableName;

/// The number behind a table's slot locks. Runners of every version must agree on it.
pub fn lock_number(table: &TableName) -> u64 {
    let name = format!("ebbtide\0{}\0{}", table.schema, table.name);
    xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 9
}

pub fn host_name() -> String {
    whoami::hostname().unwrap_or_else(|_| "an unnamed host".to_owned())
}

/// How this process names itself to a runner that finds a table taken.
pub fn runner_name() -> String {
    format!("ebbtide process {} on {}", std::process::id(), host_name())
}
