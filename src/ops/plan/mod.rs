//! What a run would do, found without changing anything.

mod forecast;
pub mod grants;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use forecast::AsOf;
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::Instant;

use crate::archive::Archive;
use crate::db::source::{Chains, Partitions, PeriodCounts, Reader, Scope, Session, Source};
use crate::db::{Order, Pool, Role, Selection, Server};
use crate::destination::table;
use crate::holds::HoldIndex;
use crate::holds::escapes::TablesInUse;
use crate::holds::index::DatabaseNames;
use crate::model::error::{Error, Kind, Result};
use crate::model::row::Rows;
use crate::monitor;
use crate::policy::{Action, Config, EndedPeriod, Expiry, LeftOut, Policy};
use crate::preflight::{self, Finding, Level, Minimums};
use crate::run::Kept;
use crate::run::context::sizes::Sizes;
use crate::run::limits::forecast::ChainSearch;
use crate::run::limits::row_limits::RowLimits;
use crate::run::walk::order::Walk;
use crate::run::walk::recount::{Recount, all_referenced};

/// A count that takes longer is reported as a lower bound.
const COUNTING_TIME: Duration = Duration::from_secs(15);

#[derive(Serialize)]
pub struct Preview {
    pub policy: String,
    pub database: String,
    pub action: Action,
    pub server: String,
    pub table: Option<String>,
    /// The pattern of `tables` that matches it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    /// The tables that the policy's patterns match and do not take. Only its first preview has them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_of: Option<Timestamp>,
    /// With `as_of`: about how much room `rows` and their children take, with their indexes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    pub cutoff: Option<Timestamp>,
    /// Under `count_from`, the last year, quarter or month whose rows go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_to_go: Option<EndedPeriod>,
    /// The rows that would be taken. `None` where a refusal kept them from being counted.
    pub rows: Option<u64>,
    /// False if counting ran out of time or met a very long chain, so that there are at least this many.
    pub exact: bool,
    /// `rows`, by their periods under `retain_from`.
    #[serde(skip_serializing_if = "PeriodCounts::is_empty")]
    pub periods: PeriodCounts,
    pub kept: Kept,
    pub children: Vec<ChildPreview>,
    pub index: Option<String>,
    pub sql: Vec<String>,
    pub findings: Vec<Finding>,
    pub grants: Vec<String>,
    pub windows: Vec<String>,
    /// Those that `drop_partitions` would drop.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<PartitionPreview>,
}

#[derive(Serialize)]
pub struct PartitionPreview {
    pub name: String,
    pub sql: Vec<String>,
}

#[derive(Serialize)]
pub struct ChildPreview {
    pub table: String,
    pub parent: String,
    pub rows: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
}

impl Preview {
    pub fn is_refused(&self) -> bool {
        self.findings.iter().any(|finding| finding.level == Level::Refusal)
    }

    /// Adds what the policy's patterns met beside this table.
    pub fn add_remarks(&mut self, policy: &Policy) {
        let Some(matched) = &policy.matched else { return };
        self.left_out.clone_from(&matched.remarks.left_out);
        for (key, pattern) in &matched.remarks.unused {
            let message =
                format!("{pattern} in `{key}` of policy {} matches no table", matched.set.name);
            self.findings.push(Finding::warning("tables", message));
        }
    }

    /// Turns a refusal into a finding, so that `plan` shows it beside the others.
    fn note<T>(&mut self, check: &'static str, result: Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(Error { kind: Kind::Refused | Kind::Denied, message, advice, .. }) => {
                self.findings.push(Finding { remedy: advice, ..Finding::refusal(check, message) });
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

/// What the previews of several tables share.
#[derive(Default)]
pub struct Shared {
    pub pool: Pool,
    /// What the throttle can see, for each section of the policy file and each database.
    signals: HashMap<(String, String), Vec<Finding>>,
}

impl Shared {
    /// A destination's connections are not the pool's, and may count against the same account.
    async fn pool_for(&self, policy: &Policy) -> &Pool {
        if policy.into.is_some() {
            self.pool.close().await;
        }
        &self.pool
    }

    async fn signals(&mut self, policy: &Policy) -> Vec<Finding> {
        let key = (policy.section_name().to_owned(), policy.database.name.clone());
        if let Some(known) = self.signals.get(&key) {
            return known.clone();
        }
        // An account may have too few connections for the monitor's as well.
        self.pool.close().await;
        let findings = monitor::inspect(policy).await;
        self.signals.insert(key, findings.clone());
        findings
    }
}

pub async fn preview(
    config: &Config,
    policy: &Policy,
    as_of: Option<&AsOf>,
    shared: &mut Shared,
) -> Result<Preview> {
    let mut inspection =
        preflight::inspect_through(shared.pool_for(policy).await, config, policy).await?;
    let as_of = as_of.map(|as_of| as_of.instant(policy, inspection.server.now)).transpose()?;
    let now = as_of.unwrap_or(inspection.server.now);
    if let Some(rule) = inspection.draft.as_mut().and_then(|draft| draft.periods.as_mut()) {
        rule.now = now;
    }
    let cutoff = policy.cutoff(now)?;
    let count_from =
        policy.count_from.as_ref().filter(|_| matches!(policy.expiry, Some(Expiry::Retain(_))));
    let mut preview = Preview {
        policy: policy.name.clone(),
        database: policy.database.name.clone(),
        action: policy.action,
        server: format!("{} {}", inspection.server.engine, inspection.server.version),
        table: inspection.label,
        pattern: policy.pattern().map(str::to_owned),
        left_out: Vec::new(),
        as_of,
        bytes: None,
        cutoff,
        last_to_go: count_from.zip(cutoff).and_then(|(from, cutoff)| from.ended_at(cutoff)),
        rows: None,
        exact: false,
        periods: PeriodCounts::new(),
        kept: Kept::default(),
        children: Vec::new(),
        index: None,
        sql: Vec::new(),
        findings: inspection.findings,
        grants: inspection.grants,
        windows: policy.throttle.windows_in_words(),
        partitions: Vec::new(),
    };
    preview.findings.extend(as_of.and(forecast::caveat(policy)));
    for finding in shared.signals(policy).await {
        preview.grants.extend(finding.grant.clone());
        preview.findings.push(finding);
    }
    let Some(selection) = inspection.draft.map(Arc::new) else { return Ok(preview) };
    let driver = shared.pool_for(policy).await.take(&policy.database, Role::Read).await?;
    let mut session = Session::prepare(driver, Role::Read, &selection).await?;
    let looked =
        look(config, policy, &selection, &mut session, &inspection.server, &mut preview).await;
    if looked.is_err() {
        session.close().await;
    } else if let Some(driver) = session.into_reusable().await {
        shared.pool.give_back(&policy.database, Role::Read, driver).await;
    }
    // What preflight refused may well keep the rows from being counted.
    if !preview.is_refused() {
        preview.note("count", looked)?;
    }
    Ok(preview)
}

async fn look(
    config: &Config,
    policy: &Policy,
    selection: &Selection,
    session: &mut Session,
    server: &Server,
    preview: &mut Preview,
) -> Result<()> {
    let (family, store) = (&selection.family, Archive::for_reading(config)?.store);
    for member in &family.members {
        let Some(parent) = member.parent else { continue };
        let parent = family.members[parent].table.label.clone();
        preview.children.push(ChildPreview {
            table: member.table.label.clone(),
            parent,
            rows: None,
            bytes: None,
        });
    }
    if config.signing_key.is_none() {
        let log = store.log(&policy.database.name, &family.root().label).await?;
        preview.note("signing", log.check_signer())?;
    }
    let now = preview.as_of.unwrap_or(HoldIndex::clock(server));
    let index = HoldIndex::read(&store, now).await?;
    let naming = &DatabaseNames::of(config, &policy.database.name);
    let reach = TablesInUse { naming, family, server: &server.identity };
    preview.note("holds", reach.refuse_escapes(&index, policy, session.driver()).await)?;
    let (kin, mut holds) = (index.kin(naming, policy, family, &[reach.server]), Vec::new());
    for table in family.tables().filter(|_| policy.action.changes_source()) {
        let log = store.log(&policy.database.name, &table.label).await?;
        holds.push(kin.holds(&store, &log, now).await?);
        for (partition, _) in log.detached_partitions() {
            let message = format!(
                "the partition {partition} may be detached, and the application then misses its rows"
            );
            let remedy = "Unless a run is at work on it now, the next one puts it back.";
            preview.findings.push(Finding::warning("partitions", message).remedy(remedy));
        }
    }
    if policy.destroys() {
        let minimums =
            Minimums::load(config, &policy.database.name, family, Some(session.driver()));
        let minimums = minimums.await?.holds_against(policy, now)?;
        holds.iter_mut().zip(minimums).for_each(|(holds, more)| holds.extend(more));
    }
    session.set_scope(&Scope { cutoff: preview.cutoff, holds, ..Scope::default() }).await?;
    let walk = Walk::choose(selection, policy.action);
    let order = walk.order();
    preview.index = walk.index(selection);
    if policy.action.reads_rows() {
        preview.sql.push(session.describe_read(order)?);
    }
    if policy.action.changes_source() {
        preview.sql.extend(session.describe_delete()?);
    }

    if let Some(destination) = &policy.into {
        let missing = table::inspect(destination, family, session.driver()).await;
        for table in preview.note("destination", missing)?.unwrap_or_default() {
            let message =
                format!("a run creates the table {} in {}", table.name, destination.database.name);
            preview.findings.push(Finding::note("destination", message));
        }
    }
    if let Some(cutoff) = preview.cutoff.filter(|_| {
        policy.action.removes_rows()
            && policy.into.is_none()
            && policy.has_one_cutoff()
            && selection.allows_ranges()
    }) {
        let expired = session.expired_partitions(cutoff).await?;
        let names: Vec<&str> =
            expired.iter().map(|partition| partition.name.name.as_str()).collect();
        let finding = Finding::note(
            "partitions",
            format!("these partitions lie wholly before the cutoff: {}", names.join(", ")),
        );
        let remedy = "To remove each as a unit, which costs far less than batches, add: drop_partitions = true";
        preview.findings.extend(
            (!names.is_empty())
                .then(|| if policy.drop_partitions { finding } else { finding.remedy(remedy) }),
        );
        for partition in expired.iter().filter(|_| policy.drop_partitions) {
            let sql = session.driver().statements_to_drop(partition);
            preview.partitions.push(PartitionPreview { name: partition.name.name.clone(), sql });
        }
    }
    count(policy, selection, order, session, preview).await?;
    if preview.as_of.is_some() && !policy.action.updates_rows() {
        let rows = preview.children.iter().map(|child| child.rows);
        let (rows, mut sizes) =
            (Vec::from_iter([preview.rows].into_iter().chain(rows)), Vec::new());
        for (table, rows) in family.tables().zip(rows) {
            sizes.push(forecast::bytes(session.driver(), table, rows.unwrap_or(0)).await?);
        }
        preview.children.iter_mut().zip(&sizes[1..]).for_each(|(child, size)| child.bytes = *size);
        preview.bytes = sizes.into_iter().sum();
    }
    Ok(())
}

async fn count(
    policy: &Policy,
    selection: &Selection,
    order: Order,
    session: &mut Session,
    preview: &mut Preview,
) -> Result<()> {
    let (until, window) = (Instant::now() + COUNTING_TIME, Sizes::default().max_window);
    let mut recount = Recount::new(order, window);
    while !recount.is_done() && Instant::now() < until {
        let window = recount.step(session).await?;
        for (period, rows) in session.count_by_period(&window).await? {
            *preview.periods.entry(period).or_default() += rows;
        }
        if selection.family.has_children() {
            let keys = session.read_keys(&window).await?;
            count_children(&keys, session, preview).await?;
        }
    }
    let (mut counts, mut is_exact) = (recount.counts, recount.is_done());
    if counts.referenced > 0 && Chains::are_possible(selection) {
        let mut search = ChainSearch::new(order, window);
        while !search.is_done() && Instant::now() < until {
            search.step(session).await?;
        }
        let (freed, is_all) = search.freed();
        count_children(&freed, session, preview).await?;
        counts.removable += freed.len() as u64;
        counts.referenced = counts.referenced.saturating_sub(freed.len() as u64);
        is_exact &= is_all;
    }
    (preview.rows, preview.exact) = (Some(counts.removable), is_exact);
    preview.findings.extend(all_referenced(selection, &counts).filter(|_| preview.exact));
    preview.kept = Kept {
        held: counts.held,
        minimum: counts.minimum,
        referenced: counts.referenced,
        no_age: counts.no_age,
        highest_id: counts.highest_id,
        newest: counts.newest,
        no_period: counts.no_period,
        ..Kept::default()
    };

    let mut limits = RowLimits::new(policy, counts.removable, window);
    while !limits.is_decided() && Instant::now() < until {
        limits.step(session).await?;
    }
    if let Some((message, remedy)) =
        limits.breach(preview.table.as_deref().unwrap_or_default()).filter(|_| limits.is_decided())
    {
        // Runs before that day would have taken some of the rows.
        let level = if preview.as_of.is_some() { Level::Warning } else { Level::Refusal };
        preview.findings.push(Finding::new("limits", level, message).remedy(remedy));
    }
    Ok(())
}

async fn count_children(roots: &Rows, session: &mut Session, preview: &mut Preview) -> Result<()> {
    for (index, child) in preview.children.iter_mut().enumerate() {
        *child.rows.get_or_insert(0) += session.count_children(index + 1, roots).await?;
    }
    Ok(())
}
