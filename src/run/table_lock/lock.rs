//! The table's lock and a settled log, for the commands that change an archive outside a run.

use std::sync::Arc;

use super::settle::settle;
use crate::archive::Log;
use crate::checkpoint::known_logs::Logs;
use crate::db::source::{Session, Source};
use crate::db::{self, Driver, Role, Selection, ServerId};
use crate::destination::Files;
use crate::holds::HoldIndex;
use crate::holds::escapes::TablesInUse;
use crate::holds::index::DatabaseNames;
use crate::model::error::{Error, Result};
use crate::model::schema::Family;
use crate::policy::{Config, Policy};
use crate::preflight;
use crate::run::action::Evidence;
use crate::run::context::slots;

pub struct TableLock {
    pub log: Arc<Log>,
    pub family: Arc<Family>,
    session: Session,
    logs: Logs,
    pub server: ServerId,
}

impl TableLock {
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
        slots::take_all(&mut session).await?;
        let log = logs.open(&family.root().label, Some(&server.identity)).await?;
        log.claim();
        let has_open_rows = log.unsealed().iter().any(|segment| segment.info().into.is_some());
        let destination = if has_open_rows {
            crate::destination::open(policy, &family, &mut session, Default::default()).await?
        } else {
            Arc::new(Files)
        };
        let (checkpoints, source) = (&logs.checkpoints, &mut session);
        settle(Evidence {
            checkpoints,
            log: &log,
            destination: &destination,
            server: &server,
            source,
        })
        .await?;
        Ok(Self { log, family, session, logs, server: server.identity })
    }

    /// For destroying archived rows, which a hold under another name would not keep.
    pub async fn take_to_destroy(config: &Config, policy: &Policy) -> Result<Self> {
        let mut table_lock = Self::take(config, policy).await?;
        let Self { family, session, logs, server, .. } = &mut table_lock;
        let now = HoldIndex::clock(&session.driver().server().await?);
        let index = HoldIndex::read(&logs.archive.store, now).await?;
        let relatives = session.driver().relatives(family).await?;
        let reach = TablesInUse {
            naming: &DatabaseNames::of(config, &policy.database.name),
            family,
            server,
        };
        reach.refuse_shared(&index, &relatives)?;
        reach.refuse_lost(&index, policy).await?;
        Ok(table_lock)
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
