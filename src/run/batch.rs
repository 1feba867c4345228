//! One deleting transaction, and what follows when it cannot commit.

use std::collections::{HashMap, HashSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::BatchEnd;
use super::flaw::{self, Flaw};
use super::rollback::roll_back;
use super::segment::{Copies, Segment};
use crate::db::source::{MAX_KEY_LIST, Order, Range, Source, Span, Taken};
use crate::error::{Error, Kind, Result};
use crate::failpoint;
use crate::row::{Digest, Roster, Row, Rows};
use crate::schema::Family;

/// How often one row is tried after a passing error before it is left for the next pass.
const MAX_TRIES: u8 = 3;

#[derive(Clone)]
pub(super) enum Batch {
    /// A range of a purge, and how many rows it holds. Its keys have not been read.
    Range(Range, usize),
    Listed(Listed),
}

#[derive(Clone)]
pub(super) struct Listed {
    roster: Arc<Roster>,
    /// Positions in the roster, ascending.
    pub(super) members: Vec<u32>,
    /// Where the rows were archived. They must then have the roster's digests.
    copies: Option<Copies>,
    /// Whether one range statement may stand for the list.
    is_range: bool,
    tries: u8,
}

impl Listed {
    /// Only a segment, which is durable, read back and logged, makes a batch of an archive run.
    pub(super) fn archived(segment: &Segment, members: Vec<u32>, is_range: bool) -> Self {
        let (roster, copies) = (segment.roster().clone(), Some(segment.copies()));
        Self { roster, members, copies, is_range, tries: 0 }
    }

    pub(super) fn purged(roster: Arc<Roster>, members: Vec<u32>, is_range: bool) -> Self {
        Self { roster, members, copies: None, is_range, tries: 0 }
    }

    /// All the removable keys of a purge's range.
    pub(super) fn of_range(keys: Rows) -> Self {
        let members = (0..keys.len() as u32).collect();
        Self::purged(Arc::new(Roster::of_keys(keys)), members, true)
    }

    /// The digest that each member's family must have, unless it is purged.
    pub(super) fn digests(&self) -> Option<impl Iterator<Item = Digest>> {
        let digests = self.members.iter().map(|member| self.roster.digests[*member as usize]);
        self.copies.is_some().then_some(digests)
    }

    fn key(&self, member: u32) -> Row<'_> {
        self.roster.keys.row(member as usize)
    }

    pub(super) fn keys(&self) -> Rows {
        self.members.iter().map(|member| self.key(*member)).collect()
    }

    fn range(&self) -> Option<Range> {
        let (first, last) = (self.key(*self.members.first()?), self.key(*self.members.last()?));
        let range = Range {
            order: Order::Key,
            start: Bound::Included(first.to_key()),
            end: Some(last.to_key()),
        };
        self.is_range.then_some(range)
    }

    /// Key lists of these members, in at least `parts` pieces.
    fn again(&self, members: &[u32], parts: usize) -> Vec<Batch> {
        let piece = |members: &[u32]| {
            let roster = self.roster.clone();
            let tries = self.tries.saturating_add(1);
            Batch::Listed(Self {
                roster,
                members: members.to_vec(),
                copies: self.copies.clone(),
                is_range: false,
                tries,
            })
        };
        members.chunks(members.len().div_ceil(parts).clamp(1, MAX_KEY_LIST)).map(piece).collect()
    }
}

impl Batch {
    /// The rows that it covers, children included where they are known.
    pub(super) fn weight(&self) -> usize {
        match self {
            Batch::Range(_, rows) => *rows,
            Batch::Listed(listed) => listed
                .members
                .iter()
                .map(|member| listed.roster.weights[*member as usize].rows as usize)
                .sum(),
        }
    }

    /// The most rows of the policy's own table that it can take.
    pub(super) fn roots(&self) -> u64 {
        match self {
            Batch::Range(_, rows) => *rows as u64,
            Batch::Listed(listed) => listed.members.len() as u64,
        }
    }

    /// Cuts a list down to its first `roots` families, and returns the rest.
    pub(super) fn keep_first(&mut self, roots: u64) -> Option<Batch> {
        let Batch::Listed(listed) = self else { return None };
        (roots < listed.members.len() as u64).then(|| {
            let members = listed.members.split_off(roots as usize);
            Batch::Listed(Listed { members, ..listed.clone() })
        })
    }

    /// Cuts a list down to about `rows`, and returns the rest.
    pub(super) fn shorten(&mut self, rows: usize) -> Option<Batch> {
        let fitting = self.roots().saturating_mul(rows as u64) / self.weight().max(1) as u64;
        self.keep_first(fitting.max(1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spared {
    Changed,
    Locked,
    Failed,
}

/// What is known after a batch. A member in neither list, nor in `again`, was not deleted.
pub(super) struct Verdict {
    pub(super) end: BatchEnd,
    pub(super) elapsed: Duration,
    /// Rows deleted from each table of the family.
    pub(super) counts: Vec<u64>,
    pub(super) deleted: Vec<u32>,
    pub(super) spared: Vec<(Spared, Vec<u32>)>,
    pub(super) again: Vec<Batch>,
    /// The whole table is locked, so smaller batches would not help.
    pub(super) table_is_locked: bool,
    /// Why a row failed for good.
    pub(super) cause: Option<Error>,
}

/// An error that ends the attempt.
pub(super) struct Fault {
    pub(super) error: Error,
    pub(super) may_have_committed: bool,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, may_have_committed: false }
    }
}

/// While it holds row locks, this waits on nothing but the database.
pub(super) async fn delete(
    source: &mut dyn Source,
    family: &Family,
    batch: &Batch,
) -> Result<Verdict, Fault> {
    if let Batch::Listed(Listed { copies: Some(copies), members, .. }) = batch {
        copies.confirm(members).await?;
    }
    let started = Instant::now();
    let error = match provisional(source, batch).await {
        Ok(verdict) if verdict.end == BatchEnd::Conflict => {
            roll_back(source, family, batch, None).await?;
            return Ok(Verdict { elapsed: started.elapsed(), ..verdict });
        }
        Ok(verdict) => {
            failpoint::reach("before-commit").await;
            match source.commit().await {
                Ok(()) => {
                    let elapsed = started.elapsed();
                    failpoint::reach("committed").await;
                    return Ok(Verdict { elapsed, ..verdict });
                }
                Err(error)
                    if matches!(
                        error.kind,
                        Kind::Constraint | Kind::Deadlock | Kind::LockTimeout
                    ) =>
                {
                    error
                }
                Err(error) => return Err(Fault { error, may_have_committed: true }),
            }
        }
        Err(error) => error,
    };
    roll_back(source, family, batch, Some(&error)).await?;
    let elapsed = started.elapsed();
    Ok(Verdict { elapsed, ..recover(source, batch, error).await? })
}

impl Verdict {
    fn new(end: BatchEnd) -> Self {
        let (counts, deleted, spared, again) = Default::default();
        Self {
            end,
            elapsed: Duration::ZERO,
            counts,
            deleted,
            spared,
            again,
            table_is_locked: false,
            cause: None,
        }
    }
}

/// Deletes without committing, and says whether to commit.
async fn provisional(source: &mut dyn Source, batch: &Batch) -> Result<Verdict> {
    let (range, keys);
    let span = match batch {
        Batch::Range(range, rows) => Span::Range(range, *rows),
        Batch::Listed(listed) => match listed.range() {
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
    let verdict = match batch {
        Batch::Listed(listed) if listed.copies.is_some() => {
            compare(listed, source.take(span).await?)
        }
        _ => Verdict { counts: source.purge(span).await?, ..Verdict::new(BatchEnd::Committed) },
    };
    if verdict.end == BatchEnd::Conflict {
        return Ok(verdict);
    }
    // The budget allowed for no more, and a range statement takes whatever has arrived in it.
    if verdict.counts[0] > batch.roots() {
        return Err(Error::new(Kind::Deadlock, "a row arrived in the batch's range"));
    }
    source.confirm(&verdict.counts).await?;
    Ok(verdict)
}

/// Commits only if every family taken is, to the byte, one that the segment holds.
fn compare(listed: &Listed, taken: Taken) -> Verdict {
    let digest = |member: &u32| listed.roster.digests[*member as usize];
    if listed.members.iter().map(digest).eq(taken.roster.digests.iter().copied())
        || flaw::is(Flaw::IgnoresDigests)
    {
        return Verdict {
            counts: taken.counts,
            deleted: listed.members.clone(),
            ..Verdict::new(BatchEnd::Committed)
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
        return Verdict {
            counts: taken.counts,
            deleted: same,
            spared,
            ..Verdict::new(BatchEnd::Committed)
        };
    }
    if changed.is_empty() && !listed.is_range && same.len() == 1 {
        return Verdict {
            spared: vec![(Spared::Changed, same)],
            ..Verdict::new(BatchEnd::Conflict)
        };
    }
    // Rows that keep changing would roll a large batch back again and again.
    let again = listed.again(&same, if listed.tries == 0 { 1 } else { 2 });
    Verdict { spared: vec![(Spared::Changed, changed)], again, ..Verdict::new(BatchEnd::Conflict) }
}

/// Narrows a rolled-back batch down to the rows at fault.
async fn recover(source: &mut dyn Source, batch: &Batch, error: Error) -> Result<Verdict> {
    let (end, why) = match error.kind {
        Kind::LockTimeout | Kind::Deadlock => (BatchEnd::LockWait, Spared::Locked),
        Kind::Interrupted => (BatchEnd::Interrupted, Spared::Locked),
        Kind::Constraint => (BatchEnd::Conflict, Spared::Failed),
        _ => return Err(error),
    };
    tracing::debug!("a batch was rolled back: {error}");
    let mut verdict = Verdict::new(end);
    let table_is_locked =
        Verdict { again: vec![batch.clone()], table_is_locked: true, ..Verdict::new(end) };
    let listed = match batch {
        Batch::Listed(listed) => listed.clone(),
        Batch::Range(range, _) => match source.read_keys(range).await {
            Ok(keys) => Listed::of_range(keys),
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
        if !locked.is_empty() || listed.is_range {
            verdict.again = listed.again(&free, 1);
            verdict.spared.push((Spared::Locked, locked));
            return Ok(verdict);
        }
    }
    let is_passing = matches!(error.kind, Kind::Deadlock | Kind::Interrupted);
    if listed.members.len() > 1 {
        verdict.again = listed.again(&listed.members, 2);
        // Halving is no try of any one row.
        for half in &mut verdict.again {
            if let Batch::Listed(half) = half {
                half.tries = 0;
            }
        }
    } else if is_passing && listed.tries < MAX_TRIES {
        verdict.again = listed.again(&listed.members, 1);
    } else {
        verdict.cause = (why == Spared::Failed).then_some(error);
        verdict.spared.push((why, listed.members));
    }
    Ok(verdict)
}

/// The members that are free, and those that are locked. All count as free where we cannot tell.
async fn find_locked(source: &mut dyn Source, listed: &Listed) -> Result<(Vec<u32>, Vec<u32>)> {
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

/// Takes members from `next` on, up to a transaction's rows and bytes. Always takes one.
pub(super) fn fill(
    roster: &Roster,
    next: &mut usize,
    rows: usize,
    mut takes: impl FnMut(usize, usize) -> bool,
) -> Vec<u32> {
    const MAX_BYTES: usize = 16 << 20;
    let (mut members, mut weight, mut bytes) = (Vec::new(), 0, 0);
    while let Some(family) = roster.weights.get(*next) {
        (weight, bytes) = (weight + family.rows as usize, bytes + family.bytes as usize);
        if !members.is_empty()
            && (weight > rows || bytes > MAX_BYTES || !takes(*next, members.len()))
        {
            break;
        }
        members.push(*next as u32);
        *next += 1;
    }
    members
}
