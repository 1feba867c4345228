//! Where archived rows go: Parquet files, or a history table.

pub mod counts;
mod files;
pub mod table;
pub mod traits;

use std::sync::Arc;

pub use files::Files;
pub use traits::Destination;

use self::table::{TableDestination, Witness};
use self::traits::LeftOpenSegment;
use crate::archive::{Log, Unsealed};
use crate::db::source::Source;
use crate::model::error::{Error, Result};
use crate::model::schema::Family;
use crate::policy::Policy;

/// Opens the policy's destination. `source` holds the source table's lock.
pub async fn open(
    policy: &Policy,
    family: &Family,
    source: &mut dyn Source,
    witness: Witness,
) -> Result<Arc<dyn Destination>> {
    Ok(match &policy.into {
        Some(into) => {
            Arc::new(TableDestination::open(policy, into, family, source, witness).await?)
        }
        None => Arc::new(Files),
    })
}

/// Takes up an open segment in the place where it was written, which may not be today's destination.
pub async fn reopen(
    current: &Arc<dyn Destination>,
    log: &Arc<Log>,
    segment: Unsealed,
) -> Result<Box<dyn LeftOpenSegment>> {
    let info = segment.info();
    if info.into.is_none() {
        return Arc::new(Files).reopen(log, segment).await;
    }
    if info.into != current.record() {
        let message = format!("policy {} left a segment open in its `into` table", info.policy);
        return Err(Error::refused(message).advise(
            "Nothing was changed. Run that policy once more, with the same `into`, to settle it.",
        ));
    }
    current.clone().reopen(log, segment).await
}
