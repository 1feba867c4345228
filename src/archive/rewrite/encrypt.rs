//! Giving all of a log's files one key. Each step stands alone, so a second call goes on from any.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::archive::encryption::EncryptionKey;
use crate::archive::files::draft::{Draft, Style, stem_of};
use crate::archive::log::event::Replacement;
use crate::archive::log::keys::SIDE_FOLDERS;
use crate::archive::{Cause, Event, Inventory, Log, Segment, is_cold};
use crate::model::error::Result;
use crate::model::failpoint;

/// What lacked the key.
#[derive(Debug, Default, Serialize)]
pub struct EncryptedFiles {
    pub files: u64,
    pub bytes: u64,
    /// Those of `files` that were CSV or JSON Lines, and become Parquet.
    pub text_files: u64,
    pub side_files: u64,
    /// Files in cold storage, which stay as they are.
    pub cold: Vec<String>,
}

impl Log {
    /// Without `writes` it only counts. With it, the caller holds the table's lock if there are
    /// data files, and `key` is the log's writing key.
    pub async fn encrypt_files(
        self: &Arc<Self>,
        key: &EncryptionKey,
        writes: bool,
    ) -> Result<EncryptedFiles> {
        let mut done = EncryptedFiles::default();
        for segment in Inventory::read(self).await?.all().filter(|it| it.lacks(key)) {
            match if writes { segment.encrypt(self).await } else { Ok(()) } {
                Err(error) if is_cold(&error) => {
                    done.cold.extend(segment.places());
                    continue;
                }
                outcome => outcome?,
            }
            let files = segment.files.len() as u64;
            done.files += files;
            done.text_files += if segment.is_parquet() { 0 } else { files };
            done.bytes += segment.files.iter().map(|file| file.bytes).sum::<u64>();
        }
        for folder in SIDE_FOLDERS {
            done.side_files += self.control.folder(folder).encrypt_side_files(key, writes).await?;
        }
        Ok(done)
    }
}

impl Segment {
    fn lacks(&self, key: &EncryptionKey) -> bool {
        self.files.iter().any(|file| file.encryption_key.as_ref() != Some(&key.id))
    }

    async fn encrypt(&self, log: &Arc<Log>) -> Result<()> {
        let Some(first) = self.files.first() else { return Ok(()) };
        let mut draft =
            Draft::announce(log, &self.info, stem_of(first), Style::PARQUET, None).await?;
        failpoint::reach("rewrite-announced").await;
        if let Err(error) = self.copy_without(&mut draft, &[]).await {
            return Err(draft.give_up(error).await);
        }
        let written = draft.finish().await?;
        failpoint::reach("encrypt-rewritten").await;
        let event = Event::Rewrite {
            cause: Cause::Encrypt,
            sources: vec![self.id.clone()],
            segment: self.id.clone(),
            destroyed: BTreeMap::new(),
            changed: BTreeMap::new(),
            spans: Vec::new(),
            change: Replacement {
                draft: Some(written.id.clone()),
                files: written.files.clone(),
                retired: self.files.iter().map(|file| file.path.clone()).collect(),
            },
        };
        written.commit(event).await?;
        failpoint::reach("encrypt-logged").await;
        log.remove_retired().await
    }
}
