//! `action = "copy"`: the same reader, in key order, deleting nothing.

use std::time::Duration;

use tokio::time::Instant;

use super::attempt::Attempt;
use super::passes::Pass;
use super::runner::{Flow, Halt};
use super::scan::Scanner;
use super::{BatchEnd, BatchReport, Reason, budget};
use crate::archive::CopyWriter;
use crate::db::source::{Order, Range, Scope};
use crate::failpoint;
use crate::words::counted;

const PART_ROWS: u64 = 1_000_000;
const PART_BYTES: usize = 256 << 20;
const PART_TIME: Duration = Duration::from_secs(60);

pub(super) async fn run(attempt: &Attempt) -> Flow {
    let (mut pass, left) = match resumable(attempt).await {
        Some(resumed) => resumed,
        None => {
            let end = attempt.reader.lock().await.last_key().await?;
            let range = Range { end, ..Range::whole(Order::Key) };
            let mut pass = Pass::new(attempt, attempt.freeze()?, range.clone());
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
        .runner
        .totals(|totals| (totals.cutoff, totals.kept.failed) = (pass.cutoff, pass.oversized));
    // A hold keeps rows from being deleted, not from being read.
    let expected = {
        let mut source = attempt.reader.lock().await;
        source.set_scope(&Scope { cutoff: pass.cutoff, ..Scope::default() }).await?;
        source.estimate().await?
    };
    attempt.runner.progress.update(|now| now.expected = expected);

    let mut scanner = Scanner::new(left, false, attempt.runner.sizes);
    while scanner.left.is_some() {
        let mut part = Part::default();
        let filled = part.fill(attempt, &pass, &mut scanner).await;
        if let Some(writer) = part.writer {
            if let Err(Halt::Error(error)) = filled {
                let _ = writer.abandon().await;
                return Err(error.into());
            }
            writer.finish().await?;
            attempt.runner.totals(|totals| totals.copied += part.rows);
            pass.copy.iter_mut().for_each(|(_, parts)| *parts += 1);
            failpoint::reach("part-written").await;
        }
        if !matches!(filled, Err(Halt::Error(_))) {
            pass.oversized += part.oversized;
            attempt.runner.totals(|totals| totals.kept.failed = pass.oversized);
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
struct Part {
    writer: Option<CopyWriter>,
    rows: u64,
    oversized: u64,
}

impl Part {
    async fn fill(&mut self, attempt: &Attempt, pass: &Pass, scanner: &mut Scanner) -> Flow {
        let (runner, family) = (&attempt.runner, &attempt.selection.family);
        let (until, mut bytes) = (Instant::now() + PART_TIME, 0);
        while scanner.left.is_some()
            && self.rows < PART_ROWS
            && bytes < PART_BYTES
            && Instant::now() < until
        {
            let left = usize::try_from(budget::left(attempt)).unwrap_or(usize::MAX);
            if left == 0 {
                return Err(budget::exhausted(attempt));
            }
            let allowed = attempt.admitted().await?;
            let started = Instant::now();
            let page =
                scanner.page(&mut **attempt.reader.lock().await, family, allowed.min(left)).await;
            let (elapsed, end) = (started.elapsed(), BatchEnd::Committed);
            let covered = page.as_ref().map_or(0, |page| page.covered);
            let rows = page
                .as_ref()
                .map_or(0, |page| page.chunk.tables.iter().map(|table| table.len()).sum());
            attempt.gate.report(BatchReport { allowed, covered, rows, elapsed, end });
            let page = page?;
            runner.count_batch(elapsed);
            self.oversized += page.oversized;
            let (Some((name, part)), 1..) = (&pass.copy, rows) else { continue };
            let writer = match &mut self.writer {
                Some(writer) => writer,
                None => {
                    let (info, policy) = (attempt.segment_info(pass.cutoff), &runner.policy);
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
            runner.progress.update(|now| now.rows += roots);
            writer.write(page.chunk).await?;
        }
        Ok(())
    }
}
