//! Where checkpoint records are kept. The simulation has its own.

use async_trait::async_trait;

use crate::model::error::Result;

/// Where records are kept: JSON values, each under a group and a name.
#[async_trait]
pub trait RecordStore: Send + Sync {
    async fn put(&self, group: &str, name: &str, value: String) -> Result<()>;

    async fn list(&self, group: &str) -> Result<Vec<(String, String)>>;

    /// Removes one record, or the whole group.
    async fn remove(&self, group: &str, name: Option<&str>) -> Result<()>;

    /// Leaves no trace of removed records on disk.
    async fn scrub(&self) -> Result<()>;

    /// Changes whenever finished writes may have been undone. `None` if that cannot be known.
    fn epoch(&self) -> Option<String>;
}
