//! Inserts the rows that a table lacks, one throttled transaction at a time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use tokio::time::Instant;

use super::keys::Keys;
use super::report::TableReport;
use super::request::Restore;
use super::shape::Mapping;
use crate::db::MAX_KEY_LIST;
use crate::db::history::{HistoryConnection, HistoryWriter};
use crate::model::error::{Error, Kind, Result};
use crate::model::failpoint;
use crate::model::row::{Digest, Rows};
use crate::monitor::{Admission, BatchEnd, BatchReport};
use crate::run::context::backoff;

/// After this many rows have been turned down, the rest would be too.
const MAX_FAILED: u64 = 200;

const MAX_TRIES: usize = 8;

/// By table.
pub(super) type Reports = BTreeMap<String, TableReport>;

pub(super) struct Loader<'a> {
    restore: &'a Restore,
    writer: HistoryConnection,
    reports: Reports,
    /// By table, rows that we restored and will meet again. They were not there already.
    met_twice: HashMap<String, u64>,
    /// In a table with no key, how often each row has come so far: equal rows are all restored.
    repeats: HashMap<Digest, u32>,
    keys: Keys,
    is_root: bool,
    is_stopped: bool,
    has_work_left: bool,
}

/// What one committed transaction did.
#[derive(Default)]
struct Done {
    restored: usize,
    conflicts: Vec<usize>,
}

impl<'a> Loader<'a> {
    pub(super) fn new(restore: &'a Restore, writer: HistoryConnection) -> Self {
        Self {
            restore,
            writer,
            reports: BTreeMap::new(),
            met_twice: HashMap::new(),
            repeats: HashMap::new(),
            keys: Keys::default(),
            is_root: true,
            is_stopped: false,
            has_work_left: false,
        }
    }

    pub(super) fn start_table(&mut self, is_root: bool) {
        self.repeats.clear();
        self.is_root = is_root;
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    pub(super) fn count_orphans(&mut self, mapping: &Mapping, rows: usize) {
        self.report(mapping).conflicts += rows as u64;
    }

    /// Counts archived rows that are no longer where they were put.
    pub(super) fn count_missing(&mut self, mapping: &Mapping, rows: usize) {
        self.report(mapping).missing += rows as u64;
    }

    /// Says that some rows are left for a later restore, and goes on with the others.
    pub(super) fn leave_work(&mut self) {
        self.has_work_left = true;
    }

    pub(super) fn reports(&self) -> &Reports {
        &self.reports
    }

    pub(super) fn added_since(&self, before: &Reports) -> Reports {
        let mut added = self.reports.clone();
        for (table, report) in &mut added {
            let Some(before) = before.get(table) else { continue };
            report.restored -= before.restored;
            report.take_back(before);
        }
        added
    }

    /// Says that the rows behind these counts will come once more, from another file.
    pub(super) fn expect_again(&mut self, counted: &Reports) {
        for (table, counted) in counted {
            *self.met_twice.entry(table.clone()).or_default() += counted.restored;
            self.reports.entry(table.clone()).and_modify(|report| report.take_back(counted));
        }
    }

    pub(super) async fn finish(mut self) -> (Reports, Keys, bool) {
        self.writer.close().await;
        for (table, report) in &mut self.reports {
            let met_twice = self.met_twice.get(table).copied().unwrap_or_default();
            report.present = report.present.saturating_sub(met_twice);
        }
        (self.reports, self.keys, self.is_stopped || self.has_work_left)
    }

    /// Returns the positions of the rows that are not in the table afterwards.
    pub(super) async fn load(&mut self, mapping: &Mapping, archived: &Rows) -> Result<Vec<usize>> {
        let mut rows = Rows::default();
        archived.iter().for_each(|row| mapping.push(row, &mut rows));
        let mut number = |digest: Digest| match mapping.has_key {
            true => (digest, 1),
            false => {
                (digest, *self.repeats.entry(digest).and_modify(|count| *count += 1).or_insert(1))
            }
        };
        let numbered: Vec<(Digest, u32)> =
            rows.iter().map(|row| number(mapping.target.digest(row))).collect();

        let (mut rejected, mut tries) = (Vec::new(), 0);
        let mut left: Vec<Range<usize>> =
            Vec::from_iter((!rows.is_empty()).then_some(0..rows.len()));
        while let Some(mut group) = left.pop() {
            let Some(allowed) = self.admitted().await else { break };
            if group.len() > allowed {
                left.push(group.start + allowed..group.end);
                group.end = group.start + allowed;
            }
            let started = Instant::now();
            let result = self.insert(mapping, &rows, &numbered, group.clone()).await;
            if let Some(gate) = &self.restore.gate {
                let (rows, end) = result
                    .as_ref()
                    .map_or((0, BatchEnd::Conflict), |done| (done.restored, BatchEnd::Committed));
                gate.report(BatchReport {
                    allowed,
                    covered: group.len(),
                    rows,
                    elapsed: started.elapsed(),
                    end,
                });
            }
            match result {
                Ok(Done { restored, conflicts }) => {
                    let report = self.report(mapping);
                    report.restored += restored as u64;
                    report.conflicts += conflicts.len() as u64;
                    report.present += (group.len() - restored - conflicts.len()) as u64;
                    if self.is_root && self.restore.home.is_some() {
                        let is_there =
                            |position: &usize| conflicts.binary_search(position).is_err();
                        for position in group.clone().filter(is_there) {
                            self.keys.add(&mapping.target.table, rows.row(position));
                        }
                    }
                    rejected.extend(conflicts);
                    tries = 0;
                    self.restore.progress.update(|now| {
                        now.rows += if self.is_root { group.len() as u64 } else { 0 }
                    });
                    failpoint::reach("restored").await;
                    continue;
                }
                Err(error) if error.kind == Kind::Constraint && group.len() > 1 => {
                    let middle = group.start + group.len() / 2;
                    left.extend([middle..group.end, group.start..middle]);
                }
                Err(error) if error.kind == Kind::Constraint => {
                    self.count_failure(mapping, error)?;
                    rejected.push(group.start);
                }
                Err(error)
                    if matches!(
                        error.kind,
                        Kind::Deadlock | Kind::LockTimeout | Kind::Interrupted | Kind::Disconnected
                    ) && tries < MAX_TRIES =>
                {
                    tracing::warn!("{error}; trying again");
                    tokio::time::sleep(backoff::delay(tries)).await;
                    tries += 1;
                    left.push(group);
                }
                Err(error) => return Err(error),
            }
            self.writer.recover().await?;
        }
        Ok(rejected)
    }

    async fn insert(
        &mut self,
        mapping: &Mapping,
        rows: &Rows,
        numbered: &[(Digest, u32)],
        group: Range<usize>,
    ) -> Result<Done> {
        let (target, writer) = (&mapping.target, &mut self.writer);
        let held = writer
            .existing(target, &target.key_lists(group.clone().map(|position| rows.row(position))))
            .await?;
        let (mut done, mut lacking, mut seen) = (Done::default(), Rows::default(), HashSet::new());
        for position in group {
            let (row, (digest, number)) = (rows.row(position), numbered[position]);
            if held.copies.get(&digest).is_some_and(|copies| *copies >= number)
                || !seen.insert((digest, number))
            {
                continue;
            }
            match !held.keys.is_empty() && held.keys.contains(&target.key_digest(row)) {
                true => done.conflicts.push(position),
                false => lacking.push(row),
            }
        }
        if !lacking.is_empty() {
            writer.begin().await?;
            writer.insert(target, &lacking, &held).await?;
            writer.commit().await?;
        }
        Ok(Done { restored: lacking.len(), ..done })
    }

    /// `None` once the restore is to stop.
    async fn admitted(&mut self) -> Option<usize> {
        while !self.is_stopped && !self.restore.stop.is_cancelled() {
            match self.restore.gate.as_ref().map(|gate| gate.admit()) {
                None => return Some(MAX_KEY_LIST),
                Some(Admission::Go { rows }) => return Some(rows.max(1)),
                Some(Admission::Wait(pause)) => tokio::time::sleep(pause).await,
                Some(Admission::Stop(_, cause)) => {
                    tracing::warn!("{cause}");
                    break;
                }
            }
        }
        self.is_stopped = true;
        None
    }

    fn count_failure(&mut self, mapping: &Mapping, error: Error) -> Result<()> {
        let report = self.report(mapping);
        report.failed += 1;
        match report.failed {
            ..=10 => tracing::warn!("a row cannot be restored: {error}"),
            MAX_FAILED.. => {
                return Err(
                    error.during(format!("{} has turned down {MAX_FAILED} rows", report.table))
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn report(&mut self, mapping: &Mapping) -> &mut TableReport {
        let table = &mapping.target.table.label;
        self.reports
            .entry(table.clone())
            .or_insert_with(|| TableReport { table: table.clone(), ..TableReport::default() })
    }
}
