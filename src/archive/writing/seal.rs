//! Segments that are open, and their sealing.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::stamps::Stamps;
use crate::archive::files::draft::Written;
use crate::archive::log::event::Replacement;
use crate::archive::rewrite::Rewritten;
use crate::archive::store::names::receipt_name;
use crate::archive::{Event, Log, Segment, SegmentInfo, random_hex};
use crate::model::error::{Error, Result};
use crate::model::failpoint;
use crate::model::row::{Fate, Roster};

/// What a segment took from the source.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub deleted: u64,
    pub unconfirmed: u64,
    /// By table.
    pub children: BTreeMap<String, u64>,
    /// The references that `unlink` cleared in rows that stayed.
    pub unlinked: u64,
    /// False where a crash may have kept rows out of these counts.
    pub exact: bool,
    /// What a destination table must hold. It is stored beside the log, and hashed in the entry.
    pub receipt: Option<Bytes>,
}

/// A segment that this attempt wrote, and so may delete from.
pub struct OpenSegment {
    unsealed: Unsealed,
    roster: Arc<Roster>,
    stamps: Arc<Stamps>,
}

impl OpenSegment {
    pub fn new(log: Arc<Log>, info: Arc<SegmentInfo>, written: Written, stamps: Stamps) -> Self {
        let segment = Segment::new(&log.files, written.id, info, written.files);
        Self {
            unsealed: Unsealed { log, segment },
            roster: Arc::new(written.roster),
            stamps: Arc::new(stamps),
        }
    }

    pub fn id(&self) -> &str {
        self.unsealed.id()
    }

    pub fn roster(&self) -> &Arc<Roster> {
        &self.roster
    }

    pub fn stamps(&self) -> &Arc<Stamps> {
        &self.stamps
    }

    /// Takes one fate for each family of the roster.
    pub async fn seal(self, fates: &[Fate], unlinked: u64) -> Result<Counts> {
        drop(self.roster);
        self.unsealed.seal(fates, unlinked).await
    }
}

/// A segment with no files of its own: a purge, a redaction, or rows that went into a table.
pub struct Tally(Unsealed);

impl Tally {
    pub async fn open(log: &Arc<Log>, info: SegmentInfo) -> Result<Self> {
        let (id, info) = (random_hex::<8>()?, Arc::new(info));
        log.append(Event::Open { segment: id.clone(), info: info.clone(), files: Vec::new() })
            .await?;
        failpoint::reach("opened").await;
        Ok(Self(Unsealed {
            log: log.clone(),
            segment: Segment::new(&log.files, id, info, Vec::new()),
        }))
    }

    pub fn id(&self) -> &str {
        self.0.id()
    }

    pub async fn seal(self, counts: Counts) -> Result<()> {
        self.0.seal_counts(counts).await
    }
}

/// An open segment as the log has it. It can be settled, and gives no right to delete.
pub struct Unsealed {
    log: Arc<Log>,
    segment: Segment,
}

impl Log {
    /// Oldest first.
    pub fn unsealed(self: &Arc<Self>) -> Vec<Unsealed> {
        let opened = self.with_state(|state| state.unsealed.clone()).into_iter();
        let segments =
            opened.map(|open| Segment::new(&self.files, open.segment, open.info, open.files));
        segments.map(|segment| Unsealed { log: self.clone(), segment }).collect()
    }
}

impl Unsealed {
    pub fn id(&self) -> &str {
        &self.segment.id
    }

    pub fn info(&self) -> &SegmentInfo {
        &self.segment.info
    }

    /// Rebuilt from the files, once their hashes are checked.
    pub async fn roster(&self) -> Result<Roster> {
        let mut roster = Roster::default();
        for file in &self.segment.files {
            let mut reader = self.segment.open(file, None).await?;
            while let Some(rows) = reader.next().await? {
                rows.iter().for_each(|row| roster.add(&self.info().family, file.member, row));
            }
        }
        Ok(roster)
    }

    /// Takes one fate for each family of the roster, and rewrites the files without the spared.
    pub async fn seal(self, fates: &[Fate], unlinked: u64) -> Result<Counts> {
        if fates.len() as u64 != self.segment.rows(0) {
            let (id, rows, given) = (self.id(), self.segment.rows(0), fates.len());
            return Err(Error::failed(format!("segment {id} has {rows} rows and {given} fates")));
        }
        let count = |wanted| fates.iter().filter(|fate| **fate == wanted).count() as u64;
        let (deleted, unconfirmed) = (count(Fate::Deleted), count(Fate::Unconfirmed));
        let mut rewritten = None;
        if fates.contains(&Fate::Spared) {
            let spared: Vec<_> = fates.iter().map(|fate| *fate == Fate::Spared).collect();
            rewritten = Some(self.segment.write_without(&self.log, &spared).await?);
            failpoint::reach("seal-rewritten").await;
        }
        let files = rewritten.as_ref().map_or(&self.segment.files[..], Rewritten::files);
        let children = self.segment.rows_by_table(files, 1);
        let counts =
            Counts { deleted, unconfirmed, children, unlinked, exact: true, receipt: None };
        self.log_seal(counts.clone(), count(Fate::Spared), rewritten).await?;
        Ok(counts)
    }

    pub async fn seal_counts(self, counts: Counts) -> Result<()> {
        self.log_seal(counts, 0, None).await
    }

    async fn log_seal(
        self,
        counts: Counts,
        spared: u64,
        rewritten: Option<Rewritten>,
    ) -> Result<()> {
        let Counts { deleted, unconfirmed, children, unlinked, exact, receipt } = counts;
        let hash = match receipt {
            Some(bytes) => {
                Some(self.log.put_side(bytes, |hash| receipt_name(self.id(), hash)).await?)
            }
            None => None,
        };
        let segment = self.id().to_owned();
        let (deleted, redacted) =
            if self.info().action.updates_rows() { (0, deleted) } else { (deleted, 0) };
        let seal = |change| Event::Seal {
            segment,
            deleted,
            unconfirmed,
            spared,
            children,
            unlinked,
            redacted,
            exact,
            receipt: hash,
            change,
        };
        match rewritten {
            Some(rewritten) => rewritten.commit(&self.log, seal).await?,
            None => drop(self.log.append(seal(Replacement::default())).await?),
        }
        failpoint::reach("seal-logged").await;
        self.log.remove_retired().await
    }
}
