//! A log's files: finding them and reading them.

use std::ops::RangeInclusive;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use super::entry::{self, Entry};
use crate::archive::store::{escape, unescape};
use crate::archive::{Store, sha256};
use crate::model::error::{Error, Result};

const READS_IN_FLIGHT: usize = 8;
/// How far past a missing entry a folder is searched for later ones. The hint is never this old
/// unless several writers in a row died between an entry and its hint.
const LOOK_AHEAD: u64 = 256;

/// The `log/` folder of one table.
#[derive(Clone)]
pub struct Shelf(pub Store);

pub struct Stored {
    pub entry: Entry,
    pub hash: String,
}

pub fn file_name(sequence: u64) -> String {
    format!("{sequence:012}.json")
}

pub fn sequence_of(name: &str) -> Option<u64> {
    let sequence = name.strip_suffix(".json")?.parse().ok()?;
    (sequence > 0 && sequence < 10u64.pow(12) && file_name(sequence) == name).then_some(sequence)
}

impl Shelf {
    /// Takes the names as they are in a path.
    pub fn new(store: &Store, database: &str, table: &str) -> Self {
        Self(store.within(&format!("{database}/{table}/log")))
    }

    pub async fn bytes(&self, sequence: u64) -> Result<Option<Bytes>> {
        self.0.get(&file_name(sequence), entry::LARGEST).await
    }

    pub async fn get(&self, sequence: u64) -> Result<Option<Stored>> {
        let Some(bytes) = self.bytes(sequence).await? else { return Ok(None) };
        let entry = Entry::parse(&bytes).map_err(|problem| self.damage(sequence, &problem))?;
        if entry::unwrap_signed(&bytes).is_none() {
            return Err(self.damage(sequence, "does not match its checksum"));
        }
        if entry.sequence != sequence {
            return Err(self.damage(sequence, &format!("says that it is entry {}", entry.sequence)));
        }
        Ok(Some(Stored { entry, hash: sha256(&bytes) }))
    }

    pub async fn require(&self, sequence: u64) -> Result<Stored> {
        self.get(sequence).await?.ok_or_else(|| self.damage(sequence, "is missing"))
    }

    pub fn read(&self, range: RangeInclusive<u64>) -> BoxStream<'static, Result<Stored>> {
        let shelf = self.clone();
        let read = move |sequence| {
            let shelf = shelf.clone();
            async move { shelf.require(sequence).await }
        };
        stream::iter(range).map(read).buffered(READS_IN_FLIGHT).into_stream().boxed()
    }

    /// The highest number in the folder, or 0.
    pub async fn last(&self) -> Result<u64> {
        Ok(self.0.list("").await?.iter().filter_map(|name| sequence_of(name)).max().unwrap_or(0))
    }

    /// The same, given an entry that exists, at a cost that does not grow with the log.
    pub async fn last_from(&self, known: u64) -> Result<u64> {
        if !self.0.is_folder() {
            let later = self.0.list_after("", Some(&file_name(known))).await?;
            return Ok(later.iter().filter_map(|name| sequence_of(name)).fold(known, u64::max));
        }
        let search = move |folder: &std::path::Path| {
            let (mut last, mut next) = (known, known + 1);
            while next <= last + LOOK_AHEAD {
                if folder.join(file_name(next)).try_exists()? {
                    last = next;
                }
                next += 1;
            }
            Ok(last)
        };
        self.0.on_disk("read", "", search).await
    }

    pub fn damage(&self, sequence: u64, problem: &str) -> Error {
        Error::damage(format!("the log entry {} {problem}", self.0.describe(&file_name(sequence))))
            .advise("Put the log back from a backup. `ebbtide verify` lists all the damage.")
    }
}

impl Store {
    pub async fn has_log(&self, database: &str, table: &str) -> Result<bool> {
        let Shelf(log) = Shelf::new(self, &escape(database), &escape(table));
        Ok(log.size(&file_name(1)).await?.is_some() || log.has_files("").await?)
    }

    /// Every database and table that has a log.
    pub async fn tables(&self) -> Result<Vec<(String, String)>> {
        let mut tables = Vec::new();
        let mut databases = self.children("").await?.0;
        // Such as `.snapshot`, which we may not be allowed to read.
        databases.retain(|name| !name.starts_with('.'));
        for database in databases {
            for table in self.children(&database).await?.0 {
                let shelf = Shelf::new(self, &database, &table);
                if shelf.0.size(&file_name(1)).await?.is_none() && !shelf.0.has_files("").await? {
                    continue;
                }
                let names = match (unescape(&database), unescape(&table)) {
                    (Some(database), Some(table)) => (database, table),
                    _ => {
                        let first = shelf.require(1).await?.entry;
                        (first.database, first.table)
                    }
                };
                // Anything else is a copy that somebody put beside the archive's own folders.
                if escape(&names.0) == database && escape(&names.1) == table {
                    tables.push(names);
                }
            }
        }
        Ok(tables)
    }
}
