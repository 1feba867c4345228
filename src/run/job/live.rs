//! The environment of a real run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tokio::sync::OnceCell;

use crate::archive::Store;
use crate::db::source::{Session, Source};
use crate::db::{Pool, Role, Selection};
use crate::destination::Destination;
use crate::destination::table::{Witness, register};
use crate::holds::erasures::{ErasureScreen, Erasures};
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::Family;
use crate::monitor::{self, Gate, Monitor, Progress};
use crate::policy::{Config, Policy};
use crate::preflight::{self, Plan};
use crate::run::context::environment::Environment;

pub type GateWrapper = Box<dyn FnOnce(Arc<dyn Gate>) -> Arc<dyn Gate> + Send>;

pub struct LiveEnvironment {
    pub config: Arc<Config>,
    pub policy: Arc<Policy>,
    pub store: Store,
    /// Hands preflight's connection on to the first worker.
    pub pool: Pool,
    pub progress: Arc<Progress>,
    pub wrap_gate: tokio::sync::Mutex<Option<GateWrapper>>,
    pub monitor: OnceCell<(Monitor, Arc<dyn Gate>)>,
    pub shut_out: AtomicBool,
    pub witness: Witness,
    pub is_erasure: bool,
}

#[async_trait]
impl Environment for LiveEnvironment {
    async fn inspect(&self) -> (Option<String>, Result<Plan>) {
        // Each attempt connects anew, since the address may by now lead to another server.
        self.pool.close().await;
        let inspection = preflight::inspect_through(&self.pool, &self.config, &self.policy).await;
        self.shut_out.store(inspection.is_err(), Ordering::Relaxed);
        let was_primary = self.monitor.initialized() && self.policy.action.changes_source();
        let (label, plan) = match inspection {
            // For a moment after a change of primary, the address may still lead to the old one.
            Ok(inspection) if was_primary && inspection.server.is_replica => {
                let message =
                    format!("database {} is no longer a primary", self.policy.database.name);
                let advice = "Point its url at the new primary, or at a router that follows it.";
                return (None, Err(Error::new(Kind::Disconnected, message).advise(advice)));
            }
            Ok(inspection) => (inspection.label.clone(), inspection.approve()),
            Err(error) => return (None, Err(error)),
        };
        match plan {
            Ok(plan) => (label, plan.minimums().record(&self.config).await.map(|()| plan)),
            refused => (label, refused),
        }
    }

    async fn connect(&self, role: Role, selection: &Arc<Selection>) -> Result<Box<dyn Source>> {
        let session = async {
            let driver = self.pool.take(&self.policy.database, role).await?;
            Session::prepare(driver, role, selection).await
        };
        let session = session.await;
        self.shut_out.store(session.is_err(), Ordering::Relaxed);
        let mut session = session?;
        if self.is_erasure && role == Role::Delete {
            session.overwrite_what_goes().await?;
        }
        Ok(Box::new(session))
    }

    async fn destination(
        &self,
        family: &Family,
        source: &mut dyn Source,
    ) -> Result<Arc<dyn Destination>> {
        let opened = crate::destination::open(&self.policy, family, source, self.witness.clone());
        let opened = opened.await?;
        if let Some((into, record)) = self.policy.into.as_ref().zip(opened.record()) {
            register::record(&self.store, &into.database, family, &record.table).await?;
        }
        Ok(opened)
    }

    async fn gate(&self, table: &str) -> Result<Arc<dyn Gate>> {
        let start = || async {
            let monitor = monitor::start(
                &self.config,
                &self.policy,
                &self.store,
                table,
                self.progress.clone(),
            )
            .await?;
            let gate = match self.wrap_gate.lock().await.take() {
                Some(wrap) => wrap(monitor.gate()),
                None => monitor.gate(),
            };
            Result::Ok((monitor, gate))
        };
        if let Some((monitor, _)) = self.monitor.get() {
            monitor.redial();
        }
        Ok(self.monitor.get_or_try_init(start).await?.1.clone())
    }

    async fn erasures(&self) -> Result<Option<ErasureScreen>> {
        let erasures = Erasures::of(&self.config, &self.store).await?;
        Ok(erasures
            .map(|it| ErasureScreen::for_database(it, &self.config, &self.policy.database.name)))
    }

    fn is_shut_out(&self) -> bool {
        self.shut_out.load(Ordering::Relaxed)
    }

    fn owns_table(&self, owned: bool) {
        if let Some((monitor, _)) = self.monitor.get() {
            monitor.owns_table(owned);
        }
    }
}
