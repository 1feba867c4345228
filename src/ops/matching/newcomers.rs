//! Which tables of a pattern are news. On a policy's first run all are new, and none is news.

use std::collections::HashSet;
use std::sync::Arc;

use crate::archive::Archive;
use crate::policy::{Config, MatchState, Policy};

/// The policies with patterns that have run on some table.
pub async fn established(config: &Config) -> HashSet<&str> {
    let mut names = HashSet::new();
    for policy in config.policies.iter().filter(|policy| policy.pattern().is_some()) {
        if !names.contains(policy.section_name()) && has_run(config, policy).await == Some(true) {
            names.insert(policy.section_name());
        }
    }
    names
}

/// In words, each table of such a policy on which it has never run.
pub async fn not_yet_run(config: &Config) -> Vec<String> {
    let (established, mut lines) = (established(config).await, Vec::new());
    let is_candidate = |policy: &&Arc<Policy>| {
        matches!(policy.state(), Some(MatchState::Live { .. }))
            && established.contains(policy.section_name())
    };
    for policy in Vec::from_iter(config.policies.iter().filter(is_candidate)) {
        if has_run(config, policy).await == Some(false) {
            lines.extend(policy.announcement());
        }
    }
    lines
}

/// `None` if the log cannot be read, which its run reports.
async fn has_run(config: &Config, policy: &Policy) -> Option<bool> {
    let archive = Archive::for_reading(config).ok()?;
    let log = archive.log(&policy.database.name, policy.state()?.label()?).await.ok()?;
    Some(log.has_run(&policy.name))
}
