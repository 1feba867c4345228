//! Which of the selected rows a restore takes, and the record of those that are back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::request::Restore;
use super::shape::Mapping;
use crate::archive::{Log, Segment};
use crate::holds::erasures::{ErasureScreen, Erasures};
use crate::model::error::Result;
use crate::model::row::FamilyId;
use crate::model::schema::Table;
use crate::ops::archived::returned::{Returned, RowMark};
use crate::ops::archived::runs::{RunRows, no_such_run};
use crate::ops::archived::{ArchivedLogs, Found, Part, ValueHasher, Versions};

/// The record is saved after this many rows, or this long.
const SAVE_ROWS: usize = 250_000;
const SAVE_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Sieve {
    pub logs: Arc<ArchivedLogs>,
    pub runs: Option<RunRows>,
    versions: Option<Versions>,
    /// Roots that were passed over for a newer version.
    pub superseded: u64,
    /// Of the segment that is being read: each superseded family, with its root's key.
    passed_over: HashMap<FamilyId, u64>,
    /// By the hash of a root's key, whether every root with it is in the table. Kept only where a
    /// superseded family may have children that its newer version lacks.
    roots: Option<HashMap<u64, bool>>,
    record: Option<Record>,
    screen: Option<ErasureScreen>,
    pub erased: u64,
}

struct Record {
    log: Arc<Log>,
    returned: Returned,
    saved: Vec<String>,
    saved_at: Instant,
}

impl Sieve {
    pub async fn new(restore: &Restore) -> Result<Self> {
        let logs = ArchivedLogs::of_table(restore.log.clone(), restore.config.as_deref()).await?;
        let own = &logs.logs[0];
        let is_ours = |policy: &str| !restore.other_policies.iter().any(|other| other == policy);
        let find = |typed: &String| {
            own.runs.find(typed, is_ours).ok_or_else(|| no_such_run(typed, &restore.name))
        };
        let runs = restore.runs.iter().map(find).collect::<Result<Vec<_>>>()?;
        runs.iter().for_each(|run| own.runs.warn_if_continued(run, &runs));
        let runs = (!runs.is_empty()).then(|| RunRows::new(&runs, &own.inventory)).transpose()?;
        let record = restore.home.as_ref().filter(|_| !restore.shape.dry_run).map(|_| Record {
            log: restore.log.clone(),
            returned: Returned::new(&restore.log),
            saved: Vec::new(),
            saved_at: Instant::now(),
        });
        // A run's rows come back as that run took them.
        let versions = (runs.is_none() && !restore.all_versions).then(|| Versions::new(&logs));
        let mut writers = logs.parts.iter().flat_map(Part::origins).map(|origin| origin.writer);
        let has_several_runs =
            writers.next().is_some_and(|first| writers.any(|other| other != first));
        let has_children = logs.parts.iter().any(|part| part.member > 0);
        let roots = (versions.is_some() && has_several_runs && has_children).then(HashMap::new);
        drop(writers);
        Ok(Self {
            logs,
            runs,
            versions,
            superseded: 0,
            passed_over: HashMap::new(),
            roots,
            record,
            screen: screen(restore).await?,
            erased: 0,
        })
    }

    /// A caveat, if some of the rows left with partitions that may no longer exist.
    pub fn dropped_partitions(&self, segments: &[Segment]) -> Option<String> {
        let mut names: Vec<&str> =
            segments.iter().filter_map(|segment| segment.info.partition.as_deref()).collect();
        names.dedup();
        (!names.is_empty()).then(|| format!("some rows left with dropped partitions ({:.500}). The table turns them down unless a partition takes them now", names.join(", ")))
    }

    fn without_erased(&mut self, part: &Part, found: Found) -> Result<Found> {
        let Some(screen) = &self.screen else { return Ok(found) };
        let erased = screen.erased(part.table(), found.rows.iter())?;
        self.erased += erased.len() as u64;
        Ok(found.filtered(|_, at| !erased.contains(&at)))
    }

    pub fn has_passed_over(&self) -> bool {
        !self.passed_over.is_empty()
    }

    pub fn begin_segment(&mut self) {
        self.passed_over.clear();
    }

    /// Whether the family was passed over for a newer version, which is in the table.
    pub fn has_newer_root(&self, family: &FamilyId) -> bool {
        let key = self.passed_over.get(family);
        key.zip(self.roots.as_ref()).is_some_and(|(key, roots)| roots.get(key) == Some(&true))
    }

    /// Of a superseded family, keeps only the children that never went back to their table. No newer
    /// version has those.
    pub async fn sift_children(&mut self, part: &Part, found: Found) -> Result<Found> {
        let found = self.without_erased(part, found)?;
        let Some(versions) = self.versions.as_mut().filter(|_| !self.passed_over.is_empty()) else {
            return Ok(found);
        };
        let is_left_behind = versions.left_behind(part, &found).await?;
        Ok(found.filtered(|found, at| {
            is_left_behind[at] || !self.passed_over.contains_key(&found.families[at])
        }))
    }

    /// The root table of the history table that a segment went to.
    pub fn history_part(&self, segment: &Segment) -> Option<Part> {
        let has_it = |part: &&Part| part.segments().iter().any(|own| own.id == segment.id);
        self.logs.parts.iter().find(has_it).cloned()
    }

    pub async fn sift_roots(&mut self, part: &Part, mut found: Found) -> Result<Found> {
        if let Some(runs) = &self.runs {
            found = found.filtered(|found, at| runs.has(&found.origins[at]));
        }
        let found = self.without_erased(part, found)?;
        let Some(versions) = &mut self.versions else { return Ok(found) };
        let superseded = versions.superseded(part, &found).await?;
        let (hasher, mut scratch) =
            (ValueHasher::new(part.table(), part.table().key_columns()), Vec::new());
        for at in (0..found.rows.len()).filter(|at| superseded[*at]) {
            self.superseded += 1;
            if self.roots.is_some() {
                self.passed_over
                    .insert(found.families[at], hasher.hash(found.rows.row(at), &mut scratch));
            }
        }
        Ok(found.filtered(|_, at| !superseded[at]))
    }

    pub fn note_roots(&mut self, table: &Table, found: &Found, rejected: &[usize]) {
        let Some(roots) = &mut self.roots else { return };
        let (hasher, mut scratch) = (ValueHasher::new(table, table.key_columns()), Vec::new());
        for row in found.rows.iter() {
            roots.entry(hasher.hash(row, &mut scratch)).or_insert(true);
        }
        for at in rejected {
            roots.insert(hasher.hash(found.rows.row(*at), &mut scratch), false);
        }
    }

    /// One that sorts with this restore's own record, if it keeps any.
    pub fn blank_record(&self) -> Option<Returned> {
        self.record.as_ref().map(|record| record.returned.blank())
    }

    /// These rows are in their table now, with all their pointers.
    pub async fn note_returned(
        &mut self,
        mapping: &Mapping,
        back: impl Iterator<Item = RowMark>,
    ) -> Result<()> {
        let Some(record) = &mut self.record else { return Ok(()) };
        let real = &mapping.target.table;
        let key = real.key_columns().filter(|_| mapping.has_key);
        let key = key.map(|column| real.columns[column].name.clone()).collect();
        record.returned.add(&mapping.label, key, back);
        if record.returned.rows() >= SAVE_ROWS || record.saved_at.elapsed() >= SAVE_EVERY {
            record.save().await?;
        }
        Ok(())
    }

    /// The hashes of the record's files. `None` if this restore keeps no record.
    pub async fn finish_record(&mut self) -> Result<Option<Vec<String>>> {
        let Some(mut record) = self.record.take() else { return Ok(None) };
        record.save().await?;
        Ok(Some(record.saved))
    }
}

async fn screen(restore: &Restore) -> Result<Option<ErasureScreen>> {
    let (store, log) = (restore.log.store(), &restore.log);
    if let Some(config) = &restore.config {
        let erasures = Erasures::of(config, store).await?;
        return Ok(erasures.map(|it| ErasureScreen::for_database(it, config, log.database())));
    }
    if Erasures::are_unfinished(store, log.table()).await? {
        let message = format!(
            "an erasure of rows of {} is unfinished, and only its privacy_key tells which",
            log.table()
        );
        return Err(crate::model::error::Error::refused(message).advise(
            "Nothing was changed. Finish the erasure, or restore through the policy file.",
        ));
    }
    Ok(None)
}

impl Record {
    async fn save(&mut self) -> Result<()> {
        if self.returned.rows() > 0 {
            self.saved.push(self.returned.save(&self.log).await?);
        }
        self.saved_at = Instant::now();
        Ok(())
    }
}
