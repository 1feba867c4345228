//! A run's connections to its source.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::environment::Environment;
use crate::db::source::Source;
use crate::db::{Role, Selection, Server};
use crate::model::error::{Error, Kind, Result};
use crate::monitor::Progress;

/// A connection that tasks take turns at. The reader and the first worker share one where the server grants no more.
pub type SharedSource = Arc<Mutex<Box<dyn Source>>>;

/// Keeps idle connections from timing out during a pause, and notices one that is lost.
pub struct KeepAlive {
    last: Instant,
}

impl KeepAlive {
    const INTERVAL: Duration = Duration::from_secs(2);

    pub fn new() -> Self {
        Self { last: Instant::now() }
    }

    pub async fn ping(&mut self, links: &[&SharedSource]) -> Result<()> {
        if self.last.elapsed() < Self::INTERVAL {
            return Ok(());
        }
        self.last = Instant::now();
        for link in links {
            if let Ok(mut idle) = link.try_lock() {
                idle.ping().await?;
            }
        }
        Ok(())
    }
}

/// Opens connections to the server that preflight saw, and to no other.
#[derive(Clone)]
pub struct Connector {
    pub environment: Arc<dyn Environment>,
    pub selection: Arc<Selection>,
    pub server: Server,
    pub progress: Arc<Progress>,
}

impl Connector {
    pub async fn connect(&self, role: Role) -> Result<Box<dyn Source>> {
        let started = Instant::now();
        let source = self.environment.connect(role, &self.selection).await;
        self.progress.update(|now| now.connection_wait += started.elapsed());
        let mut source = source?;
        let reached = source.server().await?;
        if (&reached.identity, reached.is_replica)
            != (&self.server.identity, self.server.is_replica)
        {
            return Err(Error::new(
                Kind::Disconnected,
                "the database's address now leads to another server",
            ));
        }
        Ok(source)
    }
}
