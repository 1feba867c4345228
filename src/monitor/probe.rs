//! The user's own query, of a database or of Prometheus.

use std::sync::Arc;

use super::connection::MonitorConnection;
use super::prometheus::Prometheus;
use crate::db::Role;
use crate::model::error::Result;
use crate::model::health::Signal;
use crate::policy::{Policy, Probe};

pub struct Prober {
    probe: Probe,
    /// The user's SQL may be slow and must not write, so it has a connection of its own.
    pub line: Arc<MonitorConnection>,
    prometheus: Option<Prometheus>,
}

impl Prober {
    pub fn of(policy: &Policy) -> Option<Self> {
        let probe = policy.throttle.probe.clone()?;
        let url = &probe.database.as_ref().unwrap_or(&policy.database).url;
        let line = Arc::new(MonitorConnection::new(url, Role::Read));
        Some(Self { probe, line, prometheus: None })
    }

    pub fn is_prometheus(&self) -> bool {
        self.probe.prometheus.is_some()
    }

    pub async fn read(&mut self) -> Result<f64> {
        self.ask().await.map_err(|error| error.during("cannot read the signal probe"))
    }

    async fn ask(&mut self) -> Result<f64> {
        let query = self.probe.query.clone();
        let Some(address) = &self.probe.prometheus else {
            return self
                .line
                .ask(Signal::Probe, |it| Box::pin(async move { it.probe(&query).await }))
                .await;
        };
        let prometheus = match &mut self.prometheus {
            Some(prometheus) => prometheus,
            none => none.insert(Prometheus::new()?),
        };
        prometheus.read(address, &query).await
    }
}
