//! Which of the selected rows a restore takes, and the record of those that are back.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::request::Restore;
use crate::archive::{Log, Segment};
use crate::model::error::Result;
use crate::model::schema::Table;
use crate::ops::archived::returned::Returned;
use crate::ops::archived::runs::{RunRows, no_such_run};
use crate::ops::archived::{ArchivedLogs, Found, Part, Versions};

/// The record is saved after this many rows, or this long.
const SAVE_ROWS: usize = 250_000;
const SAVE_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Sieve {
    pub logs: Arc<ArchivedLogs>,
    pub runs: Option<RunRows>,
    versions: Option<Versions>,
    /// Roots that were passed over for a newer version.
    pub superseded: u64,
    record: Option<Record>,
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
        let runs = (!runs.is_empty()).then(|| RunRows::new(&runs, &own.inventory)).transpose()?;
        let record = restore.home.as_ref().filter(|_| !restore.shape.dry_run).map(|_| Record {
            log: restore.log.clone(),
            returned: Returned::new(&restore.log),
            saved: Vec::new(),
            saved_at: Instant::now(),
        });
        // A run's rows come back as that run took them.
        let versions = (runs.is_none() && !restore.all_versions).then(|| Versions::new(&logs));
        Ok(Self { logs, runs, versions, superseded: 0, record })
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
        let Some(versions) = &mut self.versions else { return Ok(found) };
        let selected = found.rows.len();
        found = versions.current(part, found).await?;
        self.superseded += (selected - found.rows.len()) as u64;
        Ok(found)
    }

    /// All of these rows but the rejected ones are in `real` now.
    pub async fn note_returned(
        &mut self,
        archived: &Table,
        real: &Table,
        found: &Found,
        rejected: &[usize],
    ) -> Result<()> {
        let Some(record) = &mut self.record else { return Ok(()) };
        let rejected: std::collections::HashSet<_> = rejected.iter().collect();
        let back = (0..found.rows.len()).filter(|at| !rejected.contains(at));
        record.returned.add(archived, real, back.map(|at| (found.rows.row(at), found.origins[at])));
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

impl Record {
    async fn save(&mut self) -> Result<()> {
        if self.returned.rows() > 0 {
            self.saved.push(self.returned.save(&self.log).await?);
        }
        self.saved_at = Instant::now();
        Ok(())
    }
}
