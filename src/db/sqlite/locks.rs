//! Slot locks as files beside the database. The system frees them when their holder dies.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::db::driver::{lock_number, runner_name};
use crate::model::error::{Context, Kind, Result};
use crate::model::schema::TableName;

#[derive(Default)]
pub struct LockFiles(Mutex<HashMap<PathBuf, File>>);

pub fn path(database: &Path, table: &TableName, slot: u8) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(format!("-ebbtide-{:014x}-{slot}.lock", lock_number(table)));
    path.into()
}

/// Who last took the lock. Testing whether they still hold it could turn a runner away.
pub fn holder(path: &Path) -> Option<String> {
    std::fs::read_to_string(path).ok().filter(|name| !name.is_empty())
}

impl LockFiles {
    fn held(&self) -> MutexGuard<'_, HashMap<PathBuf, File>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self, path: PathBuf) -> Result<bool> {
        if let Entry::Vacant(slot) = self.held().entry(path) {
            let activity = format!("locking {}", slot.key().display());
            let file = lock(slot.key()).or_kind(Kind::Denied, activity)?;
            let Some(file) = file else { return Ok(false) };
            slot.insert(file);
        }
        Ok(true)
    }

    pub fn free(&self, path: &Path) {
        if let Some(_locked_until_removed) = self.held().remove(path) {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Drop for LockFiles {
    fn drop(&mut self) {
        for path in self.held().keys() {
            let _ = std::fs::remove_file(path);
        }
    }
}

fn lock(path: &Path) -> io::Result<Option<File>> {
    let mut file = File::options().append(true).create(true).open(path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        other => other?,
    }
    // The last holder may have removed this file after we opened it. Somebody held it just now.
    if std::fs::metadata(path).map(|named| named.ino()).ok() != Some(file.metadata()?.ino()) {
        return Ok(None);
    }
    // The name is only for messages. A full disk must not stop the purge that would free space.
    let _ = file.set_len(0).and_then(|()| file.write_all(runner_name().as_bytes()));
    Ok(Some(file))
}
