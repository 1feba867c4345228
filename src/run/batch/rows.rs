//! The rows that one transaction is to delete: a range, or a list of keys.

use std::ops::Bound;
use std::sync::Arc;

use crate::db::{MAX_KEY_LIST, Order, Range};
use crate::destination::traits::{Copies, DurableSegment};
use crate::model::row::{Digest, Roster, Row, Rows};

#[derive(Clone)]
pub enum Batch {
    /// A range of a purge, and how many rows it holds. Its keys have not been read.
    Range(Range, usize),
    Keys(KeyList),
}

impl Batch {
    /// The rows that it covers, children included where they are known.
    pub fn weight(&self) -> usize {
        match self {
            Batch::Range(_, rows) => *rows,
            Batch::Keys(listed) => listed
                .members
                .iter()
                .map(|member| listed.roster.weights[*member as usize].rows as usize)
                .sum(),
        }
    }

    /// The most rows of the policy's own table that it can take.
    pub fn roots(&self) -> u64 {
        match self {
            Batch::Range(_, rows) => *rows as u64,
            Batch::Keys(listed) => listed.members.len() as u64,
        }
    }

    /// Cuts a list down to its first `roots` families, and returns the rest. It keeps more only if
    /// they are all tied.
    pub fn keep_first(&mut self, roots: u64) -> Option<Batch> {
        let Batch::Keys(listed) = self else { return None };
        let end = listed.cut(&listed.members, roots.try_into().unwrap_or(usize::MAX));
        (end < listed.members.len()).then(|| {
            let members = listed.members.split_off(end);
            Batch::Keys(KeyList { members, ..listed.clone() })
        })
    }

    /// Cuts a list down to about `rows`, and returns the rest.
    pub fn shorten(&mut self, rows: usize) -> Option<Batch> {
        let fitting = self.roots().saturating_mul(rows as u64) / self.weight().max(1) as u64;
        self.keep_first(fitting.max(1))
    }
}

#[derive(Clone)]
pub struct KeyList {
    pub roster: Arc<Roster>,
    /// Positions in the roster, ascending.
    pub members: Vec<u32>,
    /// Where the rows were archived. They must then have the roster's digests.
    pub copies: Option<Arc<dyn Copies>>,
    /// Whether one range statement may stand for the list.
    pub is_range: bool,
    /// Where each family of the roster was read, if that range is one of positions.
    pub positions: Option<Arc<Rows>>,
    pub tries: u8,
}

impl KeyList {
    /// Only a segment, which is durable, read back and logged, makes a batch of an archive run.
    pub fn archived(segment: &dyn DurableSegment, members: Vec<u32>, is_range: bool) -> Self {
        let (roster, copies) = (segment.roster().clone(), Some(segment.copies()));
        Self { roster, members, copies, is_range, positions: None, tries: 0 }
    }

    pub fn purged(roster: Arc<Roster>, members: Vec<u32>, is_range: bool) -> Self {
        Self { roster, members, copies: None, is_range, positions: None, tries: 0 }
    }

    /// All the removable keys of a purge's range.
    pub fn of_range(range: &Range, keys: Rows) -> Self {
        let members = (0..keys.len() as u32).collect();
        Self::purged(Arc::new(Roster::of_keys(keys)), members, range.order == Order::Key)
    }

    /// The digest that each member's family must have, unless it is purged.
    pub fn digests(&self) -> Option<impl Iterator<Item = Digest>> {
        let digests = self.members.iter().map(|member| self.roster.digests[*member as usize]);
        self.copies.is_some().then_some(digests)
    }

    pub fn key(&self, member: u32) -> Row<'_> {
        self.roster.keys.row(member as usize)
    }

    pub fn keys(&self) -> Rows {
        self.members.iter().map(|member| self.key(*member)).collect()
    }

    pub fn range(&self) -> Option<Range> {
        let (order, places) = match &self.positions {
            Some(positions) => (Order::Position, &**positions),
            None => (Order::Key, &self.roster.keys),
        };
        let place = |member: &u32| places.row(*member as usize).to_key();
        let (first, last) = (place(self.members.first()?), place(self.members.last()?));
        let range = Range { order, start: Bound::Included(first), end: Some(last) };
        self.is_range.then_some(range)
    }

    /// Whether some of these members could go without the others.
    pub fn can_part(&self, members: &[u32]) -> bool {
        self.cut(members, 1) < members.len()
    }

    /// The last place up to `most` that parts no tied members, or else the first after it.
    fn cut(&self, members: &[u32], most: usize) -> usize {
        let is_free = |at: &usize| {
            *at == members.len()
                || !self.roster.are_tied(members[at - 1] as usize, members[*at] as usize)
        };
        let most = most.min(members.len());
        (1..=most).rev().chain(most + 1..=members.len()).find(is_free).unwrap_or(0)
    }

    /// Key lists of these members, in at least `parts` pieces.
    pub fn again(&self, members: &[u32], parts: usize) -> Vec<Batch> {
        let piece = |members: &[u32]| {
            let roster = self.roster.clone();
            let tries = self.tries.saturating_add(1);
            Batch::Keys(Self {
                roster,
                members: members.to_vec(),
                copies: self.copies.clone(),
                is_range: false,
                positions: None,
                tries,
            })
        };
        let (size, mut rest) = (members.len().div_ceil(parts).clamp(1, MAX_KEY_LIST), members);
        std::iter::from_fn(|| rest.split_off(..self.cut(rest, size)).filter(|it| !it.is_empty()))
            .map(piece)
            .collect()
    }
}

/// Takes members from `next` on, up to a transaction's rows and bytes. Always takes one, and
/// goes past the limits for rows that are tied to the last.
pub fn fill(
    roster: &Roster,
    next: &mut usize,
    rows: usize,
    mut takes: impl FnMut(usize, usize) -> bool,
) -> Vec<u32> {
    const MAX_BYTES: usize = 16 << 20;
    let (mut members, mut weight, mut bytes) = (Vec::new(), 0, 0);
    while let Some(family) = roster.weights.get(*next) {
        (weight, bytes) = (weight + family.rows as usize, bytes + family.bytes as usize);
        let fits = match members.last() {
            None => true,
            Some(last) if roster.are_tied(*last as usize, *next) => takes(*next, 0),
            Some(_) => weight <= rows && bytes <= MAX_BYTES && takes(*next, members.len()),
        };
        if !fits {
            break;
        }
        members.push(*next as u32);
        *next += 1;
    }
    members
}
