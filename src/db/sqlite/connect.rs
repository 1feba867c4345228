//! Opening a SQLite file, bounding its statements, and reading its errors.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::error::DatabaseError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};

use super::client::Sqlite;
use super::dialect::{SqliteDialect, TextEncoding};
use super::worker::WorkerState;
use crate::db::driver::{Client, Role, cell, first_row};
use crate::db::link::{Link, dial};
use crate::model::error::{Context, Kind, Result};

/// How many virtual-machine steps pass between looks at the deadline.
const STEPS: i32 = 100_000;

impl Sqlite {
    pub async fn connect(path: &Path, role: Role) -> Result<Self> {
        let path = path.canonicalize().or_kind(Kind::Refused, "opening the file")?;
        // While it waits to commit, a writer keeps new readers out.
        let wait = Duration::from_secs(match role {
            Role::Delete | Role::Watch => 1,
            Role::Read | Role::Write | Role::Rebuild => 10,
        });
        // Opened read-only, a connection could not roll back the journal of one that crashed.
        let read_only = matches!(role, Role::Read | Role::Watch);
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .busy_timeout(wait)
            .foreign_keys(true)
            .synchronous(SqliteSynchronous::Full)
            .pragma("query_only", if read_only { "ON" } else { "OFF" })
            // With the default 2 MiB, a batch reads and writes the same index pages again and again.
            .pragma("cache_size", if read_only { "-2048" } else { "-32768" })
            .statement_cache_capacity(8)
            .row_buffer_size(64)
            .disable_statement_logging();
        let mut connection = dial(options.connect(), classify).await?;
        let shared = Arc::new(WorkerState::default());
        let theirs = Arc::clone(&shared);
        let handle = connection.lock_handle().await;
        handle
            .or_kind(Kind::Failed, "opening the file")?
            .set_progress_handler(STEPS, move || theirs.has_time());
        let dialect = SqliteDialect { encoding: TextEncoding::Utf8 };
        let mut driver = Self {
            link: Link::new(connection, role, classify),
            path,
            dialect,
            shared,
            fingerprint: None,
        };
        let rows = driver.query("SELECT encoding FROM pragma_encoding").await;
        let rows = rows.map_err(|error| match error.kind {
            Kind::Failed => error.with_kind(Kind::Refused),
            _ => error,
        })?;
        driver.dialect.encoding = match cell(first_row(&rows), 0) {
            "UTF-16le" => TextEncoding::Utf16(u16::to_le_bytes),
            "UTF-16be" => TextEncoding::Utf16(u16::to_be_bytes),
            _ => TextEncoding::Utf8,
        };
        Ok(driver)
    }
}

fn classify(error: &dyn DatabaseError) -> Kind {
    let code = error.code().and_then(|code| code.parse::<u32>().ok()).unwrap_or(0);
    let missing = ["no such table", "no such column", "no such index"];
    match code & 0xff {
        1 if missing.iter().any(|words| error.message().starts_with(words)) => Kind::SchemaChanged,
        1 if error.message().contains("has no column named") => Kind::SchemaChanged,
        3 | 8 | 23 => Kind::Denied,
        5 | 6 | 15 => Kind::LockTimeout,
        9 => Kind::Interrupted,
        17 => Kind::SchemaChanged,
        19 | 20 => Kind::Constraint,
        _ => Kind::Failed,
    }
}
