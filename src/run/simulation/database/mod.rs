//! A database with row locks, slot locks and commits that outlive their clients, and its other users.

pub mod connection;

use std::time::Duration;

pub(super) use connection::Connection;

use super::state::server::{APPLICATION, Server};
use super::world::{Shared, World};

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
        (Some(record), _) => (record.version, record.is_redacted) = (fresh.version, false),
    }
}

/// Clones the database, and fails it over to a replica that missed our last deletes.
pub(super) async fn operator(world: Shared) {
    tokio::time::sleep(Duration::from_millis(world.roll(0..600))).await;
    let weather = world.lock().weather.clone();
    if weather.has_clone {
        let mut world = world.lock();
        let Server { rows, places_per_key, .. } = &world.servers[0];
        let clone = Server::new("clone".to_owned(), rows.clone(), *places_per_key);
        world.servers.push(clone);
    }
    tokio::time::sleep(Duration::from_millis(world.roll(0..600))).await;
    if weather.has_failover {
        let missed = world.roll(0..6) as usize;
        let old = &mut world.lock().servers[0];
        let mut rows = old.rows.clone();
        rows.extend(old.deletes.iter().rev().take(missed).cloned());
        *old = Server::new("promoted".to_owned(), rows, old.places_per_key);
    }
}
