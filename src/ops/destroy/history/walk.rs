//! Reading the history tables of some segments, and telling whose each row is.

use std::sync::Arc;

use jiff::Timestamp;

use super::receipts::Receipts;
use crate::archive::{Segment, SegmentInfo};
use crate::db::history::{HistoryConnection, HistoryScan, HistoryTable, HistoryWriter};
use crate::destination::table::{receipted, targets_of};
use crate::model::error::{Error, Result};
use crate::model::row::{FamilyId, Row};
use crate::model::selector::{Hold, Selector};
use crate::ops::destroy::order::ancestors;
use crate::policy::Config;

/// The receipts of about this many families are in memory for each walk over the tables.
const FAMILIES_AT_ONCE: u64 = 2_000_000;

/// Segments with one destination and one definition, few enough for their receipts to be read.
pub fn groups<'a>(segments: &[&'a Segment]) -> Vec<Vec<&'a Segment>> {
    let mut groups: Vec<(u64, Vec<&Segment>)> = Vec::new();
    for segment in segments {
        let fits = |(families, group): &&mut (u64, Vec<&Segment>)| {
            let (one, other) = (&group[0].info, &segment.info);
            (&one.into, &one.family, &one.age, &one.server)
                == (&other.into, &other.family, &other.age, &other.server)
                && families + segment.taken <= FAMILIES_AT_ONCE
        };
        match groups.iter_mut().find(fits) {
            Some((families, group)) => {
                *families += segment.taken;
                group.push(segment);
            }
            None => groups.push((segment.taken, vec![segment])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}

/// The position of a segment in its group, and a family's number within it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Listing(pub u32, pub u32);

impl Listing {
    pub fn family(self) -> FamilyId {
        (u128::from(self.0) << 32 | u128::from(self.1)).to_be_bytes()
    }
}

/// With `writes`, it has the lock through which the tables' writers take turns.
pub async fn connect(
    config: &Config,
    info: &SegmentInfo,
    writes: bool,
) -> Result<(HistoryConnection, Vec<HistoryTable>)> {
    let into = info.into.as_ref().ok_or_else(|| Error::failed("a segment has no history table"))?;
    let connect = async {
        let database = config.databases.get(&into.database);
        let url =
            &database.ok_or_else(|| Error::refused("the policy file lacks that database"))?.url;
        let mut connection = match writes {
            true => HistoryConnection::connect(url).await?,
            false => HistoryConnection::for_reading(url).await?,
        };
        if writes {
            connection.lock(&into.table).await?;
        }
        let targets = targets_of(&mut connection, &info.family, &into.table).await?;
        for target in targets.iter().filter(|_| writes) {
            connection.driver().allow_removal(&target.table.name, false).await?;
        }
        Ok::<_, Error>((connection, targets))
    };
    let place = format!("cannot reach the table {} in {}", into.table.name, into.database);
    connect.await.map_err(|error| error.during(place))
}

pub struct HistoryWalk<'a> {
    pub segments: Vec<&'a Segment>,
    pub connection: HistoryConnection,
    pub targets: Vec<HistoryTable>,
    /// The position of the chosen table.
    pub member: usize,
    /// `None` once that table has been read to its end.
    pub scan: Option<HistoryScan>,
    /// For each table, every short digest with its listing, in order.
    listed: Vec<Option<Vec<(u64, Listing)>>>,
}

impl<'a> HistoryWalk<'a> {
    pub async fn new(
        segments: Vec<&'a Segment>,
        (mut connection, targets): (HistoryConnection, Vec<HistoryTable>),
        member: usize,
        selector: &Selector,
    ) -> Result<Self> {
        let scan = Some(targets[member].search(connection.driver(), selector).await?);
        Ok(Self { listed: vec![None; targets.len()], segments, connection, targets, member, scan })
    }

    pub fn info(&self) -> Arc<SegmentInfo> {
        self.segments[0].info.clone()
    }

    pub fn is_done(&self) -> bool {
        self.scan.is_none()
    }

    pub async fn close(mut self) {
        self.connection.close().await;
    }

    pub fn archived_at(&self, listing: Listing) -> Timestamp {
        let origins = self.segments[listing.0 as usize].spans.iter().flat_map(|span| &span.origins);
        origins.map(|origin| origin.at).max().unwrap_or_else(Timestamp::now)
    }

    /// What spares the server from sending every row of a table. The judge has the last word.
    pub fn narrowing(&self, member: usize, selector: &Selector) -> Option<Hold> {
        let (info, mut way_up, mut below) = (&self.segments[0].info, Vec::new(), member);
        let mut above = ancestors(&info.family, member);
        while below != self.member {
            let parent = above.next()?;
            way_up.push((
                info.family.members[below].join.clone(),
                self.targets[parent].table.clone(),
            ));
            below = parent;
        }
        let (selector, age) = (selector.clone(), info.age.clone());
        let hold = Hold { selector, age, ancestors: way_up, ..Hold::default() };
        Some(hold).filter(|hold| hold.selector != Selector::default())
    }

    pub async fn read_receipts(&mut self, member: usize, receipts: &Receipts<'_>) -> Result<()> {
        if self.listed[member].is_some() {
            return Ok(());
        }
        let mut listed = Vec::new();
        for (position, segment) in (0..).zip(&self.segments) {
            let receipt = receipts.read(&segment.id).await?;
            if !receipt.is_empty() {
                let rows = receipted(&receipt, member)?;
                listed.extend(rows.map(|(digest, family)| (digest, Listing(position, family))));
            }
        }
        listed.sort_unstable();
        self.listed[member] = Some(listed);
        Ok(())
    }

    pub fn digest(&self, member: usize, row: Row<'_>) -> u64 {
        self.targets[member].digest(row) as u64
    }

    /// Once for each time that a receipt lists the row. Its table's receipts have been read.
    pub fn listings(&self, member: usize, digest: u64) -> Vec<Listing> {
        let listed = self.listed[member].as_deref().unwrap_or_default();
        let first = listed.partition_point(|(other, _)| *other < digest);
        listed[first..]
            .iter()
            .take_while(|(other, _)| *other == digest)
            .map(|(_, it)| *it)
            .collect()
    }
}
