//! `action = "copy"`: the same reader, in key order, deleting nothing.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::pass::Pass;
use super::{Evidence, Steps};
use crate::archive::{CopyWriter, Unsealed};
use crate::db::source::Scope;
use crate::db::{Order, Range};
use crate::model::error::{Error, Result};
use crate::model::failpoint;
use crate::model::outcome::Reason;
use crate::model::words::counted;
use crate::monitor::{BatchEnd, BatchReport};
use crate::run::attempt::Attempt;
use crate::run::batch::pool::WorkerPool;
use crate::run::context::stop::{Flow, Halt};
use crate::run::walk::scanner::Scanner;

const PART_ROWS: u64 = 1_000_000;
const PART_BYTES: usize = 256 << 20;
const PART_TIME: Duration = Duration::from_secs(60);

pub struct Export;

#[async_trait]
impl Steps for Export {
    async fn apply(&self, attempt: &Arc<Attempt>, _pool: &mut WorkerPool) -> Flow {
        export(attempt).await
    }

    /// Each part is logged whole or not at all, so an export leaves no segment open.
    async fn settle(&self, segment: Unsealed, _evidence: Evidence<'_>) -> Result<u64> {
        Err(Error::damage(format!("segment {} is open, and belongs to a copy", segment.id())))
    }
}

async fn export(attempt: &Attempt) -> Flow {
    let (mut pass, left) = match resumable(attempt).await {
        Some(resumed) => resumed,
        None => {
            let end = attempt.reader.lock().await.last_key().await?;
            let range = Range { end, ..Range::whole(Order::Key) };
            let mut pass = Pass::new(attempt, attempt.fix_cutoff()?, range.clone());
            let name = format!(
                "{}-{:04x}",
                attempt.server.now.strftime("%Y%m%dT%H%M%SZ"),
                fastrand::u16(..)
            );
            pass.copy = Some((name, 0));
            (pass, range)
        }
    };
    attempt
        .run
        .stats
        .totals(|totals| (totals.cutoff, totals.kept.failed) = (pass.cutoff, pass.oversized));
    // A hold keeps rows from being deleted, not from being read.
    let expected = {
        let mut source = attempt.reader.lock().await;
        source.set_scope(&Scope { cutoff: pass.cutoff, ..Scope::default() }).await?;
        source.estimate().await?
    };
    attempt.run.stats.progress.update(|now| now.expected = expected);

    let mut scanner = attempt.walk.scanner(left, attempt.run.sizes);
    while scanner.left.is_some() {
        let mut part = ExportPart::default();
        let filled = part.fill(attempt, &pass, &mut scanner).await;
        if let Some(writer) = part.writer {
            if let Err(Halt::Error(error)) = filled {
                let _ = writer.abandon().await;
                return Err(error.into());
            }
            writer.finish().await?;
            attempt.run.stats.totals(|totals| totals.copied += part.rows);
            pass.copy.iter_mut().for_each(|(_, parts)| *parts += 1);
            failpoint::reach("part-written").await;
        }
        if !matches!(filled, Err(Halt::Error(_))) {
            pass.oversized += part.oversized;
            attempt.run.stats.totals(|totals| totals.kept.failed = pass.oversized);
            pass.advance(attempt, scanner.left.clone()).await?;
        }
        filled?;
    }
    if pass.oversized > 0 {
        let message =
            format!("the copy leaves out {} as too large", counted(pass.oversized, "row"));
        return Err(Halt::Stop(Reason::RowsFailed, message));
    }
    Ok(())
}

/// A copy resumes only if the checkpoint and the log agree on how far it came.
async fn resumable(attempt: &Attempt) -> Option<(Pass, Range)> {
    let (pass, left) = Pass::saved(attempt).await?;
    let (name, parts) = pass.copy.as_ref()?;
    if attempt.log.copy_parts(name) != *parts {
        tracing::warn!("the copy {name} cannot be resumed and is incomplete; starting a new one");
        return None;
    }
    Some((pass, left))
}

#[derive(Default)]
struct ExportPart {
    writer: Option<CopyWriter>,
    rows: u64,
    oversized: u64,
}

impl ExportPart {
    async fn fill(&mut self, attempt: &Attempt, pass: &Pass, scanner: &mut Scanner) -> Flow {
        let (run, family) = (&attempt.run, &attempt.selection.family);
        let (until, mut bytes) = (Instant::now() + PART_TIME, 0);
        while scanner.left.is_some()
            && self.rows < PART_ROWS
            && bytes < PART_BYTES
            && Instant::now() < until
        {
            let left = usize::try_from(attempt.budget.left()).unwrap_or(usize::MAX);
            if left == 0 {
                return Err(attempt.budget.exhausted());
            }
            let allowed = attempt.wait_for_admission().await?;
            let started = Instant::now();
            let page =
                scanner.page(&mut **attempt.reader.lock().await, family, allowed.min(left)).await;
            let (elapsed, end) = (started.elapsed(), BatchEnd::Committed);
            let covered = page.as_ref().map_or(0, |page| page.covered);
            let rows = page
                .as_ref()
                .map_or(0, |page| page.chunk.tables.iter().map(|table| table.len()).sum());
            attempt.gate.report(BatchReport { allowed, covered, rows, elapsed, end });
            let mut page = page?;
            let erased = attempt.withhold_erased(&mut page)?;
            run.stats.totals(|totals| totals.kept.erased += erased);
            let rows = page.chunk.tables.iter().map(|table| table.len()).sum::<usize>();
            run.stats.count_batch(elapsed);
            self.oversized += page.oversized;
            let (Some((name, part)), 1..) = (&pass.copy, rows) else { continue };
            let writer = match &mut self.writer {
                Some(writer) => writer,
                None => {
                    let (info, policy) = (attempt.segment_info(pass.cutoff), &run.policy);
                    let writer = CopyWriter::start(
                        &attempt.log,
                        info,
                        name,
                        *part,
                        policy.format,
                        policy.guard_formulas,
                    );
                    self.writer.insert(writer.await?)
                }
            };
            let roots = page.chunk.tables[0].len() as u64;
            (self.rows, bytes) = (self.rows + roots, bytes + page.chunk.bytes());
            run.stats.progress.update(|now| now.rows += roots);
            writer.write(page.chunk).await?;
        }
        Ok(())
    }
}
