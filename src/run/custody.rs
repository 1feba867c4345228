//! The table's lock and a settled log, for the commands that change an archive outside a run.

use std::sync::Arc;

use super::hold_escapes::Reach;
use super::hold_index::HoldIndex;
use super::into::Destination;
use super::lock;
use super::logs::Logs;
use super::settle::Settling;
use crate::archive::Log;
use crate::db::ServerId;
use crate::db::source::{Session, Source};
use crate::db::{self, Driver, Role, Selection};
use crate::error::{Error, Result};
use crate::policy::{Config, Policy};
use crate::preflight;
use crate::schema::Family;

pub struct Custody {
    pub log: Arc<Log>,
    pub family: Arc<Family>,
    session: Session,
    logs: Logs,
    pub server: ServerId,
}

impl Custody {
    /// Fails with `Kind::Busy` while a runner holds the table.
    pub async fn take(config: &Config, policy: &Policy) -> Result<Self> {
        let logs = Logs::new(config, &policy.database.name).await?;
        let mut driver = db::connect(&policy.database.url, Role::Delete).await?;
        let server = driver.server().await?;
        if server.is_replica {
            let message = format!(
                "the database {} is a replica, where the table's lock would exclude nobody",
                policy.database.name
            );
            return Err(Error::refused(message)
                .advise("Nothing was changed. Point the policy at the primary."));
        }
        let family = Arc::new(preflight::family(&mut *driver, policy).await?);
        let mut session = Session::new(driver, Arc::new(Selection::everything(family.clone())));
        lock::take_all(&mut session).await?;
        let log = logs.open(&family.root().label, Some(&server.identity)).await?;
        log.claim();
        let has_open_rows = log.unsealed().iter().any(|segment| segment.info().into.is_some());
        let destination = if has_open_rows {
            Destination::open(policy, &family, &mut session).await?
        } else {
            None
        };
        Settling {
            logs: &logs,
            log: &log,
            table: &family.root().label,
            server: &server,
            destination: destination.as_deref(),
        }
        .run(&mut session)
        .await?;
        Ok(Self { log, family, session, logs, server: server.identity })
    }

    /// For destroying archived rows, which a hold under another name would not keep.
    pub async fn take_to_destroy(config: &Config, policy: &Policy) -> Result<Self> {
        let mut custody = Self::take(config, policy).await?;
        let Self { family, session, logs, server, .. } = &mut custody;
        let now = HoldIndex::clock(&session.driver().server().await?);
        let index = HoldIndex::read(&logs.store, now).await?;
        let relatives = session.driver().relatives(family).await?;
        let reach = Reach { naming: &logs.naming, family, server };
        reach.refuse_shared(&index, &relatives)?;
        reach.refuse_lost(&index, policy).await?;
        Ok(custody)
    }

    /// The connection that holds the lock.
    pub fn driver(&mut self) -> &mut dyn Driver {
        self.session.driver()
    }

    /// Wipes the keys that checkpoints hold of this table's rows.
    pub async fn forget_positions(&self) -> Result<()> {
        for table in self.family.tables() {
            self.logs.checkpoints.forget_positions(&self.logs.place(&table.label)).await?;
        }
        Ok(())
    }

    pub async fn release(mut self) {
        self.logs.remember(&self.family.root().label, &self.server, &self.log).await;
        self.session.close().await;
    }
}
