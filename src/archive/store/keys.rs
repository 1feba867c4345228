//! `.encryption/`, which lists the keys that the archive needs.
//!
//! A log lists its own keys. This keeps a new table from being written in the clear, or under a
//! wrong key, beside tables that are encrypted.

use std::sync::Arc;

use bytes::Bytes;

use super::Store;
use crate::archive::encryption::{EncryptionKey, Keyring, SideContent};
use crate::model::error::Result;

const FOLDER: &str = ".encryption";

impl Store {
    pub fn keys(&self) -> &Arc<Keyring> {
        &self.keys
    }

    pub fn with_keys(self, keys: Arc<Keyring>) -> Self {
        Self { keys, ..self }
    }

    /// Refuses unless every key of the archive was given. Call it on the archive's root.
    pub async fn check_keys(&self) -> Result<()> {
        self.keys.current()?;
        let place = format!("the archive {}", self.describe(""));
        self.listed_keys().await?.iter().try_for_each(|id| self.keys.get(id, &place).map(drop))
    }

    /// Comes before the first file that has the current key, and returns that key.
    pub async fn list_current_key(&self) -> Result<Option<Arc<EncryptionKey>>> {
        self.check_keys().await?;
        let Some(key) = self.keys.current()? else { return Ok(None) };
        self.create(&listing(&key.id), Bytes::from_static(b"{\"version\":1}\n")).await?;
        Ok(Some(key))
    }

    /// Once nothing has another key than `kept`. Returns the ids of the others.
    pub async fn unlist_keys(&self, kept: &str) -> Result<Vec<String>> {
        let mut others = self.listed_keys().await?;
        others.retain(|id| id != kept);
        for id in &others {
            self.remove(&listing(id)).await?;
        }
        Ok(others)
    }

    async fn listed_keys(&self) -> Result<Vec<String>> {
        let names = self.within(FOLDER).list("").await?;
        let ids = names.iter().filter_map(|name| name.strip_suffix(".json"));
        Ok(ids.filter(|id| id.len() == 16 && hex::decode(id).is_ok()).map(Into::into).collect())
    }

    /// Reads a file that may be in an envelope.
    pub async fn get_side(&self, path: &str, limit: u64) -> Result<Option<SideContent>> {
        let file = self.get(path, limit).await?;
        file.map(|file| SideContent::open(file, &self.keys, &self.describe(path))).transpose()
    }

    /// Counts a folder's side files that lack the key. With `writes`, it gives them the key.
    pub async fn encrypt_side_files(&self, key: &EncryptionKey, writes: bool) -> Result<u64> {
        let mut count = 0;
        for name in self.list("").await?.iter().filter(|name| !name.starts_with('.')) {
            let content = self.get_side(name, super::LARGEST_SIDE_FILE).await?;
            let Some(content) = content.filter(|it| it.key.as_ref() != Some(&key.id)) else {
                continue;
            };
            count += 1;
            if writes {
                self.put(name, content.wrap(Some(key), name)?).await?;
                crate::model::failpoint::reach("encrypt-side-file").await;
            }
            if writes && self.is_folder() {
                self.remove_staging(name).await?;
            }
        }
        Ok(count)
    }
}

fn listing(id: &str) -> String {
    format!("{FOLDER}/{id}.json")
}
