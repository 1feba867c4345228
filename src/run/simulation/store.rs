//! An object store whose writes fail, succeed and say that they failed, or land after a crash.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::world::Shared;

pub(super) struct FaultyStore(pub(super) Shared);

fn fault(world: &Shared) -> Result<()> {
    match world.strikes(|weather| weather.store_faults) {
        true => Err(Error::Generic { store: "simulated", source: "the request failed".into() }),
        false => Ok(()),
    }
}

/// What a request reads.
fn visible(world: &Shared, location: Option<&Path>) -> Arc<InMemory> {
    let world = world.lock();
    match world.loss.hides(location.map_or("", Path::as_ref)) {
        true => Arc::default(),
        false => world.objects.clone(),
    }
}

/// What a request changes.
fn writable(world: &Shared) -> Result<Arc<InMemory>> {
    let world = world.lock();
    match world.loss.is_unmounted {
        true => Err(Error::Generic { store: "simulated", source: "it is not mounted".into() }),
        false => Ok(world.objects.clone()),
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        fault(&self.0)?;
        let (world, location) = (self.0.clone(), location.clone());
        // A request that has left goes on without its sender.
        let request = tokio::spawn(async move {
            world.delay().await;
            let result = writable(&world)?.put_opts(&location, payload.clone(), options).await?;
            world.lock().object_written(location.as_ref(), Bytes::from(payload));
            fault(&world).map(|()| result)
        });
        request.await.unwrap_or_else(|task| std::panic::resume_unwind(task.into_panic()))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.delay().await;
        if self.0.roll(0..4) == 0 {
            fault(&self.0)?;
        }
        visible(&self.0, Some(location)).get_opts(location, options).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let world = self.0.clone();
        let delete = move |location: Path| {
            let world = world.clone();
            async move {
                world.delay().await;
                fault(&world)?;
                writable(&world)?.delete(&location).await?;
                world.lock().object_removed(location.as_ref());
                fault(&world).map(|()| location)
            }
        };
        locations.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        visible(&self.0, prefix).list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        visible(&self.0, prefix).list_with_delimiter(prefix).await
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        panic!("no simulated file is large enough for parts")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        panic!("the archive never copies an object")
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("simulated")
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
