//! Giving everything in the archive the policy file's `encryption_key`.

use std::sync::Arc;

use serde::Serialize;

use super::destroy::archived::lock_log;
use crate::archive::encryption::EncryptionKey;
use crate::archive::{Archive, EncryptedFiles, Entry, Event, Inventory, Log};
use crate::checkpoint::known_logs::Logs;
use crate::checkpoint::remember_log;
use crate::holds::erasures;
use crate::model::error::{Error, Result};
use crate::model::failpoint;
use crate::policy::Config;

#[derive(Serialize)]
pub struct Encryption {
    pub encryption_key: String,
    /// The files were only counted.
    pub dry_run: bool,
    /// Whether the archive now needs no other key, and holds no rows in the clear.
    pub complete: bool,
    pub tables: Vec<TableEncryption>,
    /// Files of `.erasures/`.
    pub erasure_files: u64,
    /// What a versioned bucket may still keep of them.
    pub not_covered: Vec<String>,
    /// The ids of the keys that are no longer needed.
    pub retired_keys: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct TableEncryption {
    pub database: String,
    pub table: String,
    #[serde(flatten)]
    pub files: EncryptedFiles,
    pub versions_removed: u64,
    pub not_covered: Vec<String>,
    pub head: Option<String>,
    /// Why the table is not finished. The others go on.
    #[serde(serialize_with = "as_text")]
    pub error: Option<Error>,
}

fn as_text<S: serde::Serializer>(error: &Option<Error>, out: S) -> Result<S::Ok, S::Error> {
    error.as_ref().map(Error::to_string).serialize(out)
}

/// Without `confirmed` it only counts. After a crash, call it again.
pub async fn encrypt(config: &Config, confirmed: bool) -> Result<Encryption> {
    let store = Archive::for_writing(config)?.store;
    store.check_keys().await?;
    let key = store.keys().current()?.ok_or_else(|| {
        Error::refused("the policy file has no encryption_key").advise(
            "Make one with `ebbtide keygen --secret archive.key`, and add at the top of the file: \
             encryption_key = \"archive.key\"",
        )
    })?;
    if confirmed {
        store.list_current_key().await?;
    }
    let mut tables = Vec::new();
    for (database, table) in store.tables().await? {
        let mut done = TableEncryption { database, table, ..TableEncryption::default() };
        let work = async {
            let log = store.log(&done.database, &done.table).await?;
            log.check_keys()?;
            match confirmed {
                true => encrypt_table(config, &log, &key, &mut done).await,
                false => log.encrypt_files(&key, false).await.map(|files| done.files = files),
            }
        };
        let error = work.await.err();
        tables.push(TableEncryption { error, ..done });
    }
    let erasure_files = erasures::encrypt(&store, &key, confirmed).await?;
    let mut not_covered = Vec::new();
    if confirmed && let Err(error) = erasures::remove_old_versions(&store).await {
        not_covered
            .push(format!("old versions of the record of erasures may remain: {}", error.message));
    }
    let is_done = |table: &TableEncryption| table.error.is_none() && table.files.cold.is_empty();
    let complete = confirmed && tables.iter().all(is_done);
    failpoint::reach("encrypt-finished").await;
    let retired_keys = if complete { store.unlist_keys(&key.id).await? } else { Vec::new() };
    let (encryption_key, dry_run) = (key.id.clone(), !confirmed);
    Ok(Encryption {
        encryption_key,
        dry_run,
        complete,
        tables,
        erasure_files,
        not_covered,
        retired_keys,
    })
}

async fn encrypt_table(
    config: &Config,
    log: &Log,
    key: &EncryptionKey,
    done: &mut TableEncryption,
) -> Result<()> {
    let (database, table) = (log.database(), log.table());
    let (mut is_finished, mut has_segments) = (false, false);
    let note = |entry: &Entry| match &entry.event {
        Event::Encrypt { .. } => is_finished = false,
        Event::Encrypted { encryption_key, not_covered } => {
            is_finished = *encryption_key == key.id && not_covered.is_empty();
        }
        Event::Announce { .. } | Event::Open { .. } => has_segments = true,
        _ => {}
    };
    Inventory::read_with(log, note).await?;
    let logs = Logs::new(config, database).await?;
    logs.checkpoints.forget_positions(&logs.place(table)).await?;
    let log = logs.open(table, None).await?;
    done.head = log.head().map(|head| head.hash);
    let left = log.encrypt_files(key, false).await?;
    if is_finished && left.files + left.side_files == 0 {
        return Ok(());
    }
    // A log that has only holds, as a child table's may, has no lock to take.
    if !has_segments {
        rewrite(&log, key, done).await?;
        return remember_log(config, None, &log).await;
    }
    let table_lock = lock_log(config, database, table).await?;
    let outcome = rewrite(&table_lock.log, key, done).await;
    table_lock.release().await;
    outcome
}

async fn rewrite(log: &Arc<Log>, key: &EncryptionKey, done: &mut TableEncryption) -> Result<()> {
    if log.writing_key().await?.is_none_or(|now| now.id != key.id) {
        return Err(Error::failed("the file of the encryption_key has changed meanwhile"));
    }
    done.files = log.encrypt_files(key, true).await?;
    let versions = log.remove_old_versions(true).await?;
    (done.versions_removed, done.not_covered) = (versions.removed, Vec::from_iter(versions.gap));
    if done.files.cold.is_empty() {
        let (encryption_key, not_covered) = (key.id.clone(), done.not_covered.clone());
        log.append(Event::Encrypted { encryption_key, not_covered }).await?;
    }
    done.head = log.head().map(|head| head.hash);
    Ok(())
}
