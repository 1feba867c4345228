//! Which key a log's new files get, and refusing a writer that lacks one of its keys.

use std::sync::Arc;

use bytes::Bytes;

use super::{Event, Log};
use crate::archive::encryption::{EncryptionKey, SideContent};
use crate::model::error::Result;

/// The folders of `control/` whose files have values, keys or digests of rows.
pub const SIDE_FOLDERS: [&str; 5] = ["holds", "ledgers", "receipts", "amendments", "returned"];

impl Log {
    /// The ids of the keys that its files may have. New files get the last.
    pub fn encryption_keys(&self) -> Vec<String> {
        self.with_state(|state| state.encryption_keys.clone())
    }

    pub fn check_keys(&self) -> Result<()> {
        self.newest_key().map(drop)
    }

    fn newest_key(&self) -> Result<Option<Arc<EncryptionKey>>> {
        let (keys, place) = (self.store.keys(), format!("{}/{}", self.database, self.table));
        keys.current()?;
        self.encryption_keys().iter().try_fold(None, |_, id| keys.get(id, &place).map(Some))
    }

    /// The key for new files. A new one is logged first, which also shuts out older releases.
    pub async fn writing_key(&self) -> Result<Option<Arc<EncryptionKey>>> {
        let newest = self.newest_key()?;
        if newest.is_none() {
            // The archive may have been encrypted since this command began, before this log did.
            self.store.check_keys().await?;
        }
        let is_new = |key: &Arc<EncryptionKey>| newest.as_ref().is_none_or(|it| it.id != key.id);
        let Some(key) = self.store.keys().current()?.filter(is_new) else { return Ok(newest) };
        self.check_signer()?;
        self.store.list_current_key().await?;
        if self.append(Event::Encrypt { encryption_key: key.id.clone() }).await?.sequence > 1 {
            tracing::warn!(
                "new files of {} get key {}. Older ones stay as they are until `ebbtide encrypt --yes` has finished",
                self.table,
                key.id
            );
        }
        Ok(Some(key))
    }

    /// Stores a file in one of [`SIDE_FOLDERS`]. `name` is given the hash, which is also returned.
    pub async fn put_side(
        &self,
        bytes: Bytes,
        name: impl FnOnce(&str) -> String,
    ) -> Result<String> {
        let key = self.writing_key().await?;
        let content = SideContent::new(bytes, key.as_deref())?;
        let hash = content.hash();
        let name = name(&hash);
        self.control.put(&name, content.wrap(key.as_deref(), &name)?).await?;
        Ok(hash)
    }
}
