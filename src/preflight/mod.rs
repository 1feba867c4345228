//! One named check for each hazard, shared by `plan` and `run`. The only maker of a [`Plan`].

mod checks;
mod condition;
mod context;
mod family;
mod finding;
mod inspection;
mod matching;
mod mentions;
pub mod minimums;
mod redaction;
mod shapes;
mod stand_in;

use std::sync::Arc;

pub use checks::waivers::{CLUSTER, DURABILITY};
pub use finding::{Finding, Level};
pub use inspection::{Inspection, Plan};
pub use matching::NEW_TABLE;
pub use minimums::Minimums;

use self::checks::{
    age, changes, clause, grants, keys, overlap, publications, references, self_reading, server,
    storage, tables, triggers, waivers,
};
use self::context::Checks;
use self::family::Resolved;
use self::shapes::positions;
use self::shapes::{keyless, large_objects, polymorphic, unlink};
use crate::db::PositionUse;
use crate::db::driver::PendingIndex;
use crate::db::{Driver, Pool, Role, Selection};
use crate::model::error::Result;
use crate::model::failpoint;
use crate::model::schema::{Family, Table};
use crate::policy::{Config, Policy};

/// Makes every check, and changes nothing. Fails only if it cannot look.
pub async fn inspect(config: &Config, policy: &Policy) -> Result<Inspection> {
    let pool = Pool::default();
    let inspection = inspect_through(&pool, config, policy).await;
    pool.close().await;
    inspection
}

/// The same, and leaves its connection in the pool.
pub async fn inspect_through(pool: &Pool, config: &Config, policy: &Policy) -> Result<Inspection> {
    // MySQL will not even plan a DELETE in a session that cannot write.
    let role = if policy.action.changes_source() { Role::Delete } else { Role::Read };
    let mut driver = pool.take(&policy.database, role).await?;
    let inspection = run_checks(&mut *driver, config, policy).await;
    match inspection {
        Ok(_) => pool.give_back(&policy.database, role, driver).await,
        Err(_) => driver.close().await,
    }
    inspection
}

/// The policy's table and its children, with no check of what deleting from them would do.
pub async fn family(driver: &mut dyn Driver, policy: &Policy) -> Result<Family> {
    let root = family::find(driver, policy, &policy.table).await?;
    Ok(resolve(driver, policy, root).await?.family)
}

/// The family as a run reads it, with the columns that it derives.
async fn resolve(driver: &mut dyn Driver, policy: &Policy, root: Table) -> Result<Resolved> {
    let mut resolved = family::resolve(driver, policy, root).await?;
    stand_in::choose(driver, policy, &mut resolved.family.members[0]).await?;
    large_objects::add_columns(policy, &mut resolved.family);
    Ok(resolved)
}

async fn run_checks(
    driver: &mut dyn Driver,
    config: &Config,
    policy: &Policy,
) -> Result<Inspection> {
    let server = driver.server().await?;
    let mut checks = Checks::new(driver, policy);
    waivers::check(&mut checks);
    server::check(&mut checks, &server).await?;
    storage::check(&mut checks, config, &server).await?;
    let mut inspection = Inspection {
        findings: Vec::new(),
        grants: Vec::new(),
        server,
        label: None,
        draft: None,
        minimums: Minimums::default(),
    };

    let root = family::find(checks.driver, policy, &policy.table).await;
    let mut resolved = None;
    if let Some(root) = checks.unless_refused("table", root)? {
        inspection.label = Some(root.label.clone());
        matching::check(&mut checks, config, &root).await?;
        let family = resolve(checks.driver, policy, root).await;
        resolved = checks.unless_refused("children", family)?;
    }
    match resolved {
        Some(resolved) => check_family(&mut checks, config, resolved, &mut inspection).await?,
        None => inspection.grants = grants::for_unseen(&mut checks).await?,
    }
    inspection.findings = checks.findings;
    Ok(inspection)
}

async fn check_family(
    checks: &mut Checks<'_>,
    config: &Config,
    mut resolved: Resolved,
    inspection: &mut Inspection,
) -> Result<()> {
    let (rules_fit, privacy_key) = redaction::resolve(checks, config, &mut resolved.family).await?;
    let family = &resolved.family;
    let root = family.root();
    let references = references::check(checks, &resolved).await?;
    unlink::check(checks, &resolved, &references).await?;
    let standing = tables::check(checks, family, &references).await?;
    if !standing.are_tables {
        return Ok(());
    }
    publications::check(checks, family).await?;
    let accepted = triggers::check(checks, family, &references).await?;
    let (mut in_place, mut pending) = (None, None);
    if checks.updates() && rules_fit {
        in_place = Some(redaction::check_in_place(checks, &resolved, accepted).await?);
        pending = redaction::pending_index(checks, family).await?;
        redaction::check_rivals(checks, config, family).await?;
    } else if rules_fit {
        redaction::check_copies(checks, family).await?;
    }
    let periods = age::periods::resolve(checks, family, inspection.server.now).await?;
    let settings = periods.as_ref().map(|rule| &rule.settings.name);
    let mut readable = false;
    if standing.shows_all_rows {
        (inspection.grants, readable) =
            grants::check(checks, family, &references, settings).await?;
    }
    let mut large_objects = None;
    if readable {
        let grants;
        (large_objects, grants) = large_objects::check(checks, family).await?;
        inspection.grants.extend(grants);
    }
    keyless::check(checks, family, &references, readable).await?;
    let scans_children = keys::check(checks, family, &references, readable).await?;
    let highest_id = keys::highest_id(checks, root, standing.auto_increment.as_deref());
    let clause_holds = !readable
        || clause::check(checks, root).await? & polymorphic::check(checks, &resolved).await?;
    let aged = age::check(checks, root, inspection.server.now, readable, pending.as_ref()).await?;
    let newest = age::newest::resolve(checks, root, readable).await?;
    if let Some(rule) = periods.as_ref().filter(|_| readable) {
        age::periods::check_values(checks, rule).await?;
    }
    overlap::check(checks, config, family).await?;
    inspection.minimums = minimums::check(checks, config, family, &inspection.server).await?;
    // Without a rule that it asks for, the policy would seem to take far more rows.
    if !rules_fit
        || periods.is_some() != checks.policy.retain_from.is_some()
        || newest.is_some() != checks.policy.keep_newest.is_some()
    {
        return Ok(());
    }

    let (Some((age, age_index)), true) =
        (aged, readable && clause_holds && !family.key().is_empty())
    else {
        return Ok(());
    };
    let reads_itself = self_reading::check(checks, family).await?;
    if reads_itself {
        keyless::refuse_first_match(checks, family);
    }
    let condition = match pending {
        Some(PendingIndex::Found { condition, .. }) => Some(condition),
        _ => None,
    };
    let index = (age_index, condition.as_deref());
    let age_index = keyless::age_index(checks, family, age.as_ref(), index).await?;
    if let Some(in_place) = &mut in_place {
        in_place.index_condition = condition.filter(|_| age_index.is_some());
    }
    let changes::Counters { counters, counts_cascades } =
        changes::check(checks, &resolved, accepted, reads_itself).await?;
    let Resolved { mut family, fingerprint, .. } = resolved;
    if failpoint::skips("join") {
        let columns = family.members.iter_mut().flat_map(|member| &mut member.table.columns);
        columns.for_each(|column| column.operator_schema = None);
    }
    let (family, clause) = (Arc::new(family), checks.policy.clause.clone());
    let needs_one_worker =
        scans_children || large_objects.is_some() || references.iter().any(|it| it.is_unlinked());
    let mut selection = Selection {
        family,
        age,
        age_index,
        periods,
        newest,
        clause,
        references,
        highest_id,
        fingerprint,
        counters,
        counts_cascades,
        reads_itself,
        needs_one_worker,
        large_objects,
        in_place,
        privacy_key,
        positions: PositionUse::Never,
    };
    selection.positions = positions::choose(checks, &selection).await?;
    inspection.draft = Some(selection);
    Ok(())
}
