//! Going through an archive's segments, and on with the new files where some are replaced meanwhile.

use std::collections::HashMap;

use super::loader::{Loader, Reports};
use super::request::Restore;
use super::shape::Layout;
use super::sieve::Sieve;
use super::{files, history};
use crate::archive::Segment;
use crate::model::error::Result;

/// Newest first: where a key was reused and only one row can have it, that is the later one.
pub(super) fn choose<'a>(
    restore: &Restore,
    sieve: &Sieve,
    oldest_first: impl DoubleEndedIterator<Item = &'a Segment>,
) -> Vec<Segment> {
    let is_ours = |segment: &&Segment| match &sieve.runs {
        _ if segment.export.is_some() => false,
        Some(runs) => runs.has_some_of(segment.spans.iter()),
        None => !restore.other_policies.contains(&segment.info.policy),
    };
    let has_rows = |segment: &&Segment| !segment.files.is_empty() || segment.info.into.is_some();
    oldest_first.rev().filter(is_ours).filter(has_rows).cloned().collect()
}

/// Those whose rows `choose` leaves out.
pub(super) fn other_policies(restore: &Restore, sieve: &Sieve) -> Vec<String> {
    let has_rows =
        |name: &&String| sieve.logs.logs[0].inventory.segments().any(|it| it.info.policy == **name);
    let names = restore.other_policies.iter().filter(|_| sieve.runs.is_none()).filter(has_rows);
    Vec::from_iter(names.cloned().collect::<std::collections::BTreeSet<_>>())
}

pub(super) async fn restore(
    restore: &Restore,
    mut left: Vec<Segment>,
    horizon: u64,
    layout: &Layout,
    sieve: &mut Sieve,
    loader: &mut Loader<'_>,
) -> Result<()> {
    let share_a_table = |one: &Segment, other: &Segment| {
        one.info.into.is_some()
            && (&one.info.into, &one.info.family) == (&other.info.into, &other.info.family)
    };
    // By id, the segments that were begun, each with what it added to the reports.
    let mut begun: HashMap<String, (Segment, Reports)> = HashMap::new();
    'again: loop {
        for alike in std::mem::take(&mut left).chunk_by(share_a_table) {
            let segment = &alike[0];
            sieve.begin_segment();
            if let Some(record) = &segment.info.into {
                history::restore(restore, alike, record, layout, sieve, loader).await?;
                begun.extend(
                    alike.iter().map(|one| (one.id.clone(), (one.clone(), Reports::new()))),
                );
                continue;
            }
            let before = loader.reports().clone();
            let outcome = files::restore(segment, &restore.selector, layout, sieve, loader).await;
            // The restore would settle it first, which drops the copies of rows that never left.
            if restore.shape.dry_run && restore.home.is_some() && !segment.sealed {
                loader.forget_present_since(&before);
            }
            begun.insert(segment.id.clone(), (segment.clone(), loader.added_since(&before)));
            let Err(error) = outcome else { continue };
            // Rows that came a second time would be taken for their own twins.
            if layout.mapping(&segment.info.family.members[0])?.extras.has_twins {
                return Err(error);
            }

            let current = restore.log.segments_after_failure(horizon, segment, error).await?;
            let mut replaced = std::mem::take(&mut begun);
            for segment in choose(restore, sieve, current.iter()) {
                match replaced.get(&segment.id).is_some_and(|(old, _)| old.is_same(&segment)) {
                    true => begun.extend(replaced.remove_entry(&segment.id)),
                    false => left.push(segment),
                }
            }
            replaced.values().for_each(|(_, reports)| loader.expect_again(reports));
            continue 'again;
        }
        return Ok(());
    }
}
