//! A file on its way into the store. It appears whole, or not at all.

use bytes::Bytes;
use object_store::{ObjectStoreExt, PutPayload, WriteMultipart};

use super::Store;
use crate::model::error::Result;

/// The least that S3 accepts.
const PART: usize = 5 << 20;
const PARTS_IN_FLIGHT: usize = 2;

pub struct Upload {
    store: Store,
    path: String,
    /// A file smaller than one part goes in one request.
    start: Vec<Bytes>,
    parts: Option<WriteMultipart>,
}

impl Upload {
    pub fn new(store: &Store, path: &str) -> Self {
        Self { store: store.clone(), path: path.to_owned(), start: Vec::new(), parts: None }
    }

    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let failed = |cause| self.store.write_failure(&self.path, cause);
        self.start.push(bytes);
        if self.parts.is_none() && self.start.iter().map(Bytes::len).sum::<usize>() >= PART {
            let location = self.store.location(&self.path)?;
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
                let location = self.store.location(&self.path)?;
                self.store.objects.put(&location, PutPayload::from_iter(self.start)).await
            }
        };
        outcome.map(drop).map_err(|cause| self.store.write_failure(&self.path, cause))
    }

    pub async fn abort(self) {
        if let Some(parts) = self.parts
            && let Err(cause) = parts.abort().await
        {
            tracing::warn!("{}", self.store.failure("abort the upload of", &self.path, cause));
        }
    }
}
