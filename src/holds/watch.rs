//! The legal holds that an attempt obeys, and watching for new ones.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::escapes::TablesInUse;
use super::index::{self, DatabaseNames, HoldIndex, RelatedDatabases, RelatedLog};
use crate::archive::{Log, Store};
use crate::db::Server;
use crate::db::source::Source;
use crate::model::error::Result;
use crate::model::flaw::{self, Flaw};
use crate::model::schema::{Family, TableName};
use crate::model::selector::Hold;
use crate::policy::Policy;

const LOG_POLL: Duration = Duration::from_millis(400);
/// A listing costs more, and matters only where a database or a table has two names.
const INDEX_POLL: Duration = Duration::from_secs(2);

/// The tables whose holds are wanted, and where to find them.
pub struct Subject {
    pub store: Store,
    pub names: Arc<DatabaseNames>,
    pub policy: Arc<Policy>,
    pub family: Arc<Family>,
    pub server: Server,
}

/// Completes once the holds may differ from those that were read.
pub type Change = BoxFuture<'static, Result<()>>;

struct SeenIndex {
    file_names: Vec<String>,
    kin: RelatedDatabases,
    /// `None` where nothing is deleted.
    relatives: Option<Vec<TableName>>,
}

/// Adopts, reads and acknowledges the holds on each table of the family. `leader` has the lock.
pub async fn read(
    subject: Subject,
    logs: &[Arc<Log>],
    leader: &mut dyn Source,
) -> Result<(Vec<Vec<Hold>>, Vec<Change>)> {
    let Subject { store, names, policy, family, server } = &subject;
    let now = HoldIndex::clock(server);
    let index = HoldIndex::read(store, now).await?;
    let reach = TablesInUse { naming: names, family, server: &server.identity };
    let relatives = match leader.driver() {
        Some(driver) => reach.refuse_escapes(&index, policy, driver).await?,
        None => None,
    };
    let kin = index.kin(reach.naming, policy, family, &[&server.identity]);
    let (mut revisions, mut unanswered, mut holds) = (Vec::new(), Vec::new(), Vec::new());
    for own in logs {
        for RelatedLog { log, is_alias, shares_locks } in kin.logs(store, own.table()).await? {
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
    leader.ping().await?;
    for (log, revision) in revisions.iter().filter(|(_, revision)| *revision > 0) {
        log.acknowledge_holds(*revision).await?;
    }
    revisions.extend(unanswered);
    let index = SeenIndex { file_names: index.file_names, kin, relatives };
    let in_logs = revisions.into_iter().map(|(log, revision)| new_revision(log, revision).boxed());
    Ok((holds, in_logs.chain([new_kin(subject, index).boxed()]).collect()))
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

async fn new_kin(subject: Subject, mut seen: SeenIndex) -> Result<()> {
    let Subject { store, names, policy, family, server } = &subject;
    let reach = TablesInUse { naming: names, family, server: &server.identity };
    loop {
        tokio::time::sleep(INDEX_POLL).await;
        if index::file_names(store).await? == seen.file_names {
            continue;
        }
        let index = HoldIndex::read(store, HoldIndex::clock(server)).await?;
        if index.kin(reach.naming, policy, family, &[reach.server]) != seen.kin
            || seen.relatives.as_ref().is_some_and(|it| reach.refuse_shared(&index, it).is_err())
        {
            return Ok(());
        }
        seen.file_names = index.file_names;
    }
}
