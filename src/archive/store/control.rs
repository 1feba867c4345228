//! A table's `control/` folder: small files that every host sees, and that may be overwritten.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use crate::archive::encryption::SideContent;
use crate::model::error::{Context, Kind, Result};

const LARGEST: u64 = 128 << 20;

#[derive(Clone)]
pub struct Control(pub(super) Store);

impl Control {
    pub async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        self.0.get(name, LARGEST).await
    }

    /// Reads a file that may be encrypted.
    pub async fn get_side(&self, name: &str) -> Result<Option<SideContent>> {
        self.0.get_side(name, LARGEST).await
    }

    /// The same, and `None` also if its content has another hash.
    pub async fn get_hashed(&self, name: &str, hash: &str) -> Result<Option<Bytes>> {
        Ok(self.get_side(name).await?.filter(|it| it.hash() == hash).map(|it| it.bytes))
    }

    pub(in crate::archive) fn folder(&self, name: &str) -> Store {
        self.0.within(name)
    }

    /// Whether, as far as earlier writes have shown, each write leaves the old file behind.
    pub fn keeps_versions(&self) -> bool {
        self.0.keeps_versions.load(std::sync::atomic::Ordering::Relaxed)
    }

    pub async fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.0.put(name, bytes).await
    }

    /// A file that is not there is no error.
    pub async fn remove(&self, name: &str) -> Result<()> {
        self.0.remove(name).await
    }

    /// The whole names that start with `prefix`, in order.
    pub async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let folder = prefix.rsplit_once('/').map_or("", |(folder, _)| folder);
        let mut names = self.0.list(folder).await?;
        names.retain(|name| name.starts_with(prefix));
        Ok(names)
    }

    pub async fn get_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(bytes) = self.get(name).await? else { return Ok(None) };
        serde_json::from_slice(&bytes)
            .or_kind(Kind::Damage, format_args!("cannot read {}", self.0.describe(name)))
    }

    pub async fn put_json<T: Serialize + ?Sized>(&self, name: &str, value: &T) -> Result<()> {
        let bytes = serde_json::to_vec(value).or_kind(Kind::Failed, name)?;
        self.put(name, bytes.into()).await
    }

    /// Removes every file of a subfolder but those named, half-written ones too.
    pub async fn prune(&self, folder: &str, keep: &[String]) -> Result<()> {
        let names = match self.0.is_folder() {
            true => {
                let names =
                    self.0.on_disk("list", folder, super::folder::names_with_staging).await?;
                names.iter().map(|name| format!("{folder}/{name}")).collect()
            }
            false => self.0.list(folder).await?,
        };
        for name in names.iter().filter(|name| !keep.contains(name)) {
            self.remove(name).await?;
        }
        Ok(())
    }
}
