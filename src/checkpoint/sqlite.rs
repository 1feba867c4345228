//! The checkpoint store's file.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, SqliteConnection};
use tokio::sync::Mutex;

use super::records::RecordStore;
use crate::model::error::{Context, Error, Kind, Result};

pub const FILE_NAME: &str = "checkpoints.sqlite";

const FORMAT_VERSION: i64 = 1;

const SCHEMA: &str = "
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS records (
        grp TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (grp, name)
    ) WITHOUT ROWID;
    PRAGMA user_version = 1;
    COMMIT";

pub(super) struct SqliteRecords {
    connection: Mutex<SqliteConnection>,
    epoch: Option<String>,
}

impl SqliteRecords {
    pub(super) async fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        let activity = format!("cannot open the checkpoint store {}", path.display());
        let advice = "Set `state` to a folder that this user can write. A damaged store can be deleted: no row depends on it.";
        // Positions are keys of the source's rows, so other users have no business here.
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.or_kind(Kind::Failed, &activity).map_err(|error| error.advise(advice))?;
        let (connection, version) = connect(&path)
            .await
            .or_kind(Kind::Failed, &activity)
            .map_err(|error| error.advise(advice))?;
        if version > FORMAT_VERSION {
            let message = format!(
                "{activity}: its format is version {version}, and this release reads up to {FORMAT_VERSION}"
            );
            return Err(Error::refused(message)
                .advise("Upgrade Ebbtide, or give this release a `state` folder of its own."));
        }
        Ok(Self { connection: Mutex::new(connection), epoch: epoch_of(&path) })
    }
}

/// Writes are not flushed, so only the same file in the same boot is sure to have them all.
fn epoch_of(path: &Path) -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let file = path.metadata().ok()?;
    let born = file.created().ok().and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
    let born = born.unwrap_or_default().as_nanos();
    Some(format!("{} {} {} {born}", boot.trim(), file.dev(), file.ino()))
}

async fn connect(path: &Path) -> sqlx::Result<(SqliteConnection, i64)> {
    let options = SqliteConnectOptions::new()
        .filename(path)
        .create_if_missing(true)
        .synchronous(SqliteSynchronous::Normal)
        .busy_timeout(Duration::from_secs(10))
        .pragma("secure_delete", "ON")
        .disable_statement_logging();
    let mut connection = options.connect().await?;
    let version = sqlx::query_scalar("PRAGMA user_version").fetch_one(&mut connection).await?;
    if version == 0 {
        // SQLite does not wait for its turn to enter WAL mode, and runs may start together.
        for _ in 0..50 {
            if sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&mut connection).await.is_ok() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        sqlx::raw_sql(SCHEMA).execute(&mut connection).await?;
    }
    Ok((connection, version))
}

#[async_trait]
impl RecordStore for SqliteRecords {
    async fn put(&self, group: &str, name: &str, value: String) -> Result<()> {
        let insert = sqlx::query("INSERT OR REPLACE INTO records VALUES (?, ?, ?)")
            .bind(group)
            .bind(name)
            .bind(value);
        let done = insert.execute(&mut *self.connection.lock().await).await;
        done.map(drop).or_kind(Kind::Failed, "cannot write a checkpoint")
    }

    async fn list(&self, group: &str) -> Result<Vec<(String, String)>> {
        let select = sqlx::query_as("SELECT name, value FROM records WHERE grp = ?").bind(group);
        select
            .fetch_all(&mut *self.connection.lock().await)
            .await
            .or_kind(Kind::Failed, "cannot read a checkpoint")
    }

    async fn remove(&self, group: &str, name: Option<&str>) -> Result<()> {
        let delete = sqlx::query("DELETE FROM records WHERE grp = ? AND name = coalesce(?, name)")
            .bind(group)
            .bind(name);
        let done = delete.execute(&mut *self.connection.lock().await).await;
        done.map(drop).or_kind(Kind::Failed, "cannot remove a checkpoint")
    }

    fn epoch(&self) -> Option<String> {
        self.epoch.clone()
    }

    async fn scrub(&self) -> Result<()> {
        let activity = "cannot wipe old checkpoints";
        let truncate = sqlx::query_scalar("PRAGMA wal_checkpoint(TRUNCATE)");
        let busy: i64 = truncate
            .fetch_one(&mut *self.connection.lock().await)
            .await
            .or_kind(Kind::Failed, activity)?;
        if busy == 0 {
            Ok(())
        } else {
            Err(Error::failed(format!("{activity}: the store is in use")))
        }
    }
}
