//! A database with row locks, slot locks and commits that outlive their clients, and its other users.

mod connection;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::world::{Shared, World};
use crate::policy::MAX_WORKERS;
pub(super) use connection::Connection;

/// Stands for the application among the holders of row locks.
const APPLICATION: i64 = 0;

/// One family.
#[derive(Clone, Debug)]
pub(super) struct Record {
    pub(super) version: i64,
    pub(super) age: i64,
    /// The version of each child, which is its key too.
    pub(super) children: Vec<i64>,
}

impl Record {
    pub(super) fn versions(&self) -> impl Iterator<Item = i64> + '_ {
        self.children.iter().copied().chain([self.version])
    }
}

pub(super) struct Server {
    pub(super) identity: String,
    pub(super) rows: BTreeMap<i64, Record>,
    sessions: BTreeSet<i64>,
    slots: [Option<i64>; MAX_WORKERS],
    row_locks: BTreeMap<i64, i64>,
    /// Our deletes, oldest first, of which a failover forgets the last few.
    deletes: Vec<(i64, Record)>,
}

impl Server {
    pub(super) fn new(identity: String, rows: BTreeMap<i64, Record>) -> Self {
        let (sessions, slots, row_locks, deletes) = Default::default();
        Self { identity, rows, sessions, slots, row_locks, deletes }
    }

    /// Whether no runner's connection has a slot.
    pub(super) fn is_free(&self) -> bool {
        self.slots.iter().all(Option::is_none)
    }

    pub(super) fn release_application_locks(&mut self) {
        self.unlock_rows(APPLICATION);
    }

    fn unlock_rows(&mut self, session: i64) {
        self.row_locks.retain(|_, holder| *holder != session);
    }

    fn end_session(&mut self, session: i64) {
        self.sessions.remove(&session);
        self.unlock_rows(session);
        self.slots = self.slots.map(|slot| slot.filter(|holder| *holder != session));
    }
}

/// Updates, deletes, locks and inserts rows, and reuses the keys of those that are gone.
pub(super) async fn application(world: Shared) {
    if !world.lock().weather.has_writes {
        return;
    }
    for _ in 0..world.roll(5..60) {
        tokio::time::sleep(Duration::from_millis(world.roll(1..60))).await;
        write(&mut world.lock());
    }
    world.lock().servers[0].release_application_locks();
}

fn write(world: &mut World) {
    let (fresh, choice, anywhere) =
        (world.new_record(), world.dice.u8(..10), world.dice.i64(0..26));
    let has_children = world.weather.has_children;
    let server = &mut world.servers[0];
    let key = server.deletes.last().filter(|_| choice < 3).map_or(anywhere, |(key, _)| *key);
    if server.row_locks.get(&key).is_some_and(|holder| *holder != APPLICATION) {
        return;
    }
    match (server.rows.get_mut(&key), choice) {
        (None, _) => drop(server.rows.insert(key, fresh)),
        (Some(_), 3) => drop(server.rows.remove(&key)),
        (Some(_), 4) => drop(server.row_locks.insert(key, APPLICATION)),
        (Some(_), 5) => server.release_application_locks(),
        (Some(record), 6) if has_children => record.children.push(fresh.version),
        (Some(record), 7) => (record.version, record.age) = (fresh.version, fresh.age),
        (Some(record), _) => record.version = fresh.version,
    }
}

/// Clones the database, and fails it over to a replica that missed our last deletes.
pub(super) async fn operator(world: Shared) {
    tokio::time::sleep(Duration::from_millis(world.roll(0..600))).await;
    let weather = world.lock().weather.clone();
    if weather.has_clone {
        let mut world = world.lock();
        let clone = Server::new("clone".to_owned(), world.servers[0].rows.clone());
        world.servers.push(clone);
    }
    tokio::time::sleep(Duration::from_millis(world.roll(0..600))).await;
    if weather.has_failover {
        let missed = world.roll(0..6) as usize;
        let old = &mut world.lock().servers[0];
        let mut rows = old.rows.clone();
        rows.extend(old.deletes.iter().rev().take(missed).cloned());
        *old = Server::new("promoted".to_owned(), rows);
    }
}
