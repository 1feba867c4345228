//! Applying `keep_archive`: destroying archived rows that have been kept long enough.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::archived::lock_policy;
use super::gaps::remove_old_versions;
use super::order::Erasure;
use super::outcome::Swept;
use super::sweep::Sweep;
use crate::archive::{Cause, Event, Inventory, Log, Segment, random_hex};
use crate::db::Server;
use crate::model::error::Result;
use crate::model::failpoint;
use crate::model::selector::Selector;
use crate::model::selector::age_column::Age;
use crate::policy::{Config, Policy, Retention};

#[derive(Debug, Default, Serialize)]
pub struct Expired {
    pub policy: String,
    pub database: String,
    pub keep_archive: Option<String>,
    pub before: Option<Timestamp>,
    /// The period is new or shorter, and nobody has confirmed it. Rows were only counted.
    pub waiting: bool,
    #[serde(flatten)]
    pub swept: Swept,
    pub warnings: Vec<String>,
    pub head: Option<String>,
}

/// Does nothing for a policy without `keep_archive`.
pub async fn expire(config: &Config, policy: &Policy, confirm: bool) -> Result<Expired> {
    let (name, database) = (policy.name.clone(), policy.database.name.clone());
    let mut expired = Expired { policy: name, database, ..Expired::default() };
    let Some(period) = policy.keep_archive else { return Ok(expired) };
    let mut table_lock = lock_policy(config, policy).await?;
    let outcome = match table_lock.driver().server().await {
        // One clock that runs ahead must not destroy anything early.
        Ok(server) => match policy.cutoff_of(period, server.now.min(Timestamp::now())) {
            Ok(before) => {
                apply(
                    config,
                    policy,
                    (&table_lock.log, &server),
                    (period, before),
                    confirm,
                    &mut expired,
                )
                .await
            }
            Err(error) => Err(error),
        },
        Err(error) => Err(error),
    };
    table_lock.release().await;
    outcome.map(|()| expired)
}

/// Whether a person has accepted this period, or a shorter one.
pub(in crate::ops) fn is_approved(log: &Log, policy: &Policy, period: Retention) -> bool {
    log.approved_period(&policy.name)
        .is_some_and(|approved| policy.keeps_as_long(period, &approved))
}

/// Rows that were archived by another column are not as old as that column says.
pub(in crate::ops) fn is_aged_alike(segment: &Segment, policy: &Policy) -> bool {
    let column = |age: &Option<Age>| age.as_ref().map(|age| age.column.to_lowercase());
    column(&segment.info.age) == column(&policy.age)
}

/// Whether the policy that archived these rows is still in the file.
pub(in crate::ops) fn is_governed(segment: &Segment, config: &Config) -> bool {
    config.policies.iter().any(|policy| policy.name == segment.info.policy)
}

async fn apply(
    config: &Config,
    policy: &Policy,
    (log, server): (&Arc<Log>, &Server),
    (period, before): (Retention, Timestamp),
    confirm: bool,
    expired: &mut Expired,
) -> Result<()> {
    let (name, keep_archive) = (policy.name.clone(), policy.describe_period(period));
    expired.waiting = !confirm && !is_approved(log, policy, period);
    (expired.keep_archive, expired.before) = (Some(keep_archive.clone()), Some(before));
    if !expired.waiting && log.approved_period(&name).as_ref() != Some(&keep_archive) {
        let (policy, rule, keep_archive) = (name.clone(), policy.record(), keep_archive.clone());
        log.append(Event::Approve { policy, rule, keep_archive }).await?;
        failpoint::reach("expire-approved").await;
    }

    let inventory = Inventory::read(log).await?;
    let selector = Selector { before: Some(before), ..Selector::default() };
    let cause = Cause::Expire { id: random_hex::<6>()?, policy: name, keep_archive, before };
    let mut sweep =
        Sweep::new(config, &policy.shards, log, Some(cause).filter(|_| !expired.waiting))
            .on_server(Some(server));
    let segments = inventory.segments().filter(|one| one.info.policy == policy.name);
    let (ours, otherwise): (Vec<_>, Vec<_>) = segments.partition(|one| is_aged_alike(one, policy));

    if !otherwise.is_empty() {
        sweep
            .swept
            .not_covered
            .push("the rows that were archived under another age_column".to_owned());
    }
    sweep.swept.not_covered.extend(others(config, &inventory));
    sweep.run(&inventory, &ours, &Erasure::new(log.table(), &selector)).await?;
    if !expired.waiting && sweep.swept.rows > 0 {
        expired.warnings = remove_old_versions(&mut sweep, log, &inventory).await?;
    }
    if let Some(event) = sweep.closing_entry(policy.record()).filter(|_| sweep.swept.rows > 0) {
        failpoint::reach("expire-swept").await;
        log.append(event).await?;
    }
    expired.swept = sweep.swept;
    expired.head = log.head().map(|head| head.hash);
    Ok(())
}

/// Rows of this table that no policy's `keep_archive` will ever reach.
fn others(config: &Config, inventory: &Inventory) -> BTreeSet<String> {
    let gone = inventory.segments().filter(|segment| !is_governed(segment, config));
    let gone = gone.map(|segment| &segment.info.policy);
    let gone =
        gone.map(|name| format!("the rows of policy {name}, which is no longer in the file"));
    gone.chain(inventory.exports().next().map(|_| "the exports in copies/".to_owned())).collect()
}
