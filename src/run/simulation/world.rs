//! All that exists in one simulated run, and the dice.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use object_store::memory::InMemory;

use super::state::archived::Archived;
use super::state::history::History;
use super::state::lost_copies::Loss;
use super::state::placed_holds::Holds;
use super::state::server::{Record, Server, TIED_PLACES};

/// 2020-01-01, in the seconds of the age column.
pub(super) const CUTOFF: i64 = 1_577_836_800;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Home {
    Files,
    Table,
    /// A purge, or a redaction.
    Nowhere,
}

/// What one seed throws at the loop. Chances are per call.
#[derive(Clone, Debug)]
pub(super) struct Weather {
    pub(super) home: Home,
    pub(super) redacts: bool,
    pub(super) has_children: bool,
    /// The table has only an index that repeats, and some of its rows are identical.
    pub(super) is_keyless: bool,
    pub(super) has_age_index: bool,
    /// Whether the children's table of `into` has a primary key, as a user's own may.
    pub(super) has_unique_history: bool,
    pub(super) workers: usize,
    pub(super) has_writes: bool,
    pub(super) has_rival: bool,
    pub(super) has_failover: bool,
    pub(super) has_clone: bool,
    pub(super) has_loss: bool,
    /// Whether a hold is placed before the first run, and how many are placed among the runs.
    pub(super) has_early_hold: bool,
    pub(super) later_holds: usize,
    pub(super) crashes: f64,
    pub(super) lost_checkpoints: f64,
    pub(super) database_faults: f64,
    pub(super) store_faults: f64,
    /// A batch fails its last check, and the rollback warns and may leave rows deleted.
    pub(super) partial_rollbacks: f64,
}

pub(super) struct World {
    pub(super) dice: fastrand::Rng,
    pub(super) weather: Weather,
    pub(super) is_calm: bool,
    pub(super) ignores_locks: bool,
    /// The database, and then any clone of it.
    pub(super) servers: Vec<Server>,
    pub(super) history: History,
    pub(super) objects: Arc<InMemory>,
    pub(super) archived: Archived,
    pub(super) holds: Holds,
    pub(super) loss: Loss,
    /// The age that stands for an erased person, and the sessions that erase them.
    pub(super) erased_age: Option<i64>,
    pub(super) erasers: std::collections::BTreeSet<i64>,
    /// The versions of the rows that our transactions deleted, on any server, each with the places
    /// that it had. Only twins have several.
    pub(super) deleted: BTreeMap<i64, BTreeSet<i64>>,
    /// The rows that our transactions redacted, and how many of those the log's seals count.
    pub(super) redactions: (u64, u64),
    /// Numbers row versions and connections.
    counter: i64,
    pub(super) violation: Option<String>,
}

impl World {
    pub(super) fn new(seed: u64, ignores_locks: bool) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut sometimes = |chance: f64| if dice.bool() { chance * dice.f64() } else { 0.0 };
        let (crashes, lost_checkpoints) = (sometimes(1.0).sqrt(), sometimes(1.0));
        let (database_faults, store_faults) = (sometimes(0.06), sometimes(0.04));
        let partial_rollbacks = sometimes(0.4).powi(2);
        // A clone has locks of its own, so no runner there can answer for a hold on the original.
        let has_clone = dice.u8(..8) == 0;
        let is_keyless = seed % 4 == 3;
        let mut weather = Weather {
            is_keyless,
            redacts: false,
            home: [Home::Files, Home::Files, Home::Files, Home::Table, Home::Table, Home::Nowhere]
                [dice.usize(..6)],
            has_children: dice.u8(..3) == 0 && !is_keyless,
            has_age_index: dice.bool() && !is_keyless,
            has_unique_history: dice.bool(),
            workers: dice.usize(1..=4),
            has_writes: dice.u8(..4) > 0,
            has_rival: dice.u8(..3) == 0,
            has_failover: dice.u8(..6) == 0,
            has_clone,
            has_loss: dice.u8(..4) == 0,
            has_early_hold: dice.u8(..6) == 0,
            later_holds: if has_clone { 0 } else { dice.usize(..8).saturating_sub(4) },
            crashes,
            lost_checkpoints,
            database_faults,
            store_faults,
            partial_rollbacks,
        };
        weather.redacts =
            weather.home == Home::Nowhere && !weather.has_children && !seed.is_multiple_of(3);
        let mut world = Self {
            dice,
            weather,
            is_calm: false,
            ignores_locks,
            servers: Vec::new(),
            history: History::default(),
            objects: Arc::default(),
            archived: Archived::default(),
            holds: Holds::default(),
            loss: Loss::default(),
            erased_age: None,
            erasers: Default::default(),
            deleted: BTreeMap::new(),
            redactions: (0, 0),
            counter: 0,
            violation: None,
        };
        let size = world.dice.i64(4..24);
        let places_per_key = if is_keyless { TIED_PLACES } else { 1 };
        let mut rows: BTreeMap<i64, Record> = BTreeMap::new();
        for place in 0..size {
            let is_twin = place % places_per_key > 0 && world.dice.bool();
            rows.insert(
                place,
                if is_twin { rows[&(place - 1)].clone() } else { world.new_record() },
            );
        }
        world.servers.push(Server::new("primary".to_owned(), rows, places_per_key));
        world
    }

    pub(super) fn next_number(&mut self) -> i64 {
        self.counter += 1;
        self.counter
    }

    pub(super) fn new_record(&mut self) -> Record {
        let children = if self.weather.has_children { self.dice.usize(..3) } else { 0 };
        let age = if self.dice.u8(..5) == 0 {
            CUTOFF + self.dice.i64(0..5)
        } else {
            CUTOFF - self.dice.i64(1..9)
        };
        Record {
            version: self.next_number(),
            age,
            is_redacted: false,
            children: (0..children).map(|_| self.next_number()).collect(),
        }
    }

    /// Whether a fault of this chance strikes now.
    pub(super) fn strikes(&mut self, chance: fn(&Weather) -> f64) -> bool {
        !self.is_calm && self.dice.f64() < chance(&self.weather)
    }

    pub(super) fn calm_down(&mut self) {
        self.is_calm = true;
        self.loss.is_unmounted = false;
        self.loss.hidden.clear();
        self.servers.iter_mut().for_each(Server::release_application_locks);
    }

    pub(super) fn violate(&mut self, violation: String) {
        self.violation.get_or_insert(violation);
    }
}

#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub(super) fn new(world: World) -> Self {
        Self(Arc::new(Mutex::new(world)))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn roll(&self, range: Range<u64>) -> u64 {
        self.lock().dice.u64(range)
    }

    pub(super) fn strikes(&self, chance: fn(&Weather) -> f64) -> bool {
        self.lock().strikes(chance)
    }

    /// Mostly a moment, and now and then long enough for much else to happen.
    pub(super) async fn delay(&self) {
        let longest = if self.roll(0..40) == 0 { 400 } else { 6 };
        tokio::time::sleep(Duration::from_millis(self.roll(1..longest))).await;
    }

    /// Long enough, at times, for the next runner to start and settle.
    pub(super) async fn linger(&self) {
        let longest = if self.roll(0..3) == 0 { 3_000 } else { 20 };
        tokio::time::sleep(Duration::from_millis(self.roll(1..longest))).await;
    }
}
