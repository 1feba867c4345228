//! Searching one table's archive.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::TryStreamExt;

use crate::archive::{Inventory, Log, Segment};
use crate::error::Result;
use crate::row::Rows;
use crate::schema::Table;
use crate::selector::Selector;
use crate::words::counted;

pub struct Search {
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
        Ok(Self { inventory, selector: selector.clone(), policy, table })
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
        for segment in self.segments().into_iter().filter(|segment| segment.is_parquet()) {
            let mut blocks = segment.read(0, Some(&self.selector));
            while let Some(rows) = blocks.try_next().await? {
                if !take(segment.info.family.root(), &rows) {
                    return Ok(false);
                }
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

/// The places among these segments into which a selector cannot look.
pub(super) fn gaps(segments: &[&Segment], selector: &Selector) -> Result<Vec<String>> {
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

pub(super) async fn foreign_rows(inventory: &Inventory, table: &str) -> Result<Option<String>> {
    let files = inventory.foreign_files(table).await? as u64;
    let files = (files > 0).then(|| counted(files, "file"));
    Ok(files.map(|files| format!("{files} of {table} that another table's policy archived")))
}
