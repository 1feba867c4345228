//! Naming the policies that ask for rows which a minimum keeps.

use super::load::Minimums;
use crate::db::Server;
use crate::holds::HoldIndex;
use crate::model::error::Result;
use crate::model::schema::Family;
use crate::policy::{Config, Expiry, Minimum, Policy};
use crate::preflight::context::Checks;
use crate::preflight::finding::Finding;

const CHECK: &str = "keep_at_least";

pub(in crate::preflight) async fn check(
    checks: &mut Checks<'_>,
    config: &Config,
    family: &Family,
    server: &Server,
) -> Result<Minimums> {
    let policy = checks.policy;
    check_unlinked(checks, config, family).await?;
    if !policy.destroys() && policy.keep_at_least.is_none() && policy.keep_archive.is_none() {
        return Ok(Minimums::default());
    }
    let minimums =
        Minimums::load(config, &policy.database.name, family, Some(checks.driver)).await?;
    checks.unless_refused(CHECK, minimums.holds_against(policy, HoldIndex::clock(server)))?;
    for (member, table) in family.tables().enumerate() {
        for binding in minimums.binding(member) {
            let (minimum, is_own) = (&binding.minimum, member == 0 && binding.is_direct());
            if let Some(message) = conflict(policy, minimum, &table.label, is_own) {
                let remedy = "Those rows stay until they are old enough, and are counted.";
                checks.add(Finding::warning(CHECK, message).remedy(remedy));
            }
            if !binding.is_declared {
                let (period, name) = (minimum.describe(), &minimum.policy);
                let message = format!(
                    "the archive records keep_at_least = \"{period}\" of policy {name} on {}, \
                     which this file shortens or leaves out",
                    binding.root
                );
                let remedy = "It still binds. To end it, see: ebbtide approve";
                checks.add(Finding::warning(CHECK, message).remedy(remedy));
            }
        }
    }
    Ok(minimums)
}

/// A run reads only the minimums of its family, so it must not change another table that has one.
async fn check_unlinked(checks: &mut Checks<'_>, config: &Config, family: &Family) -> Result<()> {
    let policy = checks.policy;
    for (spelling, _) in policy.unlink.iter().filter_map(|name| name.rsplit_once('.')) {
        let table = checks.driver.find_table(spelling.trim()).await?;
        let Some(table) = table.filter(|it| family.position_of(&it.name).is_none()) else {
            continue;
        };
        let (label, other) = (table.label.clone(), Family::lone(table));
        let minimums =
            Minimums::load(config, &policy.database.name, &other, Some(checks.driver)).await?;
        if let Some(binding) = minimums.binding(0).next() {
            let (period, name) = (binding.minimum.describe(), &binding.minimum.policy);
            let message = format!(
                "`unlink` would change rows of {label} that keep_at_least = \"{period}\" of policy \
                 {name} keeps"
            );
            let remedy =
                format!("Take {label} out of `unlink`. Its rows then keep what they reference.");
            checks.add(Finding::refusal(CHECK, message).remedy(remedy));
        }
    }
    Ok(())
}

/// The conflicts of one policy that the file's own spellings show.
pub fn conflicts_in_file(config: &Config, policy: &Policy) -> Vec<String> {
    let plain = |name: &String| name.replace(['"', '`'], "").to_lowercase();
    let here = config.policies.iter().filter(|other| other.database.name == policy.database.name);
    let conflicts = here.filter_map(|other| {
        let minimum = other.minimum()?;
        let shared =
            policy.tables().find(|own| other.tables().any(|it| plain(it) == plain(own)))?;
        conflict(policy, &minimum, shared, plain(&policy.table) == plain(&other.table))
    });
    conflicts.collect()
}

/// `is_own` says that the minimum counts from a column of the policy's own table.
fn conflict(policy: &Policy, minimum: &Minimum, table: &str, is_own: bool) -> Option<String> {
    let (what, period) = match (policy.expiry, policy.keep_archive) {
        (Some(Expiry::Retain(period)), _) if policy.destroys() => ("policy", Some(period)),
        _ if policy.destroys() => ("policy", None),
        (_, Some(period)) => ("keep_archive of policy", Some(period)),
        _ => return None,
    };
    let own = period.and_then(|period| policy.counted(period));
    (!(is_own && own.is_some_and(|own| own.covers(minimum)))).then(|| {
        format!(
            "{what} {} conflicts with keep_at_least = \"{}\" of policy {}: it may reach younger \
             rows of {table}",
            policy.name,
            minimum.describe(),
            minimum.policy
        )
    })
}
