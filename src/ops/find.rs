//! Searching one table's archive.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use futures_util::TryStreamExt;

use crate::archive::{Inventory, Log, Segment};
use crate::model::error::Result;
use crate::model::failpoint;
use crate::model::row::{Digest, Row, Rows};
use crate::model::schema::Table;
use crate::model::selector::Selector;
use crate::model::words::counted;

/// The digests of this many printed rows are kept, so that a replaced file repeats none of them.
const MOST_REMEMBERED: usize = 1_000_000;

pub struct Search {
    log: Arc<Log>,
    inventory: Inventory,
    selector: Selector,
    /// The policy whose rows are wanted, or all.
    policy: Option<String>,
    table: String,
}

impl Search {
    pub async fn new(log: &Arc<Log>, policy: Option<&str>, selector: &Selector) -> Result<Self> {
        let inventory = Inventory::read(log).await?;
        inventory.check(selector)?;
        let (policy, table) = (policy.map(str::to_owned), log.table().to_owned());
        Ok(Self { log: log.clone(), inventory, selector: selector.clone(), policy, table })
    }

    /// Every archived row of the table is searched, whichever policy took it. A policy's own
    /// exports are searched only if it has archived nothing.
    fn segments(&self) -> Vec<&Segment> {
        let is_ours = |segment: &&Segment| self.policy.as_ref() == Some(&segment.info.policy);
        let exports: Vec<_> = self.inventory.exports().filter(is_ours).collect();
        match exports.is_empty() || self.inventory.segments().any(|segment| is_ours(&segment)) {
            true => self.inventory.segments().collect(),
            false => exports,
        }
    }

    /// The table, once for each segment, as it was when the rows were archived.
    pub fn tables(&self) -> Vec<&Table> {
        self.segments().into_iter().map(|segment| segment.info.family.root()).collect()
    }

    /// Stops once `take` returns false, and returns whether it came to the end.
    pub async fn run(&self, mut take: impl FnMut(&Table, &Rows) -> bool) -> Result<bool> {
        let horizon = self.log.head().map_or(0, |head| head.sequence);
        let mut left: VecDeque<Segment> = self.segments().into_iter().cloned().collect();
        let exporter = left.front().and_then(exporter_of).cloned();
        let mut printed = Printed::default();
        while let Some(segment) = left.pop_front() {
            if !segment.is_parquet() {
                continue;
            }
            printed.begin(&segment);
            failpoint::reach("find-segment").await;
            let mut blocks = segment.read(0, Some(&self.selector));
            let error = loop {
                match blocks.try_next().await.map(|rows| rows.map(|rows| printed.sift(rows))) {
                    Ok(Some(rows))
                        if rows.is_empty() || take(segment.info.family.root(), &rows) => {}
                    Ok(Some(_)) => return Ok(false),
                    end => break end.err(),
                }
            };
            if let Some(error) = error {
                let mut current =
                    self.log.segments_after_failure(horizon, &segment, error.clone()).await?;
                current.retain(|segment| exporter_of(segment) == exporter.as_ref());
                left = printed.still_to_read(current).ok_or(error)?;
            }
        }
        Ok(true)
    }

    pub async fn caveats(&self) -> Result<Vec<String>> {
        let segments = self.segments();
        let gaps = gaps(&segments, &self.selector)?.into_iter();
        let mut caveats: Vec<_> = gaps.map(|gap| format!("not searched: {gap}")).collect();
        let foreign = foreign_rows(&self.inventory, &self.table).await?;
        caveats.extend(foreign.map(|gap| format!("not searched: {gap}")));
        if segments.iter().any(|segment| !segment.sealed && !segment.files.is_empty()) {
            caveats.push(
                "a run is unfinished, so some of these rows may still be in the source".into(),
            );
        }
        Ok(caveats)
    }
}

fn exporter_of(segment: &Segment) -> Option<&String> {
    segment.export.as_ref().map(|_| &segment.info.policy)
}

/// What a search has given out so far.
#[derive(Default)]
struct Printed {
    /// Each segment that was begun, with its rows' digests unless they are forgotten.
    segments: Vec<(Segment, Option<Vec<Digest>>)>,
    remembered: usize,
    /// Rows of replaced segments, which their successors will give again.
    repeats: HashMap<Digest, u32>,
}

impl Printed {
    fn begin(&mut self, segment: &Segment) {
        for (_, digests) in &mut self.segments {
            if self.remembered <= MOST_REMEMBERED {
                break;
            }
            self.remembered -= digests.take().map_or(0, |digests| digests.len());
        }
        self.segments.push((segment.clone(), Some(Vec::new())));
    }

    /// Notes rows of the segment that was begun last, and returns those that are new.
    fn sift(&mut self, rows: Rows) -> Rows {
        if let Some((_, Some(digests))) = self.segments.last_mut() {
            digests.extend(rows.iter().map(Row::digest));
            self.remembered += rows.len();
        }
        if self.repeats.is_empty() {
            return rows;
        }
        let mut is_new = |row: &Row<'_>| {
            let repeats = self.repeats.get_mut(&row.digest()).filter(|repeats| **repeats > 0);
            repeats.map(|repeats| *repeats -= 1).is_none()
        };
        rows.iter().filter(|row| is_new(row)).collect()
    }

    /// `None` if a replaced segment's rows are forgotten, and would be printed twice.
    fn still_to_read(&mut self, current: Vec<Segment>) -> Option<VecDeque<Segment>> {
        let by_id: HashMap<_, _> = current.iter().map(|segment| (&segment.id, segment)).collect();
        let is_replaced = |old: &Segment| !by_id.get(&old.id).is_some_and(|new| new.is_same(old));
        for (_, digests) in self.segments.extract_if(.., |(old, _)| is_replaced(old)) {
            for digest in digests? {
                self.remembered -= 1;
                *self.repeats.entry(digest).or_default() += 1;
            }
        }
        let done: HashSet<_> = self.segments.iter().map(|(segment, _)| &segment.id).collect();
        Some(current.into_iter().filter(|segment| !done.contains(&segment.id)).collect())
    }
}

/// The places among these segments into which a selector cannot look.
pub fn gaps(segments: &[&Segment], selector: &Selector) -> Result<Vec<String>> {
    let mut gaps = BTreeSet::new();
    for segment in segments {
        if let Some(into) = &segment.info.into {
            gaps.insert(format!("the rows in the table {} of {}", into.table.name, into.database));
        } else if let Some((run, _)) = segment.export.as_ref().filter(|_| !segment.is_parquet()) {
            gaps.insert(format!("the export in copies/{run}, which is not Parquet"));
        } else if let Some(what) = segment.filter(selector)?.missing() {
            gaps.insert(format!("the rows that were archived when there was no {what}"));
        }
    }
    Ok(gaps.into_iter().collect())
}

pub async fn foreign_rows(inventory: &Inventory, table: &str) -> Result<Option<String>> {
    let files = inventory.foreign_files(table).await? as u64;
    let files = (files > 0).then(|| counted(files, "file"));
    Ok(files.map(|files| format!("{files} of {table} that another table's policy archived")))
}
