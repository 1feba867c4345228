//! A simulated database server.

use std::collections::{BTreeMap, BTreeSet};

use crate::policy::MAX_WORKERS;

/// One family.
#[derive(Clone, Debug)]
pub struct Record {
    pub version: i64,
    pub age: i64,
    /// The version of each child, which is its key too.
    pub children: Vec<i64>,
    pub is_redacted: bool,
}

impl Record {
    pub fn versions(&self) -> impl Iterator<Item = i64> + '_ {
        self.children.iter().copied().chain([self.version])
    }
}

/// In a table with no key, this many neighbouring places share one value of its index.
pub const TIED_PLACES: i64 = 3;

pub struct Server {
    /// How many of the places in `rows` share one key. Only 1 makes that a real key.
    pub places_per_key: i64,
    pub identity: String,
    pub rows: BTreeMap<i64, Record>,
    pub sessions: BTreeSet<i64>,
    pub slots: [Option<i64>; MAX_WORKERS],
    pub row_locks: BTreeMap<i64, i64>,
    /// The rows as they were before we deleted or redacted them, oldest first, of which a failover forgets the last few.
    pub deletes: Vec<(i64, Record)>,
}

impl Server {
    pub fn new(identity: String, rows: BTreeMap<i64, Record>, places_per_key: i64) -> Self {
        let (sessions, slots, row_locks, deletes) = Default::default();
        Self { places_per_key, identity, rows, sessions, slots, row_locks, deletes }
    }

    /// Deletes or redacts the rows in these places, and returns them as they were.
    pub fn take(&mut self, places: &[i64], redacts: bool) -> Vec<Record> {
        let take = |place: &i64| match self.rows.get_mut(place) {
            Some(record) if redacts => {
                Some(std::mem::replace(record, Record { is_redacted: true, ..record.clone() }))
            }
            _ => self.rows.remove(place),
        };
        places.iter().filter_map(take).collect()
    }

    pub fn key(&self, place: i64) -> i64 {
        place / self.places_per_key
    }

    /// Whether no runner's connection has a slot.
    pub fn is_free(&self) -> bool {
        self.slots.iter().all(Option::is_none)
    }

    pub fn release_application_locks(&mut self) {
        self.unlock_rows(APPLICATION);
    }

    pub fn unlock_rows(&mut self, session: i64) {
        self.row_locks.retain(|_, holder| *holder != session);
    }

    pub fn end_session(&mut self, session: i64) {
        self.sessions.remove(&session);
        self.unlock_rows(session);
        self.slots = self.slots.map(|slot| slot.filter(|holder| *holder != session));
    }
}

/// Stands for the application among the holders of row locks.
pub const APPLICATION: i64 = 0;
