//! Gives each table that a pattern of `tables` matches a policy of its own.

mod archived;
mod claims;
mod listing;
pub mod newcomers;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream};

use self::claims::Claims;
use self::listing::{Listing, Matches};
use crate::archive::Archive;
use crate::model::error::{Error, Result};
use crate::policy::{Config, MAX_POLICIES, MatchState, Policy};

const DATABASES_AT_ONCE: usize = 16;

/// The policies that stand for patterns, those of subjects among them.
pub fn stand_ins(config: &Config) -> impl Iterator<Item = &Arc<Policy>> {
    let (policies, subjects) = &*config.declared;
    let all = policies.iter().chain(subjects.iter().map(|block| &block.policy));
    all.filter(|policy| is_stand_in(policy))
}

fn is_stand_in(policy: &Policy) -> bool {
    policy.state().is_some_and(MatchState::is_stand_in)
}

/// Asks each database that has patterns for its tables, and the archive for those that are gone.
/// A database that cannot be asked fails only its own policies, when they are used.
pub async fn resolve(config: &Config) -> Result<Config> {
    let mut by_database: BTreeMap<&str, Vec<&Policy>> = BTreeMap::new();
    for policy in stand_ins(config) {
        by_database.entry(&policy.database.name).or_default().push(policy);
    }
    if by_database.is_empty() && config.policies.iter().all(|policy| policy.matched.is_none()) {
        return Ok(config.clone());
    }
    let store = &Archive::for_reading(config)?.store;
    let reads: Vec<_> = by_database.values().map(|own| Listing::read(store, own).boxed()).collect();
    let listings: Vec<_> = stream::iter(reads).buffered(DATABASES_AT_ONCE).collect().await;
    let listings: BTreeMap<&str, Listing> = by_database.keys().copied().zip(listings).collect();

    let (policies, subjects) = &*config.declared;
    let known = config.policies.iter().filter(|policy| policy.pattern().is_some());
    let known: HashSet<_> = known.map(|it| (it.database.name.clone(), it.name.clone())).collect();
    let mut found = Vec::new();
    for policy in policies.iter().filter(|policy| is_stand_in(policy)) {
        let listing = &listings[&*policy.database.name];
        let mut matches = listing.matches(policy);
        matches.archived = archived::of_policy(store, listing, policy, &known).await?;
        found.push(matches);
    }
    let explicit = policies.iter().filter(|policy| !is_stand_in(policy)).map(|policy| &**policy);
    let claims = Claims::of(config, explicit, found.iter().flat_map(Matches::policies));

    let (mut resolved, mut found) = (config.clone(), found.into_iter());
    let mut all: Vec<Policy> = Vec::new();
    for policy in policies {
        match is_stand_in(policy).then(|| found.next()).flatten() {
            Some(matches) => matches.settle(&claims, &mut all),
            None => all.push(Policy::clone(policy)),
        }
    }
    claims.add_objections(&mut all);
    resolved.policies = all.into_iter().map(Arc::new).collect();

    resolved.subjects.clear();
    for block in subjects {
        if !is_stand_in(&block.policy) {
            resolved.subjects.push(block.clone());
            continue;
        }
        let (listing, mut own) = (&listings[&*block.policy.database.name], Vec::new());
        let mut matches = listing.matches(&block.policy);
        matches.archived = archived::of_subject(store, listing, &block.policy).await?;
        matches.settle_for_subject(&claims, &mut own);
        resolved.subjects.extend(own.iter().map(|policy| block.on(policy)));
    }
    let live = resolved.policies.iter().filter(|policy| !policy.is_gone()).count();
    if live.max(resolved.subjects.len()) > MAX_POLICIES {
        let path = config.path.display();
        return Err(Error::refused(format!("{path} covers more than {MAX_POLICIES} tables"))
            .advise("Narrow the patterns, or divide them among several policy files."));
    }
    Ok(resolved)
}

/// Why each database that could not list its tables failed to.
pub fn failures(config: &Config) -> BTreeMap<&str, &Error> {
    let unlisted = config.policies.iter().filter(|it| it.state() == Some(&MatchState::Unlisted));
    let causes = unlisted.map(|it| (&*it.database.name, it.matched.as_ref()));
    causes.filter_map(|(name, matched)| Some((name, matched?.objection.as_ref()?))).collect()
}
