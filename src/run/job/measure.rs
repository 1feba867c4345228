//! Measures the tables and the archive's growth when an attempt ends.

use std::time::Duration;

use crate::archive::Log;
use crate::db::source::Source;
use crate::db::space::storage_of;
use crate::model::outcome::Reason;
use crate::model::schema::Family;
use crate::run::context::stop::{Flow, Halt};
use crate::run::shared::RunState;

/// The figures are not worth holding the table for longer.
const PATIENCE: Duration = Duration::from_secs(5);

/// It changes no outcome: a figure that cannot be had is left out.
pub async fn measure(run: &RunState, family: &Family, leader: &mut dyn Source, ending: &Flow) {
    let has_time = match ending {
        Ok(()) => true,
        Err(Halt::Stop(reason, _)) => !matches!(reason, Reason::Signal | Reason::Busy),
        Err(_) => false,
    };
    let Some(driver) = leader.driver().filter(|_| has_time && run.chosen.is_none()) else { return };
    // A dropped partition leaves no room behind.
    let has_freed =
        run.stats.totals(|totals| totals.deleted + totals.redacted > totals.rows_in_partitions);
    let (storage, tables) =
        (storage_of(driver.dialect().engine()), Vec::from_iter(family.tables()));
    match tokio::time::timeout(PATIENCE, storage.usage(driver, &tables, has_freed)).await {
        Ok(Ok(usage)) => run.stats.totals(|totals| {
            (totals.space.table_bytes, totals.space.reusable_bytes) =
                (Some(usage.bytes), usage.reusable);
        }),
        Ok(Err(error)) => tracing::debug!("cannot measure the table: {error}"),
        Err(_) => tracing::debug!("cannot measure the table in time"),
    }
}

pub fn count_growth(run: &RunState, log: &Log) {
    let writes_files = run.policy.action.archives() || !run.policy.action.changes_source();
    if writes_files && run.policy.into.is_none() {
        run.stats.totals(|totals| {
            *totals.space.archive_added_bytes.get_or_insert(0) += log.added_bytes();
        });
    }
}
