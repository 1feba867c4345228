//! Finding the versions of a key in files, which have no index of their own.
//!
//! A file's keys are read only if it overlaps another, and its values only if a key repeats.

use std::collections::{HashMap, HashSet};

use futures_util::TryStreamExt;

use super::identity::{Fingerprint, Identity};
use super::part::Part;
use crate::archive::Origin;
use crate::model::error::Result;
use crate::model::selector::Selector;

#[derive(Default)]
pub(super) struct KeyIndex {
    files: Vec<Part>,
    ids: HashSet<String>,
    /// Sorted. Each key's hash, with a position in `files`.
    keys: Vec<(u64, u32)>,
    versions: HashMap<u32, FileVersions>,
}

struct FileVersions {
    /// Sorted by key. Each with a position in `origins`.
    rows: Vec<(Fingerprint, u32)>,
    origins: Vec<Origin>,
}

impl KeyIndex {
    pub async fn add(&mut self, identity: &Identity, parts: &[Part]) -> Result<()> {
        let before = self.keys.len();
        for part in parts {
            if part.file().is_some() && self.ids.insert(part.id()) {
                let position = self.files.len() as u32;
                self.files.push(part.clone());
                each_key(identity, part, |key| self.keys.push((key, position))).await?;
            }
        }
        if self.keys.len() > before {
            // A stable sort merges the part that is in order already.
            self.keys.sort();
        }
        Ok(())
    }

    /// Whether any file here but the part's own has one of its keys.
    pub async fn shares_a_key(&self, identity: &Identity, part: &Part) -> Result<bool> {
        let (own, mut is_shared) = (self.position_of(part), false);
        each_key(identity, part, |key| {
            is_shared |= self.files_with(key).any(|file| Some(file) != own)
        })
        .await?;
        Ok(is_shared)
    }

    /// The versions that other files have of these rows' keys.
    pub async fn versions_of(
        &mut self,
        identity: &Identity,
        anchor: &[String],
        part: &Part,
        rows: &[Fingerprint],
    ) -> Result<Vec<(Fingerprint, Origin)>> {
        let (own, mut versions) = (self.position_of(part), Vec::new());
        for key in rows.iter().map(|row| row.key).collect::<HashSet<_>>() {
            let mut files: Vec<u32> =
                self.files_with(key).filter(|file| Some(*file) != own).collect();
            files.dedup();
            for file in files {
                if !self.versions.contains_key(&file) {
                    let read =
                        FileVersions::read(identity, anchor, &self.files[file as usize]).await?;
                    self.versions.insert(file, read);
                }
                let FileVersions { rows, origins } = &self.versions[&file];
                let from_first = &rows[rows.partition_point(|(row, _)| row.key < key)..];
                let same = from_first.iter().take_while(|(row, _)| row.key == key);
                versions.extend(same.map(|(row, origin)| (*row, origins[*origin as usize])));
            }
        }
        Ok(versions)
    }

    fn position_of(&self, part: &Part) -> Option<u32> {
        let path = &part.file()?.1.path;
        let is_same = |other: &Part| other.file().is_some_and(|(_, file)| file.path == *path);
        self.files.iter().position(is_same).map(|position| position as u32)
    }

    fn files_with(&self, key: u64) -> impl Iterator<Item = u32> + '_ {
        let from_first = &self.keys[self.keys.partition_point(|(other, _)| *other < key)..];
        from_first.iter().take_while(move |(other, _)| *other == key).map(|(_, file)| *file)
    }
}

impl FileVersions {
    async fn read(identity: &Identity, anchor: &[String], part: &Part) -> Result<Self> {
        let (mut rows, mut origins) = (Vec::new(), Vec::new());
        let mut blocks = part.read(&Selector::default(), None);
        while let Some(found) = blocks.try_next().await? {
            let fingerprints = identity.fingerprints(part.table(), anchor, found.rows.iter());
            for (fingerprint, origin) in fingerprints.into_iter().zip(found.origins) {
                if origins.last() != Some(&origin) {
                    origins.push(origin);
                }
                rows.push((fingerprint, origins.len() as u32 - 1));
            }
        }
        rows.sort_unstable_by_key(|(row, _)| row.key);
        Ok(Self { rows, origins })
    }
}

async fn each_key(identity: &Identity, part: &Part, mut take: impl FnMut(u64)) -> Result<()> {
    let Some((segment, file)) = part.file() else { return Ok(()) };
    let (hasher, mut scratch) = (identity.key_hasher(part.table()), Vec::new());
    let mut reader = segment.open_columns(file, hasher.columns().collect()).await?;
    while let Some(rows) = reader.next().await? {
        rows.iter().for_each(|row| take(hasher.hash(row, &mut scratch)));
    }
    Ok(())
}
