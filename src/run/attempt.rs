//! What an action works with while one attempt holds the table's lock.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::context::connections::{KeepAlive, SharedSource};
use super::context::stop::{Flow, Halt, StopSignal};
use super::limits::budget::Budget;
use super::shared::RunState;
use super::walk::order::Walk;
use super::walk::scanner::ScannedPage;
use crate::archive::{Log, SegmentInfo};
use crate::db::source::Scope;
use crate::db::{Selection, Server};
use crate::destination::Destination;
use crate::model::error::Result;
use crate::model::flaw::{self, Flaw};
use crate::model::selector::Hold;
use crate::monitor::{Admission, BatchEnd, BatchReport, Gate};

pub struct Attempt {
    pub run: Arc<RunState>,
    pub selection: Arc<Selection>,
    pub server: Server,
    pub log: Arc<Log>,
    pub gate: Arc<dyn Gate>,
    /// Holds slot 0, and every slot that no worker has.
    pub leader: SharedSource,
    pub reader: SharedSource,
    pub holds: Vec<Vec<Hold>>,
    pub erasures: Option<crate::holds::erasures::ErasureScreen>,
    pub destination: Arc<dyn Destination>,
    pub walk: Walk,
    pub budget: Arc<Budget>,
    pub stop: StopSignal,
    pub began: Instant,
}

impl Attempt {
    /// The time by the database's clock.
    pub fn now(&self) -> Timestamp {
        self.server.now.checked_add(self.began.elapsed()).unwrap_or(self.server.now)
    }

    /// The run's cutoff, from the database's clock when the run first saw it.
    pub fn fix_cutoff(&self) -> Result<Option<Timestamp>> {
        let fresh = self.run.policy.cutoff(self.server.now)?;
        Ok(self.run.stats.totals(|totals| {
            totals.cutoff = totals.cutoff.or(fresh);
            totals.cutoff
        }))
    }

    pub fn scope(&self, cutoff: Option<Timestamp>) -> Scope {
        let first_match = self.run.first_match.get().cloned();
        let only = self
            .run
            .chosen
            .as_ref()
            .filter(|_| !flaw::is(Flaw::TrustsListedKeys))
            .map(|it| it.selector.clone());
        Scope { cutoff, holds: self.holds.clone(), first_match, only, on_circles: Arc::default() }
    }

    /// Takes the families of erased people out of what was read, and returns how many.
    pub fn withhold_erased(&self, page: &mut ScannedPage) -> Result<u64> {
        let Some(screen) = &self.erasures else { return Ok(0) };
        let withheld = screen.withhold(&self.selection.family, &mut page.chunk)?;
        if !withheld.is_empty() {
            // A range statement would take them too.
            page.is_dense = false;
            let positions = page.positions.iter().enumerate();
            page.positions =
                positions.filter(|(at, _)| !withheld.contains(at)).map(|(_, it)| it).collect();
        }
        Ok(withheld.len() as u64)
    }

    pub fn table(&self) -> &str {
        &self.selection.family.root().label
    }

    /// Waits until the throttle allows a batch, and returns its size. The caller reports it.
    pub async fn wait_for_admission(&self) -> Flow<usize> {
        let mut keep_alive = KeepAlive::new();
        loop {
            self.stop.check()?;
            match self.gate.admit() {
                Admission::Go { rows } => return Ok(rows.max(1)),
                Admission::Wait(pause) => tokio::time::sleep(pause).await,
                Admission::Stop(reason, message) => return Err(Halt::Stop(reason, message)),
            }
            keep_alive.ping(&[&self.leader, &self.reader]).await?;
        }
    }

    /// Waits until the throttle allows work other than a batch.
    pub async fn wait_out_pause(&self) -> Flow {
        let (allowed, end) = (self.wait_for_admission().await?, BatchEnd::Committed);
        self.gate.report(BatchReport {
            allowed,
            covered: 0,
            rows: 0,
            elapsed: Duration::ZERO,
            end,
        });
        Ok(())
    }

    pub fn segment_info(&self, cutoff: Option<Timestamp>) -> SegmentInfo {
        let policy = &self.run.policy;
        SegmentInfo {
            run: Some(self.run.stats.totals(|totals| totals.run.to_string())),
            policy: policy.name.clone(),
            rule: policy.record(),
            action: policy.action,
            cutoff,
            age: self.selection.age.clone(),
            server: self.server.identity.clone(),
            fingerprint: self.selection.fingerprint.clone(),
            family: self.selection.family.clone(),
            partition: None,
            into: self.destination.record(),
        }
    }
}
