//! One table's rows in one place: a file, or a history table.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;

use super::found::Found;
use super::history::HistoryRows;
use crate::archive::{FileRecord, Filter, Origin, Segment, SegmentInfo, Span};
use crate::model::error::{Error, Result};
use crate::model::row::{FamilyId, Rows, family_of_child, family_of_root};
use crate::model::schema::Table;
use crate::model::selector::Selector;
use crate::model::selector::age_column::Age;

#[derive(Clone)]
pub struct Part {
    /// The table's position in its family.
    pub member: usize,
    pub info: Arc<SegmentInfo>,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Files(Arc<SegmentFiles>),
    History(Arc<HistoryRows>),
}

struct SegmentFiles {
    segment: Segment,
    /// The span of each family, read when a merged segment first yields a row.
    spans: OnceCell<HashMap<FamilyId, usize>>,
}

impl Part {
    /// One for each of the segment's files.
    pub fn in_files(segment: &Segment) -> impl Iterator<Item = Self> {
        let files = Arc::new(SegmentFiles { segment: segment.clone(), spans: OnceCell::new() });
        segment.files.iter().map(move |file| Self {
            member: file.member,
            info: segment.info.clone(),
            place: Place::Files(files.clone()),
        })
    }

    pub(super) fn in_history(rows: HistoryRows) -> impl Iterator<Item = Self> {
        let (info, place) = (rows.segments[0].info.clone(), Place::History(Arc::new(rows)));
        (0..info.family.members.len()).map(move |member| Self {
            member,
            info: info.clone(),
            place: place.clone(),
        })
    }

    pub fn table(&self) -> &Table {
        &self.info.family.members[self.member].table
    }

    /// Another table of the same families. It may have no rows.
    pub fn relative(&self, member: usize) -> Self {
        Self { member, ..self.clone() }
    }

    /// Changes when its file is replaced.
    pub fn id(&self) -> String {
        match self.file() {
            Some((_, file)) => file.path.clone(),
            None => format!("{}#{}", self.segments()[0].id, self.member),
        }
    }

    pub fn file(&self) -> Option<(&Segment, &FileRecord)> {
        let Place::Files(files) = &self.place else { return None };
        Some((&files.segment, files.segment.file(self.member)?))
    }

    pub(super) fn history(&self) -> Option<&HistoryRows> {
        match &self.place {
            Place::History(rows) => Some(rows),
            Place::Files(_) => None,
        }
    }

    /// Whether it is in a history table whose database the policy file does not have.
    pub fn is_out_of_reach(&self) -> bool {
        self.history().is_some_and(|rows| rows.database.is_none())
    }

    /// How many selected rows were read from the history table, and how many of them were this part's.
    pub fn history_counts(&self) -> (u64, u64) {
        self.history().map_or((0, 0), |rows| rows.counts(self.member))
    }

    pub fn segments(&self) -> &[Segment] {
        match &self.place {
            Place::Files(files) => std::slice::from_ref(&files.segment),
            Place::History(rows) => &rows.segments,
        }
    }

    pub fn spans(&self) -> impl Iterator<Item = &Span> + Clone {
        self.segments().iter().flat_map(|segment| &segment.spans)
    }

    pub fn origins(&self) -> impl Iterator<Item = &Origin> + Clone {
        self.spans().flat_map(|span| &span.origins)
    }

    /// `age` is for a child table, which has none in its parent's log.
    pub fn filter(&self, selector: &Selector, age: Option<&Age>) -> Result<Filter> {
        Filter::new(self.table(), self.age_or(age), selector)
    }

    fn age_or<'a>(&'a self, age: Option<&'a Age>) -> Option<&'a Age> {
        if self.member == 0 { self.info.age.as_ref() } else { age }
    }

    /// With an empty selector, a file's rows all come, in their order.
    pub fn read(
        &self,
        selector: &Selector,
        age: Option<&Age>,
    ) -> BoxStream<'static, Result<Found>> {
        let filter =
            (*selector != Selector::default()).then(|| self.filter(selector, age)).transpose();
        match (&self.place, filter) {
            (_, Err(error)) => stream::once(async { Err(error) }).boxed(),
            (_, Ok(Some(filter))) if filter.missing().is_some() => stream::empty().boxed(),
            (Place::History(rows), _) => {
                rows.clone().read(self.member, selector.clone(), self.age_or(age).cloned())
            }
            (Place::Files(files), filter) => {
                let (files, member) = (files.clone(), self.member);
                let blocks = files.segment.read_where(member, filter);
                blocks.and_then(move |rows| files.clone().locate(member, rows)).boxed()
            }
        }
    }
}

impl SegmentFiles {
    async fn locate(self: Arc<Self>, member: usize, rows: Rows) -> Result<Found> {
        let (family, spans, mut scratch) =
            (&self.segment.info.family, &self.segment.spans, Vec::new());
        let families: Vec<FamilyId> = match member {
            0 => rows.iter().map(|row| family_of_root(family.root(), row, &mut scratch)).collect(),
            _ => rows.iter().map(|row| family_of_child(row).unwrap_or_default()).collect(),
        };
        let origins = match &spans[..] {
            [only] => vec![only.origins[0]; rows.len()],
            _ => {
                let of_family = self.spans.get_or_try_init(|| self.read_spans()).await?;
                let origin = |id| Some(spans[*of_family.get(id)?].origins[0]);
                let stray =
                    || Error::damage(format!("segment {} has a row with no root", self.segment.id));
                families.iter().map(origin).collect::<Option<_>>().ok_or_else(stray)?
            }
        };
        let width = family.members[member].table.columns.len();
        let rows =
            if member == 0 { rows } else { rows.iter().map(|row| row.split(width).0).collect() };
        Ok(Found { rows, origins, families })
    }

    async fn read_spans(&self) -> Result<HashMap<FamilyId, usize>> {
        let (root, mut of_family) = (self.segment.info.family.root(), HashMap::new());
        let Some(file) = self.segment.file(0) else { return Ok(of_family) };
        let spans = self.segment.spans.iter().enumerate();
        let mut spans =
            spans.flat_map(|(index, span)| std::iter::repeat_n(index, span.rows as usize));
        let (mut reader, mut scratch) =
            (self.segment.open_columns(file, root.key_columns().collect()).await?, Vec::new());
        while let Some(rows) = reader.next().await? {
            of_family.extend(
                rows.iter().map(|row| family_of_root(root, row, &mut scratch)).zip(&mut spans),
            );
        }
        Ok(of_family)
    }
}
