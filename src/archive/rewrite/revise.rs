//! Writing a segment's files again with every root, where values change or child rows go.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryStreamExt;

use crate::archive::files::draft::{Draft, stem_of};
use crate::archive::log::event::Replacement;
use crate::archive::{Cause, Event, Log, Segment};
use crate::model::error::{Error, Result};
use crate::model::failpoint;
use crate::model::row::{Chunk, Row, Rows};

/// What becomes of one archived row.
#[derive(Debug, PartialEq, Eq)]
pub enum Revision {
    Stays,
    Goes,
    /// With the table's own columns only.
    Becomes(Vec<u8>),
}

/// Takes a table's position in the family, and a row as its file has it.
type Reviser<'a> = &'a (dyn Fn(usize, Row<'_>) -> Result<Revision> + Sync);
type RowsByTable = BTreeMap<String, u64>;

impl Segment {
    /// The caller holds the table's lock.
    pub async fn revise(&self, log: &Arc<Log>, cause: Cause, revise: Reviser<'_>) -> Result<()> {
        let Some(first) = self.files.first() else { return Ok(()) };
        let mut draft =
            Draft::announce(log, &self.info, stem_of(first), self.style(), None).await?;
        failpoint::reach("rewrite-announced").await;
        let (destroyed, changed) = match self.copy_revised(&mut draft, revise).await {
            Ok(counts) => counts,
            Err(error) => return Err(draft.give_up(error).await),
        };
        let written = draft.finish().await?;
        failpoint::reach("erase-rewritten").await;
        let change = Replacement {
            draft: Some(written.id.clone()),
            files: written.files.clone(),
            retired: self.files.iter().map(|file| file.path.clone()).collect(),
        };
        let (segment, sources, spans) = (self.id.clone(), vec![self.id.clone()], Vec::new());
        let event = Event::Rewrite { cause, sources, segment, destroyed, changed, spans, change };
        written.commit(event).await?;
        failpoint::reach("erase-logged").await;
        log.remove_retired().await?;
        failpoint::reach("erase-removed").await;
        Ok(())
    }

    /// Returns how many rows went, and how many changed.
    async fn copy_revised(
        &self,
        draft: &mut Draft,
        revise: Reviser<'_>,
    ) -> Result<(RowsByTable, RowsByTable)> {
        let (mut destroyed, mut changed) = (RowsByTable::new(), RowsByTable::new());
        for (member, table) in self.info.family.tables().enumerate() {
            let mut blocks = self.read(member, None);
            while let Some(rows) = blocks.try_next().await? {
                let mut tables = vec![Rows::default(); self.info.family.members.len()];
                for row in rows.iter() {
                    match revise(member, row)? {
                        Revision::Stays => tables[member].push(row),
                        Revision::Goes if member == 0 => {
                            return Err(Error::failed("a root cannot go without its family"));
                        }
                        Revision::Goes => *destroyed.entry(table.label.clone()).or_default() += 1,
                        Revision::Becomes(mut new) => {
                            new.extend_from_slice(row.split(table.columns.len()).1.0);
                            tables[member].push(Row(&new));
                            *changed.entry(table.label.clone()).or_default() += 1;
                        }
                    }
                }
                draft.write(Chunk { tables }).await?;
            }
        }
        Ok((destroyed, changed))
    }
}
