//! All that an archive remembers of erasures, and what that says of one row.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;

use super::marks::{Mark, Marker, is_telling};
use super::record::{self, ErasureFile, ErasureNote, LinkValues, MarkedRows, SubjectLink};
use crate::archive::Store;
use crate::model::error::{Error, Result};
use crate::model::privacy::PrivacyKey;
use crate::model::row::{Row, Value};
use crate::model::schema::{Column, Table, Type};
use crate::model::selector::AgeReader;
use crate::policy::Config;

pub struct Erasures {
    pub marker: Marker,
    pub links: Vec<LinkValues>,
    files: Vec<ErasureFile>,
    recall: OnceLock<Result<Recall>>,
}

/// The notes, indexed.
#[derive(Default)]
pub struct Recall {
    /// Oldest first.
    pub erasures: Vec<PastErasure>,
    /// Each mark with its erasure's position, and whether the row was kept.
    marks: HashMap<Mark, (usize, bool)>,
    /// By kind and value, the newest erasure.
    subjects: HashMap<(String, u64), usize>,
    /// By table, each list of columns that some mark covers.
    columns: HashMap<String, Vec<Vec<String>>>,
    spared: HashSet<Mark>,
}

pub struct PastErasure {
    pub id: String,
    pub kind: String,
    /// When `subject erase` last looked for the person.
    pub at: Timestamp,
    pub is_finished: bool,
    pub rows: Vec<MarkedRows>,
}

/// What a row is, whose link has a remembered value. Each number is an erasure's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recognition {
    /// It equals a row that was erased.
    Erased(usize),
    /// The same, but it has so little in it that a new row may equal it too.
    Alike(usize),
    /// It equals a row whose erasure was delayed.
    Delayed(usize),
    /// It has the person's value, and nothing says whether it is theirs.
    Doubtful(usize),
    /// It is younger than the erasure, or somebody decided to keep it, or it only has a reused parent key.
    Other,
}

/// For an archive that remembers no erasure.
pub fn refuse_forgotten(log: &crate::archive::Log) -> Result<()> {
    if !log.with_state(|state| state.erased) {
        return Ok(());
    }
    let message = format!(
        "people were erased from {}/{}, and the archive has lost .erasures/",
        log.database(),
        log.table()
    );
    Err(Error::refused(message)
        .advise("Nothing was changed. Put that folder back, or erase those people again."))
}

impl Erasures {
    /// Whether anybody is remembered, once every file has been checked. This needs no key.
    pub async fn check(store: &Store) -> Result<bool> {
        Ok(!record::notes(&record::read(store).await?)?.is_empty())
    }
    /// `None` if nobody was erased, in which case no key is needed.
    pub async fn of(config: &Config, store: &Store) -> Result<Option<Arc<Self>>> {
        let files = record::read(store).await?;
        if files.is_empty() {
            return Ok(None);
        }
        let key = config.privacy_key("an archive that remembers erasures").map_err(|error| {
            error.advise("Name the file with which they were made as privacy_key. Without it, erased rows cannot be known again.")
        })?;
        Ok(Some(Arc::new(Self::new(files, key)?)))
    }

    pub async fn read(store: &Store, key: Arc<PrivacyKey>) -> Result<Self> {
        Self::new(record::read(store).await?, key)
    }

    /// Whether an erasure may have left rows of the table in the archive. This needs no key.
    pub async fn are_unfinished(store: &Store, table: &str) -> Result<bool> {
        let recall = Recall::new(record::notes(&record::read(store).await?)?);
        let unfinished = recall.erasures.iter().filter(|erasure| !erasure.is_finished);
        Ok(unfinished.flat_map(|erasure| &erasure.rows).any(|rows| rows.place.table == table))
    }

    fn new(files: Vec<ErasureFile>, key: Arc<PrivacyKey>) -> Result<Self> {
        if files.iter().any(|file| file.header.key != key.id()) {
            return Err(Error::refused("the archive remembers erasures under another privacy_key").advise(
                "Nothing was changed. Put the old key back: without it, erased rows cannot be known again.",
            ));
        }
        let links = record::merged_links(files.iter().flat_map(|file| &file.header.links));
        Ok(Self { marker: Marker::new(key), links, files, recall: OnceLock::new() })
    }

    /// Durable once it returns. This value does not learn of it.
    pub async fn add(
        &self,
        store: &Store,
        links: &[LinkValues],
        notes: &[ErasureNote],
    ) -> Result<()> {
        record::add(store, &self.marker.key.id(), links, notes).await
    }

    pub async fn add_if_any(&self, store: &Store, notes: Vec<ErasureNote>) -> Result<()> {
        if notes.is_empty() { Ok(()) } else { self.add(store, &[], &notes).await }
    }

    pub fn recall(&self) -> Result<&Recall> {
        self.recall
            .get_or_init(|| record::notes(&self.files).map(Recall::new))
            .as_ref()
            .map_err(Error::clone)
    }

    /// The newest mark that the row has, with its erasure and whether the row was kept.
    pub fn mark_of(
        &self,
        label: &str,
        table: &Table,
        row: Row<'_>,
    ) -> Result<Option<(Mark, usize, bool)>> {
        let recall = self.recall()?;
        let lists = recall.columns.get(label).into_iter().flatten();
        let marks = lists.filter_map(|columns| self.marker.row(label, table, columns, row));
        let known = marks.filter_map(|mark| {
            recall.marks.get(&mark).map(|(erasure, is_kept)| (mark, *erasure, *is_kept))
        });
        Ok(known.max_by_key(|(_, erasure, _)| *erasure))
    }

    pub fn recognize(
        &self,
        link: &SubjectLink,
        table: &Table,
        row: Row<'_>,
    ) -> Result<Recognition> {
        let (recall, marked) = (self.recall()?, self.mark_of(&link.table, table, row)?);
        let is_spared = self.is_spared(link, table, row)?;
        match marked {
            _ if is_spared && !is_dated(link, table, row) => return Ok(Recognition::Other),
            Some((_, erasure, true)) => return Ok(Recognition::Delayed(erasure)),
            Some((_, erasure, false)) if is_telling(table, &link.column, row) => {
                return Ok(Recognition::Erased(erasure));
            }
            _ => {}
        }
        if !link.is_subject || is_spared {
            return Ok(Recognition::Other);
        }
        if let Some((_, erasure, _)) = marked {
            return Ok(Recognition::Alike(erasure));
        }
        let Some(erasure) = self.erasure_of_value(link, table, row)? else {
            return Ok(Recognition::Other);
        };
        Ok(match age_of(link, table, row) {
            Some(age) if age > recall.erasures[erasure].at.as_microsecond() => Recognition::Other,
            _ => Recognition::Doubtful(erasure),
        })
    }

    /// The erasure whose value this row has, if the row may have been made since for somebody else.
    pub fn reused_by(
        &self,
        link: &SubjectLink,
        table: &Table,
        row: Row<'_>,
    ) -> Result<Option<usize>> {
        if !link.is_subject || self.mark_of(&link.table, table, row)?.is_some() {
            return Ok(None);
        }
        let erasures = &self.recall()?.erasures;
        // A redacted row that kept the value has no mark either.
        Ok(self.erasure_of_value(link, table, row)?.filter(|erasure| {
            match age_of(link, table, row) {
                Some(age) => age > erasures[*erasure].at.as_microsecond(),
                None => !link.is_redacted,
            }
        }))
    }

    /// Whether somebody has decided to keep the row.
    fn is_spared(&self, link: &SubjectLink, table: &Table, row: Row<'_>) -> Result<bool> {
        let spared = &self.recall()?.spared;
        let identity = || self.marker.identity(&link.table, table, &link.column, row);
        Ok(!spared.is_empty() && identity().is_some_and(|it| spared.contains(&it)))
    }

    fn erasure_of_value(
        &self,
        link: &SubjectLink,
        table: &Table,
        row: Row<'_>,
    ) -> Result<Option<usize>> {
        let (recall, value) = (self.recall()?, table.find(&link.column).and_then(|at| row.get(at)));
        Ok(value
            .and_then(|it| recall.newest_of(&link.kind, self.marker.value(it, &mut Vec::new()))))
    }
}

fn age_of(link: &SubjectLink, table: &Table, row: Row<'_>) -> Option<i64> {
    AgeReader::new(table, link.age.as_ref()?).ok()??.of_row(row)
}

/// Whether the row says when it was made, so that no row made since can equal it.
pub fn is_dated(link: &SubjectLink, table: &Table, row: Row<'_>) -> bool {
    let is_moment = |(value, column): (Value<'_>, &Column)| {
        value != Value::Null
            && matches!(column.kind, Type::Timestamp | Type::TimestampUtc)
            && !column.is_bookkeeping()
    };
    age_of(link, table, row).is_some() || row.values().zip(&table.columns).any(is_moment)
}

impl Recall {
    fn new(notes: Vec<ErasureNote>) -> Self {
        let (mut recall, mut positions) = (Self::default(), HashMap::new());
        for ErasureNote { erasure: id, kind, at, subject, rows, spared, is_finished } in notes {
            let position = *positions.entry(id.clone()).or_insert_with(|| {
                recall.erasures.push(PastErasure {
                    id,
                    kind: kind.clone(),
                    at,
                    is_finished,
                    rows: Vec::new(),
                });
                recall.erasures.len() - 1
            });
            let erasure = &mut recall.erasures[position];
            erasure.is_finished |= is_finished;
            for value in subject {
                recall.subjects.insert((kind.clone(), u64::from_be_bytes(value)), position);
                erasure.at = at;
            }
            recall.marks.extend(
                rows.iter().flat_map(|it| &it.erased).map(|mark| (*mark, (position, false))),
            );
            recall
                .marks
                .extend(rows.iter().flat_map(|it| &it.kept).map(|mark| (*mark, (position, true))));
            for marked in &rows {
                let lists = recall.columns.entry(marked.place.table.clone()).or_default();
                if !lists.contains(&marked.columns) {
                    lists.push(marked.columns.clone());
                }
            }
            recall.spared.extend(spared);
            erasure.rows.extend(rows);
        }
        recall
    }

    pub fn newest_of(&self, kind: &str, value: u64) -> Option<usize> {
        self.subjects.get(&(kind.to_owned(), value)).copied()
    }

    /// Whether the newest note on a row says that it was kept.
    pub fn is_kept(&self, mark: &Mark) -> Option<bool> {
        self.marks.get(mark).map(|(_, is_kept)| *is_kept)
    }
}
