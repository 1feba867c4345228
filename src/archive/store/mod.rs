//! A folder or a bucket, behind one small interface. Paths are relative, with `/` between parts.

mod cloud;
mod control;
mod folder;
mod keys;
pub mod names;
mod replies;
mod resend;
mod upload;
mod versions;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
pub use control::Control;
use futures_util::{StreamExt, TryStreamExt};
pub use names::{escape, unescape};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutResult};
pub use replies::is_cold;
pub use upload::Upload;

use self::cloud::Bucket;
use self::versions::OldVersion;
use super::compute::compute;
use super::encryption::Keyring;
use crate::model::error::{Context, Error, Kind, Result};
use crate::policy::Location;

/// A file of `.erasures/` can be this large.
const LARGEST_SIDE_FILE: u64 = 1 << 30;

#[derive(Clone)]
pub struct Store {
    /// `None` for a folder.
    bucket: Option<Arc<Bucket>>,
    keys: Arc<Keyring>,
    /// Whether a write was given a version id.
    keeps_versions: Arc<AtomicBool>,
    objects: Arc<dyn ObjectStore>,
    /// Empty, or ends with `/`.
    prefix: Arc<str>,
    /// What stands before the prefix in a message: `/` for a folder.
    origin: Arc<str>,
    /// After a failed flush the system may report the next one as good, so no log entry follows it.
    disk_error: Arc<OnceLock<Error>>,
}

impl Store {
    /// Creates nothing until the first write.
    pub(super) fn open(location: &Location) -> Result<Self> {
        match location {
            Location::Folder(path) => {
                let activity = format!("cannot use {} as an archive", path.display());
                let root = folder::resolve(path).or_kind(Kind::Refused, &activity)?;
                let root = Path::from_absolute_path(root).or_kind(Kind::Refused, &activity)?;
                Ok(Self::at(Arc::new(LocalFileSystem::new().with_fsync(true)), "/", &root))
            }
            Location::Bucket(url) => {
                let activity = format!("cannot use {url} as an archive");
                let (scheme, place) = url.split_once("://").unwrap_or_default();
                let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
                let bucket = Bucket::open(scheme, name).map_err(|error| error.during(&activity))?;
                let prefix = Path::parse(prefix).or_kind(Kind::Refused, &activity)?;
                let store = Self::at(bucket.objects(), &format!("{scheme}://{name}/"), &prefix);
                Ok(Self { bucket: Some(Arc::new(bucket)), ..store })
            }
        }
    }

    #[cfg(test)]
    pub fn over(objects: Arc<dyn ObjectStore>) -> Self {
        Self::at(objects, "memory:", &Path::ROOT)
    }

    fn at(objects: Arc<dyn ObjectStore>, origin: &str, root: &Path) -> Self {
        let prefix = if root.is_root() { String::new() } else { format!("{root}/") };
        let (bucket, keys, keeps_versions, disk_error) = Default::default();
        let (prefix, origin) = (prefix.into(), origin.into());
        Self { bucket, keys, keeps_versions, objects, prefix, origin, disk_error }
    }

    pub fn is_folder(&self) -> bool {
        &*self.origin == "/"
    }

    /// A path in full, for a message.
    pub fn describe(&self, path: &str) -> String {
        format!("{}{}{path}", self.origin, self.prefix).trim_end_matches('/').to_owned()
    }

    /// This folder's URL, as Hadoop and Spark spell it.
    pub fn hadoop_address(&self) -> String {
        let origin = self.bucket.as_ref().map_or("file:///".to_owned(), |it| it.hadoop_origin());
        format!("{origin}{}", self.prefix).trim_end_matches('/').to_owned()
    }

    pub fn control(&self, database: &str, table: &str) -> Control {
        Control(self.within(&format!("{}/{}/control", escape(database), escape(table))))
    }

    /// No database's folder starts with a dot.
    pub fn hold_index(&self) -> Control {
        Control(self.within(".holds"))
    }

    pub fn minimum_index(&self) -> Control {
        Control(self.within(".minimums"))
    }

    /// The tables that have a folder under a database, with or without a log.
    pub async fn table_folders(&self, database: &str) -> Result<Vec<String>> {
        Ok(self
            .children(&escape(database))
            .await?
            .0
            .iter()
            .filter_map(|name| unescape(name))
            .collect())
    }

    /// The files at the archive's root, in full. None is ours.
    pub async fn loose_files(&self) -> Result<Vec<String>> {
        Ok(self.children("").await?.1.iter().map(|name| self.describe(name)).collect())
    }

    /// Two runners could overwrite each other's entries in a store that ignores create-if-absent.
    pub async fn check_create_if_absent(&self, database: &str, table: &str) -> Result<()> {
        if self.is_folder() {
            return Ok(());
        }
        let Control(control) = self.control(database, table);
        // The file stays, so that later probes write nothing and leave no versions.
        let probe = || control.create("probe", Bytes::from_static(b"1"));
        if probe().await? && probe().await? {
            let store = self.describe("");
            let message = format!("{store} overwrites a file that it was told only to create");
            return Err(Error::refused(message).advise(
                "Nothing was changed. The log needs a store that honours `If-None-Match: *`, \
                 as Amazon S3 and MinIO do.",
            ));
        }
        Ok(())
    }

    pub fn within(&self, folder: &str) -> Self {
        Self { prefix: format!("{}{folder}/", self.prefix).into(), ..self.clone() }
    }

    /// A file over `limit` bytes is damage, and is not read.
    pub async fn get(&self, path: &str, limit: u64) -> Result<Option<Bytes>> {
        let too_large = || {
            let (place, mebibytes) = (self.describe(path), limit >> 20);
            Error::damage(format!("{place} is larger than the limit of {mebibytes} MiB"))
        };
        if self.is_folder() {
            let read = move |path: &std::path::Path| match folder::size(path)? {
                Some(size) if size > limit => Ok(Some(None)),
                Some(_) => match std::fs::read(path) {
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
                    bytes => Ok(Some(Some(Bytes::from(bytes?)))),
                },
                None => Ok(None),
            };
            let found = self.on_disk("read", path, read).await?;
            return found.map(|bytes| bytes.ok_or_else(too_large)).transpose();
        }
        let failed = |cause| self.failure("read", path, cause);
        match self.objects.get(&self.location(path)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(failed(cause)),
            Ok(found) if found.meta.size > limit => Err(too_large()),
            Ok(found) => found.bytes().await.map(Some).map_err(failed),
        }
    }

    pub async fn get_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let bytes = self.objects.get_range(&self.location(path)?, range).await;
        bytes.map_err(|cause| self.failure("read", path, cause))
    }

    pub async fn size(&self, path: &str) -> Result<Option<u64>> {
        if self.is_folder() {
            return self.on_disk("read", path, folder::size).await;
        }
        match self.objects.head(&self.location(path)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(self.failure("read", path, cause)),
            Ok(found) => Ok(Some(found.size)),
        }
    }

    /// Changes when the file is replaced or written to. `None` if it is missing.
    pub async fn stamp(&self, path: &str) -> Result<Option<String>> {
        if self.is_folder() {
            return self.on_disk("read", path, folder::stamp).await;
        }
        match self.objects.head(&self.location(path)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(self.failure("read", path, cause)),
            Ok(found) => Ok(Some(format!("{:?}", (found.size, found.e_tag, found.last_modified)))),
        }
    }

    /// Makes the names in this folder durable, whoever created them.
    pub async fn flush(&self) -> Result<()> {
        self.check_disk()?;
        if self.is_folder() {
            self.on_disk("flush", "", |path| std::fs::File::open(path)?.sync_all()).await?;
        }
        Ok(())
    }

    /// Whether the store gave the file a version id, and so may keep it after it is removed.
    pub async fn is_versioned(&self, path: &str) -> Result<bool> {
        let found = self.objects.head(&self.location(path)?).await;
        let found = found.map_err(|cause| self.failure("read", path, cause))?;
        Ok(found.version.is_some_and(|version| version != "null"))
    }

    /// Of every file below a folder.
    pub async fn old_versions(&self, folder: &str) -> Result<Vec<OldVersion>> {
        let Some(bucket) = &self.bucket else { return Ok(Vec::new()) };
        let found = bucket.old_versions(&format!("{}/", self.location(folder)?)).await?;
        let relative = |OldVersion { path, id }| {
            Some(OldVersion { path: path.strip_prefix(&*self.prefix)?.to_owned(), id })
        };
        Ok(found.into_iter().filter_map(relative).collect())
    }

    pub async fn remove_version(&self, version: &OldVersion) -> Result<()> {
        let Some(bucket) = &self.bucket else { return Ok(()) };
        bucket.remove_version(self.location(&version.path)?.as_ref(), &version.id).await
    }

    fn note_version(&self, written: PutResult) {
        if written.version.is_some_and(|version| version != "null") {
            self.keeps_versions.store(true, Ordering::Relaxed);
        }
    }

    pub async fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        let outcome = self.objects.put(&self.location(path)?, bytes.into()).await;
        outcome.map(|it| self.note_version(it)).map_err(|cause| self.write_failure(path, cause))
    }

    /// False if the file exists. After an error it may have been created, or may be yet.
    pub async fn create(&self, path: &str, bytes: Bytes) -> Result<bool> {
        self.check_disk()?;
        let location = self.location(path)?;
        match self.objects.put_opts(&location, bytes.into(), PutMode::Create.into()).await {
            Ok(written) => {
                self.note_version(written);
                Ok(true)
            }
            Err(cause) if self.is_folder() && folder::has_no_hard_links(&cause) => {
                let message = format!("cannot make a hard link in {}: {cause}", self.describe(""));
                Err(Error::refused(message).advise(
                    "The log needs hard links, so that no entry is ever overwritten. Use a file \
                     system that has them, such as ext4, XFS or NFS, or name a bucket by its URL.",
                ))
            }
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(cause) => Err(self.write_failure(path, cause)),
        }
    }

    pub async fn remove(&self, path: &str) -> Result<()> {
        if self.is_folder() {
            // The staged copy goes first, since a slow writer may yet move it into place.
            if let Some(staging) = names::staging_path(path) {
                self.on_disk("remove", &staging, folder::remove).await?;
            }
            return self.on_disk("remove", path, folder::remove).await;
        }
        match self.objects.delete(&self.location(path)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(self.failure("remove", path, cause)),
        }
    }

    /// Removes what a writer that was killed left of a file, and never the file itself.
    pub async fn remove_staging(&self, path: &str) -> Result<()> {
        if self.is_folder() {
            self.on_disk("tidy", path, folder::remove_staging).await?;
        }
        Ok(())
    }

    /// Every file below a folder, in order.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.list_after(folder, None).await
    }

    pub async fn list_after(&self, folder: &str, after: Option<&str>) -> Result<Vec<String>> {
        let location = self.location(folder)?;
        let found = match after {
            Some(path) => self.objects.list_with_offset(Some(&location), &self.location(path)?),
            None => self.objects.list(Some(&location)),
        };
        let paths = found.map_ok(|found| self.relative(&found.location)).try_collect().await;
        let mut paths: Vec<_> = paths.map_err(|cause| self.failure("list", folder, cause))?;
        paths.sort_unstable();
        Ok(paths)
    }

    pub async fn has_files(&self, folder: &str) -> Result<bool> {
        let first = self.objects.list(Some(&self.location(folder)?)).next().await.transpose();
        Ok(first.map_err(|cause| self.failure("list", folder, cause))?.is_some())
    }

    /// The folders and the files that lie directly in a folder.
    pub async fn children(&self, folder: &str) -> Result<(Vec<String>, Vec<String>)> {
        let found = self.objects.list_with_delimiter(Some(&self.location(folder)?)).await;
        let found = found.map_err(|cause| self.failure("list", folder, cause))?;
        let name = |path: &Path| path.filename().unwrap_or_default().to_owned();
        let files = found.objects.iter().map(|file| name(&file.location)).collect();
        // A volume's own folder, which only root may read. `escape` never gives this name.
        let folders = found.common_prefixes.iter().map(name).filter(|name| name != "lost+found");
        Ok((folders.collect(), files))
    }

    pub async fn on_disk<T: Send + 'static>(
        &self,
        verb: &str,
        path: &str,
        work: impl FnOnce(&std::path::Path) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let full = format!("/{}", self.location(path)?);
        let outcome = compute(move || Ok(work(full.as_ref()))).await?;
        outcome.map_err(|cause| self.plain_failure(verb, path, cause))
    }

    fn relative(&self, location: &Path) -> String {
        location.as_ref().strip_prefix(&*self.prefix).unwrap_or_default().to_owned()
    }

    /// Rejects `..`, so no name leads out of the archive.
    fn location(&self, path: &str) -> Result<Path> {
        Path::parse(format!("{}{path}", self.prefix)).or_kind(Kind::Damage, "not an archive path")
    }

    fn check_disk(&self) -> Result<()> {
        self.disk_error.get().cloned().map_or(Ok(()), Err)
    }

    fn write_failure(&self, path: &str, cause: object_store::Error) -> Error {
        let is_disk_error = self.is_folder() && folder::is_disk_error(&cause);
        let error = self.failure("write", path, cause);
        if !is_disk_error {
            return error;
        }
        let advice = "Deleting has stopped. Check the disk, and then run `ebbtide verify`.";
        self.disk_error.get_or_init(|| error.advise(advice)).clone()
    }

    fn failure(&self, verb: &str, path: &str, cause: object_store::Error) -> Error {
        match &self.bucket {
            Some(bucket) => replies::explain(&bucket.cloud, verb, &self.describe(path), cause),
            None => self.plain_failure(verb, path, cause),
        }
    }

    fn plain_failure(
        &self,
        verb: &str,
        path: &str,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Error {
        let message = format!("cannot {verb} {}: {cause}", self.describe(path));
        Error::new(Kind::Storage, message).caused_by(cause)
    }
}
