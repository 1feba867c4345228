//! A private temporary folder, which goes when its owner does.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::archive::files::temporary;
use crate::archive::{Store, random_hex};
use crate::model::error::{Context, Error, Kind, Result};

const PREFIX: &str = "ebbtide-sql-";

pub struct Scratch {
    pub path: PathBuf,
    pub store: Store,
    names: AtomicU64,
    /// The kernel lets go of it however the process ends, which marks the folder as a leftover.
    _lock: File,
}

impl Scratch {
    /// Also removes the folders that this user's killed processes left.
    pub fn create() -> Result<Self> {
        let parent = std::env::temp_dir();
        let activity = format!("cannot make a folder in {}", parent.display());
        let advise = |error: Error| error.advise("Set TMPDIR to a folder that you can write.");
        loop {
            let path = parent.join(format!("{PREFIX}{}", random_hex::<8>()?));
            let made = make_locked(&path).or_kind(Kind::Storage, &activity).map_err(advise)?;
            // Another process can take a folder for a leftover in the moment before it is locked.
            let Some((path, lock, owner)) = made else { continue };
            remove_leftovers(&parent, owner);
            let store = temporary::store_at(&path)?;
            return Ok(Self { path, store, names: AtomicU64::new(0), _lock: lock });
        }
    }

    /// A file name that is not yet used.
    pub fn name(&self, extension: &str) -> String {
        format!("{}.{extension}", self.names.fetch_add(1, Ordering::Relaxed))
    }

    pub fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.path)
            .map_or(u64::MAX, |it| it.f_bavail.saturating_mul(it.f_frsize))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.path) {
            tracing::warn!("cannot remove {}, which may hold rows: {error}", self.path.display());
        }
    }
}

/// The folder's absolute path, its lock and its owner.
fn make_locked(path: &Path) -> io::Result<Option<(PathBuf, File, u32)>> {
    DirBuilder::new().mode(0o700).create(path)?;
    let lock = || {
        let folder = File::open(path)?;
        // Where a folder cannot be locked, as on NFS, nobody can take it for a leftover either.
        let _ = folder.lock();
        Ok((path.canonicalize()?, folder, fs::metadata(path)?.uid()))
    };
    match lock() {
        Err::<_, io::Error>(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        locked => locked.map(Some),
    }
}

fn remove_leftovers(parent: &Path, owner: u32) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let id = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        let is_ours = id.is_some_and(|id| id.len() == 16 && hex::decode(id).is_ok())
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == owner);
        if is_ours
            && let Ok(folder) = File::open(entry.path())
            && folder.try_lock().is_ok()
            && let Err(error) = fs::remove_dir_all(entry.path())
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(
                "cannot remove {}, which may hold rows: {error}",
                entry.path().display()
            );
        }
    }
}
