//! Copying a live table to temporary files, under its policy's throttle and with no lock.

use std::sync::Arc;
use std::time::Instant;

use super::discover::covers;
use crate::archive::files::columnar::FileLayout;
use crate::archive::files::temporary::TemporaryWriter;
use crate::archive::{Archive, Segment, SegmentInfo};
use crate::db::source::MAX_FAMILY_BYTES;
use crate::db::source::{Reader, Scope, Session, Source};
use crate::db::{self, Driver, Order, Partition, Range, Role, Selection, ServerId};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::failpoint;
use crate::model::row::Rows;
use crate::model::schema::{Family, Table, TableName};
use crate::monitor::{self, Admission, BatchEnd, BatchReport, Gate, Progress};
use crate::ops::sql::contents::ArchiveContents;
use crate::ops::sql::file::ViewFile;
use crate::ops::sql::names::KnownTable;
use crate::ops::sql::scratch::Scratch;
use crate::policy::{Action, Config, Policy, Throttle};
use crate::run::context::sizes::Sizes;
use crate::run::walk::scanner::Scanner;

const BLOCK_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct ExportedTable {
    /// `None` if the database no longer has the table.
    pub table: Option<Arc<Table>>,
    pub files: Vec<ViewFile>,
    /// The same files, for finding the archived rows that they supersede.
    pub segments: Vec<Segment>,
}

pub struct LiveExport<'a> {
    pub config: &'a Config,
    pub archive: &'a Archive,
    pub scratch: &'a Scratch,
    pub progress: &'a Arc<Progress>,
}

impl LiveExport<'_> {
    /// `None` if a partition's rows moved meanwhile, so that some may be missing or doubled.
    pub async fn of(
        &self,
        known: &KnownTable,
        contents: &ArchiveContents,
    ) -> Result<Option<ExportedTable>> {
        let policy = self.reading_policy(known)?;
        let detached = contents.log_of(known).map(|read| read.log.detached_partitions());
        let private = detached.into_iter().flatten().map(|(name, mut details)| {
            let partition = serde_json::from_value::<Partition>(details["partition"].take());
            let activity = format!("cannot read the entry of partition {name}");
            partition.map(|it| it.private).or_kind(Kind::Damage, activity)
        });
        let private = private.collect::<Result<Vec<_>>>()?;
        let (label, progress) = (&known.table.label, self.progress.clone());
        let mut driver = db::connect(&policy.database.url, Role::Read).await?;
        let monitor =
            monitor::start(self.config, &policy, &self.archive.store, label, progress).await?;
        let rows = self
            .with_partitions(&mut *driver, &policy, &known.table, &private, &*monitor.gate())
            .await;
        driver.close().await;
        monitor.finish().await;
        rows.map_err(|error| error.during(format!("cannot read the live rows of {label}")))
    }

    /// A partition that a run has detached is in a table of its own, and not yet in the archive.
    async fn with_partitions(
        &self,
        driver: &mut dyn Driver,
        policy: &Policy,
        known: &Table,
        private: &[TableName],
        gate: &dyn Gate,
    ) -> Result<Option<ExportedTable>> {
        let found = driver.find_table(&known.label).await?.filter(|it| it.label == known.label);
        let Some(table) = found else {
            return check_gone(driver, known).await.map(|()| Some(ExportedTable::default()));
        };
        let detached = with_rows(driver, private).await?;
        let mut files = Vec::from_iter(self.table(policy, &table, &table, gate).await?);
        for partition in &detached {
            let (name, label) = (table.name.clone(), table.label.clone());
            match self
                .table(policy, partition, &Table { name, label, ..partition.clone() }, gate)
                .await
            {
                Err(_) if with_rows(driver, private).await? != detached => return Ok(None),
                file => files.extend(file?),
            }
        }
        let is_steady = with_rows(driver, private).await? == detached;
        let server = driver.server().await?.identity;
        let segments = files.iter().map(|file| as_segment(file, policy, &server)).collect();
        Ok(is_steady.then(|| ExportedTable { table: Some(table.into()), files, segments }))
    }

    async fn table(
        &self,
        policy: &Policy,
        table: &Table,
        shown_as: &Table,
        gate: &dyn Gate,
    ) -> Result<Option<ViewFile>> {
        let layout = FileLayout::new(shown_as, false);
        let name = self.scratch.name("parquet");
        let mut writer = TemporaryWriter::create(&self.scratch.path, name, layout.clone())?;
        let family = Arc::new(Family::lone(table.clone()));
        let selection = Arc::new(Selection::everything(family.clone()));
        let mut session = Session::open(&policy.database.url, Role::Read, &selection).await?;
        gate.register_reader(session.session_id());
        let mut write = |rows: &Rows| {
            self.progress.update(|now| now.rows += rows.len() as u64);
            writer.write(rows)
        };
        let read = match table.key.is_empty() {
            true => in_one_statement(&mut session, gate, &mut write).await,
            false => in_windows(&mut session, &family, gate, &mut write).await,
        };
        session.close().await;
        read?;
        ViewFile::written(&policy.database.name, layout, writer, self.scratch)
    }

    /// A policy that reads under the limits of the table's own. Pauses and closed windows are
    /// meant for runs, and would keep a person waiting for hours.
    fn reading_policy(&self, known: &KnownTable) -> Result<Arc<Policy>> {
        let KnownTable { database: name, table, policies } = known;
        let fitness = |policy: &&Arc<Policy>| {
            let is_here = policy.database.name == *name;
            (!is_here, !covers(policy, &table.label), !policies.contains(&policy.name))
        };
        let policy = self.config.policies.iter().min_by_key(fitness);
        let (policy, database) = policy.zip(self.config.databases.get(name)).ok_or_else(|| {
            let message =
                format!("the policy file has no database {name}, to which {} belongs", table.label);
            Error::refused(message).advise("Add it, or leave out --live.")
        })?;
        let mut throttle = Throttle::clone(&policy.throttle);
        throttle.limits.pause = false;
        throttle.windows.iter_mut().for_each(|(_, limits)| limits.pause = false);
        Ok(Arc::new(Policy {
            name: format!("{} (sql)", policy.name),
            database: database.clone(),
            action: Action::Copy,
            throttle: throttle.into(),
            ..Policy::clone(policy)
        }))
    }
}

/// MySQL's catalog hides a table from an account that has no grant on it.
async fn check_gone(driver: &mut dyn Driver, table: &Table) -> Result<()> {
    let dialect = driver.dialect();
    let is_local = table.label == table.name.name;
    let from = if is_local { dialect.name(&table.label) } else { dialect.table(&table.name) };
    match driver.has_rows(&from).await {
        Err(error) if matches!(error.kind, Kind::Denied | Kind::Disconnected) => Err(error),
        _ => Ok(()),
    }
}

fn as_segment(file: &ViewFile, policy: &Policy, server: &ServerId) -> Segment {
    let (run, rule, cutoff, age, fingerprint, partition, into) = Default::default();
    let info = SegmentInfo {
        policy: policy.name.clone(),
        run,
        rule,
        action: policy.action,
        cutoff,
        age,
        server: server.clone(),
        fingerprint,
        family: Family::lone(file.layout.table.clone()).into(),
        partition,
        into,
    };
    Segment::new(&file.store, file.file.path.clone(), info.into(), vec![file.file.clone()])
}

/// Those of the tables that exist and are not empty.
async fn with_rows(driver: &mut dyn Driver, names: &[TableName]) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for name in names {
        let Some(table) = driver.describe(name).await? else { continue };
        let from = driver.dialect().table(name);
        match driver.has_rows(&from).await {
            Err(_) if driver.describe(name).await?.is_none() => {}
            has_rows => tables.extend(has_rows?.then_some(table)),
        }
    }
    Ok(tables)
}

type WriteRows<'a> = &'a mut (dyn FnMut(&Rows) -> Result<()> + Send);

async fn in_windows(
    session: &mut Session,
    family: &Family,
    gate: &dyn Gate,
    write: WriteRows<'_>,
) -> Result<()> {
    session.set_scope(&Scope::default()).await?;
    // Rows that arrive later could keep the walk from ever ending.
    let range = Range { end: session.last_key().await?, ..Range::whole(Order::Key) };
    let mut scanner = Scanner::new(range, false, Sizes::default());
    while scanner.left.is_some() {
        let (allowed, started) = (admission(session, gate).await?, Instant::now());
        let page = scanner.page(session, family, allowed).await?;
        let (covered, elapsed, end) = (page.covered, started.elapsed(), BatchEnd::Committed);
        let rows = page.chunk.tables.iter().map(Rows::len).sum();
        gate.report(BatchReport { allowed, covered, rows, elapsed, end });
        if page.oversized > 0 {
            return Err(Error::failed(format!("a row is over {} MiB", MAX_FAMILY_BYTES >> 20)));
        }
        page.chunk.tables.iter().try_for_each(&mut *write)?;
        failpoint::reach("sql-window").await;
    }
    Ok(())
}

/// A table with no key cannot be cut into windows.
async fn in_one_statement(
    session: &mut Session,
    gate: &dyn Gate,
    write: WriteRows<'_>,
) -> Result<()> {
    let (allowed, started) = (admission(session, gate).await?, Instant::now());
    let (mut block, mut written, mut rows) = (Rows::default(), Ok(()), 0);
    let read = session
        .read_whole(&mut |row| {
            rows += 1;
            if written.is_ok() {
                block.push(row);
            }
            if block.bytes() >= BLOCK_BYTES {
                written = write(&std::mem::take(&mut block));
            }
        })
        .await;
    let (elapsed, end) = (started.elapsed(), BatchEnd::Committed);
    gate.report(BatchReport { allowed, covered: rows, rows, elapsed, end });
    read.and(written).and_then(|()| write(&block))
}

async fn admission(session: &mut Session, gate: &dyn Gate) -> Result<usize> {
    let mut pinged = Instant::now();
    loop {
        match gate.admit() {
            Admission::Go { rows } => return Ok(rows.max(1)),
            Admission::Wait(pause) => tokio::time::sleep(pause).await,
            Admission::Stop(_, message) => return Err(Error::new(Kind::Busy, message)),
        }
        if pinged.elapsed().as_secs() >= 5 {
            session.ping().await?;
            pinged = Instant::now();
        }
    }
}
