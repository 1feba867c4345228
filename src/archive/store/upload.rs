//! A file on its way into the store. It appears whole, or not at all.

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::{ObjectStoreExt, PutPayload, WriteMultipart};

use super::names::staging_path;
use super::{Store, folder};
use crate::model::error::Result;

/// The least that S3 accepts.
const PART: usize = 5 << 20;
const PARTS_IN_FLIGHT: usize = 2;

pub struct Upload {
    store: Store,
    path: String,
    /// Where it is written. In a folder, that is out of sight of whoever reads `data/`.
    staging: String,
    /// A file smaller than one part goes in one request.
    start: Vec<Bytes>,
    parts: Option<WriteMultipart>,
}

impl Upload {
    pub fn new(store: &Store, path: &str) -> Self {
        let staging = staging_path(path).filter(|_| store.is_folder());
        let (staging, path) = (staging.unwrap_or_else(|| path.to_owned()), path.to_owned());
        Self { store: store.clone(), path, staging, start: Vec::new(), parts: None }
    }

    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let failed = |cause| self.store.write_failure(&self.path, cause);
        self.start.push(bytes);
        if self.parts.is_none() && self.start.iter().map(Bytes::len).sum::<usize>() >= PART {
            let location = self.store.location(&self.staging)?;
            let upload = self.store.objects.put_multipart(&location).await.map_err(failed)?;
            self.parts = Some(WriteMultipart::new_with_chunk_size(upload, PART));
        }
        if let Some(parts) = &mut self.parts {
            for bytes in self.start.drain(..) {
                parts.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(failed)?;
                parts.put(bytes);
            }
        }
        Ok(())
    }

    pub async fn finish(self) -> Result<()> {
        let outcome = match self.parts {
            Some(parts) => match parts.finish().await {
                // A completion that was sent again finds its upload gone. Reading back tells the rest.
                Err(_)
                    if !self.store.is_folder() && self.store.size(&self.path).await?.is_some() =>
                {
                    return Ok(());
                }
                outcome => outcome,
            },
            None => {
                let location = self.store.location(&self.staging)?;
                self.store.objects.put(&location, PutPayload::from_iter(self.start)).await
            }
        };
        outcome.map_err(|cause| self.store.write_failure(&self.path, cause))?;
        if self.staging != self.path {
            move_into_place(&self.store, &self.staging, &self.path).await?;
        }
        Ok(())
    }

    pub async fn abort(self) {
        if let Some(parts) = self.parts
            && let Err(cause) = parts.abort().await
        {
            tracing::warn!("{}", self.store.failure("abort the upload of", &self.path, cause));
        }
    }
}

async fn move_into_place(store: &Store, staging: &str, path: &str) -> Result<()> {
    let (from, to) = (store.location(staging)?, store.location(path)?);
    match store.objects.rename(&from, &to).await {
        Err(cause) if folder::crosses_devices(&cause) => {
            // `data/` is a volume of its own, so the file has to be written there after all.
            let bytes = store.objects.get(&from).await;
            let failed = |cause| store.write_failure(path, cause);
            let mut pieces = bytes.map_err(failed)?.into_stream();
            let upload = store.objects.put_multipart(&to).await.map_err(failed)?;
            let mut parts = WriteMultipart::new_with_chunk_size(upload, PART);
            while let Some(piece) = pieces.try_next().await.map_err(failed)? {
                parts.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(failed)?;
                parts.put(piece);
            }
            parts.finish().await.map_err(failed)?;
            store.remove(staging).await
        }
        outcome => outcome.map_err(|cause| store.write_failure(path, cause)),
    }
}
