//! The legal holds that an attempt obeys, and watching for new ones.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::attempt::{Attempt, Link};
use super::hold_index::{self, HoldIndex, Kin, KinLog};
use super::runner::{Halt, Runner};
use crate::archive::Log;
use crate::error::Result;
use crate::preflight::Plan;
use crate::selector::Hold;

const LOG_POLL: Duration = Duration::from_millis(400);
/// A listing costs more, and matters only where a database has two names.
const INDEX_POLL: Duration = Duration::from_secs(2);

/// Where the holds were read, and how far.
pub(super) struct Watch {
    revisions: Vec<(Arc<Log>, u64)>,
    index_files: Vec<String>,
    kin: Kin,
}

/// Adopts, reads and acknowledges the holds on each table of the family. `leader` has the lock.
pub(super) async fn read(
    runner: &Runner,
    plan: &Plan,
    logs: &[Arc<Log>],
    leader: &Link,
) -> Result<(Vec<Vec<Hold>>, Watch)> {
    let (policy, server, store) = (&runner.policy, plan.server(), &runner.logs.store);
    let (family, index) = (&plan.selection().family, HoldIndex::read(store, server.now).await?);
    if let Some(session) = leader.lock().await.session() {
        index.refuse_renamed(policy, family, &server.identity, session.driver()).await?;
    }
    let kin = index.kin(&runner.logs.policies, policy, family, &[&server.identity]);
    let (mut revisions, mut unanswered, mut holds) = (Vec::new(), Vec::new(), Vec::new());
    for own in logs {
        for KinLog { log, is_alias, shares_locks } in kin.logs(store, own.table()).await? {
            own.adopt_holds(&log, is_alias).await?;
            if is_alias {
                // An acknowledgement speaks for whoever holds that database's lock.
                let watched = if shares_locks { &mut revisions } else { &mut unanswered };
                watched.push((log.clone(), log.hold_revision()));
            }
        }
        revisions.push((own.clone(), own.hold_revision()));
        holds.push(own.holds(server.now).await?);
    }
    // We still have the lock after reading them, so any later runner reads them too.
    leader.lock().await.ping().await?;
    for (log, revision) in revisions.iter().filter(|(_, revision)| *revision > 0) {
        log.acknowledge_holds(*revision).await?;
    }
    revisions.extend(unanswered);
    Ok((holds, Watch { revisions, index_files: index.file_names, kin }))
}

impl Watch {
    /// Restarts the attempt once its holds have changed.
    pub(super) fn start(self, attempt: &Arc<Attempt>) -> JoinSet<()> {
        let mut watchers = JoinSet::new();
        for (log, revision) in self.revisions {
            watchers.spawn(halt_after(attempt.clone(), new_revision(log, revision)));
        }
        let change = new_kin(attempt.clone(), self.index_files, self.kin);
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
    Ok(())
}

async fn new_kin(attempt: Arc<Attempt>, mut index_files: Vec<String>, kin: Kin) -> Result<()> {
    let (Runner { logs, policy, .. }, family) = (&*attempt.runner, &attempt.selection.family);
    loop {
        tokio::time::sleep(INDEX_POLL).await;
        if hold_index::file_names(&logs.store).await? == index_files {
            continue;
        }
        let index = HoldIndex::read(&logs.store, attempt.now()).await?;
        if index.kin(&logs.policies, policy, family, &[&attempt.server.identity]) != kin {
            return Ok(());
        }
        index_files = index.file_names;
    }
}
