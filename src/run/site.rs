//! How the loop reaches a database and its throttle. The simulation has a site of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::into::Destination;
use super::pace::{self, Pacer};
use super::{Gate, Progress};
use crate::archive::Store;
use crate::db::source::{Session, Source};
use crate::db::{Role, Selection};
use crate::error::Result;
use crate::policy::{Config, Policy};
use crate::preflight::{self, Plan};
use crate::schema::Family;

#[async_trait]
pub(super) trait Site: Send + Sync {
    /// Runs preflight. The table's label comes back with a refusal too, if the table was found.
    async fn inspect(&self) -> (Option<String>, Result<Plan>);

    async fn connect(&self, role: Role, selection: &Arc<Selection>) -> Result<Box<dyn Source>>;

    /// The tables of `into`, locked, if the policy has any.
    async fn destination(
        &self,
        family: &Family,
        source: &mut dyn Source,
    ) -> Result<Option<Arc<Destination>>>;

    /// The same gate for every attempt of a run.
    async fn gate(&self, table: &str) -> Result<Arc<dyn Gate>>;

    fn owns_table(&self, _owned: bool) {}

    /// Whether the last try to reach the database failed.
    fn is_shut_out(&self) -> bool {
        false
    }
}

pub type GateWrapper = Box<dyn FnOnce(Arc<dyn Gate>) -> Arc<dyn Gate> + Send>;

pub(super) struct LiveSite {
    pub(super) config: Arc<Config>,
    pub(super) policy: Arc<Policy>,
    pub(super) store: Store,
    pub(super) progress: Arc<Progress>,
    pub(super) wrap_gate: tokio::sync::Mutex<Option<GateWrapper>>,
    pub(super) pacer: OnceCell<(Pacer, Arc<dyn Gate>)>,
    pub(super) shut_out: AtomicBool,
}

#[async_trait]
impl Site for LiveSite {
    async fn inspect(&self) -> (Option<String>, Result<Plan>) {
        let inspection = preflight::inspect(&self.config, &self.policy).await;
        self.shut_out.store(inspection.is_err(), Ordering::Relaxed);
        match inspection {
            Ok(inspection) => (inspection.label.clone(), inspection.approve()),
            Err(error) => (None, Err(error)),
        }
    }

    async fn connect(&self, role: Role, selection: &Arc<Selection>) -> Result<Box<dyn Source>> {
        let session = Session::open(&self.policy.database.url, role, selection).await;
        self.shut_out.store(session.is_err(), Ordering::Relaxed);
        Ok(Box::new(session?))
    }

    async fn destination(
        &self,
        family: &Family,
        source: &mut dyn Source,
    ) -> Result<Option<Arc<Destination>>> {
        Destination::open(&self.policy, family, source).await
    }

    async fn gate(&self, table: &str) -> Result<Arc<dyn Gate>> {
        let start = || async {
            let pacer =
                pace::start(&self.config, &self.policy, &self.store, table, self.progress.clone())
                    .await?;
            let gate = match self.wrap_gate.lock().await.take() {
                Some(wrap) => wrap(pacer.gate()),
                None => pacer.gate(),
            };
            Result::Ok((pacer, gate))
        };
        Ok(self.pacer.get_or_try_init(start).await?.1.clone())
    }

    fn is_shut_out(&self) -> bool {
        self.shut_out.load(Ordering::Relaxed)
    }

    fn owns_table(&self, owned: bool) {
        if let Some((pacer, _)) = self.pacer.get() {
            pacer.owns_table(owned);
        }
    }
}
