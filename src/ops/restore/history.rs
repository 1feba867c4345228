//! Reading archived rows back from the tables of `into`.
//!
//! Those tables mix all segments, and a reused key names several families there. The receipts say
//! which segment wrote each row, and with which family.

use std::collections::{HashMap, HashSet};

use super::loader::Loader;
use super::request::Restore;
use super::shape::Layout;
use super::sieve::Sieve;
use crate::archive::{IntoRecord, Origin, Segment};
use crate::db::history::{HistoryConnection, HistoryScan, HistoryTable, HistoryWriter};
use crate::destination::table;
use crate::model::error::{Error, Result};
use crate::model::row::{FamilyId, Row};
use crate::model::selector::{Hold, Selector};
use crate::ops::archived::{Found, history_family};

/// The receipts of about this many families are in memory for each walk over the tables.
const FAMILIES_AT_ONCE: u64 = 2_000_000;

/// The position of a segment, and a family's number within it.
type FamilyNumber = (u32, u32);

/// `segments` have one definition, and the newest comes first.
pub(super) async fn restore(
    restore: &Restore,
    mut segments: &[Segment],
    record: &IntoRecord,
    layout: &Layout,
    sieve: &mut Sieve,
    loader: &mut Loader<'_>,
) -> Result<()> {
    let database = restore
        .config
        .as_ref()
        .and_then(|config| config.databases.get(&record.database))
        .ok_or_else(|| {
            let message = format!(
                "some rows are in the table {} of the database {}",
                record.table.name, record.database
            );
            Error::refused(message)
                .advise("Restore them through a policy file that has that database.")
        })?;
    if segments.iter().any(|segment| !segment.sealed) {
        tracing::warn!(
            "the rows of an unfinished run are left out. Restore again once it is sealed"
        );
        loader.leave_work();
    }
    let mut history = HistoryConnection::for_reading(&database.url).await?;
    let targets = table::targets_of(&mut history, &segments[0].info.family, &record.table).await?;
    while !segments.is_empty() {
        let mut families = 0;
        let fitting = segments.iter().take_while(|segment| {
            families += segment.taken;
            families <= FAMILIES_AT_ONCE
        });
        let (some, rest) = segments.split_at(fitting.count().max(1));
        let mut reading = Reading {
            restore,
            segments: some,
            targets: &targets,
            wanted: HashSet::new(),
            left_out: vec![HashSet::new(); targets.len()],
        };
        for member in 0..targets.len() {
            reading.table(member, &mut history, layout, sieve, loader).await?;
        }
        segments = rest;
    }
    history.close().await;
    Ok(())
}

struct Reading<'a> {
    restore: &'a Restore,
    segments: &'a [Segment],
    targets: &'a [HistoryTable],
    /// The families that are selected.
    wanted: HashSet<FamilyNumber>,
    /// For each member, the families that lack a row of it. That row's children would attach to
    /// whichever row has its key now.
    left_out: Vec<HashSet<FamilyNumber>>,
}

impl Reading<'_> {
    async fn table(
        &mut self,
        index: usize,
        history: &mut HistoryConnection,
        layout: &Layout,
        sieve: &mut Sieve,
        loader: &mut Loader<'_>,
    ) -> Result<()> {
        let (info, target) = (self.segments[0].info.clone(), &self.targets[index]);
        let (members, filter) = (&info.family.members, self.filter(index));
        let has_children = info.family.is_referenced(index);
        let mapping = layout.mapping(&members[index])?;
        let receipted = self.receipted(index).await?;
        let above = members[index].above().filter_map(|above| self.left_out.get(above));
        let mut left_out: HashSet<_> = above.flatten().copied().collect();
        // How many copies have come of the row whose first receipt is at each position.
        let mut seen: HashMap<usize, usize> = HashMap::new();
        let (mut is_found, mut lost) = (vec![false; receipted.len()], Vec::new());
        let (mut walk, mut passed_over) = (HistoryScan::default(), Vec::new());
        loader.start_table(index == 0);
        while !loader.is_stopped()
            && let Some(block) = walk.next(target, history.driver(), Some(&filter)).await?
        {
            let mut taken = Vec::new();
            for row in block.iter() {
                let digest = target.digest(row) as u64;
                let first = receipted.partition_point(|(other, _)| *other < digest);
                let own = receipted[first..].iter().take_while(|(other, _)| *other == digest);
                let mut families: Vec<FamilyNumber> = own.map(|(_, family)| *family).collect();
                let is_repeat = is_found.get(first) == Some(&true);
                is_found[first..first + families.len()].fill(true);
                // A row that was archived again comes once, as often as one segment held it.
                let copies = match is_repeat && !families.is_empty() {
                    true => *seen.entry(first).and_modify(|count| *count += 1).or_insert(2),
                    false => 1,
                };
                // With no key, equal rows are twins, and each has a receipt of its own.
                if mapping.extras.has_twins {
                    families = families.get(copies - 1).copied().into_iter().collect();
                }
                let copies = if mapping.extras.has_twins { 1 } else { copies };
                if families.chunk_by(|one, other| one.0 == other.0).all(|same| same.len() < copies)
                {
                    continue;
                }
                families.retain(|family| !left_out.contains(family));
                match families.first() {
                    Some(newest) => taken.push((*newest, families, row)),
                    None => loader.count_orphans(&mapping, 1),
                }
            }
            if let Some(part) = sieve.history_part(&self.segments[0]) {
                let versions = taken
                    .iter()
                    .flat_map(|(_, families, row)| families.iter().map(|family| (*family, *row)));
                let current = match index {
                    0 => sieve.sift_roots(&part, self.found(versions)).await?,
                    _ => sieve.sift_children(&part.relative(index), self.found(versions)).await?,
                };
                let mut left: HashMap<_, usize> = HashMap::new();
                for version in current.families.iter().copied().zip(current.rows.iter()) {
                    *left.entry(version).or_default() += 1;
                }
                taken.retain_mut(|(newest, families, row)| {
                    // Only some of a segment's twins may be current.
                    let is_superseded = |family: &mut FamilyNumber| {
                        let left =
                            left.get_mut(&(self.locate(*family).1, *row)).filter(|it| **it > 0);
                        left.map(|left| *left -= usize::from(mapping.extras.has_twins)).is_none()
                    };
                    passed_over.extend(families.extract_if(.., is_superseded));
                    families.first().map(|first| *newest = *first).is_some()
                });
            }
            taken.sort_by_key(|((segment, _), ..)| *segment);
            let found = self.found(taken.iter().map(|(newest, _, row)| (*newest, *row)));
            let rejected = loader.load(&mapping, &found).await?;
            if index == 0 {
                sieve.note_roots(&members[0].table, &found, &rejected);
            }
            if !loader.is_stopped() {
                sieve.note_returned(&mapping, loader.whole(&mapping, &found, &rejected)).await?;
            }
            lost.extend(rejected.iter().flat_map(|position| &taken[*position].1).copied());
            if index == 0 && has_children {
                self.wanted.extend(taken.iter().flat_map(|(_, families, _)| families));
            }
        }
        passed_over.retain(|family| index == 0 && sieve.has_newer_root(&self.locate(*family).1));
        self.wanted.extend(passed_over);
        // The roots that a selector passes over are not missing.
        let is_complete = index > 0 || self.restore.selector == Selector::default();
        let unfound = receipted.iter().zip(is_found).filter(|(_, is_found)| !is_found);
        let missing: Vec<FamilyNumber> = match is_complete && !loader.is_stopped() {
            true => unfound.map(|((_, family), _)| *family).collect(),
            false => Vec::new(),
        };
        loader.count_missing(&mapping, missing.len());
        if has_children {
            left_out.extend(lost);
            // In a table of their own, the children of a missing row can attach to nothing.
            left_out.extend(missing.iter().filter(|_| self.restore.shape.in_place));
            self.left_out[index] = left_out;
            self.wanted.extend(missing);
        }
        Ok(())
    }

    fn locate(&self, (segment, number): FamilyNumber) -> (Origin, FamilyId) {
        let origin = self.segments[segment as usize].spans[0].origins[0];
        (origin, history_family(&origin, number))
    }

    fn found<'a>(&self, rows: impl Iterator<Item = (FamilyNumber, Row<'a>)>) -> Found {
        let mut found = Found::default();
        for (family, row) in rows {
            let (origin, id) = self.locate(family);
            found.push(row, origin, id);
        }
        found
    }

    /// Each digest with its family, in order. Of a child, only those whose root was looked for.
    async fn receipted(&self, index: usize) -> Result<Vec<(u64, FamilyNumber)>> {
        let mut receipted = Vec::new();
        for (position, segment) in (0..).zip(self.segments) {
            let Some(receipt) = segment.read_receipt(&self.restore.log).await? else { continue };
            let rows = table::receipted(&receipt, index)?;
            let rows = rows.map(|(digest, family)| (digest, (position, family)));
            receipted.extend(rows.filter(|(_, family)| index == 0 || self.wanted.contains(family)));
        }
        receipted.sort_unstable();
        Ok(receipted)
    }

    /// The selector, as it bears on one member's table.
    fn filter(&self, index: usize) -> Hold {
        let (info, selector) = (&self.segments[0].info, self.restore.selector.clone());
        let (mut ancestors, mut below) = (Vec::new(), &info.family.members[index]);
        while let Some(parent) = below.parent.filter(|_| selector != Selector::default()) {
            ancestors.push((below.join.clone(), self.targets[parent].table.clone()));
            below = &info.family.members[parent];
        }
        Hold {
            id: String::new(),
            selector,
            age: info.age.clone(),
            ancestors,
            conditions: Vec::new(),
        }
    }
}
