//! The real loop against a fake database, store and destination, under seeded faults.
//!
//! Every call waits a random virtual time, which shuffles the order of events. The invariants are
//! checked whenever a transaction commits, a log entry lands or a file is removed.
//!
//! `EBBTIDE_SEEDS=FIRST..END` chooses the seeds, and so replays one that failed.

mod database;
mod destination;
mod erasure;
mod holds;
mod host;
mod loss;
mod oracle;
mod state;
mod store;
mod world;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use self::host::Host;
use self::world::{Home, Shared, World};
use crate::model::flaw::{self, Flaw};
use crate::model::outcome::Outcome;

/// Returns the first violation.
fn simulate(seed: u64, ignores_locks: bool) -> Result<(), String> {
    fastrand::seed(seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let world = Shared::new(World::new(seed, ignores_locks));
    runtime.unwrap().block_on(async {
        let hosts: Vec<Arc<Host>> = (0..2).map(|_| Arc::new(Host::new(&world))).collect();
        storm(&world, &hosts).await;
        calm(&world, &hosts[0]).await;
    });
    let mut world = world.lock();
    world
        .violation
        .take()
        .map_or(Ok(()), |violation| Err(format!("seed {seed}: {violation}\n{:?}", world.weather)))
}

/// Runners come and go, and are killed, while the application writes and servers fail over.
async fn storm(world: &Shared, hosts: &[Arc<Host>]) {
    if world.lock().weather.has_early_hold {
        holds::place(world).await;
    }
    let mut background = JoinSet::new();
    background.spawn(holds::place_now_and_then(world.clone()));
    background.spawn(loss::strike(world.clone()));
    background.spawn(database::application(world.clone()));
    background.spawn(database::operator(world.clone()));
    let mut runners = JoinSet::new();
    let rivals = if world.lock().weather.has_rival { 2 } else { 1 };
    for host in hosts.iter().take(rivals) {
        let (world, host) = (world.clone(), host.clone());
        runners.spawn(async move {
            for _ in 0..world.roll(1..5) {
                host.run_in_storm().await;
                tokio::time::sleep(Duration::from_millis(world.roll(0..200))).await;
            }
        });
    }
    runners.join_all().await;
    background.shutdown().await;
}

/// With the faults over, one run on each server must finish the job.
async fn calm(world: &Shared, host: &Host) {
    world.lock().calm_down();
    tokio::time::sleep(Duration::from_secs(30)).await;
    let servers = world.lock().servers.len();
    for server in 0..servers {
        let summary = host.run_to_end(server).await;
        if summary.outcome != Outcome::Complete {
            world.lock().violate(format!("a run with no faults ended as {:?}", summary.message));
        }
    }
    world.lock().check_end();
}

fn seeds() -> std::ops::Range<u64> {
    let Ok(setting) = std::env::var("EBBTIDE_SEEDS") else { return 0..1_000 };
    let (first, end) = setting.split_once("..").expect("EBBTIDE_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_seed_breaks_an_invariant() {
    for seed in seeds() {
        let outcome = std::panic::catch_unwind(|| simulate(seed, false));
        if let Err(violation) = outcome.unwrap_or_else(|_| Err(format!("seed {seed} panicked"))) {
            panic!("{violation}\nreplay it with EBBTIDE_SEEDS={seed}..{}", seed + 1);
        }
    }
}

#[track_caller]
fn assert_finds(wanted: &str, home: Home, flaw: Option<Flaw>, ignores_locks: bool) {
    flaw::ACTIVE.set(flaw);
    let seeds = (0..5_000).filter(|seed| World::new(*seed, false).weather.home == home);
    let mut violations = seeds.filter_map(|seed| simulate(seed, ignores_locks).err());
    assert!(violations.any(|violation| violation.contains(wanted)), "no seed says: {wanted}");
}

#[test]
fn without_the_lock_it_finds_a_loss() {
    assert_finds(oracle::LOST, Home::Files, None, true);
}

#[test]
fn without_the_digest_comparison_it_finds_a_loss() {
    assert_finds(oracle::LOST, Home::Files, Some(Flaw::IgnoresDigests), false);
}

#[test]
fn without_the_reused_key_rule_it_finds_a_loss() {
    assert_finds(oracle::LOST, Home::Files, Some(Flaw::TrustsReusedKey), false);
}

#[test]
fn without_confirming_the_copies_it_finds_a_delete_after_their_loss() {
    for home in [Home::Files, Home::Table] {
        assert_finds(oracle::COPY_IS_GONE, home, Some(Flaw::TrustsCopies), false);
    }
}

#[test]
fn without_obeying_holds_it_finds_a_held_row_deleted() {
    assert_finds(oracle::HELD, Home::Files, Some(Flaw::IgnoresHolds), false);
}

#[test]
fn with_a_hold_acknowledged_before_batches_end_it_finds_a_held_row_deleted() {
    assert_finds(oracle::HELD, Home::Nowhere, Some(Flaw::AcknowledgesEarly), false);
}

#[test]
fn trusting_a_rollback_that_warned_it_finds_a_loss() {
    assert_finds(oracle::LOST, Home::Files, Some(Flaw::TrustsWarnedRollback), false);
}

#[test]
fn without_obeying_holds_it_finds_a_held_row_redacted() {
    flaw::ACTIVE.set(Some(Flaw::IgnoresHolds));
    let seeds = (0..5_000).filter(|seed| World::new(*seed, false).weather.redacts);
    let mut violations = seeds.filter_map(|seed| simulate(seed, false).err());
    assert!(violations.any(|violation| violation.contains(oracle::HELD)));
}
