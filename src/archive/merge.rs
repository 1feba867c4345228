//! Merging the small files that frequent runs leave.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files::draft::{Draft, Style, stem_of};
use super::log::state::Small;
use super::rewrite::Rewritten;
use super::{Cause, Event, Log, Segment, is_cold};
use crate::model::error::{Kind, Result};
use crate::model::failpoint;
use crate::model::row::family_of_root;

/// Merging waits for this many new small segments.
const DUE_AT: usize = 16;
/// Bounds the time that a merge adds to a run, and the keys that it holds.
const MOST_ROWS: u64 = 500_000;
const MARK: &str = "merged.json";

/// Keeps segments that cannot be merged from being read again by every run.
#[derive(Serialize, Deserialize)]
struct MergeMark {
    sequence: u64,
}

impl Log {
    /// The caller holds the table's lock. With nothing to merge this reads one file at most.
    pub async fn merge_small_files(self: &Arc<Self>) -> Result<()> {
        let small = self.with_state(|state| state.small.clone());
        if small.len() < DUE_AT {
            return Ok(());
        }
        let tried = match self.control.get_json::<MergeMark>(MARK).await {
            Err(error) if error.kind == Kind::Damage => 0,
            mark => mark?.map_or(0, |mark| mark.sequence),
        };
        if small.iter().filter(|small| small.info_at > tried).count() < DUE_AT {
            return Ok(());
        }
        let mut kinds: Vec<Vec<Segment>> = Vec::new();
        for small in small {
            let segment = self.look_up(small).await?;
            match kinds.iter_mut().find(|kind| alike(&kind[0], &segment)) {
                Some(kind) => kind.push(segment),
                None => kinds.push(vec![segment]),
            }
        }
        for kind in kinds {
            for group in groups(without_settled(kind)).await? {
                self.merge(&group).await?;
            }
        }
        let sequence = self.head().map_or(0, |head| head.sequence);
        self.control.put_json(MARK, &MergeMark { sequence }).await
    }

    async fn look_up(&self, small: Small) -> Result<Segment> {
        let misnamed = |sequence| self.shelf.damage(sequence, "is not what the summary says");
        let Event::Open { info, mut files, .. } =
            self.shelf.require(small.info_at).await?.entry.event
        else {
            return Err(misnamed(small.info_at));
        };
        if small.files_at != small.info_at {
            files = match self.shelf.require(small.files_at).await?.entry.event {
                Event::Seal { change, .. } | Event::Rewrite { change, .. } => change.files,
                _ => return Err(misnamed(small.files_at)),
            };
        }
        match files.is_empty() {
            true => Err(misnamed(small.files_at)),
            false => Ok(Segment::new(&self.files, small.segment, info, files)),
        }
    }

    async fn merge(self: &Arc<Self>, group: &[Segment]) -> Result<()> {
        let [first, _, ..] = group else { return Ok(()) };
        let stem = stem_of(&first.files[0]);
        let mut draft = Draft::announce(self, &first.info, stem, Style::PARQUET, None).await?;
        failpoint::reach("merge-announced").await;
        for segment in group {
            if let Err(error) = segment.copy_without(&mut draft, &[]).await {
                return Err(draft.give_up(error).await);
            }
        }
        let written = draft.finish().await?;
        failpoint::reach("merge-rewritten").await;
        let segment = written.id.clone();
        let sources = group.iter().map(|segment| segment.id.clone()).collect();
        let retired = group.iter().flat_map(|segment| &segment.files).map(|file| file.path.clone());
        let (cause, destroyed) = (Cause::Merge, BTreeMap::new());
        Rewritten { written: Some(written), retired: retired.collect() }
            .commit(self, |change| Event::Rewrite {
                cause,
                sources,
                segment,
                destroyed,
                changed: BTreeMap::new(),
                spans: Vec::new(),
                change,
            })
            .await?;
        failpoint::reach("merge-logged").await;
        self.remove_retired().await
    }
}

/// Whether the rows of both are read, selected and expired in the same way.
fn alike(one: &Segment, other: &Segment) -> bool {
    let (one, other) = (&one.info, &other.info);
    one.policy == other.policy && one.age == other.age && one.family == other.family
}

/// Leaves out an old segment that is larger than all the newer ones together, so that a row is
/// rewritten a few times in its life, and not by every merge.
fn without_settled(mut segments: Vec<Segment>) -> Vec<Segment> {
    let mut newer: u64 = segments.iter().map(|segment| segment.rows(0)).sum();
    let settled = segments.iter().take_while(|segment| {
        newer -= segment.rows(0);
        segment.rows(0) > newer
    });
    segments.split_off(settled.count())
}

/// Cuts wherever a key comes again: within a segment, a key names one family.
async fn groups(segments: Vec<Segment>) -> Result<Vec<Vec<Segment>>> {
    let mut groups: Vec<Vec<Segment>> = Vec::new();
    let (mut seen, mut rows, mut scratch) = (HashSet::new(), 0, Vec::new());
    for segment in segments {
        let mut ids = Vec::new();
        let mut reader = match segment.open(&segment.files[0], None).await {
            // It stays as it is, and no group reaches across it.
            Err(error) if is_cold(&error) => {
                rows = MOST_ROWS;
                continue;
            }
            reader => reader?,
        };
        while let Some(block) = reader.next().await? {
            let root = segment.info.family.root();
            ids.extend(block.iter().map(|row| family_of_root(root, row, &mut scratch)));
        }
        let own_rows: u64 = segment.files.iter().map(|file| file.rows).sum();
        let fits = rows + own_rows <= MOST_ROWS && !ids.iter().any(|id| seen.contains(id));
        match groups.last_mut().filter(|_| fits) {
            Some(group) => group.push(segment),
            None => {
                (seen, rows) = (HashSet::new(), 0);
                groups.push(vec![segment]);
            }
        }
        seen.extend(ids);
        rows += own_rows;
    }
    Ok(groups)
}
