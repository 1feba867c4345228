//! Reading archived rows back from the tables of `into`.
//!
//! Those tables mix all segments, and a reused key names several families there. The receipts say
//! which segment wrote each row, and within one segment a key names one family.

use std::collections::{HashMap, HashSet};

use super::Restore;
use super::loader::Loader;
use super::shape::Layout;
use crate::archive::{IntoRecord, Segment};
use crate::db::source::target::{Tables, Target, Walk, Writer};
use crate::error::{Error, Result};
use crate::row::{Digest, Row, Rows};
use crate::run::into;
use crate::schema::Table;
use crate::selector::{Hold, Selector};
use crate::words::counted;

/// The receipts of about this many families are in memory for each walk over the tables.
const FAMILIES_AT_ONCE: u64 = 2_000_000;

/// A parent, as its children name it: the position of their segment, and the values of the join.
type Parent = (u32, Digest);

/// What became of the parents of one table's rows.
#[derive(Clone, Default)]
struct Parents {
    restored: HashSet<Parent>,
    left_out: HashSet<Parent>,
}

/// `segments` have one definition, and the newest comes first.
pub(super) async fn restore(
    restore: &Restore,
    mut segments: &[Segment],
    record: &IntoRecord,
    layout: &Layout,
    loader: &mut Loader<'_>,
) -> Result<()> {
    let database = restore.databases.get(&record.database).ok_or_else(|| {
        let message = format!(
            "some rows are in the table {} of the database {}",
            record.table.name, record.database
        );
        Error::refused(message).advise("Restore them through a policy file that has that database.")
    })?;
    if segments.iter().any(|segment| !segment.sealed) {
        tracing::warn!("the rows of an unfinished run are left out, until a run has sealed them");
    }
    let mut history = Writer::connect(&database.url).await?;
    let targets = into::targets_of(&mut history, &segments[0].info.family, &record.table).await?;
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
            parents: vec![Parents::default(); targets.len()],
        };
        for member in 0..targets.len() {
            reading.table(member, &mut history, layout, loader).await?;
        }
        segments = rest;
    }
    history.close().await;
    Ok(())
}

struct Reading<'a> {
    restore: &'a Restore,
    segments: &'a [Segment],
    targets: &'a [Target],
    /// For each member of the family.
    parents: Vec<Parents>,
}

impl Reading<'_> {
    async fn table(
        &mut self,
        index: usize,
        history: &mut Writer,
        layout: &Layout,
        loader: &mut Loader<'_>,
    ) -> Result<()> {
        let (info, target) = (self.segments[0].info.clone(), &self.targets[index]);
        let (members, takes_all) =
            (&info.family.members, self.restore.selector == Selector::default());
        let (member, filter) = (&members[index], self.filter(index));
        let mut receipted: Vec<(u64, u32)> = Vec::new();
        for (position, segment) in self.segments.iter().enumerate() {
            if let Some(receipt) = segment.read_receipt(&self.restore.log).await? {
                let digests = into::receipted(&receipt, index)?;
                receipted.extend(digests.map(|digest| (digest, position as u32)));
            }
        }
        receipted.sort_unstable();
        // How many copies have come of the row whose first receipt is at each position.
        let mut seen: HashMap<usize, usize> = HashMap::new();
        let mut is_found = vec![false; receipted.len()];

        let (mapping, mut walk) = (layout.mapping(member)?, Walk::default());
        loader.start_table(index == 0);
        while !loader.is_stopped()
            && let Some(block) = walk.next(target, history.driver(), Some(&filter)).await?
        {
            let (mut taken, mut orphans) = (Vec::new(), Vec::new());
            for row in block.iter() {
                let digest = target.digest(row) as u64;
                let first = receipted.partition_point(|(other, _)| *other < digest);
                let segments: Vec<u32> = receipted[first..]
                    .iter()
                    .take_while(|(other, _)| *other == digest)
                    .map(|(_, segment)| *segment)
                    .collect();
                is_found[first..first + segments.len()].fill(true);
                // A row that was archived again comes once, as often as one segment held it.
                let copies = if segments.len() > 1 {
                    *seen.entry(first).and_modify(|count| *count += 1).or_insert(1)
                } else {
                    1
                };
                if segments.chunk_by(u32::eq).all(|same| same.len() < copies) {
                    continue;
                }
                let parent =
                    join_digest(&member.table, member.join.iter().map(|(own, _)| own), row);
                let Parents { restored, left_out } = &self.parents[index];
                let is_left_out = |segment: &u32| left_out.contains(&(*segment, parent));
                let is_wanted = |segment: &&u32| {
                    index == 0
                        || restored.contains(&(**segment, parent))
                        || takes_all && !is_left_out(segment)
                };
                let wanted: Vec<u32> = segments.iter().filter(is_wanted).copied().collect();
                match wanted.is_empty() {
                    false => taken.push((wanted, row)),
                    true if segments.iter().any(is_left_out) => orphans.push((segments, row)),
                    true => {}
                }
            }
            taken.sort_by_key(|(segments, _)| segments[0]);
            loader.count_orphans(&mapping, orphans.len());
            let rows: Rows = taken.iter().map(|(_, row)| *row).collect();
            let rejected: HashSet<usize> =
                loader.load(&mapping, &rows).await?.into_iter().collect();
            for (position, (segments, row)) in taken.iter().chain(&orphans).enumerate() {
                let is_restored = position < taken.len() && !rejected.contains(&position);
                for (child, below) in
                    members.iter().enumerate().filter(|(_, child)| child.parent == Some(index))
                {
                    let values =
                        join_digest(&member.table, below.join.iter().map(|(_, above)| above), *row);
                    let Parents { restored, left_out } = &mut self.parents[child];
                    if is_restored { restored } else { left_out }
                        .extend(segments.iter().map(|segment| (*segment, values)));
                }
            }
        }
        let missing = is_found.iter().filter(|is_found| !**is_found).count();
        if takes_all && missing > 0 && !loader.is_stopped() {
            tracing::warn!(
                "{} has lost or changed {}",
                target.table.label,
                counted(missing as u64, "archived row")
            );
            loader.count_missing(&mapping, missing);
        }
        Ok(())
    }

    /// The selector, as it bears on one member's table.
    fn filter(&self, index: usize) -> Hold {
        let (info, selector) = (&self.segments[0].info, self.restore.selector.clone());
        let (mut ancestors, mut below) = (Vec::new(), &info.family.members[index]);
        while let Some(parent) = below.parent.filter(|_| selector != Selector::default()) {
            ancestors.push((below.join.clone(), self.targets[parent].table.clone()));
            below = &info.family.members[parent];
        }
        Hold { id: String::new(), selector, age: info.age.clone(), ancestors }
    }
}

/// Equal for a child and its parent, also where a foreign key ignores letter case or padding.
fn join_digest<'a>(
    table: &Table,
    columns: impl Iterator<Item = &'a String>,
    row: Row<'_>,
) -> Digest {
    let values = columns.filter_map(|name| row.get(table.find(name)?));
    let spelt: Vec<String> =
        values.map(|value| value.to_string().trim_end().to_lowercase()).collect();
    Row(spelt.join("\0").as_bytes()).digest()
}
