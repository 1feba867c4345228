//! How a run reaches its database, its destination and its throttle. The simulation has its own.

use std::sync::Arc;

use async_trait::async_trait;

use crate::db::source::Source;
use crate::db::{Role, Selection};
use crate::destination::Destination;
use crate::model::error::Result;
use crate::model::schema::Family;
use crate::monitor::Gate;
use crate::preflight::Plan;

#[async_trait]
pub trait Environment: Send + Sync {
    /// Runs preflight. The table's label comes back with a refusal too, if the table was found.
    async fn inspect(&self) -> (Option<String>, Result<Plan>);

    async fn connect(&self, role: Role, selection: &Arc<Selection>) -> Result<Box<dyn Source>>;

    /// Where archived rows go, checked and locked.
    async fn destination(
        &self,
        family: &Family,
        source: &mut dyn Source,
    ) -> Result<Arc<dyn Destination>>;

    /// The same gate for every attempt of a run.
    async fn gate(&self, table: &str) -> Result<Arc<dyn Gate>>;

    /// The erasures that the archive remembers, if any.
    async fn erasures(&self) -> Result<Option<crate::holds::erasures::ErasureScreen>>;

    fn owns_table(&self, _owned: bool) {}

    /// Whether the last try to reach the database failed.
    fn is_shut_out(&self) -> bool {
        false
    }
}
