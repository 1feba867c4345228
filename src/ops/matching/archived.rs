//! The tables that a pattern once matched, and that only the archive still knows.

use std::collections::HashSet;

use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use super::listing::{Listing, member};
use crate::archive::{Inventory, Store, escape};
use crate::model::error::{Error, Kind, Result};
use crate::model::schema::TableName;
use crate::policy::{MatchState, Policy};

const READS_IN_FLIGHT: usize = 16;

/// Those whose log has this policy's work. `known` has the database and name of each policy that
/// an earlier look gave, whose log need not be read again.
pub async fn of_policy(
    store: &Store,
    listing: &Listing,
    stand_in: &Policy,
    known: &HashSet<(String, String)>,
) -> Result<Vec<Policy>> {
    let mut tests = Vec::new();
    for policy in candidates(listing, stand_in, true)? {
        let is_known = known.contains(&(policy.database.name.clone(), policy.name.clone()));
        let test = async move {
            let label = policy.state().and_then(MatchState::label).unwrap_or_default();
            let is_ours = match is_known {
                true => store.has_log(&policy.database.name, label).await,
                false => has_worked_on(store, &policy, label).await,
            };
            Ok::<_, Error>(unless_damaged(is_ours)?.then_some(policy))
        };
        tests.push(test.boxed());
    }
    let found: Vec<_> = stream::iter(tests).buffered(READS_IN_FLIGHT).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

/// Those of which the archive holds rows, whichever policy put them there.
pub async fn of_subject(
    store: &Store,
    listing: &Listing,
    stand_in: &Policy,
) -> Result<Vec<Policy>> {
    let mut found = Vec::new();
    for policy in candidates(listing, stand_in, false)? {
        let database = &policy.database.name;
        let label = policy.state().and_then(MatchState::label).unwrap_or_default();
        let has_rows = async {
            Ok(store.has_files(&format!("{}/{}/data", escape(database), escape(label))).await?
                || Inventory::read(&store.log(database, label).await?).await?.all().count() > 0)
        };
        if unless_damaged(has_rows.await)? {
            found.push(policy);
        }
    }
    Ok(found)
}

/// A damaged log counts, so that the command which reads it reports the damage.
fn unless_damaged(answer: Result<bool>) -> Result<bool> {
    answer.or_else(|error| if error.kind == Kind::Damage { Ok(true) } else { Err(error) })
}

async fn has_worked_on(store: &Store, policy: &Policy, label: &str) -> Result<bool> {
    let log = store.log(&policy.database.name, label).await?;
    if log.has_run(&policy.name)
        || log.minimums().iter().any(|minimum| minimum.rule.policy == policy.name)
    {
        return Ok(true);
    }
    // Its only run may have been killed.
    Ok(Inventory::read(&log).await?.all().any(|segment| segment.info.policy == policy.name))
}

/// `in_any_schema` lets a bare pattern match a label with a schema, as PostgreSQL's search path does.
fn candidates(listing: &Listing, stand_in: &Policy, in_any_schema: bool) -> Result<Vec<Policy>> {
    let Some(set) = stand_in.matched.as_ref().map(|matched| &matched.set) else {
        return Ok(Vec::new());
    };
    // A table that became a partition is no policy's any more, but its archive is still there.
    let live = listing.tables.iter().flatten().filter(|table| table.parent.is_none());
    let live = live.map(|table| &table.label);
    let taken: HashSet<_> = live.chain(&set.named).collect();
    let mut labels: Vec<_> = listing.folders.as_ref().map_err(Error::clone)?.iter().collect();
    labels.sort();
    let candidate = |label: &String| {
        let plain = listing.plain_schema.as_deref().unwrap_or_default();
        let readings = [Some((plain, &**label)), label.split_once('.')].into_iter().flatten();
        readings.rev().find_map(|(schema, name)| {
            let is_visible = in_any_schema || name == label;
            let pattern = set.patterns.iter().find(|pattern| match schema {
                "" => pattern.matches_name(name) && (in_any_schema || pattern.schema().is_none()),
                _ => pattern.matches(schema, name, is_visible),
            })?;
            if set.exclude.iter().any(|it| it.matches(schema, name, true)) {
                return None;
            }
            let state = match listing.tables {
                Ok(_) => MatchState::Gone { label: label.clone() },
                Err(_) => MatchState::Unconfirmed { label: label.clone() },
            };
            let name = TableName { schema: schema.to_owned(), name: name.to_owned() };
            member(stand_in, pattern, (label, &name), state)
        })
    };
    Ok(labels.into_iter().filter(|label| !taken.contains(label)).filter_map(candidate).collect())
}
