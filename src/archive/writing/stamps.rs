//! Confirming, before each batch, that an open segment's files and its log are still in place.

use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::{try_join, try_join_all};

use crate::archive::files::reader::FileBytes;
use crate::archive::{FileRecord, Log};
use crate::model::error::{Error, Kind, Result};

/// Each file with the stamp that it had when its content was last known to be right.
pub struct Stamps {
    log: Arc<Log>,
    files: Vec<(FileRecord, Mutex<Option<String>>)>,
}

impl Stamps {
    /// For files that have just been read back.
    pub async fn take(log: &Arc<Log>, written: &[FileRecord]) -> Result<Self> {
        let mut files = Vec::new();
        for file in written {
            files.push((file.clone(), Mutex::new(log.files.stamp(&file.path).await?)));
        }
        Ok(Self { log: log.clone(), files })
    }

    pub async fn confirm(&self) -> Result<()> {
        let files = self.files.iter().map(|(file, known)| self.confirm_file(file, known));
        match try_join(self.log.confirm_head(), try_join_all(files)).await {
            Err(error) if error.kind == Kind::Damage => Err(Error {
                advice: Some(
                    "Deleting has stopped. Put it back, or mount the archive, and run again."
                        .into(),
                ),
                ..error
            }),
            outcome => outcome.map(drop),
        }
    }

    /// A file that was touched or copied is read again, since it may be the same.
    async fn confirm_file(&self, file: &FileRecord, known: &Mutex<Option<String>>) -> Result<()> {
        let known = || known.lock().unwrap_or_else(PoisonError::into_inner);
        let stamp = self.log.files.stamp(&file.path).await?;
        if stamp.is_none() || stamp != *known() {
            FileBytes::find(&self.log.files, file).await?.check_hash().await?;
            *known() = stamp;
        }
        Ok(())
    }
}
