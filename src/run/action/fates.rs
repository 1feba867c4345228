//! What became of the rows of a segment that an earlier attempt left open. A copy is dropped only
//! if we know that we did not delete its row, or the identical row is still in the source.

use std::collections::HashMap;

use super::steps::Evidence;
use crate::archive::SegmentInfo;
use crate::db::source::Source;
use crate::destination::traits::LeftOpenSegment;
use crate::model::error::{Kind, Result};
use crate::model::flaw::{self, Flaw};
use crate::model::row::{Digest, Fate, Roster, Row, Rows};

const PROBE_ROWS: usize = 2_000;
/// How many rows past a segment's reach are looked at, to confirm that no batch had them.
const REACH_SAMPLE: usize = 32;

/// Gives one fate for each family of the segment.
pub async fn decide(
    id: &str,
    info: &SegmentInfo,
    segment: &dyn LeftOpenSegment,
    evidence: &mut Evidence<'_>,
) -> Result<Vec<Fate>> {
    let mut fates = vec![Fate::Unconfirmed; segment.roster().len()];
    if info.server != evidence.server.identity || evidence.server.is_replica {
        tracing::warn!("an open segment came from another server, so all its copies stay");
        return Ok(fates);
    }
    for record in evidence.checkpoints.batches(id).await {
        // Since the crash, another policy may have found a spared row's copy in a shared table,
        // and deleted the row on the strength of it. There, only the source can say.
        let spared = if segment.is_private() { &record.spared[..] } else { &[] };
        for (runs, fate) in [(spared, Fate::Spared), (&record.deleted, Fate::Deleted)] {
            for run in runs {
                fates.get_mut(run.start as usize..run.end as usize).unwrap_or_default().fill(fate);
            }
        }
    }
    look_up(info, segment.roster(), evidence.source, &mut fates).await?;
    let unreached = unreached(evidence.checkpoints.reach(id).await, &mut fates);
    if unreached.contains(&Fate::Unconfirmed) && !segment.may_serve_another_policy().await {
        unreached.fill(Fate::Spared);
    }
    Ok(fates)
}

/// Marks as spared each row of unknown fate that the source still has, unchanged.
async fn look_up(
    info: &SegmentInfo,
    roster: &Roster,
    source: &mut dyn Source,
    fates: &mut [Fate],
) -> Result<()> {
    let unknown: Vec<usize> =
        (0..fates.len()).filter(|index| fates[*index] == Fate::Unconfirmed).collect();
    let tied: Vec<&[usize]> =
        unknown.chunk_by(|one, other| roster.are_tied(*one, *other)).collect();
    for tied in tied.chunks(PROBE_ROWS) {
        let keys: Rows = tied.iter().map(|rows| roster.keys.row(rows[0])).collect();
        let group = tied.concat();
        let present = match source.present(&info.family, &keys).await {
            Ok(present) => present,
            Err(error)
                if matches!(error.kind, Kind::SchemaChanged | Kind::Failed | Kind::Constraint) =>
            {
                tracing::warn!(
                    "the table no longer fits an open segment, so its copies stay: {error}"
                );
                break;
            }
            Err(error) => return Err(error),
        };
        // Twins are deleted together. If fewer are there than were copied, those may be new ones.
        let mut surplus: HashMap<Digest, i64> = HashMap::new();
        if info.family.keyless().is_some() {
            group.iter().for_each(|index| *surplus.entry(roster.digests[*index]).or_insert(1) -= 1);
        }
        present.digests.iter().for_each(|digest| *surplus.entry(*digest).or_default() += 1);
        for index in group {
            // A different row under the same key proves nothing: the key may have been reused.
            if surplus.get(&roster.digests[index]).is_some_and(|copies| *copies > 0)
                || trusts_key(&present, roster.keys.row(index))
            {
                fates[index] = Fate::Spared;
            }
        }
    }
    Ok(())
}

/// The fates of the rows that no batch can have had, if there is proof of that. The `reach` is how
/// many families the checkpoint says were handed to batches.
///
/// A checkpoint that was put back from a backup stops short of the truth. Batches go in order,
/// so the rows just past its reach are then gone from the source.
fn unreached(reach: Option<usize>, fates: &mut [Fate]) -> &mut [Fate] {
    let rest = reach.and_then(|reach| fates.get_mut(reach..)).unwrap_or_default();
    let sample = &rest[..rest.len().min(REACH_SAMPLE)];
    let present = sample.iter().filter(|fate| **fate == Fate::Spared).count();
    let is_confirmed = sample.first() == Some(&Fate::Spared)
        && 2 * present > sample.len()
        && !rest.contains(&Fate::Deleted);
    if is_confirmed { rest } else { &mut [] }
}

/// False, unless the simulation is showing that it finds the loss.
fn trusts_key(present: &Roster, key: Row<'_>) -> bool {
    flaw::is(Flaw::TrustsReusedKey) && present.keys.iter().any(|other| other == key)
}
