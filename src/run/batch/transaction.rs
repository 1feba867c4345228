//! One deleting transaction, and what follows when it cannot commit.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;

use super::outcome::{BatchFailure, BatchOutcome, Spared};
use super::rollback::roll_back;
use super::rows::{Batch, KeyList};
use crate::db::source::{Source, Taken};
use crate::db::{MAX_KEY_LIST, Span};
use crate::model::error::{Error, Kind, Result};
use crate::model::failpoint;
use crate::model::flaw::{self, Flaw};
use crate::model::row::{Digest, Row, Rows};
use crate::model::schema::Family;
use crate::monitor::BatchEnd;

/// How often one row is tried after a transient error before it is left for the next pass.
const MAX_TRIES: u8 = 3;

/// While it holds row locks, this waits on nothing but the database.
pub async fn delete(
    source: &mut dyn Source,
    family: &Family,
    batch: &Batch,
) -> Result<BatchOutcome, BatchFailure> {
    if let Batch::Keys(KeyList { copies: Some(copies), members, .. }) = batch
        && !flaw::is(Flaw::TrustsCopies)
    {
        copies.confirm(members).await?;
    }
    let started = Instant::now();
    let error = match delete_uncommitted(source, batch).await {
        Ok(outcome) if outcome.end == BatchEnd::Conflict => {
            roll_back(source, family, batch, None).await?;
            return Ok(BatchOutcome { elapsed: started.elapsed(), ..outcome });
        }
        Ok(outcome) => {
            failpoint::reach("before-commit").await;
            match source.commit().await {
                Ok(()) => {
                    let elapsed = started.elapsed();
                    failpoint::reach("committed").await;
                    return Ok(BatchOutcome { elapsed, ..outcome });
                }
                Err(error)
                    if matches!(
                        error.kind,
                        Kind::Constraint | Kind::Deadlock | Kind::LockTimeout | Kind::TooLarge
                    ) =>
                {
                    error
                }
                Err(error) => return Err(BatchFailure { error, may_have_committed: true }),
            }
        }
        Err(error) => error,
    };
    roll_back(source, family, batch, Some(&error)).await?;
    let elapsed = started.elapsed();
    Ok(BatchOutcome { elapsed, ..recover(source, batch, error).await? })
}

/// Deletes without committing, and says whether to commit.
async fn delete_uncommitted(source: &mut dyn Source, batch: &Batch) -> Result<BatchOutcome> {
    let (range, keys);
    let span = match batch {
        Batch::Range(range, rows) => Span::Range(range, *rows),
        Batch::Keys(listed) => match listed.range() {
            Some(whole) => {
                range = whole;
                Span::Range(&range, listed.members.len())
            }
            None => {
                keys = listed.keys();
                Span::Keys(&keys)
            }
        },
    };
    source.begin().await?;
    let periods = source.removable_by_period(span).await?;
    let outcome = match batch {
        Batch::Keys(listed) if listed.copies.is_some() => compare(listed, source.take(span).await?),
        _ => BatchOutcome {
            counts: source.purge(span).await?,
            ..BatchOutcome::new(BatchEnd::Committed)
        },
    };
    if outcome.end == BatchEnd::Conflict {
        return Ok(outcome);
    }
    // The budget allowed for no more, and a range statement takes whatever has arrived in it.
    if outcome.counts[0] > batch.roots() {
        return Err(Error::new(Kind::Deadlock, "a row arrived in the batch's range"));
    }
    source.confirm(&outcome.counts).await?;
    outcome.with_periods(periods)
}

/// Commits only if every family taken is, to the byte, one that the segment holds.
fn compare(listed: &KeyList, taken: Taken) -> BatchOutcome {
    let digest = |member: &u32| listed.roster.digests[*member as usize];
    if listed.members.iter().map(digest).eq(taken.roster.digests.iter().copied())
        || flaw::is(Flaw::IgnoresDigests)
    {
        return BatchOutcome {
            counts: taken.counts,
            deleted: listed.members.clone(),
            ..BatchOutcome::new(BatchEnd::Committed)
        };
    }
    let mut unmatched: HashMap<Digest, usize> = HashMap::new();
    taken.roster.digests.iter().for_each(|digest| *unmatched.entry(*digest).or_default() += 1);
    let (same, changed): (Vec<u32>, Vec<u32>) = listed.members.iter().partition(|member| {
        unmatched
            .get_mut(&digest(member))
            .filter(|left| **left > 0)
            .map(|left| *left -= 1)
            .is_some()
    });
    if same.len() == taken.roster.len() {
        let spared = vec![(Spared::Changed, changed)];
        return BatchOutcome {
            counts: taken.counts,
            deleted: same,
            spared,
            ..BatchOutcome::new(BatchEnd::Committed)
        };
    }
    // A row that is tied to one which has changed or arrived cannot go without it.
    let rows = taken.roster.keys.iter().zip(&taken.roster.digests);
    let strangers: HashSet<Row<'_>> =
        rows.filter(|(_, digest)| unmatched[digest] > 0).map(|(key, _)| key).collect();
    let (same, tied): (Vec<u32>, Vec<u32>) =
        same.into_iter().partition(|member| !strangers.contains(&listed.key(*member)));
    let mut changed = [changed, tied].concat();
    changed.sort_unstable();
    if changed.is_empty() && !listed.is_range && !listed.can_part(&same) {
        return BatchOutcome {
            spared: vec![(Spared::Changed, same)],
            ..BatchOutcome::new(BatchEnd::Conflict)
        };
    }
    // Rows that keep changing would roll a large batch back again and again.
    let again = listed.again(&same, if listed.tries == 0 { 1 } else { 2 });
    BatchOutcome {
        spared: vec![(Spared::Changed, changed)],
        again,
        ..BatchOutcome::new(BatchEnd::Conflict)
    }
}

/// Narrows a rolled-back batch down to the rows at fault.
async fn recover(source: &mut dyn Source, batch: &Batch, error: Error) -> Result<BatchOutcome> {
    let (end, why) = match error.kind {
        Kind::LockTimeout | Kind::Deadlock => (BatchEnd::LockWait, Spared::Locked),
        Kind::Interrupted => (BatchEnd::Interrupted, Spared::Locked),
        Kind::Constraint => (BatchEnd::Conflict, Spared::Failed),
        Kind::TooLarge => (BatchEnd::TooLarge, Spared::Failed),
        _ => return Err(error),
    };
    tracing::debug!("a batch was rolled back: {error}");
    let mut outcome = BatchOutcome::new(end);
    let table_is_locked = BatchOutcome {
        again: vec![batch.clone()],
        table_is_locked: true,
        ..BatchOutcome::new(end)
    };
    let listed = match batch {
        Batch::Keys(listed) => listed.clone(),
        Batch::Range(range, _) => match source.read_keys(range).await {
            Ok(keys) => KeyList::of_range(range, keys),
            Err(error) if error.kind == Kind::LockTimeout => return Ok(table_is_locked),
            Err(error) => return Err(error),
        },
    };

    if error.kind == Kind::LockTimeout {
        let (free, locked) = match find_locked(source, &listed).await {
            Err(error) if error.kind == Kind::LockTimeout => return Ok(table_is_locked),
            parts => parts?,
        };
        // A range may have met its lock on a row that it only passed over.
        if !locked.is_empty() || listed.is_range || matches!(batch, Batch::Range(..)) {
            outcome.again = listed.again(&free, 1);
            outcome.spared.push((Spared::Locked, locked));
            return Ok(outcome);
        }
    }
    let is_transient = matches!(error.kind, Kind::Deadlock | Kind::Interrupted);
    if listed.can_part(&listed.members) {
        outcome.again = listed.again(&listed.members, 2);
        // Splitting resets the retry count.
        for half in &mut outcome.again {
            if let Batch::Keys(half) = half {
                half.tries = 0;
            }
        }
    } else if is_transient && listed.tries < MAX_TRIES {
        outcome.again = listed.again(&listed.members, 1);
    } else {
        outcome.cause = (why == Spared::Failed).then_some(error);
        outcome.spared.push((why, listed.members));
    }
    Ok(outcome)
}

/// The members that are free, and those that are locked. All count as free where we cannot tell.
async fn find_locked(source: &mut dyn Source, listed: &KeyList) -> Result<(Vec<u32>, Vec<u32>)> {
    let (mut free, mut locked) = (Vec::new(), Vec::new());
    for members in listed.members.chunks(MAX_KEY_LIST) {
        let keys: Rows = members.iter().map(|member| listed.key(*member)).collect();
        let unlocked = source.unlocked(&keys).await?.unwrap_or(keys);
        let unlocked: HashSet<Row<'_>> = unlocked.iter().collect();
        for member in members {
            if unlocked.contains(&listed.key(*member)) { &mut free } else { &mut locked }
                .push(*member);
        }
    }
    Ok((free, locked))
}
