//! The files that hold a table's rows, each row once.

use std::sync::Arc;

use futures_util::TryStreamExt;

use super::contents::ArchiveContents;
use super::file::{Lifetime, ViewFile};
use super::names::KnownTable;
use super::scratch::Scratch;
use crate::archive::files::columnar::FileLayout;
use crate::archive::files::temporary::TemporaryWriter;
use crate::archive::{Archive, SegmentInfo, escape};
use crate::model::error::{Error, Result};
use crate::model::selector::Selector;
use crate::ops::archived::{Part, Versions};

/// A run merges segments below this size.
const SMALL_BYTES: u64 = 4 << 20;

pub struct Gathering<'a> {
    pub archive: &'a Archive,
    pub contents: &'a ArchiveContents,
    pub known: &'a KnownTable,
    /// `None` where every version counts.
    pub versions: Option<Versions>,
}

impl<'a> Gathering<'a> {
    pub fn new(
        archive: &'a Archive,
        contents: &'a ArchiveContents,
        known: &'a KnownTable,
        all_versions: bool,
    ) -> Self {
        let versions = contents.0.get(&known.database).filter(|_| !all_versions).map(Versions::new);
        Self { archive, contents, known, versions }
    }

    /// The archive's own files, oldest first.
    pub async fn files(&mut self) -> Result<Vec<ViewFile>> {
        let store = self.archive.store.within(&escape(&self.known.database));
        let mut layouts: Vec<(&Arc<SegmentInfo>, usize, Arc<FileLayout>)> = Vec::new();
        let mut files = Vec::new();
        for part in self.contents.parts_of(self.known) {
            let Some((segment, file)) = part.file() else { continue };
            let made =
                layouts.iter().rfind(|it| Arc::ptr_eq(it.0, &part.info) && it.1 == part.member);
            let layout = made.map(|it| it.2.clone()).unwrap_or_else(|| {
                let layout = FileLayout::new(part.table(), part.member > 0);
                layouts.push((&part.info, part.member, layout.clone()));
                layout
            });
            let left_out = match &mut self.versions {
                Some(versions) => versions.superseded_positions(part).await?,
                None => Vec::new(),
            };
            let is_brief = !segment.sealed || file.bytes < SMALL_BYTES;
            files.push(ViewFile {
                database: self.known.database.clone(),
                layout,
                store: store.clone(),
                file: file.clone(),
                left_out,
                lifetime: if is_brief { Lifetime::Brief } else { Lifetime::Lasting },
            });
        }
        Ok(files)
    }

    /// Each part that is in a history table, with a sentence that says where.
    pub fn in_history(&self) -> impl Iterator<Item = (&'a Part, String)> + use<'a> {
        self.contents.parts_of(self.known).filter_map(|part| {
            let (into, label) = (part.info.into.as_ref()?, &part.table().label);
            let place = if part.member == 0 { "in" } else { "beside" };
            let (table, database) = (&into.table.name, &into.database);
            Some((part, format!("some rows of {label} are {place} the history table {table} of the database {database}")))
        })
    }

    /// The rows in history tables, as temporary files.
    pub async fn export_history(&mut self, scratch: &Scratch) -> Result<Vec<ViewFile>> {
        let mut files = Vec::new();
        for (part, place) in self.in_history() {
            if part.is_out_of_reach() {
                return Err(Error::refused(place).advise(
                    "Use a policy file that has that database, or leave those rows out with --print duckdb.",
                ));
            }
            let layout = FileLayout::new(part.table(), false);
            let mut writer =
                TemporaryWriter::create(&scratch.path, scratch.name("parquet"), layout.clone())?;
            let mut blocks = part.read(&Selector::default(), None);
            while let Some(mut found) = blocks.try_next().await? {
                if let Some(versions) = &mut self.versions {
                    found = versions.current(part, found).await?;
                }
                writer.write(&found.rows)?;
            }
            files.extend(ViewFile::written(&self.known.database, layout, writer, scratch)?);
        }
        Ok(files)
    }
}
