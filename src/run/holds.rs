//! The legal holds that an attempt obeys, and watching for new ones.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::attempt::{Attempt, Link};
use super::flaw::{self, Flaw};
use super::hold_escapes::Reach;
use super::hold_index::{self, HoldIndex, Kin, KinLog};
use super::runner::{Halt, Runner};
use crate::archive::Log;
use crate::error::Result;
use crate::preflight::Plan;
use crate::schema::TableName;
use crate::selector::Hold;

const LOG_POLL: Duration = Duration::from_millis(400);
/// A listing costs more, and matters only where a database or a table has two names.
const INDEX_POLL: Duration = Duration::from_secs(2);

/// Where the holds were read, and how far.
pub(super) struct Watch {
    revisions: Vec<(Arc<Log>, u64)>,
    index: SeenIndex,
}

struct SeenIndex {
    file_names: Vec<String>,
    kin: Kin,
    /// `None` where nothing is deleted.
    relatives: Option<Vec<TableName>>,
}

/// Adopts, reads and acknowledges the holds on each table of the family. `leader` has the lock.
pub(super) async fn read(
    runner: &Runner,
    plan: &Plan,
    logs: &[Arc<Log>],
    leader: &Link,
) -> Result<(Vec<Vec<Hold>>, Watch)> {
    let (policy, server, store) = (&runner.policy, plan.server(), &runner.logs.store);
    let now = HoldIndex::clock(server);
    let (family, index) = (&plan.selection().family, HoldIndex::read(store, now).await?);
    let reach = Reach { naming: &runner.logs.naming, family, server: &server.identity };
    let relatives = match leader.lock().await.driver() {
        Some(driver) => reach.refuse_escapes(&index, policy, driver).await?,
        None => None,
    };
    let kin = index.kin(reach.naming, policy, family, &[&server.identity]);
    let (mut revisions, mut unanswered, mut holds) = (Vec::new(), Vec::new(), Vec::new());
    for own in logs {
        for KinLog { log, is_alias, shares_locks } in kin.logs(store, own.table()).await? {
            own.adopt_holds(&log, is_alias, now).await?;
            if is_alias {
                // An acknowledgement speaks for whoever holds that database's lock.
                let watched = if shares_locks { &mut revisions } else { &mut unanswered };
                watched.push((log.clone(), log.hold_revision()));
            }
        }
        revisions.push((own.clone(), own.hold_revision()));
        holds.push(own.holds(now).await?);
    }
    if flaw::is(Flaw::IgnoresHolds) {
        holds.iter_mut().for_each(Vec::clear);
    }
    // We still have the lock after reading them, so any later runner reads them too.
    leader.lock().await.ping().await?;
    for (log, revision) in revisions.iter().filter(|(_, revision)| *revision > 0) {
        log.acknowledge_holds(*revision).await?;
    }
    revisions.extend(unanswered);
    let index = SeenIndex { file_names: index.file_names, kin, relatives };
    Ok((holds, Watch { revisions, index }))
}

impl Watch {
    /// Restarts the attempt once its holds have changed.
    pub(super) fn start(self, attempt: &Arc<Attempt>) -> JoinSet<()> {
        let mut watchers = JoinSet::new();
        for (log, revision) in self.revisions {
            watchers.spawn(halt_after(attempt.clone(), new_revision(log, revision)));
        }
        let change = new_kin(attempt.clone(), self.index);
        watchers.spawn(halt_after(attempt.clone(), change));
        watchers
    }
}

async fn halt_after(attempt: Arc<Attempt>, change: impl Future<Output = Result<()>>) {
    attempt.halt(match change.await {
        Ok(()) => Halt::Restart("the legal holds changed"),
        Err(error) => error.during("cannot read the legal holds").into(),
    });
}

async fn new_revision(log: Arc<Log>, revision: u64) -> Result<()> {
    while log.hold_revision() == revision {
        tokio::time::sleep(LOG_POLL).await;
        log.refresh().await?;
    }
    if flaw::is(Flaw::AcknowledgesEarly) {
        log.acknowledge_holds(log.hold_revision()).await?;
    }
    Ok(())
}

async fn new_kin(attempt: Arc<Attempt>, mut seen: SeenIndex) -> Result<()> {
    let (Runner { logs, policy, .. }, family) = (&*attempt.runner, &attempt.selection.family);
    let reach = Reach { naming: &logs.naming, family, server: &attempt.server.identity };
    loop {
        tokio::time::sleep(INDEX_POLL).await;
        if hold_index::file_names(&logs.store).await? == seen.file_names {
            continue;
        }
        let index = HoldIndex::read(&logs.store, HoldIndex::clock(&attempt.server)).await?;
        if index.kin(reach.naming, policy, family, &[reach.server]) != seen.kin
            || seen.relatives.as_ref().is_some_and(|it| reach.refuse_shared(&index, it).is_err())
        {
            return Ok(());
        }
        seen.file_names = index.file_names;
    }
}
