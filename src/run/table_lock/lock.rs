//! The table's lock and a settled log, for the commands that change an archive outside a run.

use std::sync::Arc;

use super::settle::{Settler, settle};
use crate::archive::Log;
use crate::checkpoint::known_logs::Logs;
use crate::db::source::{Session, Source};
use crate::db::{self, Driver, Role, Selection, ServerId};
use crate::destination::Files;
use crate::holds::HoldIndex;
use crate::holds::escapes::TablesInUse;
use crate::holds::index::DatabaseNames;
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::{Family, Member};
use crate::policy::{Config, Database, Policy};
use crate::preflight::{self, Minimums};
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
        Self::take_tables(config, &policy.database, Some(policy), None).await
    }

    /// `archived` stands in for the policy's tables where there is no policy, or they are gone.
    async fn take_tables(
        config: &Config,
        database: &Database,
        policy: Option<&Policy>,
        archived: Option<Arc<Family>>,
    ) -> Result<Self> {
        let logs = Logs::new(config, &database.name).await?;
        let mut driver = db::connect(&database.url, Role::Delete).await?;
        let server = driver.server().await?;
        if server.is_replica {
            let message = format!(
                "the database {} is a replica, where the table's lock would exclude nobody",
                database.name
            );
            return Err(Error::refused(message)
                .advise("Nothing was changed. Point the policy at the primary."));
        }
        let live = match policy {
            Some(policy) => preflight::family(&mut *driver, policy).await,
            None => Err(Error::refused("no policy names the table, and nothing is archived of it")),
        };
        let (family, policy) = match (live, archived) {
            (Err(error), Some(archived)) if error.kind == Kind::Refused => (archived, None),
            (live, _) => (Arc::new(live?), policy),
        };
        // Settling compares a hashed copy with its row.
        let privacy_key = config.privacy_key("settling").ok();
        let selection = Selection { privacy_key, ..Selection::everything(family.clone()) };
        let mut session = Session::new(driver, Arc::new(selection));
        slots::take_all(&mut session).await?;
        let log = logs.open(&family.root().label, Some(&server.identity)).await?;
        log.check_keys()?;
        log.claim();
        let has_open_rows = log.unsealed().iter().any(|segment| segment.info().into.is_some());
        let destination = if has_open_rows {
            let policy = policy.ok_or_else(|| {
                let table = log.table();
                Error::refused(format!("a run left rows of {table} half moved to a history table"))
                    .advise("Nothing was changed. Run the policy that did so once more.")
            })?;
            crate::destination::open(policy, &family, &mut session, Default::default()).await?
        } else {
            Arc::new(Files)
        };
        let (checkpoints, source) = (&logs.checkpoints, &mut session);
        let evidence =
            Evidence { checkpoints, log: &log, destination: &destination, server: &server, source };
        settle(evidence, Settler { policy, returning: None }).await?;
        Ok(Self { log, family, session, logs, server: server.identity })
    }

    /// For destroying archived rows, which a hold under another name would not keep. The tables
    /// may have no policy or be gone. `archived` is how their log last described them.
    pub async fn take_archive(
        config: &Config,
        database: &Database,
        policy: Option<&Policy>,
        archived: Option<Arc<Family>>,
    ) -> Result<Self> {
        let mut table_lock = Self::take_tables(config, database, policy, archived).await?;
        let Self { family, session, logs, server, .. } = &mut table_lock;
        let now = HoldIndex::clock(&session.driver().server().await?);
        let index = HoldIndex::read(&logs.archive.store, now).await?;
        let mut standing = Family { members: Vec::new() };
        for member in &family.members {
            let is_there = session.driver().describe(&member.table.name).await?.is_some();
            standing
                .members
                .extend(is_there.then(|| Member::new(member.table.clone(), None, vec![])));
        }
        let relatives = match standing.members.is_empty() {
            true => Vec::new(),
            false => session.driver().relatives(&standing).await?,
        };
        let reach =
            TablesInUse { naming: &DatabaseNames::of(config, &database.name), family, server };
        reach.refuse_shared(&index, &relatives)?;
        if let Some(policy) = policy {
            reach.refuse_lost(&index, policy).await?;
        }
        let minimums = Minimums::load(config, &database.name, family, Some(session.driver()));
        minimums.await?.record(config).await?;
        table_lock.log.refresh().await?;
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
