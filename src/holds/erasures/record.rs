//! The files in `.erasures/`. Each is a header line, and then one line for each note.
//!
//! A file is never changed, and what is remembered is the union of all files. So hosts can add and
//! merge them at once with no lock. A run reads only the headers, until a row matches one.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::marks::Mark;
use crate::archive::encryption::{EncryptionKey, SideContent};
use crate::archive::{Store, sha256};
use crate::model::error::{Context, Error, Kind, Result};
use crate::model::failpoint;
use crate::model::selector::age_column::Age;

const VERSION: u32 = 1;
const FOLDER: &str = ".erasures";
const LARGEST: u64 = 1 << 30;
/// Whoever adds a file merges them all once there are more.
const MOST_FILES: usize = 8;

/// A column by which a table's rows lead to erased people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubjectLink {
    pub kind: String,
    pub databases: Vec<String>,
    pub table: String,
    pub column: String,
    /// It names the person, and not a parent row whose key may go to anybody.
    pub is_subject: bool,
    /// Erasures leave this table's rows in place, redacted.
    pub is_redacted: bool,
    pub age: Option<Age>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LinkValues {
    #[serde(flatten)]
    pub link: SubjectLink,
    /// Sorted.
    #[serde(with = "packed")]
    pub values: Vec<[u8; 8]>,
}

/// One step of an erasure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErasureNote {
    pub erasure: String,
    pub kind: String,
    pub at: Timestamp,
    /// The person's value, in each spelling that was met. Only `subject erase` writes these.
    #[serde(default, with = "packed", skip_serializing_if = "Vec::is_empty")]
    pub subject: Vec<[u8; 8]>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<MarkedRows>,
    /// The identities of rows that somebody decided to keep.
    #[serde(default, with = "packed", skip_serializing_if = "Vec::is_empty")]
    pub spared: Vec<Mark>,
    /// Nothing was left without a reason.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_finished: bool,
}

/// The person's rows of one table in one place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MarkedRows {
    #[serde(flatten)]
    pub place: crate::archive::SubjectPlace,
    /// The columns that the marks cover.
    pub columns: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_redacted: bool,
    /// Written before the rows go. Equal rows repeat their mark.
    #[serde(default, with = "packed", skip_serializing_if = "Vec::is_empty")]
    pub erased: Vec<Mark>,
    /// Rows that a hold or a minimum delays.
    #[serde(default, with = "packed", skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<Mark>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ErasureHeader {
    version: u32,
    /// The id of the privacy key.
    pub key: String,
    pub links: Vec<LinkValues>,
    notes_sha256: String,
}

pub(super) struct ErasureFile {
    name: String,
    pub header: ErasureHeader,
    notes: Bytes,
}

fn damage(name: &str) -> Error {
    Error::damage(format!("{FOLDER}/{name} in the archive is damaged, or from a later release")).advise(
        "It says who was erased, so no row is archived, copied or restored until it is put back from a backup.",
    )
}

impl ErasureFile {
    fn parse(name: String, mut bytes: Bytes) -> Result<Self> {
        let line =
            bytes.split_to(bytes.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        let header = serde_json::from_slice::<ErasureHeader>(&line).ok();
        match header.filter(|header| header.version == VERSION && name == file_name(&line)) {
            Some(header) => Ok(Self { name, header, notes: bytes }),
            None => Err(damage(&name)),
        }
    }

    fn lines(&self) -> Result<impl Iterator<Item = &[u8]>> {
        match sha256(&self.notes) == self.header.notes_sha256 {
            true => Ok(self.notes.split_inclusive(|byte| *byte == b'\n')),
            false => Err(damage(&self.name)),
        }
    }
}

fn file_name(header: &[u8]) -> String {
    format!("{:.32}.jsonl", sha256(header))
}

/// A crash during a merge leaves a note in two files.
fn distinct_lines(files: &[ErasureFile]) -> Result<Vec<(&str, &[u8])>> {
    let (mut seen, mut lines) = (HashSet::new(), Vec::new());
    for file in files {
        lines.extend(
            file.lines()?.filter(|line| seen.insert(*line)).map(|line| (&*file.name, line)),
        );
    }
    Ok(lines)
}

/// Oldest first.
pub(super) fn notes(files: &[ErasureFile]) -> Result<Vec<ErasureNote>> {
    let parse = |(name, line)| serde_json::from_slice(line).map_err(|_| damage(name));
    let mut notes: Vec<ErasureNote> =
        distinct_lines(files)?.into_iter().map(parse).collect::<Result<_>>()?;
    notes.sort_by_key(|note| note.at);
    Ok(notes)
}

pub(super) fn merged_links<'a>(all: impl Iterator<Item = &'a LinkValues>) -> Vec<LinkValues> {
    let mut merged: Vec<LinkValues> = Vec::new();
    for one in all {
        match merged.iter_mut().find(|known| known.link == one.link) {
            Some(known) => known.values.extend_from_slice(&one.values),
            None => merged.push(one.clone()),
        }
    }
    for one in &mut merged {
        one.values.sort_by_key(|value| u64::from_be_bytes(*value));
        one.values.dedup();
    }
    merged
}

async fn names(folder: &Store) -> Result<BTreeSet<String>> {
    let names = folder.list("").await?.into_iter();
    Ok(names.filter(|name| name.ends_with(".jsonl") && !name.starts_with('.')).collect())
}

pub(super) async fn read(store: &Store) -> Result<Vec<ErasureFile>> {
    let folder = &store.within(FOLDER);
    let mut listed = names(folder).await?;
    // A merge replaces files at any time, and a listing beside it may miss both old and new.
    for _ in 0..20 {
        let found = try_join_all(listed.iter().map(|name| folder.get_side(name, LARGEST))).await?;
        let again = names(folder).await?;
        if let Some(found) =
            found.into_iter().collect::<Option<Vec<_>>>().filter(|_| again == listed)
        {
            return listed
                .into_iter()
                .zip(found)
                .map(|(name, file)| ErasureFile::parse(name, file.bytes))
                .collect();
        }
        listed = again;
    }
    Err(Error::new(Kind::Storage, format!("{} keeps changing", folder.describe(""))))
}

pub(super) async fn add(
    store: &Store,
    key: &str,
    links: &[LinkValues],
    notes: &[ErasureNote],
) -> Result<()> {
    let (folder, mut lines) = (store.within(FOLDER), Vec::new());
    for note in notes {
        serde_json::to_writer(&mut lines, note)
            .or_kind(Kind::Failed, "the record of an erasure")?;
        lines.push(b'\n');
    }
    write(store, key, merged_links(links.iter()), lines).await?;
    if names(&folder).await?.len() <= MOST_FILES {
        return Ok(());
    }

    let mut files = read(store).await?;
    files.retain(|file| file.header.key == key);
    let links = merged_links(files.iter().flat_map(|file| &file.header.links));
    let lines = distinct_lines(&files)?.into_iter().flat_map(|(_, line)| line).copied().collect();
    let merged = write(store, key, links, lines).await?;
    failpoint::reach("erasures-merged").await;
    for file in files.iter().filter(|file| file.name != merged) {
        folder.remove(&file.name).await?;
    }
    Ok(())
}

/// Counts the files that lack the key. With `writes`, it gives them the key.
pub async fn encrypt(store: &Store, key: &EncryptionKey, writes: bool) -> Result<u64> {
    store.within(FOLDER).encrypt_side_files(key, writes).await
}

/// Deletes what a versioned bucket keeps of the record's earlier files, if today's are sound.
pub async fn remove_old_versions(store: &Store) -> Result<()> {
    if store.is_folder() {
        return Ok(());
    }
    let folder = store.within(FOLDER);
    let Some(file) = read(store).await?.pop() else { return Ok(()) };
    let versions = match store.old_versions(FOLDER).await {
        Err(_) if !folder.is_versioned(&file.name).await? => return Ok(()),
        versions => versions?,
    };
    for version in versions {
        store.remove_version(&version).await?;
    }
    Ok(())
}

async fn write(store: &Store, key: &str, links: Vec<LinkValues>, notes: Vec<u8>) -> Result<String> {
    let header = ErasureHeader {
        version: VERSION,
        key: key.to_owned(),
        links,
        notes_sha256: sha256(&notes),
    };
    let mut bytes =
        serde_json::to_vec(&header).or_kind(Kind::Failed, "the record of an erasure")?;
    bytes.push(b'\n');
    let name = file_name(&bytes);
    bytes.extend(notes);
    let encryption_key = store.list_current_key().await?;
    let file = SideContent::new(bytes.into(), None)?.wrap(encryption_key.as_deref(), &name)?;
    store.within(FOLDER).put(&name, file).await?;
    Ok(name)
}

/// Hashes of one length, end to end in Base64.
mod packed {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer, const N: usize>(
        hashes: &[[u8; N]],
        out: S,
    ) -> Result<S::Ok, S::Error> {
        out.serialize_str(&BASE64_STANDARD.encode(hashes.as_flattened()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>, const N: usize>(
        input: D,
    ) -> Result<Vec<[u8; N]>, D::Error> {
        let bytes =
            BASE64_STANDARD.decode(String::deserialize(input)?).map_err(D::Error::custom)?;
        Ok(bytes.as_chunks().0.to_vec())
    }
}
