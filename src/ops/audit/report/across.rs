//! What the report says across all tables, whether or not they have a policy.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::period::ReportPeriod;
use crate::archive::{Entry, Event, Examined, Inventory, PlaceOutcome, Store};
use crate::model::error::{Kind, Result};

#[derive(Default, Serialize)]
pub struct AcrossLogs {
    /// Oldest first.
    pub subject_erasures: Vec<SubjectErasure>,
    /// Those that are on record now.
    pub minimums: Vec<MinimumInForce>,
    pub approvals: Vec<Approval>,
}

#[derive(Serialize)]
pub struct SubjectErasure {
    pub id: String,
    pub kind: String,
    pub at: Timestamp,
    pub by: String,
    pub reason: String,
    /// When it was last applied again, as after a backup was restored.
    pub replayed: Option<Timestamp>,
    /// Whether nothing is left but what a hold or a minimum keeps.
    pub complete: bool,
    pub places: Vec<PlaceOutcome>,
}

#[derive(Serialize)]
pub struct MinimumInForce {
    pub policy: String,
    pub database: String,
    pub tables: Vec<String>,
    pub period: String,
    pub column: String,
    pub since: Timestamp,
}

#[derive(Serialize)]
pub struct Approval {
    pub policy: String,
    pub database: String,
    pub at: Timestamp,
    pub by: String,
    /// The period that no longer binds.
    pub period: String,
    pub reason: String,
}

impl AcrossLogs {
    pub async fn read(store: &Store, logs: &[Examined], period: ReportPeriod) -> Result<Self> {
        let (mut erasures, mut minimums, mut approvals) =
            (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for Examined { database, table, .. } in logs {
            // By id, the first entry of the period and the newest before its end.
            let mut subjects: BTreeMap<String, (Option<Timestamp>, SubjectErasure)> =
                BTreeMap::new();
            let mut recorded = BTreeMap::new();
            let note = |entry: &Entry| {
                let (at, by) =
                    (entry.at, format!("{} on {}", entry.author.user, entry.author.host));
                match &entry.event {
                    Event::Subject { id, kind, reason, replay, complete, places }
                        if period.overlaps(at, None) =>
                    {
                        let (id, kind, reason) = (id.clone(), kind.clone(), reason.clone());
                        let first = SubjectErasure {
                            id: id.clone(),
                            kind,
                            at,
                            by,
                            reason,
                            replayed: None,
                            complete: true,
                            places: vec![],
                        };
                        let (seen, known) = subjects.entry(id).or_insert((None, first));
                        *seen = seen.or(period.contains(at).then_some(at));
                        known.replayed = replay.then_some(at).or(known.replayed);
                        (known.complete, known.places) = (*complete, places.clone());
                    }
                    Event::Minimum { minimum, .. } => _ = recorded.insert(minimum.id.clone(), at),
                    Event::Lift { minimum, policy, keep_at_least, reason }
                        if period.contains(at) =>
                    {
                        // Each table's log has the same approval, some moments apart.
                        let key = (database.clone(), minimum.clone(), reason.clone());
                        let (policy, database, reason) =
                            (policy.clone(), database.clone(), reason.clone());
                        let period = keep_at_least.clone();
                        approvals.entry(key).or_insert(Approval {
                            policy,
                            database,
                            at,
                            by,
                            period,
                            reason,
                        });
                    }
                    _ => {}
                }
            };
            let read =
                async { Inventory::read_with(&*store.log(database, table).await?, note).await };
            let in_force = match read.await {
                // The verification names it.
                Err(error) if error.kind == Kind::Damage => Vec::new(),
                inventory => inventory?.state.minimums,
            };
            for record in in_force {
                let Some(since) = recorded.get(&record.id).copied() else { continue };
                minimums.entry((database.clone(), record.id)).or_insert(MinimumInForce {
                    database: database.clone(),
                    tables: record.family.tables().map(|table| table.label.clone()).collect(),
                    period: record.rule.describe(),
                    policy: record.rule.policy,
                    column: record.rule.age.column,
                    since,
                });
            }
            for (id, (seen, part)) in subjects {
                erasures.entry(id).or_insert_with(Vec::new).push((seen.is_some(), part));
            }
        }
        let in_period = erasures.into_values().filter(|parts| parts.iter().any(|(seen, _)| *seen));
        let joined =
            in_period.filter_map(|parts| parts.into_iter().map(|(_, part)| part).reduce(join));
        let mut across = Self {
            subject_erasures: joined.collect(),
            minimums: minimums.into_values().collect(),
            approvals: approvals.into_values().collect(),
        };
        across.subject_erasures.sort_by_key(|erasure| erasure.at);
        across.approvals.sort_by_key(|approval| approval.at);
        Ok(across)
    }
}

/// Two logs' parts of one erasure.
fn join(one: SubjectErasure, other: SubjectErasure) -> SubjectErasure {
    let (mut first, second) = if one.at <= other.at { (one, other) } else { (other, one) };
    first.replayed = first.replayed.max(second.replayed);
    first.complete &= second.complete;
    for place in second.places {
        if first.places.iter().all(|known| known.place != place.place) {
            first.places.push(place);
        }
    }
    first.places.sort_by(|one, other| one.place.cmp(&other.place));
    first
}
