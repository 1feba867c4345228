//! A table's hash-chained log. Entries are created and never changed.

mod apply;
pub mod entry;
pub mod event;
pub mod holds;
pub mod keys;
mod leftovers;
pub mod shelf;
pub mod state;
pub mod subject;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use entry::Entry;
pub use event::{Cause, Event, FileRecord, HoldRecord, IntoRecord, PartitionStep, SegmentInfo};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::shelf::{Shelf, Stored, file_name};
use self::state::{RunRecord, State};
use super::store::escape;
use super::{Control, Signer, Store, random_hex, sha256};
use crate::model::error::{Error, Kind, Result};

/// An entry whose number is a multiple of this carries a summary of those before it.
const SUMMARY_EVERY: u64 = 32;
pub const HINT: &str = "summary.json";
/// Each lost race means that somebody else's entry went in, so this is only a bound.
const APPEND_TRIES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub sequence: u64,
    pub hash: String,
}

pub struct Log {
    database: String,
    table: String,
    store: Store,
    /// The database's folder, from which entries give paths.
    pub files: Store,
    pub shelf: Shelf,
    pub control: Control,
    signer: Option<Arc<Signer>>,
    writer: String,
    /// Taken for each append or refresh.
    turn: tokio::sync::Mutex<()>,
    tail: Mutex<Tail>,
}

#[derive(Default)]
struct Tail {
    head: Option<Head>,
    state: State,
    claimed: bool,
    superseded: Option<Error>,
    /// Retired files that we removed, for the next entry to report.
    removed: Vec<String>,
    appended: bool,
    /// The bytes of the data files that our own entries added, less those that their seals dropped.
    added: i64,
}

impl Tail {
    fn sequence(&self) -> u64 {
        self.head.as_ref().map_or(0, |head| head.sequence)
    }
}

impl Log {
    /// Reads from the newest summary on, and writes nothing.
    pub async fn open(
        store: &Store,
        database: &str,
        table: &str,
        signer: Option<Arc<Signer>>,
    ) -> Result<Arc<Self>> {
        let log = Self {
            database: database.to_owned(),
            table: table.to_owned(),
            store: store.clone(),
            files: store.within(&escape(database)),
            shelf: Shelf::new(store, &escape(database), &escape(table)),
            control: store.control(database, table),
            signer,
            writer: random_hex::<8>()?,
            turn: tokio::sync::Mutex::default(),
            tail: Mutex::default(),
        };
        let last = log.find_last().await?;
        let first = log.start_at_summary(last).await?;
        let mut entries = log.shelf.read(first..=last);
        while let Some(stored) = entries.try_next().await? {
            log.fold(stored)?;
        }
        Ok(Arc::new(log))
    }

    async fn find_last(&self) -> Result<u64> {
        let hint: Option<Head> = match self.control.get_json(HINT).await {
            Err(error) if error.kind == Kind::Damage => None,
            hint => hint?,
        };
        let Some(hint) = hint else { return self.shelf.last().await };
        if self.contains(&hint).await? {
            return self.shelf.last_from(hint.sequence).await;
        }
        let last = self.shelf.last().await?;
        if last < hint.sequence {
            let (place, sequence) = (self.shelf.0.describe(""), hint.sequence);
            let message = format!("the log {place} had {sequence} entries, and now has {last}");
            return Err(Error::damage(message).advise(format!(
                "It may have held legal holds. Put it back, or to accept the loss, remove \
                 control/{HINT} beside it."
            )));
        }
        Ok(last)
    }

    /// Returns the first entry to fold.
    async fn start_at_summary(&self, last: u64) -> Result<u64> {
        let sequence = last - last % SUMMARY_EVERY;
        if sequence == 0 {
            return Ok(1);
        }
        let entry = self.shelf.require(sequence).await?.entry;
        let (Some(state), Some(hash)) = (entry.state, entry.previous) else { return Ok(1) };
        let mut tail = self.tail();
        tail.state = *state;
        tail.head = Some(Head { sequence: sequence - 1, hash });
        Ok(sequence)
    }

    pub fn database(&self) -> &str {
        &self.database
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn table(&self) -> &str {
        &self.table
    }

    pub fn head(&self) -> Option<Head> {
        self.tail().head.clone()
    }

    /// Refuses a writer that has no key, once any entry is signed.
    pub fn check_signer(&self) -> Result<()> {
        if self.signer.is_some() || !self.tail().state.signed {
            return Ok(());
        }
        let (database, table) = (&self.database, &self.table);
        let message = format!("the log of {database}/{table} is signed, and no signing_key is set");
        Err(Error::refused(message).advise(
            "Set signing_key in the policy file. If the key is lost, make a new one with `ebbtide keygen`.",
        ))
    }

    pub async fn contains(&self, head: &Head) -> Result<bool> {
        Ok(self.shelf.bytes(head.sequence).await?.is_some_and(|bytes| sha256(&bytes) == head.hash))
    }

    /// Fails if the newest entry that we know is gone, as when the archive was unmounted or swapped.
    pub async fn confirm_head(&self) -> Result<()> {
        match self.head() {
            Some(head) if !self.contains(&head).await? => {
                Err(self.shelf.damage(head.sequence, "has gone or changed since it was read"))
            }
            _ => Ok(()),
        }
    }

    pub fn is_in_folder(&self) -> bool {
        self.store.is_folder()
    }

    /// Whether the store keeps old versions of what is removed from it.
    pub async fn is_versioned(&self) -> Result<bool> {
        match self.head() {
            Some(head) => self.shelf.0.is_versioned(&file_name(head.sequence)).await,
            None => Ok(false),
        }
    }

    /// Says that the caller holds the table's lock. From here on, an entry by anybody else that
    /// only the lock's holder writes means that the lock was lost.
    pub fn claim(&self) {
        self.tail().claimed = true;
    }

    pub async fn refresh(&self) -> Result<()> {
        let _turn = self.turn.lock().await;
        if self.tail().claimed {
            self.confirm_head().await?;
        }
        self.catch_up().await
    }

    async fn catch_up(&self) -> Result<()> {
        loop {
            let next = self.tail().sequence() + 1;
            match self.shelf.get(next).await? {
                Some(stored) => self.fold(stored)?,
                None => return self.tail().superseded.clone().map_or(Ok(()), Err),
            }
        }
    }

    /// After `Kind::Superseded` the entry is not in the log. After any other error it may be.
    pub async fn append(&self, event: Event) -> Result<Head> {
        let _turn = self.turn.lock().await;
        for _ in 0..APPEND_TRIES {
            self.check_signer()?;
            self.confirm_head().await?;
            let entry = self.next_entry(event.clone())?;
            let (sequence, bytes) = (entry.sequence, entry.encode(self.signer.as_deref())?);
            let head = Head { sequence, hash: sha256(&bytes) };
            let created = self.shelf.0.create(&file_name(sequence), bytes).await;
            let stored = match created {
                Ok(true) => Some(Stored { entry, hash: head.hash.clone() }),
                // In a folder, an entry whose flush failed would read back from the cache.
                Err(error) if self.is_in_folder() => return Err(error),
                // A request that was sent again, or whose reply was lost, meets its own entry.
                _ => self.shelf.get(sequence).await?,
            };
            let Some(stored) = stored else {
                created?;
                continue;
            };
            let ours = stored.hash == head.hash;
            let growth = self.with_state(|state| state.growth_by(&stored.entry.event));
            self.fold(stored)?;
            if ours {
                self.tail().added += growth;
                self.after_append(&head).await;
                return Ok(head);
            }
            self.catch_up().await?;
        }
        let place = self.shelf.0.describe("");
        Err(Error::new(
            Kind::Storage,
            format!("cannot append to {place}: every try met a conflict"),
        ))
    }

    fn next_entry(&self, event: Event) -> Result<Entry> {
        let tail = self.tail();
        if let Some(error) = &tail.superseded {
            return Err(error.clone());
        }
        if let Err(problem) = tail.state.admits(&event) {
            let message = format!("the log of {} cannot take an entry that {problem}", self.table);
            return Err(Error::failed(message));
        }
        let sequence = tail.sequence() + 1;
        let entry = Entry {
            version: 0,
            sequence,
            previous: tail.head.as_ref().map(|head| head.hash.clone()),
            at: Timestamp::now(),
            database: self.database.clone(),
            table: self.table.clone(),
            author: entry::THIS_PROCESS.clone(),
            writer: self.writer.clone(),
            event,
            removed: tail.removed.clone(),
            state: sequence.is_multiple_of(SUMMARY_EVERY).then(|| Box::new(tail.state.clone())),
            key: self.signer.as_ref().map(|signer| signer.public().text().to_owned()),
        };
        Ok(Entry { version: entry.needed_version(), ..entry })
    }

    /// The entry stands whatever happens here.
    async fn after_append(&self, head: &Head) {
        let first = !std::mem::replace(&mut self.tail().appended, true);
        let tidy = async {
            if first {
                self.shelf.0.remove_staging(&file_name(head.sequence - 1)).await?;
                self.shelf.0.remove_staging(&file_name(head.sequence)).await?;
            }
            if head.sequence.is_multiple_of(SUMMARY_EVERY) {
                self.control.put_json(HINT, head).await?;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = tidy.await {
            tracing::warn!("{error}");
        }
    }

    fn fold(&self, Stored { entry, hash }: Stored) -> Result<()> {
        let mut tail = self.tail();
        let damage = |problem: &str| self.shelf.damage(entry.sequence, problem);
        if entry.previous.as_ref() != tail.head.as_ref().map(|head| &head.hash) {
            return Err(damage("does not follow from the entry before it"));
        }
        tail.state.admits(&entry.event).map_err(|problem| damage(&problem))?;
        if tail.claimed && entry.writer != self.writer && entry.event.needs_lock() {
            let (user, host, table) = (&entry.author.user, &entry.author.host, &self.table);
            let message = format!("another runner ({user} on {host}) has taken over {table}");
            tail.superseded.get_or_insert(Error::new(Kind::Superseded, message));
        }
        tail.state.apply(&entry);
        tail.removed.retain(|path| !entry.removed.contains(path));

        tail.head = Some(Head { sequence: entry.sequence, hash });
        Ok(())
    }

    /// Partitions that were being detached, and have been neither returned nor dropped.
    pub fn detached_partitions(&self) -> Vec<(String, Value)> {
        self.with_state(|state| state.detached.clone().into_iter().collect())
    }

    /// The last few runs of each policy and its last complete one, oldest first.
    pub fn added_bytes(&self) -> u64 {
        self.tail().added.max(0) as u64
    }

    pub fn recent_runs(&self) -> Vec<RunRecord> {
        self.with_state(|state| state.runs.clone())
    }

    pub fn has_run(&self, policy: &str) -> bool {
        self.with_state(|state| state.runs.iter().any(|run| run.policy == policy))
    }

    /// How many parts of an export are finished, if it is its policy's newest.
    pub fn copy_parts(&self, run: &str) -> u64 {
        self.with_state(|state| {
            state.copies.values().find(|(known, _)| known == run).map_or(0, |(_, parts)| *parts)
        })
    }

    /// The `keep_archive` that a person last accepted for the policy.
    pub fn approved_period(&self, policy: &str) -> Option<String> {
        self.with_state(|state| state.approved.get(policy).cloned())
    }

    /// Each `keep_at_least` that binds this table and was not lifted.
    pub fn minimums(&self) -> Vec<event::MinimumRecord> {
        self.with_state(|state| state.minimums.clone())
    }

    pub fn with_state<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.tail().state)
    }

    fn tail(&self) -> MutexGuard<'_, Tail> {
        self.tail.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
