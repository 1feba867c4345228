//! One row, one answer: which archived versions a newer one supersedes.
//!
//! Two rows with one key are versions of the same row if they are equal, or if a restore put the
//! older one back before the newer one was taken. Otherwise the key was reused, and both count.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use jiff::Timestamp;

use super::found::Found;
use super::identity::{Fingerprint, Identity};
use super::index::KeyIndex;
use super::live::LiveTables;
use super::logs::ArchivedLogs;
use super::part::Part;
use super::returned::{Returned, RowMark, was_back, whole_row};
use crate::archive::files::columnar::Extent;
use crate::archive::{Origin, Segment, Span};
use crate::db::history::lookup_column;
use crate::model::error::Result;
use crate::model::row::FamilyId;
use crate::model::schema::Table;
use crate::model::selector::Selector;
use crate::policy::Endpoint;

pub struct Versions {
    logs: Arc<ArchivedLogs>,
    live: LiveRows,
    tables: HashMap<String, TableVersions>,
    /// By the id of a root's part.
    superseded_families: HashMap<String, Arc<HashSet<FamilyId>>>,
}

#[derive(Default)]
struct LiveRows {
    exported: Vec<Part>,
    tables: Option<Arc<LiveTables>>,
    /// Where to look a parent up, if only its children's live rows are at hand.
    source: Option<Endpoint>,
    /// When reading them began. A segment that was open after that may have rows that are among them.
    since: Timestamp,
}

/// What has been read of one table.
struct TableVersions {
    identity: Identity,
    anchor: Vec<String>,
    parts: Vec<Part>,
    index: KeyIndex,
    /// These three are by a part's id.
    extents: HashMap<String, Arc<Vec<Option<Extent>>>>,
    rivals: HashMap<String, Arc<Vec<Part>>>,
    /// With no key, how many copies have each superseded an older one: by their values, and their
    /// origin's writer and entry.
    claimed: HashMap<(u64, u64, u64), usize>,
    /// With no key, the verdicts on roots that have children, by origin. They are asked for twice.
    judged: HashMap<(u64, FamilyId), bool>,
}

impl Versions {
    pub fn new(logs: &Arc<ArchivedLogs>) -> Self {
        Self {
            logs: logs.clone(),
            live: LiveRows::default(),
            tables: HashMap::new(),
            superseded_families: HashMap::new(),
        }
    }

    /// Live rows supersede archived ones too. These are in files, whose export began at `since`,
    /// before the logs were read.
    pub fn with_export(
        mut self,
        segments: &[Segment],
        since: Timestamp,
        source: Option<&Endpoint>,
    ) -> Self {
        self.live.source = source.cloned();
        for mut segment in segments.iter().cloned() {
            segment.spans = vec![Span { rows: segment.rows(0), origins: vec![Origin::LIVE] }];
            self.live.exported.extend(Part::in_files(&segment));
        }
        self.live.since = since;
        self
    }

    /// The same, looking each key up in the root table.
    pub fn with_lookups(mut self, tables: Arc<LiveTables>, since: Timestamp) -> Self {
        self.live.source = Some(tables.source.clone());
        (self.live.tables, self.live.since) = (Some(tables), since);
        self
    }

    /// For each of these rows of the part, whether it is superseded. Ask only once about a row.
    pub async fn superseded(&mut self, part: &Part, found: &Found) -> Result<Vec<bool>> {
        loop {
            match self.judge(part, found).await {
                Err(error) => self.logs = self.logs.reread_after(error).await?,
                verdicts => return verdicts,
            }
            self.tables.clear();
        }
    }

    /// Leaves out the rows that are superseded.
    pub async fn current(&mut self, part: &Part, found: Found) -> Result<Found> {
        let superseded = self.superseded(part, &found).await?;
        Ok(found.filtered(|_, at| !superseded[at]))
    }

    /// For each of these rows, whether it has no newer version and never went back to its table.
    pub async fn left_behind(&mut self, part: &Part, found: &Found) -> Result<Vec<bool>> {
        let superseded = self.superseded(part, found).await?;
        let (returns, label) = (self.returns_from(part), &part.table().label);
        let (hasher, mut scratch) = (whole_row(part.table()), Vec::new());
        let is_left_behind = |at: usize| {
            let mark =
                RowMark::new(hasher.hash(found.rows.row(at), &mut scratch), &found.origins[at]);
            !superseded[at] && !returns.iter().any(|it| self.logs.returned[*it].has(label, mark))
        };
        Ok((0..found.rows.len()).map(is_left_behind).collect())
    }

    /// The superseded rows of a file, by position. This usually reads no more than footers.
    pub async fn superseded_positions(&mut self, part: &Part) -> Result<Vec<Range<u64>>> {
        let (mut ranges, mut position): (Vec<Range<u64>>, _) = (Vec::new(), 0);
        if !self.may_be_superseded(part).await? {
            return Ok(ranges);
        }
        let mut blocks = part.read(&Selector::default(), None);
        while let Some(found) = blocks.try_next().await? {
            for is_superseded in self.superseded(part, &found).await? {
                match ranges.last_mut() {
                    Some(last) if is_superseded && last.end == position => last.end += 1,
                    _ => ranges.extend(is_superseded.then_some(position..position + 1)),
                }
                position += 1;
            }
        }
        Ok(ranges)
    }

    async fn may_be_superseded(&mut self, part: &Part) -> Result<bool> {
        let rivals = self.rivals(part).await?;
        if !self.returns_from(part).is_empty()
            || self.live.tables.is_some()
            || rivals.iter().any(|rival| rival.file().is_none())
        {
            return Ok(true);
        }
        let table = self.table(part);
        Ok(!rivals.is_empty()
            && (part.file().is_none() || table.index.shares_a_key(&table.identity, part).await?))
    }

    async fn judge(&mut self, part: &Part, found: &Found) -> Result<Vec<bool>> {
        let (logs, rivals) = (self.logs.clone(), self.rivals(part).await?);
        let returns: Vec<&Returned> =
            self.returns_from(part).into_iter().map(|at| &logs.returned[at]).collect();
        let has_key = !self.table(part).identity.key.is_empty();
        if rivals.is_empty() && self.live.tables.is_none() && (has_key || returns.is_empty()) {
            return Ok(vec![false; found.rows.len()]);
        }
        let (own, mut newer) = self.versions_of(part, found, &rivals).await?;
        newer.sort_unstable_by_key(|(row, _)| row.key);
        let (label, hasher, mut scratch) =
            (&part.table().label, whole_row(part.table()), Vec::new());
        let (since, mut verdicts) = (self.live.since, Vec::new());

        for (at, own) in own.into_iter().enumerate() {
            let origin = &found.origins[at];
            let values =
                if returns.is_empty() { 0 } else { hasher.hash(found.rows.row(at), &mut scratch) };
            let row = (label.as_str(), RowMark::new(values, origin));
            let same_key = newer[newer.partition_point(|(row, _)| row.key < own.key)..].iter();
            let later = same_key
                .take_while(|(row, _)| row.key == own.key)
                .filter(|(_, other)| origin.precedes(other));
            // Those that are surely this row, and those that are if its parent is superseded too.
            let (mut sure, mut likely) = (Vec::new(), Vec::new());
            for (other, other_origin) in later {
                let is_live = *other_origin == Origin::LIVE;
                let was_returned = was_back(returns.iter().copied(), row, other_origin);
                let was_never_deleted =
                    is_live && origin.sealed.is_none_or(|sealed| sealed >= since);
                let may_have_returned = logs
                    .unrecorded
                    .iter()
                    .any(|when| origin.precedes(when) && when.precedes(other_origin));
                // Equal rows of a table with no key may be twins, unless their parents say otherwise.
                let is_alike = own.values == other.values
                    && (has_key || part.member > 0 || may_have_returned)
                    || may_have_returned && own.anchor != 0 && own.anchor == other.anchor;
                if was_returned || was_never_deleted || is_alike && part.member == 0 {
                    sure.push(*other_origin);
                }
                likely.extend(is_alike.then_some(*other_origin));
            }
            // A child with no key cannot be followed through an edit, so it goes with its parent.
            let mut follows_parent =
                !has_key && part.member > 0 && returns.iter().any(|it| it.has(row.0, row.1));
            if part.member > 0
                && (follows_parent || sure.is_empty() && !likely.is_empty())
                && self.superseded_families(part.relative(0)).await?.contains(&found.families[at])
            {
                sure = likely;
            } else {
                follows_parent = false;
            }
            let table = self.table(part);
            verdicts.push(if has_key {
                !sure.is_empty()
            } else if part.member == 0 && part.info.family.has_children() {
                let root = (origin.sequence, found.families[at]);
                let verdict = table.judged.get(&root).copied();
                let verdict = verdict.unwrap_or_else(|| table.claim(own.key, sure));
                table.judged.extend(verdict.then_some((root, true)));
                verdict
            } else {
                table.claim(own.key, sure) || follows_parent
            });
        }
        Ok(verdicts)
    }

    /// The fingerprints of these rows, and of the other versions that may have their keys.
    async fn versions_of(
        &mut self,
        part: &Part,
        found: &Found,
        rivals: &[Part],
    ) -> Result<(Vec<Fingerprint>, Vec<(Fingerprint, Origin)>)> {
        let live =
            self.live.tables.clone().filter(|live| live.family.root().label == part.table().label);
        let since = self.live.since;
        let may_have_moved =
            !self.returns_from(part).is_empty() || !self.logs.unrecorded.is_empty();
        let was_open = part.origins().any(|it| it.sealed.is_none_or(|sealed| sealed >= since));
        let TableVersions { identity, anchor, index, .. } = self.table(part);
        // A row may have returned under another rowid, and twins must all be found at once.
        let (table, has_rowid) = (part.table(), part.table().columns.iter().any(|it| it.implicit));
        let by_value = lookup_column(table, anchor.iter().filter_map(|name| table.find(name)))
            .filter(|_| has_rowid && identity.key.is_empty() && (may_have_moved || was_open))
            .map(|column| &table.columns[column].name);
        let own = identity.fingerprints(part.table(), anchor, found.rows.iter());
        let mut others = index.versions_of(identity, anchor, part, &own).await?;
        for rival in rivals {
            let Some(history) = rival.history() else { continue };
            let theirs = history.versions_of(rival.member, table, &found.rows, by_value).await?;
            others.extend(
                identity
                    .fingerprints(rival.table(), anchor, theirs.rows.iter())
                    .into_iter()
                    .zip(theirs.origins),
            );
        }
        if let Some(live) = live {
            let key = by_value.map_or(&identity.key[..], std::slice::from_ref);
            let rows = live.versions_of(table, &found.rows, key).await?;
            let theirs = identity.fingerprints(live.family.root(), anchor, rows.iter());
            others.extend(theirs.into_iter().map(|row| (row, Origin::LIVE)));
        }
        Ok((own, others))
    }

    fn superseded_families(&mut self, root: Part) -> BoxFuture<'_, Result<Arc<HashSet<FamilyId>>>> {
        async move {
            if let Some(known) = self.superseded_families.get(&root.id()) {
                return Ok(known.clone());
            }
            let (mut families, mut blocks) =
                (HashSet::new(), root.read(&Selector::default(), None));

            let mut by_lookup = self.by_lookup(&root.table().label).await?;
            while let Some(found) = blocks.try_next().await? {
                let superseded = by_lookup.as_mut().unwrap_or(self).judge(&root, &found).await?;
                families.extend(
                    found.families.iter().zip(superseded).filter(|(_, is)| *is).map(|(id, _)| *id),
                );
            }

            Ok(self.superseded_families.entry(root.id()).or_insert(Arc::new(families)).clone())
        }
        .boxed()
    }

    /// For a table whose live rows count, and are not at hand.
    async fn by_lookup(&self, label: &str) -> Result<Option<Self>> {
        let exported = self.live.exported.iter().map(Part::table);
        let mut at_hand = exported.chain(self.live.tables.iter().map(|live| live.family.root()));
        let Some(source) =
            self.live.source.as_ref().filter(|_| at_hand.all(|table| table.label != label))
        else {
            return Ok(None);
        };
        let tables = LiveTables::lone(source, label).await?;
        Ok(tables
            .map(|tables| Self::new(&self.logs).with_lookups(Arc::new(tables), self.live.since)))
    }

    /// The positions of the records that list rows of this part.
    fn returns_from(&self, part: &Part) -> Vec<usize> {
        let lists = |record: &Returned| {
            part.origins().any(|origin| record.has_rows_from(&part.table().label, origin))
        };
        (0..self.logs.returned.len()).filter(|at| lists(&self.logs.returned[*at])).collect()
    }

    /// The parts that may hold a newer version of one of this part's rows. Their keys are indexed.
    async fn rivals(&mut self, part: &Part) -> Result<Arc<Vec<Part>>> {
        if let Some(known) = self.table(part).rivals.get(&part.id()) {
            return Ok(known.clone());
        }
        let (Some(oldest), since) = (part.origins().next(), self.live.since) else {
            return Ok(Arc::default());
        };
        let may_be_edited = !self.returns_from(part).is_empty()
            || self.logs.unrecorded.iter().any(|restore| oldest.precedes(restore));
        let was_open =
            part.origins().any(|origin| origin.sealed.is_none_or(|sealed| sealed >= since));
        let is_one_attempt = part.origins().all(|origin| origin.writer == oldest.writer);
        let (table, mut rivals) = (self.table(part), Vec::new());
        let may_rival = |other: &&Part| {
            // One attempt takes a row once.
            let is_later = |origin: &Origin| {
                oldest.precedes(origin) && !(is_one_attempt && origin.writer == oldest.writer)
            };
            let is_itself = part
                .file()
                .zip(other.file())
                .is_some_and(|(one, other)| one.1.path == other.1.path);
            !is_itself && !other.is_out_of_reach() && other.origins().any(is_later)
        };
        let compares_keys = |other: &Part| {
            may_be_edited || was_open && other.origins().any(|it| *it == Origin::LIVE)
        };
        let others = table
            .parts
            .iter()
            .filter(may_rival)
            .filter(|other| compares_keys(other) || may_share_a_day(part, other));
        for other in others.cloned().collect::<Vec<_>>() {
            if table.may_overlap(part, &other, compares_keys(&other)).await? {
                rivals.push(other);
            }
        }
        table.index.add(&table.identity, &rivals).await?;
        Ok(table.rivals.entry(part.id()).or_insert(Arc::new(rivals)).clone())
    }

    fn table(&mut self, part: &Part) -> &mut TableVersions {
        let label = &part.table().label;
        let Self { logs, live, tables, .. } = self;
        tables.entry(label.clone()).or_insert_with(|| {
            let exported = live.exported.iter().filter(|live| live.table().label == *label);
            let parts: Vec<Part> = logs.parts_of(label).chain(exported).cloned().collect();
            let looked_up = live
                .tables
                .iter()
                .map(|live| live.family.root())
                .filter(|root| root.label == *label);
            let mut definitions: Vec<&Table> =
                looked_up.chain(parts.iter().rev().chain([part]).map(Part::table)).collect();
            definitions.dedup();
            let identity = Identity::new(
                &definitions,
                logs.returned.iter().find_map(|record| record.key_of(label)),
            );
            let anchor = match part.member {
                0 => part.info.age.iter().map(|age| age.column.clone()).collect(),
                member => part.info.family.members[member]
                    .join
                    .iter()
                    .map(|(own, _)| own.clone())
                    .collect(),
            };
            TableVersions {
                identity,
                anchor,
                parts,
                index: KeyIndex::default(),
                extents: HashMap::new(),
                rivals: HashMap::new(),
                claimed: HashMap::new(),
                judged: HashMap::new(),
            }
        })
    }
}

impl TableVersions {
    /// Uses up one of the newer copies of a row with no key, if any is left. The oldest goes first,
    /// which leaves the others for the rows that returned later.
    fn claim(&mut self, values: u64, mut copies: Vec<Origin>) -> bool {
        copies.sort_unstable_by_key(|origin| (origin.at, origin.sequence));
        for same in copies.chunk_by(|one, other| one == other) {
            let used = self.claimed.entry((values, same[0].writer, same[0].sequence)).or_default();
            if *used < same.len() {
                *used += 1;
                return true;
            }
        }
        false
    }
    /// Whether the footers allow a row in each with the same key, or with the same values.
    async fn may_overlap(&mut self, one: &Part, other: &Part, by_key: bool) -> Result<bool> {
        let (Some(own), Some(theirs)) = (self.extents(one).await?, self.extents(other).await?)
        else {
            return Ok(true);
        };
        let names = if by_key { &self.identity.key } else { &self.identity.shared };
        let mut pairs = names.iter().filter_map(|name| {
            own[one.table().find(name)?].as_ref().zip(theirs[other.table().find(name)?].as_ref())
        });
        Ok(pairs.all(|(own, theirs)| own.may_overlap(theirs)))
    }

    async fn extents(&mut self, part: &Part) -> Result<Option<Arc<Vec<Option<Extent>>>>> {
        let Some((segment, file)) = part.file() else { return Ok(None) };
        if !self.extents.contains_key(&file.path) {
            self.extents.insert(file.path.clone(), Arc::new(segment.extents(file).await?));
        }
        Ok(self.extents.get(&file.path).cloned())
    }
}

/// Judges by the log alone. Equal rows have equal ages, and equal children count only under such rows.
fn may_share_a_day(one: &Part, other: &Part) -> bool {
    let days = |part: &Part| part.file()?.0.file(0)?.ages;
    let is_comparable = one.info.age == other.info.age
        && one.info.family.root().label == other.info.family.root().label;
    days(one)
        .zip(days(other))
        .filter(|_| is_comparable)
        .is_none_or(|(one, other)| one.0 < other.1 && other.0 < one.1)
}
