//! Inserts the rows that a table lacks, one throttled transaction at a time.

mod owed;
mod pointers;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use self::owed::OwedPointers;
use super::keys::Keys;
use super::report::TableReport;
use super::request::Restore;
use super::shape::Mapping;
use super::transaction::{GroupResult, Inserter, RowNote};
use crate::db::MAX_KEY_LIST;
use crate::db::history::{Converted, HistoryConnection, HistoryWriter, Misfit, Obstacle};
use crate::model::error::{Error, Kind, Result};
use crate::model::failpoint;
use crate::model::row::{Digest, Rows, Value};
use crate::model::schema::TableName;
use crate::monitor::{Admission, BatchEnd, BatchReport};
use crate::ops::archived::returned::Returned;
use crate::ops::archived::{ArchivedLogs, Found};
use crate::run::context::backoff;

/// After this many rows have been turned down for no known cause, the rest would be too.
const MAX_FAILED: u64 = 200;

const MAX_TRIES: usize = 8;

/// Fewer rows are not worth a transaction on another connection.
const LEAST_SHARE: usize = 250;

/// By table.
pub(super) type Reports = BTreeMap<String, TableReport>;

pub(super) struct Loader<'a> {
    restore: &'a Restore,
    inserter: Inserter,
    /// Further connections, for as many `workers` as the throttle allows.
    helpers: Vec<Inserter>,
    may_add_helpers: bool,
    reports: Reports,
    /// By table.
    unexplained: HashMap<String, u64>,
    /// By table, rows that we restored and will meet again. They were not there already.
    met_twice: HashMap<String, u64>,
    /// In a table with no key, how often each row has come so far: equal rows are all restored.
    repeats: HashMap<Digest, u32>,
    /// The same for roots with no key and their children, by table and over all segments.
    twins: HashMap<TableName, HashMap<Digest, u32>>,
    owed: OwedPointers,
    keys: Keys,
    is_root: bool,
    is_stopped: bool,
    has_work_left: bool,
}

/// Rows in the form of the table that they go to.
struct Block<'a> {
    rows: &'a Rows,
    /// The position of each among the archived rows.
    origins: Vec<usize>,
    notes: Vec<RowNote>,
}

impl Block<'_> {
    fn part(&self, group: &Range<usize>) -> (Cow<'_, Rows>, &[RowNote]) {
        let rows = match group.len() == self.rows.len() {
            true => Cow::Borrowed(self.rows),
            false => Cow::Owned(group.clone().map(|at| self.rows.row(at)).collect()),
        };
        (rows, &self.notes[group.clone()])
    }
}

impl<'a> Loader<'a> {
    /// `record` is an empty one, where the restore keeps a record.
    pub(super) fn new(
        restore: &'a Restore,
        writer: HistoryConnection,
        logs: Arc<ArchivedLogs>,
        record: Option<Returned>,
    ) -> Self {
        Self {
            restore,
            inserter: Inserter::new(writer, restore.shape.dry_run),
            helpers: Vec::new(),
            may_add_helpers: true,
            reports: BTreeMap::new(),
            unexplained: HashMap::new(),
            met_twice: HashMap::new(),
            repeats: HashMap::new(),
            twins: HashMap::new(),
            owed: OwedPointers::new(logs, record),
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

    pub(super) fn forget_present_since(&mut self, before: &Reports) {
        for (table, report) in &mut self.reports {
            report.present = before.get(table).map_or(0, |before| before.present);
        }
    }

    /// Says that the rows behind these counts will come once more, from another file.
    pub(super) fn expect_again(&mut self, counted: &Reports) {
        for (table, counted) in counted {
            *self.met_twice.entry(table.clone()).or_default() += counted.restored;
            self.reports.entry(table.clone()).and_modify(|report| report.take_back(counted));
        }
    }

    /// Why a dry run's counts may not be those of the restore.
    pub(super) fn caveats(&self) -> Vec<String> {
        let caveat =
            |table| format!("{table} has constraints or triggers that only an insert can test");
        let is_unsettled = self
            .restore
            .log
            .unsealed()
            .iter()
            .any(|segment| self.restore.home.is_some() || segment.info().into.is_some());
        let unsettled = is_unsettled
            .then(|| "a run is unfinished, and must end or be settled first".to_owned());
        self.inserter.partly_foreseen().map(caveat).chain(unsettled).collect()
    }

    pub(super) async fn finish(mut self) -> (Reports, Keys, bool) {
        self.close_helpers().await;
        self.inserter.writer.close().await;
        for (table, report) in &mut self.reports {
            let met_twice = self.met_twice.get(table).copied().unwrap_or_default();
            report.present = report.present.saturating_sub(met_twice);
        }
        (self.reports, self.keys, self.is_stopped || self.has_work_left)
    }

    /// Returns the positions of the rows that are not in the table afterwards.
    pub(super) async fn load(&mut self, mapping: &Mapping, found: &Found) -> Result<Vec<usize>> {
        let (archived, extras, mut scratch) = (&found.rows, &mapping.extras, Vec::new());
        let mut note = |position: usize| RowNote {
            rowid: match extras.rowid.as_ref().and_then(|(at, _)| archived.row(position).get(*at)) {
                Some(Value::Int(rowid)) => Some(rowid),
                _ => None,
            },
            mark: (!extras.pointers.is_empty())
                .then(|| mapping.mark(found, position, &mut scratch)),
            ..RowNote::default()
        };
        let notes: Vec<_> = (0..archived.len()).map(&mut note).collect();
        if !extras.needs_sorting() {
            return self.load_rows(mapping, archived, &notes).await;
        }
        let driver = self.inserter.writer.driver();
        let tables = extras.by_table(driver, &mapping.target.table.name, archived).await?;
        let objects = extras.create_objects(driver, archived, self.restore.shape.dry_run).await?;
        let (mut rejected, mut mapping) =
            (Vec::from_iter(objects.conflicts.keys().copied()), mapping.clone());
        for (column, oid) in objects.conflicts.values() {
            self.count_other_object(&mapping, *column, *oid);
        }
        for (table, mut positions) in tables {
            mapping.target.table.name = table;
            positions.retain(|position| !objects.conflicts.contains_key(position));
            let rows = objects.rows(archived, &positions);
            let notes: Vec<_> = positions.iter().map(|position| notes[*position]).collect();
            let left_out = self.load_rows(&mapping, &rows, &notes).await?;
            rejected.extend(left_out.into_iter().map(|at| positions[at]));
        }
        rejected.sort_unstable();
        objects.drop_unused(self.inserter.writer.driver(), &rejected).await?;
        Ok(rejected)
    }

    fn count_other_object(&mut self, mapping: &Mapping, column: usize, oid: u32) {
        let (table, report) = (&mapping.target.table, self.report(mapping));
        let (label, column) = (&table.label, table.columns[column].name.clone());
        report.conflicts += 1;
        let misfit = Misfit { column: column.clone(), reason: Obstacle::OtherObject };
        if *report.problems.entry(misfit).and_modify(|rows| *rows += 1).or_insert(1) <= 10 {
            tracing::warn!(
                "a row is left out, since large object {oid}, which {label}.{column} names, has other bytes than were archived"
            );
        }
    }

    async fn load_rows(
        &mut self,
        mapping: &Mapping,
        archived: &Rows,
        notes: &[RowNote],
    ) -> Result<Vec<usize>> {
        let (mut rows, mut misfits) = (mapping.restored_columns(archived), BTreeMap::new());
        if !mapping.conversion.changes_nothing() {
            let converted: Converted =
                mapping.conversion.apply(self.inserter.writer.driver(), &rows).await?;
            misfits = converted.misfits;
            let fitting =
                converted.rows.iter().enumerate().filter(|(at, _)| !misfits.contains_key(at));
            rows = Cow::Owned(fitting.map(|(_, row)| row).collect());
        }
        let repeats = match mapping.extras.has_twins {
            true => self.twins.entry(mapping.target.table.name.clone()).or_default(),
            false => &mut self.repeats,
        };
        let mut number = |row| match mapping.has_key {
            true => 1,
            false => {
                *repeats.entry(mapping.target.digest(row)).and_modify(|it| *it += 1).or_insert(1)
            }
        };
        let origins: Vec<_> =
            (0..archived.len()).filter(|position| !misfits.contains_key(position)).collect();
        let numbered = |(row, at): (_, &usize)| RowNote { copy: number(row), ..notes[*at] };
        let mut notes: Vec<_> = rows.iter().zip(&origins).map(numbered).collect();
        self.recall(mapping, &rows, &mut notes).await?;
        let mut rejected = self.insert_all(mapping, &Block { rows: &rows, origins, notes }).await?;
        let report = self.report(mapping);
        for (position, misfit) in misfits {
            *if mapping.is_foreign { &mut report.unconvertible } else { &mut report.failed } += 1;
            *report.problems.entry(misfit).or_default() += 1;
            rejected.push(position);
        }
        rejected.sort_unstable();
        Ok(rejected)
    }

    /// A group that the table turns down is tried again with care, and then in halves.
    async fn insert_all(&mut self, mapping: &Mapping, block: &Block<'_>) -> Result<Vec<usize>> {
        let (mut rejected, mut tries, mut is_careful) = (Vec::new(), 0, false);
        let mut left = self.insert_side_by_side(mapping, block, &mut rejected).await?;
        left.retain(|group| !group.is_empty());
        while let Some(mut group) = left.pop() {
            let Some(allowed) = self.admitted().await else { break };
            if group.len() > allowed {
                left.push(group.start + allowed..group.end);
                group.end = group.start + allowed;
            }
            let started = Instant::now();
            let (rows, notes) = block.part(&group);
            let result = self.inserter.insert(mapping, &rows, notes, is_careful).await;
            self.tell_gate(allowed, group.len(), started.elapsed(), &result);
            match result {
                Ok(done) => {
                    rejected.extend(done.left_out.keys().map(|at| block.origins[group.start + at]));
                    self.count(mapping, &rows, notes, done);
                    tries = 0;
                    failpoint::reach("restored").await;
                    continue;
                }
                Err(error) if error.kind == Kind::Constraint && !is_careful => {
                    is_careful = true;
                    left.push(group);
                }
                Err(error) if is_about_rows(&error) && group.len() > 1 => {
                    let middle = group.start + group.len() / 2;
                    left.extend([middle..group.end, group.start..middle]);
                }
                Err(error) if is_about_rows(&error) => {
                    self.count_failure(mapping, error)?;
                    rejected.push(block.origins[group.start]);
                }
                Err(error) if is_transient(&error) && tries < MAX_TRIES => {
                    tracing::warn!("{error}; trying again");
                    tokio::time::sleep(backoff::delay(tries)).await;
                    tries += 1;
                    left.push(group);
                }
                Err(error) => return Err(error),
            }
            self.recover().await?;
        }
        Ok(rejected)
    }

    /// Shares a block among the workers, until any of them meets an error. Returns the groups that
    /// are left for one connection, the next of them last.
    async fn insert_side_by_side(
        &mut self,
        mapping: &Mapping,
        block: &Block<'_>,
        rejected: &mut Vec<usize>,
    ) -> Result<Vec<Range<usize>>> {
        let (mut rest, mut failed) = (0..block.rows.len(), Vec::new());
        // Two transactions cannot see each other's rows, so both would insert under one key.
        let is_shared =
            self.workers_for(rest.len()).await > 1 && mapping.target.has_distinct_keys(block.rows);
        while is_shared && failed.is_empty() && !rest.is_empty() {
            let workers = self.workers_for(rest.len()).await;
            let Some(first) = self.admitted().await else { break };
            let more = std::iter::from_fn(|| match self.restore.gate.as_ref()?.admit() {
                Admission::Go { rows } => Some(rows.max(1)),
                _ => None,
            });
            let allowances: Vec<usize> =
                [first].into_iter().chain(more.take(workers - 1)).collect();
            let (share, mut groups) = (rest.len().div_ceil(allowances.len()), Vec::new());
            for allowed in allowances {
                let group = rest.start..rest.start + allowed.min(share).min(rest.len());
                rest.start = group.end;
                groups.push((allowed, block.part(&group), group));
            }
            let inserters = [&mut self.inserter].into_iter().chain(&mut self.helpers);
            let mut work = Vec::new();
            for (inserter, (_, (rows, notes), _)) in inserters.zip(&groups) {
                work.push(async move {
                    let started = Instant::now();
                    (inserter.insert(mapping, rows, notes, false).await, started.elapsed())
                });
            }
            for ((result, elapsed), (allowed, (rows, notes), group)) in
                join_all(work).await.into_iter().zip(groups)
            {
                self.tell_gate(allowed, group.len(), elapsed, &result);
                let Ok(done) = result else {
                    failed.push(group);
                    continue;
                };
                rejected.extend(done.left_out.keys().map(|at| block.origins[group.start + at]));
                self.count(mapping, &rows, notes, done);
                failpoint::reach("restored").await;
            }
        }
        if !failed.is_empty() {
            self.recover().await?;
        }
        Ok([rest].into_iter().chain(failed.into_iter().rev()).collect())
    }

    /// How many connections are to share these rows. It opens those that are missing.
    async fn workers_for(&mut self, rows: usize) -> usize {
        let allowed = self.restore.gate.as_ref().map_or(1, |gate| gate.workers());
        let wanted = allowed.min(rows / LEAST_SHARE).max(1);
        while self.may_add_helpers && self.helpers.len() + 1 < wanted {
            let helper =
                self.inserter.writer.helper(self.helpers.len()).await.unwrap_or_else(|error| {
                    tracing::warn!("going on with fewer connections: {error}");
                    None
                });
            self.may_add_helpers = helper.is_some();
            self.helpers.extend(helper.map(|writer| Inserter::new(writer, false)));
        }
        wanted.min(self.helpers.len() + 1)
    }

    /// A new connection takes the table's lock again, which waits for the helpers' locks.
    async fn recover(&mut self) -> Result<()> {
        self.close_helpers().await;
        self.inserter.writer.recover().await.map(drop)
    }

    async fn close_helpers(&mut self) {
        for mut helper in self.helpers.drain(..) {
            helper.writer.close().await;
        }
    }

    fn tell_gate(
        &self,
        allowed: usize,
        covered: usize,
        elapsed: Duration,
        result: &Result<GroupResult>,
    ) {
        if let Some(gate) = &self.restore.gate {
            let (rows, end) = match result {
                Ok(done) => (done.restored, BatchEnd::Committed),
                Err(error) if error.kind == Kind::TooLarge => (0, BatchEnd::TooLarge),
                Err(_) => (0, BatchEnd::Conflict),
            };
            gate.report(BatchReport { allowed, covered, rows, elapsed, end });
        }
    }

    fn count(
        &mut self,
        mapping: &Mapping,
        rows: &Rows,
        notes: &[RowNote],
        GroupResult { restored, left_out, unfinished }: GroupResult,
    ) {
        if !unfinished.is_empty() {
            self.owed.add(mapping, (rows, notes), &unfinished);
        }
        if self.is_root && self.restore.home.is_some() {
            for (_, row) in rows.iter().enumerate().filter(|(at, _)| !left_out.contains_key(at)) {
                self.keys.add(&mapping.target.table, row);
            }
        }
        self.restore
            .progress
            .update(|now| now.rows += if self.is_root { rows.len() as u64 } else { 0 });
        let report = self.report(mapping);
        report.restored += restored as u64;
        report.present += (rows.len() - restored - left_out.len()) as u64;
        let is_about_key =
            |it: &Misfit| it.reason == Obstacle::Collides && mapping.is_key(&it.column);
        for misfit in left_out.into_values() {
            *if misfit.as_ref().is_none_or(is_about_key) {
                &mut report.conflicts
            } else {
                &mut report.failed
            } += 1;
            if let Some(misfit) = misfit {
                *report.problems.entry(misfit).or_default() += 1;
            }
        }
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
        self.report(mapping).failed += 1;
        let table = &mapping.target.table.label;
        match *self.unexplained.entry(table.clone()).and_modify(|rows| *rows += 1).or_insert(1) {
            ..=10 => tracing::warn!("a row cannot be restored: {error}"),
            MAX_FAILED.. => {
                return Err(error.during(format!("{table} has turned down {MAX_FAILED} rows")));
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

/// Whether some of a group's rows could go in without the others.
fn is_about_rows(error: &Error) -> bool {
    matches!(error.kind, Kind::Constraint | Kind::TooLarge)
}

fn is_transient(error: &Error) -> bool {
    matches!(
        error.kind,
        Kind::Deadlock | Kind::LockTimeout | Kind::Interrupted | Kind::Disconnected
    )
}
