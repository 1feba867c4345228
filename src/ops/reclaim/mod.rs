//! Returns the free space in a policy's tables to the file system, with the engine's own tools.

mod checks;
mod report;

use std::collections::BTreeSet;
use std::time::Instant;

pub use report::{ReclaimOrder, Reclaimed, Verdict};
use tokio_util::sync::CancellationToken;

use self::checks::Candidate;
use crate::db::space::{Part, storage_of};
use crate::db::{self, Driver, Role};
use crate::model::error::{Error, Kind, Result};
use crate::model::failpoint;
use crate::model::schema::Engine;
use crate::policy::{Config, Policy};
use crate::preflight;
use crate::run::TableLock;

/// Hears of each table twice.
pub trait Listener {
    /// Before anything is changed.
    fn planned(&mut self, report: &Reclaimed);
    fn ended(&mut self, report: &Reclaimed);
}

pub struct Reclaimer<'a> {
    config: &'a Config,
    order: ReclaimOrder,
    stop: CancellationToken,
    /// Policies can share a table, and on SQLite they all share the file.
    seen: BTreeSet<(String, String, String)>,
}

impl<'a> Reclaimer<'a> {
    pub fn new(config: &'a Config, order: ReclaimOrder, stop: CancellationToken) -> Self {
        Self { config, order, stop, seen: BTreeSet::new() }
    }

    pub async fn reclaim(&mut self, policy: &Policy, listener: &mut impl Listener) -> Result<()> {
        let mut driver = db::connect(&policy.database.url, Role::Read).await?;
        let result = self.visit(&mut *driver, policy, listener).await;
        driver.close().await;
        result
    }

    async fn visit(
        &mut self,
        driver: &mut dyn Driver,
        policy: &Policy,
        listener: &mut impl Listener,
    ) -> Result<()> {
        let engine = driver.dialect().engine();
        for table in preflight::family(driver, policy).await?.tables() {
            let (schema, name) = match engine {
                Engine::Sqlite => Default::default(),
                _ => (table.name.schema.clone(), table.name.name.clone()),
            };
            if !self.seen.insert((policy.database.name.clone(), schema, name)) {
                continue;
            }
            for part in storage_of(engine).parts(driver, table).await? {
                if self.stop.is_cancelled() {
                    return Ok(());
                }
                let report = self.shrink(driver, policy, &part, listener).await?;
                listener.ended(&report);
            }
        }
        Ok(())
    }

    async fn shrink(
        &self,
        driver: &mut dyn Driver,
        policy: &Policy,
        part: &Part,
        listener: &mut impl Listener,
    ) -> Result<Reclaimed> {
        let mut report = blank(policy, part);
        if !part.is_worth(part.returnable) {
            listener.planned(&report);
            return Ok(report);
        }
        let (config, order) = (self.config, self.order);
        let storage = storage_of(driver.dialect().engine());
        let rebuild = storage.choose(driver, part, order.may_block).await?;
        report.outcome = Verdict::Estimated;
        (report.method, report.statement) = (Some(rebuild.method), Some(rebuild.statement.clone()));
        (report.estimate_bytes, report.blocks) = (rebuild.estimate, rebuild.blocks.clone());
        report.notes.extend(rebuild.notes.clone());
        let candidate = Candidate { config, policy, order, storage, part, rebuild: &rebuild };
        let checked = candidate.check(driver, &mut report).await;
        listener.planned(&report);
        if !order.is_confirmed {
            report.message = checked.err().map(|error| error.to_string());
            return Ok(report);
        }

        let began = Instant::now();
        let work = async {
            checked?;
            // This keeps runs away, and settles an interrupted one while its rows are where they were.
            let lock = TableLock::take(config, policy).await?;
            failpoint::reach("reclaim-locked").await;
            let rebuilt = storage.rebuild(&policy.database.url, part, &rebuild, &self.stop).await;
            lock.release().await;
            rebuilt?;
            storage.size(driver, part).await
        };
        match work.await {
            Ok(bytes) => {
                report.outcome = Verdict::Reclaimed;
                report.returned_bytes = Some(part.bytes.saturating_sub(bytes));
            }
            Err(error) => {
                let (verdict, error) = judge(error);
                (report.outcome, report.message) = (verdict, Some(error.to_string()));
            }
        }
        report.elapsed_ms = began.elapsed().as_millis() as u64;
        Ok(report)
    }
}

fn judge(error: Error) -> (Verdict, Error) {
    match error.kind {
        Kind::Refused => (Verdict::Refused, error),
        Kind::LockTimeout => (Verdict::Refused, checks::in_use("another session")),
        Kind::Busy | Kind::Interrupted => (Verdict::Stopped, error),
        _ => (Verdict::Failed, error),
    }
}

fn blank(policy: &Policy, part: &Part) -> Reclaimed {
    Reclaimed {
        policy: policy.name.clone(),
        database: policy.database.name.clone(),
        table: part.label.clone(),
        outcome: Verdict::NotWorthwhile,
        bytes: part.bytes,
        reusable_bytes: part.reusable,
        estimate_bytes: 0,
        returned_bytes: None,
        method: None,
        statement: None,
        blocks: None,
        needs_free_bytes: 0,
        free_bytes: None,
        elapsed_ms: 0,
        message: None,
        notes: Vec::new(),
    }
}
