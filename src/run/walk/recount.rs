//! Counting what is expired, in bounded statements.

use std::collections::BTreeSet;
use std::ops::Bound;

use jiff::Timestamp;

use crate::db::source::{RowCounts, Source};
use crate::db::{Order, Range, Selection};
use crate::model::error::{Error, Result};
use crate::model::failpoint;
use crate::model::row::Key;
use crate::model::schema::TableName;
use crate::preflight::Finding;
use crate::run::context::stop::{Flow, StopSignal};

/// A count that can be made one window at a time.
pub struct Recount {
    pub counts: RowCounts,
    left: Option<Range>,
    window: usize,
    /// From the first window with a removable row to the last.
    found: Option<(Bound<Key>, Option<Key>)>,
    order: Order,
}

impl Recount {
    pub fn new(order: Order, window: usize) -> Self {
        Self {
            counts: RowCounts::default(),
            left: Some(Range::whole(order)),
            window,
            found: None,
            order,
        }
    }

    pub fn is_done(&self) -> bool {
        self.left.is_none()
    }

    /// Counts one more window, and returns it.
    pub async fn step(&mut self, source: &mut dyn Source) -> Result<Range> {
        let left =
            self.left.take().ok_or_else(|| Error::failed("a finished count was asked for more"))?;
        // Most recounts end in their first window, and need no boundary.
        let whole = match left.start {
            Bound::Unbounded if !source.walks_positions(self.order) => {
                Some(source.count(&left, self.window).await?)
            }
            _ => None,
        };
        let mut window = left.clone();
        let counts = match whole.filter(|counts| counts.seen < self.window as u64) {
            Some(counts) => counts,
            None => {
                if let Some(boundary) = source.boundary(&left, self.window).await? {
                    let rest;
                    (window, rest) = left.split(source.firm_boundary(self.order, boundary));
                    self.left = Some(rest);
                }
                // Rows may have arrived since the probe, and none must be skipped.
                source.count(&window, i32::MAX as usize).await?
            }
        };
        if counts.removable > 0 {
            let start = self.found.take().map_or(window.start.clone(), |(start, _)| start);
            self.found = Some((start, window.end.clone()));
        }
        self.counts += counts;
        if self.is_done() && self.order == Order::Age {
            self.counts.no_age += source.count_ageless().await?;
        }
        Ok(window)
    }

    /// Counts the whole table, or until more than `enough` removable rows are found.
    pub async fn until(
        mut self,
        enough: u64,
        source: &mut dyn Source,
        stop: &StopSignal,
    ) -> Flow<Self> {
        let mut is_first = self.counts.seen == 0;
        while !self.is_done() && self.counts.removable <= enough {
            // A run that has done its work may still say so: only a longer count gives way to a stop.
            let _turn = match std::mem::take(&mut is_first) {
                true => None,
                false => {
                    failpoint::reach("recount-window").await;
                    Some(stop.read_turn().await?)
                }
            };
            self.step(source).await?;
        }
        Ok(self)
    }

    /// A range that holds every removable row that was counted, and all that was not counted yet.
    pub fn removable_range(&self) -> Option<Range> {
        let Some((start, end)) = self.found.clone() else { return self.left.clone() };
        Some(Range { order: self.order, start, end: end.filter(|_| self.is_done()) })
    }
}

/// Takes the next `rows` rows, removable or not, off what is left of a walk.
pub async fn next_window(
    source: &mut dyn Source,
    left: &mut Option<Range>,
    rows: usize,
) -> Result<Option<Range>> {
    let Some(range) = left.take() else { return Ok(None) };
    let Some(boundary) = source.boundary(&range, rows).await? else { return Ok(Some(range)) };
    let (window, rest) = range.split(boundary);
    *left = Some(rest);
    Ok(Some(window))
}

/// A warning for a count in which references keep every expired row that no hold keeps.
pub fn all_referenced(selection: &Selection, counts: &RowCounts) -> Option<Finding> {
    if counts.removable > 0 || counts.referenced == 0 {
        return None;
    }
    let root = selection.family.root();
    let label =
        |from: &TableName| match from.schema == root.name.schema && root.label == root.name.name {
            true => from.name.clone(),
            false => format!("{}.{}", from.schema, from.name),
        };
    let is_outside = |from: &&TableName| selection.family.tables().all(|own| own.name != **from);
    let others = selection.references.iter().map(|reference| &reference.from).filter(is_outside);
    let others = Vec::from_iter(others.map(label).collect::<BTreeSet<_>>());
    let unheld = if counts.held > 0 { " that no hold keeps" } else { "" };
    let message =
        format!("every expired row of {}{unheld} is still referenced, so none can go", root.label);
    let inner = selection.references.iter().filter(|it| it.clearing.is_none()).filter_map(|it| {
        let table = selection.family.tables().find(|own| own.name == it.from)?;
        let columns = it.join.iter().filter_map(|(name, _)| table.find(name));
        let column =
            columns.map(|at| &table.columns[at]).rfind(|it| it.nullable && !it.generated)?;
        Some(format!("{}.{}", table.label, column.name))
    });
    let unlink = Vec::from_iter(inner.collect::<BTreeSet<_>>());
    Some(Finding::warning("references", message).remedy(match others.is_empty() {
        true if !unlink.is_empty() => format!(
            "They can go once the rows that reference them have expired too, unless they form a \
             circle. To clear those references instead, add: unlink = {unlink:?}"
        ),
        true => "They can go once the rows that reference them have expired too.".to_owned(),
        false => format!(
            "To remove the referencing rows with them, add: children = {others:?}. \
             Or give those rows a policy of their own."
        ),
    }))
}

/// How long the oldest removable row near the start of a range has been expired, in seconds.
pub async fn overdue(
    source: &mut dyn Source,
    range: Range,
    cutoff: Timestamp,
    window: usize,
) -> Result<Option<u64>> {
    const WINDOWS: usize = 4;
    let mut left = Some(range);
    for _ in 0..WINDOWS {
        let Some(copied) = next_window(source, &mut left, window).await? else { break };
        if let Some(oldest) = source.oldest(&copied).await? {
            return Ok(Some(cutoff.duration_since(oldest).as_secs().max(0) as u64));
        }
    }
    Ok(left.is_none().then_some(0))
}
