//! What a table's archive holds now, from the whole of its log.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use super::files::columnar::{Extent, FileLayout};
use super::files::draft::Style;
use super::files::reader::FileReader;
use super::files::text_reader::TextReader;
use super::log::event::{Piece, Replacement};
use super::log::state::State;
use super::origin::{self, Origin, Span};
use super::store::names::receipt_name;
use super::{Cause, Entry, Event, FileRecord, Filter, Log, SegmentInfo, Store, escape};
use crate::model::error::{Error, Result};
use crate::model::row::Rows;
use crate::model::selector::Selector;
use crate::policy::Format;

/// Rows that were copied together, or merged since. Within one, no key comes twice.
#[derive(Clone)]
pub struct Segment {
    pub id: String,
    /// In an inventory, segments share this, and its `run` and `cutoff` are left out.
    pub info: Arc<SegmentInfo>,
    /// In the family's order. A table with no rows here has no file.
    pub files: Vec<FileRecord>,
    pub sealed: bool,
    /// Rows of the root that the seal counted as deleted or unconfirmed.
    pub taken: u64,
    /// The SHA-256 of the receipt, for rows that went into a table.
    pub receipt: Option<String>,
    /// The run and the format, for a part of an export.
    pub export: Option<(String, Format)>,
    /// Where its roots came from, in their order. Only an inventory fills this in.
    pub spans: Vec<Span>,
    store: Store,
}

impl Segment {
    pub fn new(store: &Store, id: String, info: Arc<SegmentInfo>, files: Vec<FileRecord>) -> Self {
        let store = store.clone();
        Self {
            id,
            info,
            files,
            sealed: false,
            taken: 0,
            receipt: None,
            export: None,
            spans: Vec::new(),
            store,
        }
    }

    pub fn file(&self, member: usize) -> Option<&FileRecord> {
        self.files.iter().find(|file| file.member == member)
    }

    /// The address of each file, for a message.
    pub fn places(&self) -> impl Iterator<Item = String> {
        self.files.iter().map(|file| self.store.describe(&file.path))
    }

    pub fn is_parquet(&self) -> bool {
        self.export.as_ref().is_none_or(|(_, format)| *format == Format::Parquet)
    }

    /// How its files are written.
    pub fn style(&self) -> Style {
        let Some((_, format)) = self.export else { return Style::PARQUET };
        Style { format, guard_formulas: self.info.rule["guard_formulas"] != false }
    }

    pub fn rows(&self, member: usize) -> u64 {
        self.file(member).map_or(0, |file| file.rows)
    }

    /// The rows of one of the family's tables, in blocks. A child's end with their family's id.
    /// The selector applies to the root only.
    pub fn read(
        &self,
        member: usize,
        selector: Option<&Selector>,
    ) -> BoxStream<'static, Result<Rows>> {
        let selector = selector.filter(|selector| member == 0 && **selector != Selector::default());
        self.read_where(member, selector.map(|selector| self.filter(selector)).transpose())
    }

    /// The same, with a filter that was fitted to the member's own table.
    pub fn read_where(
        &self,
        member: usize,
        filter: Result<Option<Filter>>,
    ) -> BoxStream<'static, Result<Rows>> {
        let (segment, file) = (self.clone(), self.file(member).cloned());
        let open = async move {
            let filter = filter?;
            let wanted =
                |file: &FileRecord| filter.as_ref().is_none_or(|f| f.may_take_ages(file.ages));
            let Some(file) = file.filter(wanted) else { return Ok(stream::empty().boxed()) };
            if !segment.is_parquet() {
                let (layout, style) = (segment.layout(&file)?, segment.style());
                let reader = TextReader::open(&segment.store, &file, layout, style, filter).await?;
                let next = |mut reader: TextReader| async move {
                    Ok(reader.next().await?.map(|rows| (rows, reader)))
                };
                return Ok(stream::try_unfold(reader, next).boxed());
            }
            let reader = segment.open(&file, filter.map(Arc::new)).await?;
            let next = |mut reader: FileReader| async move {
                Ok(reader.next().await?.map(|rows| (rows, reader)))
            };
            Ok::<_, Error>(stream::try_unfold(reader, next).boxed())
        };
        stream::once(open).try_flatten().boxed()
    }

    pub fn filter(&self, selector: &Selector) -> Result<Filter> {
        Filter::new(self.info.family.root(), self.info.age.as_ref(), selector)
    }

    /// Checked against the log.
    pub async fn read_receipt(&self, log: &Log) -> Result<Option<Bytes>> {
        let Some(hash) = &self.receipt else { return Ok(None) };
        let name = receipt_name(&self.id, hash);
        let bytes = log.control.get_hashed(&name, hash).await?;
        let lost =
            || Error::damage(format!("control/{name} of {} is missing or changed", log.table()));
        bytes.map(Some).ok_or_else(lost)
    }

    pub async fn open(&self, file: &FileRecord, filter: Option<Arc<Filter>>) -> Result<FileReader> {
        FileReader::open(&self.store, file, self.layout(file)?, filter).await
    }

    /// Reads only these columns. The others come as NULL.
    pub async fn open_columns(&self, file: &FileRecord, columns: Vec<usize>) -> Result<FileReader> {
        FileReader::open(&self.store, file, self.layout(file)?.only(columns), None).await
    }

    /// Each column's least and greatest value, where the file's footer gives them.
    pub async fn extents(&self, file: &FileRecord) -> Result<Vec<Option<Extent>>> {
        FileReader::extents(&self.store, file, self.layout(file)?).await
    }

    fn layout(&self, file: &FileRecord) -> Result<Arc<FileLayout>> {
        let member = self.info.family.members.get(file.member);
        let member = member.ok_or_else(|| Error::damage(format!("{} has no table", file.path)))?;
        Ok(FileLayout::new(&member.table, file.member > 0))
    }

    /// Counts from the family's `first` table on.
    pub fn rows_by_table(&self, files: &[FileRecord], first: usize) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for (member, table) in self.info.family.tables().enumerate().skip(first) {
            let rows = files.iter().filter(|file| file.member == member).map(|file| file.rows);
            *counts.entry(table.label.clone()).or_default() += rows.sum::<u64>();
        }
        counts
    }
}

fn roots_in(files: &[FileRecord]) -> u64 {
    files.iter().find(|file| file.member == 0).map_or(0, |file| file.rows)
}

/// The number of the entry that opened a segment. A piece adds that of its split, and its own.
type SegmentOrder = (u64, u64, usize);

pub struct Inventory {
    store: Store,
    segments: BTreeMap<SegmentOrder, Segment>,
    positions: HashMap<String, SegmentOrder>,
    /// The newest few, since consecutive segments nearly always have the same.
    infos: Vec<Arc<SegmentInfo>>,
    pub state: State,
    /// The hashes of the records that restores kept of their rows.
    pub returned: Vec<String>,
    /// The hashes of the work files of `amend` entries.
    pub amendments: HashSet<String>,
}

impl Inventory {
    pub async fn read(log: &Arc<Log>) -> Result<Self> {
        Self::read_with(log, |_| {}).await
    }

    /// Also shows each entry to `observe`, oldest first.
    pub async fn read_with(log: &Log, mut observe: impl FnMut(&Entry) + Send) -> Result<Self> {
        let mut inventory = Self::empty(&log.files);
        let mut entries = log.shelf.read(1..=log.head().map_or(0, |head| head.sequence));
        let mut previous = None;
        while let Some(stored) = entries.try_next().await? {
            let damage = |problem: &str| log.shelf.damage(stored.entry.sequence, problem);
            if stored.entry.previous != previous.replace(stored.hash) {
                return Err(damage("does not follow from the entry before it"));
            }
            inventory.apply(&stored.entry).map_err(|problem| damage(&problem))?;
            observe(&stored.entry);
        }
        Ok(inventory)
    }

    /// Archived rows, oldest first: segments with files or a receipt, and any that are not sealed.
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &Segment> + Clone {
        self.segments.values().filter(|segment| segment.export.is_none())
    }

    /// The parts of exports, oldest first.
    pub fn exports(&self) -> impl DoubleEndedIterator<Item = &Segment> + Clone {
        self.segments.values().filter(|segment| segment.export.is_some())
    }

    /// Segments and exports together.
    pub fn all(&self) -> impl Iterator<Item = &Segment> + Clone {
        self.segments.values()
    }

    /// How many files in a table's `data/` this log knows nothing of. Those are another log's:
    /// a parent's, or a child's own.
    pub async fn foreign_files(&self, table: &str) -> Result<usize> {
        let present = self.store.list(&format!("{}/data", escape(table))).await?;
        let known = self.known_paths();
        Ok(present.iter().filter(|path| !known.contains(path)).count())
    }

    /// Every path at which the log allows a file to be.
    pub fn known_paths(&self) -> HashSet<&String> {
        let State { announced, retired, abandoned, .. } = &self.state;
        let named = self.all().flat_map(|segment| &segment.files).map(|file| &file.path);
        named.chain(announced.values().flatten()).chain(retired).chain(abandoned).collect()
    }

    /// Refuses a selector that fits no segment, which would otherwise just find nothing.
    pub fn check(&self, selector: &Selector) -> Result<()> {
        let mut lacking = None;
        for segment in self.segments.values() {
            match segment.filter(selector)?.missing() {
                Some(what) => lacking = Some((what.to_owned(), segment.info.family.root())),
                None => return Ok(()),
            }
        }
        let Some((what, table)) = lacking else { return Ok(()) };
        let names: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
        Err(Error::refused(format!("the archive of {} has no {what}", table.label))
            .advise(format!("Select with --match on one of: {}", names.join(", "))))
    }

    pub fn empty(store: &Store) -> Self {
        Self {
            store: store.clone(),
            segments: BTreeMap::new(),
            positions: HashMap::new(),
            infos: Vec::new(),
            state: State::default(),
            returned: Vec::new(),
            amendments: HashSet::new(),
        }
    }

    /// Takes in what it can of any entry. The error completes the sentence "The entry …".
    pub fn apply(&mut self, entry: &Entry) -> Result<(), String> {
        let admitted = self.state.admits(&entry.event);
        self.state.apply(entry);
        let outcome = match &entry.event {
            Event::Open { segment, info, files } => {
                self.insert((entry.sequence, 0, 0), self.segment(entry, segment, info, files))
            }
            Event::Copy { segment, run, format, info, files, .. } => {
                let export = Some((run.clone(), *format));
                let segment =
                    Segment { export, sealed: true, ..self.segment(entry, segment, info, files) };
                self.insert((entry.sequence, 0, 0), segment)
            }
            Event::Seal { segment, deleted, unconfirmed, receipt, change, .. } => {
                self.replace(std::slice::from_ref(segment), change, &[], |segment| {
                    let origins = segment.spans.iter_mut().flat_map(|span| &mut span.origins);
                    origins.for_each(|origin| origin.sealed = Some(entry.at));
                    segment.taken = deleted.saturating_add(*unconfirmed);
                    segment.receipt = receipt.clone();
                })
            }
            Event::Rewrite { cause, sources, segment: id, spans, change, .. } => {
                self.replace(sources, change, spans, |segment| {
                    segment.id = id.clone();
                    if let (Cause::Encrypt, Some((_, format))) = (cause, &mut segment.export) {
                        *format = Format::Parquet;
                    }
                })
            }
            Event::Split { source, pieces, files, retired, .. } => {
                self.split(entry.sequence, source, pieces, files, retired)
            }
            Event::Amend { receipts, work, .. } => {
                self.amendments.insert(work.clone());
                receipts.iter().try_for_each(|new| {
                    let at = self.positions.get(&new.segment);
                    let segment = at.and_then(|at| self.segments.get_mut(at));
                    let segment = segment.filter(|segment| segment.receipt.is_some());
                    let segment = segment.ok_or("amends a receipt that the log does not have")?;
                    (segment.receipt, segment.taken) = (Some(new.receipt.clone()), new.rows);
                    Ok(())
                })
            }
            Event::Restore { details, .. } => {
                let hashes = details["returned"].as_array().into_iter().flatten();
                self.returned.extend(hashes.filter_map(|hash| Some(hash.as_str()?.to_owned())));
                Ok(())
            }
            _ => Ok(()),
        };
        admitted.and(outcome)
    }

    fn segment(
        &self,
        entry: &Entry,
        id: &str,
        info: &Arc<SegmentInfo>,
        files: &[FileRecord],
    ) -> Segment {
        let spans = vec![Span { rows: roots_in(files), origins: vec![Origin::of(entry)] }];
        Segment { spans, ..Segment::new(&self.store, id.to_owned(), info.clone(), files.to_vec()) }
    }

    fn insert(&mut self, position: SegmentOrder, mut segment: Segment) -> Result<(), String> {
        if segment.info.family.members.is_empty() || self.positions.contains_key(&segment.id) {
            return Err(format!("opens segment {} again, or with no table", segment.id));
        }
        if !self.infos.iter().any(|known| Arc::ptr_eq(known, &segment.info)) {
            let info = SegmentInfo { run: None, cutoff: None, ..(*segment.info).clone() };
            let known = self.infos.iter().find(|known| ***known == info).cloned();
            segment.info = known.unwrap_or_else(|| {
                self.infos.truncate(15);
                self.infos.insert(0, Arc::new(info));
                self.infos[0].clone()
            });
        }
        self.positions.insert(segment.id.clone(), position);
        self.segments.insert(position, segment);
        Ok(())
    }

    /// The pieces take the source's place and description.
    fn split(
        &mut self,
        sequence: u64,
        source: &str,
        pieces: &[Piece],
        files: &[FileRecord],
        retired: &[String],
    ) -> Result<(), String> {
        let unknown = || "replaces files that the log does not have".to_owned();
        let old = self.positions.remove(source).and_then(|at| self.segments.remove_entry(&at));
        let ((opened, ..), old) = old.ok_or_else(unknown)?;
        for (number, piece) in pieces.iter().enumerate() {
            let (id, files) = (piece.segment.clone(), piece.among(files));

            let spans = origin::after_rewrite(old.spans.clone(), &piece.spans, roots_in(&files));
            self.insert(
                (opened, sequence, number),
                Segment { id, files, spans, taken: 0, ..old.clone() },
            )?;
        }
        old.files.iter().map(|file| &file.path).eq(retired).then_some(()).ok_or_else(unknown)
    }

    /// The first source's place and description pass to the segment that follows them all.
    fn replace(
        &mut self,
        sources: &[String],
        change: &Replacement,
        kept: &[u64],
        amend: impl FnOnce(&mut Segment),
    ) -> Result<(), String> {
        let positions = sources.iter().filter_map(|id| self.positions.remove(id));
        let old: Vec<_> = positions.filter_map(|at| self.segments.remove_entry(&at)).collect();
        let paths = old.iter().flat_map(|(_, segment)| &segment.files).map(|file| &file.path);
        let keeps_files = change.retired.is_empty() && change.files.is_empty() && old.len() == 1;
        let sound = old.len() == sources.len() && (keeps_files || paths.eq(&change.retired));
        let spans = old.iter().flat_map(|(_, segment)| segment.spans.clone()).collect();
        if let Some((position, mut segment)) = old.into_iter().next() {
            segment.sealed = true;
            if !keeps_files {
                segment.files = change.files.clone();
                segment.spans = origin::after_rewrite(spans, kept, roots_in(&change.files));
            }
            amend(&mut segment);
            if !segment.files.is_empty() || segment.info.into.is_some() {
                self.insert(position, segment)?;
            }
        }
        sound.then_some(()).ok_or_else(|| "replaces files that the log does not have".to_owned())
    }
}
