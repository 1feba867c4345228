//! Closing what an earlier attempt left open. Settling never deletes from the source.

use std::sync::Arc;

use crate::archive::Log;
use crate::db::Server;
use crate::db::source::Source;
use crate::model::error::{Error, Kind, Result};
use crate::policy::Policy;
use crate::preflight::CLUSTER;
use crate::run::action::{Evidence, partition, steps_of};

/// Who is settling, which decides whose segments they may close on another node of a cluster.
#[derive(Clone, Copy)]
pub struct Settler<'a> {
    pub policy: Option<&'a Policy>,
    /// The id of a run that has had the table before, and lost it.
    pub returning: Option<&'a str>,
}

/// Returns how many archived rows stay unconfirmed.
pub async fn settle(evidence: Evidence<'_>, settler: Settler<'_>) -> Result<u64> {
    let Evidence { checkpoints, log, destination, server, source } = evidence;
    refuse_another_node(log, server, source, settler).await?;
    log.clear_leftovers().await?;
    partition::settle(log, server, source).await?;
    let mut unconfirmed = 0;
    for segment in log.unsealed() {
        let (id, steps) = (segment.id().to_owned(), steps_of(segment.info().action));
        tracing::info!("settling a segment that an earlier run left open");
        unconfirmed += steps
            .settle(segment, Evidence { checkpoints, log, destination, server, source })
            .await?;
        checkpoints.end_segment(&id).await;
    }
    destination.clear_leftovers(log).await?;
    Ok(unconfirmed)
}

/// Where several nodes take writes, our lock says nothing of a runner on another node.
async fn refuse_another_node(
    log: &Arc<Log>,
    server: &Server,
    source: &mut dyn Source,
    Settler { policy, returning }: Settler<'_>,
) -> Result<()> {
    if policy.is_some_and(|policy| policy.waive.iter().any(|name| name == CLUSTER)) {
        return Ok(());
    }
    let mut open = log.unsealed();
    open.retain(|segment| returning.is_none() || segment.info().run.as_deref() != returning);
    let elsewhere = open.iter().find(|segment| segment.info().server != server.identity);
    let (Some(segment), Some(driver)) = (elsewhere, source.driver()) else { return Ok(()) };
    if !driver.is_multi_primary().await? {
        return Ok(());
    }
    let (table, node) = (log.table(), &segment.info().server);
    let message = format!("a segment of {table} is open on another node of this cluster, {node}");
    if returning.is_some() {
        return Err(Error::new(Kind::Busy, message));
    }
    Err(Error::refused(message).advise(format!(
        "Nothing was changed. Point the policy at that node until a run has sealed it. If that \
         node is gone, and no runner is at work on the table, run once with: waive = [{CLUSTER:?}]"
    )))
}
