//! One person is erased under the weather, a backup brings them back, and the runs go on.
//!
//! The person's rows are those with one age, which the application gives to new rows too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::JoinSet;

use super::database::{self, connection::root_row};
use super::host::{Host, privacy_key, table};
use super::store::FaultyStore;
use super::world::{CUTOFF, Home, Shared, World};
use super::{holds, oracle};
use crate::archive::{Store, SubjectPlace, SubjectStore};
use crate::holds::erasures::{
    ErasureNote, Erasures, LinkValues, MarkedRows, SubjectLink, marked_columns,
};
use crate::model::error::Result;
use crate::model::flaw::{self, Flaw};
use crate::model::row::{Rows, Value};
use crate::model::selector::Selector;
use crate::run::ChosenRows;

const PERSON: i64 = CUTOFF - 3;
const CAME_BACK: &str = "was archived after its erasure";

fn simulate(seed: u64) -> Result<(), String> {
    fastrand::seed(seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let mut world = World::new(seed, false);
    // An erasure reaches one server, and its holds must be acknowledged there.
    (world.weather.has_clone, world.weather.has_loss, world.weather.redacts) =
        (false, false, false);
    world.erased_age = Some(PERSON);
    let world = Shared::new(world);
    runtime.unwrap().block_on(async {
        let hosts: Vec<Arc<Host>> = (0..2).map(|_| Arc::new(Host::new(&world))).collect();
        let backup = world.lock().servers[0].rows.clone();
        let remembered = erase(&world, &hosts[0]).await;
        for (place, record) in backup.into_iter().filter(|(_, record)| record.age == PERSON) {
            world.lock().servers[0].rows.entry(place).or_insert(record);
        }

        world.lock().is_calm = false;
        super::storm(&world, &hosts).await;
        super::calm(&world, &hosts[0]).await;
        let mut world = world.lock();
        if let Some(version) =
            world.copies().into_keys().find(|version| remembered.contains(version))
        {
            world.violate(format!("version {version} {CAME_BACK}"));
        }
    });
    let mut world = world.lock();
    world
        .violation
        .take()
        .map_or(Ok(()), |violation| Err(format!("seed {seed}: {violation}\n{:?}", world.weather)))
}

/// Is killed and run again until the faults are over. Returns the versions that it remembered.
async fn erase(world: &Shared, host: &Host) -> BTreeSet<i64> {
    let (mut background, mut remembered) = (JoinSet::new(), BTreeSet::new());
    background.spawn(holds::place_now_and_then(world.clone()));
    background.spawn(database::application(world.clone()));
    for _ in 0..world.roll(1..4) {
        if let Ok(chosen) = remember(world, &mut remembered).await {
            host.run_chosen_in_storm(Some(chosen)).await;
        }
    }
    background.shutdown().await;
    world.lock().calm_down();
    tokio::time::sleep(Duration::from_secs(30)).await;

    host.erase_to_end(remember(world, &mut remembered).await.unwrap()).await;
    let mut world = world.lock();
    let server = &world.servers[0];
    let is_left = |place: &i64| {
        server.rows[place].age == PERSON && !world.holds.attempted.contains(&server.key(*place))
    };
    if let Some(place) = server.rows.keys().copied().find(is_left) {
        world.violate(format!("an erasure with no faults left the row at {place}"));
    }
    remembered
}

async fn remember(world: &Shared, remembered: &mut BTreeSet<i64>) -> Result<ChosenRows> {
    let found: BTreeMap<_, _> = {
        let server = &world.lock().servers[0];
        let theirs = server.rows.iter().filter(|(_, record)| record.age == PERSON);
        theirs
            .map(|(place, record)| (*place, (root_row(server.key(*place), record), record.clone())))
            .collect()
    };
    let (store, parents) = (
        Store::over(Arc::new(FaultyStore(world.clone()))),
        table("parents", &["id", "version", "age"]),
    );
    let erasures = Erasures::read(&store, privacy_key()).await?;
    let (columns, value) = (
        marked_columns(&parents),
        erasures.marker.value(Value::Int(PERSON), &mut Vec::new()).to_be_bytes(),
    );
    let erased = found
        .values()
        .filter_map(|(row, _)| erasures.marker.row("parents", &parents, &columns, row.row()))
        .collect();
    let place = SubjectPlace {
        database: "main".into(),
        table: "parents".into(),
        place: SubjectStore::Live,
        name: String::new(),
    };
    let link = SubjectLink {
        kind: "person".into(),
        databases: vec!["main".into()],
        table: "parents".into(),
        column: "age".into(),
        is_subject: true,
        is_redacted: false,
        age: None,
    };
    let rows = vec![MarkedRows { place, columns, is_redacted: false, erased, kept: Vec::new() }];
    let note = ErasureNote {
        erasure: "1".into(),
        kind: "person".into(),
        at: Timestamp::UNIX_EPOCH,
        subject: vec![value],
        rows,
        spared: Vec::new(),
        is_finished: false,
    };
    erasures.add(&store, &[LinkValues { link, values: vec![value] }], &[note]).await?;

    remembered.extend(found.values().map(|(_, record)| record.version));
    let selector =
        Selector { matches: vec![("age".into(), vec![PERSON.to_string()])], ..Selector::default() };
    let keys = Rows::from_iter(found.values().map(|(row, _)| row.row())).project(0..1);
    Ok(ChosenRows { keys, selector: Arc::new(selector) })
}

#[test]
fn no_seed_breaks_an_erasure() {
    let seeds = super::seeds();
    for seed in seeds.start..seeds.start + (seeds.end - seeds.start).div_ceil(3) {
        simulate(seed).unwrap_or_else(|violation| {
            panic!("{violation}\nreplay it with EBBTIDE_SEEDS={seed}..{}", seed + 1)
        });
    }
}

#[track_caller]
fn assert_finds(wanted: &str, flaw: Flaw) {
    flaw::ACTIVE.set(Some(flaw));
    let seeds = (0..5_000).filter(|seed| World::new(*seed, false).weather.home != Home::Nowhere);
    assert!(
        seeds.filter_map(|seed| simulate(seed).err()).any(|violation| violation.contains(wanted)),
        "no seed says: {wanted}"
    );
}

#[test]
fn without_the_memory_it_finds_an_erased_row_archived() {
    assert_finds(CAME_BACK, Flaw::ForgetsErasures);
}

#[test]
fn trusting_the_listed_keys_it_finds_somebody_else_erased() {
    assert_finds(oracle::STRANGER, Flaw::TrustsListedKeys);
}
