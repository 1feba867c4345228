//! Writing a segment's files again without some families. Sealing, erasing and expiring share it.

mod encrypt;
mod old_versions;
mod revise;
mod split;

pub use encrypt::EncryptedFiles;
pub use revise::Revision;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures_util::TryStreamExt;

use super::files::draft::{Draft, Written, stem_of};
use super::log::event::Replacement;
use super::{Cause, Event, FileRecord, Log, Segment};
use crate::model::error::Result;
use crate::model::failpoint;
use crate::model::row::{Chunk, Row, Rows, family_of_child, family_of_root};

/// New files, if any rows are left, and the ones that they replace.
pub struct Rewritten {
    pub written: Option<Written>,
    pub retired: Vec<String>,
}

impl Rewritten {
    pub fn files(&self) -> &[FileRecord] {
        self.written.as_ref().map_or(&[], |written| &written.files)
    }

    pub async fn commit(self, log: &Log, event: impl FnOnce(Replacement) -> Event) -> Result<()> {
        let draft = self.written.as_ref().map(|written| written.id.clone());
        let event =
            event(Replacement { draft, files: self.files().to_vec(), retired: self.retired });
        match self.written {
            Some(written) => written.commit(event).await,
            None => log.append(event).await.map(drop),
        }
    }
}

impl Segment {
    /// Destroys the families whose roots are marked, and returns how many rows each table lost.
    /// With `ages`, one for each root, the rest may be split by age. The caller holds the table's
    /// lock.
    pub async fn destroy(
        &self,
        log: &Arc<Log>,
        marked: &[bool],
        ages: &[Option<i64>],
        cause: Cause,
    ) -> Result<BTreeMap<String, u64>> {
        let step = if matches!(cause, Cause::Erase { .. }) { "erase" } else { "expire" };
        let pieces = split::pieces(marked, ages);
        let lost = if pieces.len() > 1 {
            self.split(log, &pieces, marked.len(), cause).await?
        } else {
            let rewritten = self.write_without(log, marked).await?;
            failpoint::reach(&format!("{step}-rewritten")).await;
            let lost = self.rows_missing_from(rewritten.files());
            let (segment, sources, destroyed) =
                (self.id.clone(), vec![self.id.clone()], lost.clone());
            let spans = super::origin::kept(&self.spans, marked);
            rewritten
                .commit(log, |change| Event::Rewrite {
                    cause,
                    sources,
                    segment,
                    destroyed,
                    changed: BTreeMap::new(),
                    spans,
                    change,
                })
                .await?;
            lost
        };
        failpoint::reach(&format!("{step}-logged")).await;
        log.remove_retired().await?;
        failpoint::reach(&format!("{step}-removed")).await;
        Ok(lost)
    }

    fn rows_missing_from(&self, files: &[FileRecord]) -> BTreeMap<String, u64> {
        let mut lost = self.rows_by_table(&self.files, 0);
        for (table, left) in self.rows_by_table(files, 0) {
            lost.entry(table).and_modify(|rows| *rows -= left);
        }
        lost
    }

    pub async fn write_without(&self, log: &Arc<Log>, marked: &[bool]) -> Result<Rewritten> {
        let retired = self.files.iter().map(|file| file.path.clone()).collect();
        let all = marked.len() as u64 == self.rows(0) && !marked.contains(&false);
        let Some(first) = self.files.first().filter(|_| !all) else {
            return Ok(Rewritten { written: None, retired });
        };
        let mut draft =
            Draft::announce(log, &self.info, stem_of(first), self.style(), None).await?;
        failpoint::reach("rewrite-announced").await;
        match self.copy_without(&mut draft, marked).await {
            Ok(()) => Ok(Rewritten { written: Some(draft.finish().await?), retired }),
            Err(error) => Err(draft.give_up(error).await),
        }
    }

    pub async fn copy_without(&self, draft: &mut Draft, marked: &[bool]) -> Result<()> {
        let family = &self.info.family;
        let (mut dropped, mut scratch) = (HashSet::new(), Vec::new());
        let mut marks = marked.iter().copied();
        for file in &self.files {
            let mut blocks = self.read(file.member, None);
            while let Some(rows) = blocks.try_next().await? {
                let mut keeps = |row: Row<'_>| {
                    if file.member > 0 {
                        return !family_of_child(row).is_some_and(|id| dropped.contains(&id));
                    }
                    let goes = marks.next().unwrap_or(false);
                    if goes && family.has_children() {
                        dropped.insert(family_of_root(family.root(), row, &mut scratch));
                    }
                    !goes
                };
                let mut tables = vec![Rows::default(); family.members.len()];
                tables[file.member] = rows.iter().filter(|row| keeps(*row)).collect();
                drop(rows);
                draft.write(Chunk { tables }).await?;
            }
        }
        Ok(())
    }
}
