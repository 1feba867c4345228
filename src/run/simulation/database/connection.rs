//! [`Source`] on the simulated database.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::task::JoinHandle;

use crate::db::source::{
    ChainOrder, Chains, Locks, Mutator, Page, Partitions, Reader, Referrers, RowCounts, Scope,
    Source, Taken,
};
use crate::db::{self, Order, Partition, PartitionView, Range, Span};
use crate::model::error::{Error, Kind, Result};
use crate::model::row::{Key, Roster, Row, Rows, Value, family_id};
use crate::model::schema::{Engine, Family, Table, TableName};
use crate::run::simulation::state::server::{Record, Server};
use crate::run::simulation::world::{CUTOFF, Shared};

pub(in crate::run::simulation) struct Connection {
    world: Shared,
    server: usize,
    pub session: i64,
    family: Arc<Family>,
    /// In an erasure, the age that a row must have to be taken.
    only: Option<i64>,
    /// The keys that the holds of its scope keep.
    held: Vec<i64>,
    /// The places whose rows the open transaction has deleted.
    taken: Vec<i64>,
    /// A COMMIT that the server is still working on. The session lasts until it ends.
    commit: Option<JoinHandle<()>>,
    is_broken: bool,
    /// The open transaction's rollback will warn.
    is_irreversible: bool,
}

fn encode(numbers: &[i64]) -> Key {
    let mut out = Vec::new();
    numbers.iter().for_each(|number| Value::Int(*number).encode(&mut out));
    Key(out)
}

fn decode(row: Row<'_>) -> Vec<i64> {
    row.values()
        .map(|value| if let Value::Int(number) = value { number } else { panic!("{value:?}") })
        .collect()
}

fn position(order: Order, key: i64, record: &Record) -> Vec<i64> {
    if order == Order::Age { vec![record.age, key] } else { vec![key] }
}

pub fn root_row(key: i64, record: &Record) -> Key {
    encode(&[key, record.version, record.age])
}

fn child_rows(key: i64, record: &Record) -> impl Iterator<Item = Key> {
    record.children.iter().map(move |version| {
        let mut row = encode(&[*version, key]);
        Value::Bytes(&family_id(encode(&[key]).row())).encode(&mut row.0);
        row
    })
}

fn block(rows: impl Iterator<Item = Key>) -> Rows {
    rows.collect::<Vec<_>>().iter().map(Key::row).collect()
}

/// Rows with their keys.
type Found = Vec<(i64, Record)>;

impl Server {
    fn keyed_rows(&self) -> impl Iterator<Item = (i64, Record)> + '_ {
        self.rows.iter().map(|(place, record)| (self.key(*place), record.clone()))
    }

    /// The places of the rows that are one of these.
    fn places(&self, found: &Found) -> Vec<i64> {
        let is_found = |place: i64, record: &Record| {
            found
                .iter()
                .any(|(key, other)| *key == self.key(place) && other.version == record.version)
        };
        self.rows
            .iter()
            .filter(|(place, record)| is_found(**place, record))
            .map(|(place, _)| *place)
            .collect()
    }

    fn within(&self, range: &Range) -> Found {
        let bounds = (
            range.start.as_ref().map(|key| decode(key.row())),
            range.end.as_ref().map_or(Bound::Unbounded, |key| Bound::Included(decode(key.row()))),
        );
        let is_walked = |record: &Record| range.order == Order::Key || record.age < CUTOFF;
        let mut found: Found = self
            .keyed_rows()
            .filter(|(key, record)| {
                is_walked(record) && bounds.contains(&position(range.order, *key, record))
            })
            .collect();
        found.sort_by_key(|(key, record)| position(range.order, *key, record));
        found
    }

    fn among(&self, keys: &Rows) -> Found {
        let keys: Vec<i64> = keys.iter().flat_map(decode).collect();
        self.keyed_rows().filter(|(key, _)| keys.contains(key)).collect()
    }
}

fn expired(mut found: Found) -> Found {
    found.retain(|(_, record)| record.age < CUTOFF && !record.is_redacted);
    found
}

fn removable(found: Found, held: &[i64]) -> Found {
    expired(found).into_iter().filter(|(key, _)| !held.contains(key)).collect()
}

impl Connection {
    pub(in crate::run::simulation) fn open(
        world: &Shared,
        server: usize,
        family: Arc<Family>,
    ) -> Self {
        let session = world.lock().next_number();
        world.lock().servers[server].sessions.insert(session);
        Self {
            world: world.clone(),
            server,
            session,
            family,
            held: Vec::new(),
            only: None,
            taken: Vec::new(),
            commit: None,
            is_broken: false,
            is_irreversible: false,
        }
    }

    /// One round trip, in which the connection may be cut before or after the server acts.
    async fn call<T>(&mut self, act: impl FnOnce(&mut Server, i64) -> T) -> Result<T> {
        self.world.delay().await;
        self.check()?;
        let answer = act(&mut self.world.lock().servers[self.server], self.session);
        self.world.delay().await;
        self.check().map(|()| answer)
    }

    fn check(&mut self) -> Result<()> {
        let is_known = self.world.lock().servers[self.server].sessions.contains(&self.session);
        if self.is_broken
            || !is_known
            || self.world.strikes(|weather| weather.database_faults / 4.0)
        {
            self.hang_up();
            return Err(Error::new(Kind::Disconnected, "the connection was cut"));
        }
        Ok(())
    }

    /// The server notices some time later.
    fn hang_up(&mut self) {
        if std::mem::replace(&mut self.is_broken, true) {
            return;
        }
        let (world, server, session, commit) =
            (self.world.clone(), self.server, self.session, self.commit.take());
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            match commit {
                Some(commit) => drop(commit.await),
                None => world.linger().await,
            }
            world.lock().servers[server].end_session(session);
        });
    }

    fn roster(&self, found: &Found) -> Roster {
        let mut roster = Roster::default();
        for (key, record) in found {
            roster.add(&self.family, 0, root_row(*key, record).row());
            child_rows(*key, record).for_each(|child| roster.add(&self.family, 1, child.row()));
        }
        roster
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.hang_up();
    }
}

#[async_trait]
impl Reader for Connection {
    async fn set_scope(&mut self, scope: &Scope) -> Result<()> {
        assert_eq!(scope.cutoff.map(Timestamp::as_second), Some(CUTOFF));
        let values = scope.holds.iter().flatten().flat_map(|hold| &hold.selector.matches[0].1);
        self.only = scope.only.as_ref().map(|selector| selector.matches[0].1[0].parse().unwrap());
        self.held = values.map(|key| key.parse().unwrap()).collect();
        Ok(())
    }

    async fn last_key(&mut self) -> Result<Option<Key>> {
        self.call(|server, _| server.rows.keys().last().map(|place| encode(&[server.key(*place)])))
            .await
    }

    async fn dense_range(&mut self) -> Result<Option<Range>> {
        let (start, end) = (self.world.roll(0..8) as i64, self.world.roll(0..24) as i64);
        Ok((start < end).then(|| Range {
            order: Order::Key,
            start: Bound::Included(encode(&[start])),
            end: Some(encode(&[end])),
        }))
    }

    async fn boundary(&mut self, range: &Range, rows: usize) -> Result<Option<Key>> {
        let found = self.call(|server, _| server.within(range)).await?;
        Ok(found.get(rows - 1).map(|(key, record)| encode(&position(range.order, *key, record))))
    }

    async fn read(&mut self, range: &Range, _max_bytes: usize) -> Result<Page> {
        let mut found = removable(self.call(|server, _| server.within(range)).await?, &self.held);
        let mut fitting = self.world.roll(1..12) as usize;
        while found.get(fitting).is_some_and(|(key, _)| *key == found[fitting - 1].0) {
            fitting += 1;
        }
        let cut = found
            .get(fitting)
            .map(|_| encode(&position(range.order, found[fitting - 1].0, &found[fitting - 1].1)));
        found.truncate(fitting);
        Ok(Page {
            rows: block(found.iter().map(|(key, record)| root_row(*key, record))),
            cut,
            ..Page::default()
        })
    }

    async fn read_keys(&mut self, range: &Range) -> Result<Rows> {
        Ok(block(
            removable(self.call(|server, _| server.within(range)).await?, &self.held)
                .iter()
                .map(|(key, _)| encode(&[*key])),
        ))
    }

    async fn read_children(
        &mut self,
        _member: usize,
        roots: &Rows,
        _rows: usize,
        _bytes: usize,
    ) -> Result<Option<Rows>> {
        let found = self.call(|server, _| server.among(roots)).await?;
        Ok(Some(block(found.iter().flat_map(|(key, record)| child_rows(*key, record)))))
    }

    async fn present(&mut self, _family: &Family, keys: &Rows) -> Result<Roster> {
        let found = self.call(|server, _| server.among(keys)).await?;
        Ok(self.roster(&found))
    }

    async fn count(&mut self, range: &Range, rows: usize) -> Result<RowCounts> {
        let mut found = self.call(|server, _| server.within(range)).await?;
        found.truncate(rows);
        Ok(RowCounts {
            seen: found.len() as u64,
            held: expired(found.clone()).iter().filter(|(key, _)| self.held.contains(key)).count()
                as u64,
            removable: removable(found, &self.held).len() as u64,
            ..RowCounts::default()
        })
    }

    async fn count_ageless(&mut self) -> Result<u64> {
        Ok(0)
    }

    async fn oldest(&mut self, range: &Range) -> Result<Option<Timestamp>> {
        let found = expired(self.call(|server, _| server.within(range)).await?);
        Ok(found.iter().map(|(_, record)| Timestamp::from_second(record.age).unwrap()).min())
    }

    async fn estimate(&mut self) -> Result<Option<u64>> {
        Ok(None)
    }

    async fn reads_block_writes(&mut self) -> Result<bool> {
        Ok(false)
    }

    async fn hash_expired(&mut self, _: &Range) -> Result<Vec<u64>> {
        Err(Error::failed("no simulated rule reads its own table"))
    }

    async fn add_chains(&mut self, _: &Range, _: &mut Chains) -> Result<()> {
        Ok(())
    }

    async fn add_referrers(&mut self, _: &Range, _: &mut Referrers) -> Result<()> {
        no_unlink()
    }

    async fn order_chains(&mut self, _: &Referrers) -> Result<ChainOrder> {
        no_unlink()
    }

    async fn read_listed(&mut self, keys: &Rows, _: usize) -> Result<Option<Rows>> {
        let found = removable(self.call(|server, _| server.among(keys)).await?, &self.held);
        let found =
            found.iter().filter(|(_, record)| self.only.is_none_or(|age| record.age == age));
        Ok(Some(block(found.map(|(key, record)| root_row(*key, record)))))
    }
}

#[async_trait]
impl Mutator for Connection {
    async fn begin(&mut self) -> Result<()> {
        assert!(self.taken.is_empty() || self.is_broken, "a transaction was left open");
        self.ping().await
    }

    async fn take(&mut self, span: Span<'_>) -> Result<Taken> {
        if self.world.strikes(|weather| weather.database_faults) {
            return Err(Error::new(
                if self.world.roll(0..2) == 0 { Kind::Deadlock } else { Kind::Interrupted },
                "rolled back",
            ));
        }
        let (held, only) = (self.held.clone(), self.only);
        let take = |server: &mut Server, session: i64| {
            let covered = match span {
                Span::Range(range, _) => server.within(range),
                Span::Keys(keys) => server.among(keys),
            };
            let is_free =
                server.places(&covered).iter().all(|it| !server.row_locks.contains_key(it));
            let mut found = is_free.then(|| removable(covered, &held))?;
            found.retain(|(_, record)| only.is_none_or(|age| record.age == age));
            let places = server.places(&found);
            server.row_locks.extend(places.iter().map(|place| (*place, session)));
            Some((found, places))
        };
        let (found, places) = self
            .call(take)
            .await?
            .ok_or_else(|| Error::new(Kind::LockTimeout, "a row is locked"))?;
        self.taken = places;
        let children = found.iter().map(|(_, record)| record.children.len() as u64).sum();
        let counts = [found.len() as u64, children][..self.family.members.len()].to_vec();
        Ok(Taken { roster: self.roster(&found), counts })
    }

    async fn purge(&mut self, span: Span<'_>) -> Result<Vec<u64>> {
        Ok(self.take(span).await?.counts)
    }

    async fn confirm(&mut self, _deleted: &[u64]) -> Result<()> {
        self.ping().await?;
        self.is_irreversible = self.world.strikes(|weather| weather.partial_rollbacks);
        if !self.is_irreversible {
            return Ok(());
        }
        let kind = if self.world.roll(0..2) == 0 { Kind::SchemaChanged } else { Kind::Interrupted };
        Err(Error::new(kind, "the table lost its transactions"))
    }

    async fn commit(&mut self) -> Result<()> {
        self.check()?;
        let (world, server, session, keys) =
            (self.world.clone(), self.server, self.session, std::mem::take(&mut self.taken));
        let is_slow =
            self.world.strikes(|weather| weather.database_faults * 2.0 + weather.crashes / 10.0);
        let commit = self.commit.insert(tokio::spawn(async move {
            if is_slow {
                world.linger().await
            } else {
                world.delay().await
            };
            let mut world = world.lock();
            let redacts = world.weather.redacts;
            let server = &mut world.servers[server];
            if server.sessions.contains(&session) {
                let records = server.take(&keys, redacts);
                server.deletes.extend(keys.iter().copied().zip(records.clone()));
                server.unlock_rows(session);
                world.committed(session, &keys, &records);
            }
        }));
        if is_slow && self.world.strikes(|weather| weather.database_faults * 10.0) {
            self.hang_up();
        } else {
            commit.await.unwrap();
            self.commit = None;
        }
        self.check()
    }

    async fn rollback(&mut self) -> Result<()> {
        let mut stay_deleted = std::mem::take(&mut self.taken);
        if !std::mem::take(&mut self.is_irreversible) {
            return self.call(Server::unlock_rows).await;
        }
        self.ping().await?;
        stay_deleted.retain(|_| self.world.roll(0..3) == 0);
        let mut world = self.world.lock();
        let redacts = world.weather.redacts;
        let server = &mut world.servers[self.server];
        let records = server.take(&stay_deleted, redacts);
        server.unlock_rows(self.session);
        world.committed(self.session, &stay_deleted, &records);
        Err(Error::new(Kind::PartialRollback, "the rollback did not undo everything"))
    }

    async fn unlocked(&mut self, keys: &Rows) -> Result<Option<Rows>> {
        // Like SKIP LOCKED, it finds a key if any of the rows that share it is free.
        let is_free = |server: &Server, key: &Row<'_>| {
            let first = decode(*key)[0] * server.places_per_key;
            (first..first + server.places_per_key)
                .any(|place| !server.row_locks.contains_key(&place))
        };
        let free =
            self.call(|server, _| keys.iter().filter(|key| is_free(server, key)).collect()).await?;
        Ok((self.world.roll(0..4) > 0).then_some(free))
    }
}

#[async_trait]
impl Locks for Connection {
    async fn lock(&mut self, slot: u8) -> Result<()> {
        let is_ours = self
            .call(|server, session| {
                *server.slots[usize::from(slot)].get_or_insert(session) == session
            })
            .await?;
        if is_ours || self.world.lock().ignores_locks {
            Ok(())
        } else {
            Err(Error::new(Kind::Busy, "the table is held"))
        }
    }

    async fn unlock(&mut self, slot: u8) -> Result<()> {
        self.call(|server, session| {
            server.slots[usize::from(slot)].take_if(|holder| *holder == session);
        })
        .await
    }
}

#[async_trait]
impl Partitions for Connection {
    async fn expired_partitions(&mut self, _: Timestamp) -> Result<Vec<Partition>> {
        Ok(Vec::new())
    }

    fn partitions_are_tables(&self) -> bool {
        false
    }

    fn look_at(&mut self, _: PartitionView<'_>) {}

    async fn has_rows_in(&mut self, _: &Partition) -> Result<bool> {
        Ok(false)
    }

    async fn has_at_least(&mut self, _: &Partition, _: u64) -> Result<bool> {
        Ok(false)
    }

    async fn holds_highest_id(&mut self) -> Result<bool> {
        Ok(false)
    }

    async fn prepare_return(&mut self, _: &Partition) -> Result<Option<Partition>> {
        no_partition()
    }

    async fn detach(&mut self, _: &Partition) -> Result<()> {
        no_partition()
    }

    async fn describe(&mut self, _: &TableName) -> Result<Option<Table>> {
        Ok(None)
    }

    async fn drop_private(&mut self, _: &Partition) -> Result<()> {
        no_partition()
    }

    async fn drop_if_empty(&mut self, _: &Partition) -> Result<()> {
        no_partition()
    }

    async fn put_back(&mut self, _: &Partition) -> Result<()> {
        no_partition()
    }

    async fn unfence(&mut self, _: &Partition) -> Result<()> {
        no_partition()
    }
}

#[async_trait]
impl Source for Connection {
    fn session_id(&self) -> Option<u64> {
        Some(self.session as u64)
    }

    async fn server(&mut self) -> Result<db::Server> {
        self.call(|server, _| describe(server)).await
    }

    async fn ping(&mut self) -> Result<()> {
        self.call(|_, _| ()).await
    }

    async fn close(&mut self) {
        let _ = self.call(Server::end_session).await;
    }

    fn driver(&mut self) -> Option<&mut dyn db::Driver> {
        None
    }
}

fn no_unlink<T>() -> Result<T> {
    Err(Error::failed("no simulated policy has `unlink`"))
}

fn no_partition<T>() -> Result<T> {
    Err(Error::failed("the simulated table has no partitions"))
}

pub fn describe(server: &Server) -> db::Server {
    let now = Timestamp::from_second(CUTOFF + 1_000).unwrap();
    db::Server {
        engine: Engine::Postgres,
        version: String::new(),
        identity: server.identity.as_str().into(),
        is_replica: false,
        now,
    }
}
